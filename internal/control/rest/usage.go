package rest

import (
	"cmp"
	"encoding/csv"
	"regexp"
	"strconv"

	"github.com/hearth-sandbox/hearth/apitype"
	"github.com/hearth-sandbox/hearth/internal/control/service"
)

func (d dialect) usageRoutes() []route {
	filters := []string{"tenant", "since", "until", "group_by"}
	return []route{
		{
			pattern: "GET /usage",
			name:    "getUsage",
			summary: "Report use over a period, for each tenant, and for each owner or value of a metadata key",
			role:    service.Viewer,
			query:   filters,
			handler: typed(d.getUsage),
		},
		{
			pattern: "GET /usage/export",
			name:    "exportUsage",
			summary: "Report use as CSV, with a row for each tenant, or for each group",
			role:    service.Viewer,
			query:   filters,
			handler: typed(d.exportUsage),
		},
	}
}

func (d dialect) getUsage(r *request, _ none) (*apitype.UsageReport, error) {
	since, sinceErr := parseTime(r, "since")
	until, untilErr := parseTime(r, "until")
	if err := cmp.Or(sinceErr, untilErr); err != nil {
		return nil, err
	}
	options := apitype.UsageOptions{Tenant: r.Query("tenant"), Since: since, Until: until, GroupBy: r.Query("group_by")}
	return d.service.Usage(r.Ctx, r.Caller, options)
}

func (d dialect) exportUsage(r *request, _ none) (*rawBytes, error) {
	report, err := d.getUsage(r, none{})
	if err != nil {
		return nil, err
	}
	rows := report.Tenants
	if r.Query("group_by") != "" {
		rows = report.Groups
	}
	records := [][]string{{
		"tenant", "group", "sandbox_seconds", "vcpu_seconds", "gib_seconds", "storage_gib_seconds",
		"sent_bytes", "received_bytes",
	}}
	decimal := func(value float64) string { return strconv.FormatFloat(value, 'f', 3, 64) }
	for _, u := range rows {
		records = append(records, []string{
			asText(u.Tenant), asText(u.Group),
			decimal(u.SandboxSeconds), decimal(u.VCPUSeconds), decimal(u.GiBSeconds), decimal(u.StorageGiBSeconds),
			strconv.FormatInt(u.SentBytes, 10), strconv.FormatInt(u.ReceivedBytes, 10),
		})
	}
	r.HTTP.SetContentType("text/csv; charset=utf-8")
	return nil, csv.NewWriter(r.HTTP).WriteAll(records)
}

// formulaStart also looks behind the other characters at which a spreadsheet may begin a cell.
var formulaStart = regexp.MustCompile(`(^|[;\t\r\n])([ "]*[-+=@\x{FF0D}\x{FF0B}\x{FF1D}\x{FF20}])`)

// asText puts an apostrophe before whatever a spreadsheet would take for a formula.
func asText(text string) string { return formulaStart.ReplaceAllString(text, "$1'$2") }
