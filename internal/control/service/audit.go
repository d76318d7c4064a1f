package service

import (
	"cmp"
	"context"
	"net/http"
	"strings"
	"time"
	"unicode"

	"github.com/hearth-sandbox/hearth/apitype"
	"github.com/hearth-sandbox/hearth/internal/hostrpc"
	"github.com/hearth-sandbox/hearth/internal/lib/fault"
	"github.com/hearth-sandbox/hearth/internal/lib/redact"
	"github.com/hearth-sandbox/hearth/internal/model"
	"github.com/hearth-sandbox/hearth/store"
)

const (
	outcomeOK      = "ok"
	outcomeDenied  = "denied"
	maxDetailBytes = 1024
)

// Refusal is a request that was turned down.
type Refusal struct {
	Caller Caller
	// Operation is a name such as createSandbox, which is logged as sandbox.create.
	Operation string
	Target    string
	// Changes is set if the request asked for a change.
	Changes bool
	Err     error
}

// RecordRefusal logs any lack of right or room, and any other fault of a request for a change.
func (s *Service) RecordRefusal(r Refusal) {
	e := fault.From(r.Err)
	if !s.worthRecording(r, e.Code) {
		return
	}
	detail := e.Code // other messages may quote what the request held
	if e.Code == apitype.CodeLimitExceeded || e.Code == apitype.CodeForbidden {
		detail = e.Message
	}
	r.Caller.Name = cmp.Or(r.Caller.Name, "anonymous")
	s.record(model.Entry{
		Tenant: r.Caller.Tenant, Actor: r.Caller.actor(), Action: actionName(r.Operation), Target: r.Target,
		Outcome: outcomeDenied, Detail: detail,
	})
}

func (s *Service) worthRecording(r Refusal, code string) bool {
	status := apitype.StatusOf(code)
	switch {
	case status == http.StatusUnauthorized:
		return s.anonymousEntries.Allow() // anyone can cause these, so they get only a trickle
	case r.Caller.Name == "":
		return false
	case status == http.StatusForbidden, status == http.StatusTooManyRequests:
		return true
	case status >= http.StatusInternalServerError && code != apitype.CodeNoCapacity:
		return false
	default:
		return r.Changes
	}
}

func actionName(operation string) string {
	noun := strings.IndexFunc(operation, unicode.IsUpper)
	if noun <= 0 {
		return operation
	}
	return strings.ToLower(operation[noun:]) + "." + operation[:noun]
}

// record queues an entry that belongs to no transaction.
func (s *Service) record(e model.Entry) {
	e.Time = time.Now()
	e.Target = model.Printable(redact.Prefix(e.Target, maxNameBytes))
	e.Detail = model.Printable(redact.Prefix(e.Detail, maxDetailBytes))
	s.audit.Add(e)
}

// Audit returns a page of the log. The first page includes what was still waiting to be written.
func (s *Service) Audit(ctx context.Context, c Caller, o apitype.AuditOptions) (*apitype.AuditPage, error) {
	if err := c.Require(Viewer); err != nil {
		return nil, err
	}
	before, limit, err := Page{Cursor: o.Cursor, Limit: o.Limit}.parse()
	if err != nil {
		return nil, err
	}
	scope := cmp.Or(o.Tenant, c.Tenant)
	if c.Role == Member {
		o.Actor = cmp.Or(o.Actor, c.Name)
	}
	if c.Role == Member && o.Actor != c.Name {
		return nil, fault.New(apitype.CodeForbidden, "a member sees only its own entries")
	}
	err = cmp.Or(
		checkText("a filter", scope+o.Actor+o.Action+o.Target, maxPathBytes),
		checkChoice("outcome", o.Outcome, outcomeOK, outcomeDenied),
	)
	if err != nil {
		return nil, err
	}
	since, err := s.visibleSince(ctx, c, scope, o.Since)
	if err != nil {
		return nil, err
	}
	if before == 0 {
		_ = s.audit.Flush(ctx)
		s.tellHosts(ctx, hostrpc.Host.FlushLogs)
	}
	rows, err := s.store.Entries(ctx, store.AuditFilter{
		Scope: scope, Actor: o.Actor, Action: o.Action, Target: o.Target, Outcome: o.Outcome,
		Since: since, Until: o.Until, Before: before, Limit: limit + 1,
	})
	if err != nil {
		return nil, err
	}
	rows, next := paginate(rows, limit, func(e model.Entry) int64 { return e.ID })
	keys, err := s.store.KeysByID(ctx, c.Tenant, convert(rows, func(e *model.Entry) string { return e.Name }))
	if err != nil {
		return nil, err
	}
	entries := convert(rows, viewEntry)
	for i := range entries {
		entries[i].ActorName = keys[entries[i].Actor].Name
	}
	return &apitype.AuditPage{Entries: entries, Next: next}, nil
}

func viewEntry(e *model.Entry) apitype.AuditEntry {
	return apitype.AuditEntry{
		ID: e.ID, Time: e.Time.UTC(), Tenant: e.Tenant, Actor: e.Name, Action: e.Action, Outcome: e.Outcome,
		Address: e.Address, RequestID: e.RequestID,
		// An earlier release's entries were not masked, and cannot be changed.
		Target: redact.Text(e.Target), Detail: redact.Text(e.Detail),
	}
}

// visibleSince keeps a tenant from the past of an earlier one that had its path.
func (s *Service) visibleSince(ctx context.Context, c Caller, scope string, since time.Time) (time.Time, error) {
	if !tenantPath().MatchString(scope) || !model.Within(scope, c.Tenant) {
		return time.Time{}, noTenant(scope)
	}
	if c.Tenant == "" {
		return since, nil
	}
	own, err := s.tenantRow(ctx, c, c.Tenant)
	if err != nil {
		return time.Time{}, err
	}
	if own.CreatedAt.After(since) {
		return own.CreatedAt, nil
	}
	return since, nil
}
