package service

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/hearth-sandbox/hearth/apitype"
	"github.com/hearth-sandbox/hearth/egress"
	"github.com/hearth-sandbox/hearth/store"
)

// refusalCursor is a Unix time in microseconds, and a place among the refusals of that time.
const refusalCursor = "%x.%x"

// endOfTime is later than any refusal, and is a time that Postgres can hold.
var endOfTime = time.Date(9999, time.January, 1, 0, 0, 0, 0, time.UTC)

// Refusals returns a page of what the gateway has refused the caller's sandboxes, or one of them.
func (s *Service) Refusals(ctx context.Context, c Caller, sandbox string, page Page) (*apitype.RefusalList, error) {
	if err := c.Require(Viewer); err != nil {
		return nil, err
	}
	limit, err := page.size()
	if err != nil {
		return nil, err
	}
	filter := store.RefusalFilter{Scope: c.scope(), Sandbox: sandbox, Limit: limit + 1}
	filter.Before, filter.BeforeSeq, err = parseRefusalCursor(page.Cursor)
	if err != nil {
		return nil, err
	}
	if sandbox != "" {
		if _, err := s.pastSandboxRow(ctx, c, sandbox); err != nil {
			return nil, err
		}
	}
	filter.Since, err = s.visibleSince(ctx, c, c.Tenant, time.Time{})
	if err != nil {
		return nil, err
	}
	rows, err := s.store.Refusals(ctx, filter)
	if err != nil {
		return nil, err
	}
	list := &apitype.RefusalList{Refusals: convert(rows[:min(len(rows), limit)], viewRefusal)}
	if len(rows) > limit {
		last := rows[limit-1]
		list.Next = fmt.Sprintf(refusalCursor, last.Time.UnixMicro(), last.Seq)
	}
	return list, s.judgeAgain(ctx, c, list.Refusals)
}

// judgeAgain says what the present policies make of each refusal that a sandbox's owner could lift.
func (s *Service) judgeAgain(ctx context.Context, c Caller, refusals []apitype.Refusal) error {
	ceilings, err := s.store.Ceilings(ctx)
	if err != nil {
		return err
	}
	ids := convert(refusals, func(r *apitype.Refusal) string { return r.Sandbox })
	rows, err := s.store.Sandboxes(ctx, store.SandboxFilter{Scope: c.scope(), IDs: ids, Limit: len(ids)})
	if err != nil {
		return err
	}
	for _, row := range rows {
		whole, wholeErr := egress.CompileUnder(ceilings, row.Tenant, row.Policy())
		tenants, tenantsErr := egress.CompileUnder(ceilings, row.Tenant, nil)
		if err := cmp.Or(wholeErr, tenantsErr); err != nil {
			return err
		}
		for i, r := range refusals {
			switch {
			case r.Sandbox != row.ID, r.Ended, r.Allow == "":
			case whole.Passes(r.Kind, r.Allow):
				refusals[i].Now = apitype.NowAllowed
			case !tenants.Passes(r.Kind, r.Allow):
				refusals[i].Now = apitype.NowForbidden
			}
		}
	}
	return nil
}

func viewRefusal(r *store.Refusal) apitype.Refusal {
	decision := apitype.Decision(r.Decision)
	decision.Time = decision.Time.UTC()
	return apitype.Refusal{
		Sandbox: r.Sandbox, Tenant: r.Tenant, Ended: r.Ended, Allow: r.Allow, Decision: decision,
	}
}

func parseRefusalCursor(cursor string) (before time.Time, seq int64, _ error) {
	if cursor == "" {
		return endOfTime, 0, nil
	}
	var micros int64
	_, _ = fmt.Sscanf(cursor, refusalCursor, &micros, &seq)
	if fmt.Sprintf(refusalCursor, micros, seq) != cursor || micros < 0 || micros > endOfTime.UnixMicro() {
		return before, 0, invalid("cursor %.100q did not come from this listing", cursor)
	}
	return time.UnixMicro(micros), seq, nil
}
