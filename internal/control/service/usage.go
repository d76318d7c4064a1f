package service

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/hearth-sandbox/hearth/apitype"
	"github.com/hearth-sandbox/hearth/internal/hostrpc"
	"github.com/hearth-sandbox/hearth/store"
)

// maxUsageRows bounds the pairs of a tenant and a group in a report.
const maxUsageRows = 200_000

// Usage reports on a subtree over a period.
func (s *Service) Usage(ctx context.Context, c Caller, o apitype.UsageOptions) (*apitype.UsageReport, error) {
	if err := c.Require(Viewer); err != nil {
		return nil, err
	}
	filter := store.UsageFilter{Scope: c.scope(), Limit: maxUsageRows + 1}
	filter.Scope.Tenant = cmp.Or(o.Tenant, c.Tenant)
	err := parseGroupBy(o.GroupBy, &filter)
	if err != nil {
		return nil, err
	}
	filter.From, err = s.visibleSince(ctx, c, filter.Scope.Tenant, cmp.Or(o.Since, time.Unix(0, 0)))
	if err != nil {
		return nil, err
	}
	if o.Until.IsZero() {
		s.tellHosts(ctx, hostrpc.Host.FlushLogs)
	}
	filter.To = cmp.Or(o.Until, time.Now())
	if filter.To.Before(o.Since) {
		return nil, invalid("until is before since")
	}
	rows, err := s.store.Usage(ctx, filter)
	if err != nil {
		return nil, err
	}
	if len(rows) > maxUsageRows {
		return nil, invalid("the report has more than %d groups; ask for a shorter period", maxUsageRows)
	}
	return sumUsage(rows, filter.Scope.Tenant, o.GroupBy != ""), nil
}

func parseGroupBy(text string, into *store.UsageFilter) error {
	key, isMetadata := strings.CutPrefix(text, "metadata.")
	switch {
	case text == "owner":
		into.ByOwner = true
	case isMetadata && key != "":
		into.ByMetadata = key
	case text != "":
		return invalid("group_by is %.100q; it must be owner or metadata.KEY", text)
	}
	return checkText("group_by", key, maxNameBytes)
}

func sumUsage(rows []apitype.Usage, scope string, withGroups bool) *apitype.UsageReport {
	report := &apitype.UsageReport{Total: apitype.Usage{Tenant: scope}}
	for _, row := range rows {
		addUsage(&report.Total, row)
	}
	report.Tenants = sumUsageBy(rows, func(u apitype.Usage) apitype.Usage { return apitype.Usage{Tenant: u.Tenant} })
	if withGroups {
		report.Groups = sumUsageBy(rows, func(u apitype.Usage) apitype.Usage {
			return apitype.Usage{Tenant: scope, Group: u.Group}
		})
	}
	return report
}

// sumUsageBy adds up the rows to which heading gives the same tenant and group.
func sumUsageBy(rows []apitype.Usage, heading func(apitype.Usage) apitype.Usage) []apitype.Usage {
	sums := map[apitype.Usage]apitype.Usage{}
	for _, row := range rows {
		key := heading(row)
		sum := cmp.Or(sums[key], key)
		addUsage(&sum, row)
		sums[key] = sum
	}
	sorted := slices.AppendSeq([]apitype.Usage{}, maps.Values(sums))
	slices.SortFunc(sorted, func(a, b apitype.Usage) int {
		return cmp.Or(strings.Compare(a.Tenant, b.Tenant), strings.Compare(a.Group, b.Group))
	})
	return sorted
}

func addUsage(sum *apitype.Usage, u apitype.Usage) {
	sum.SandboxSeconds += u.SandboxSeconds
	sum.VCPUSeconds += u.VCPUSeconds
	sum.GiBSeconds += u.GiBSeconds
	sum.StorageGiBSeconds += u.StorageGiBSeconds
	sum.SentBytes += u.SentBytes
	sum.ReceivedBytes += u.ReceivedBytes
}
