package rest

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"io"
	"strconv"

	"github.com/hearth-sandbox/hearth/apitype"
	"github.com/hearth-sandbox/hearth/internal/control/httpio"
	"github.com/hearth-sandbox/hearth/internal/control/service"
	"github.com/hearth-sandbox/hearth/internal/guest/wire"
)

const exportPageSize = 1000

var auditFilters = []string{"tenant", "actor", "action", "target", "outcome", "since", "until", "cursor", "limit"}

func (d dialect) auditRoutes() []route {
	return []route{
		{
			pattern: "GET /audit",
			name:    "listAudit",
			summary: "List audit entries, newest first",
			role:    service.Viewer,
			query:   auditFilters,
			handler: typed(d.listAudit),
		},
		{
			pattern: "GET /audit/export",
			name:    "exportAudit",
			summary: "Stream all matching entries as JSON Lines",
			role:    service.Viewer,
			query:   auditFilters,
			handler: typed(d.exportAudit),
		},
		{
			pattern: "GET /events",
			name:    "followEvents",
			summary: "Stream the lifecycle events of the caller's sandboxes",
			role:    service.Viewer,
			headers: []string{lastEventID},
			handler: typed(d.followEvents),
		},
	}
}

func parseAuditOptions(r *request) (apitype.AuditOptions, error) {
	since, sinceErr := parseTime(r, "since")
	until, untilErr := parseTime(r, "until")
	page, pageErr := parsePage(r)
	options := apitype.AuditOptions{
		Tenant: r.Query("tenant"), Actor: r.Query("actor"), Action: r.Query("action"), Target: r.Query("target"),
		Outcome: r.Query("outcome"), Since: since, Until: until, Cursor: page.Cursor, Limit: page.Limit,
	}
	return options, cmp.Or(sinceErr, untilErr, pageErr)
}

func (d dialect) listAudit(r *request, _ none) (*apitype.AuditPage, error) {
	options, err := parseAuditOptions(r)
	if err != nil {
		return nil, err
	}
	return d.service.Audit(r.Ctx, r.Caller, options)
}

func (d dialect) exportAudit(r *request, _ none) (*rawBytes, error) {
	options, err := parseAuditOptions(r)
	if err != nil {
		return nil, err
	}
	options.Limit = cmp.Or(options.Limit, exportPageSize)
	page, err := d.service.Audit(r.Ctx, r.Caller, options) // read now, so that a refusal gets its own status
	if err != nil {
		return nil, err
	}
	httpio.Stream(r.HTTP, "application/jsonl", func(w io.Writer) error {
		for {
			if err := writeJSONLines(w, page.Entries); err != nil {
				return err
			}
			if page.Next == "" {
				return nil
			}
			options.Cursor = page.Next
			page, err = d.service.Audit(r.Ctx, r.Caller, options)
			if err != nil {
				return err
			}
		}
	}, func() {})
	return nil, nil
}

// writeJSONLines makes one write, since each write to a stream goes out at once.
func writeJSONLines(w io.Writer, entries []apitype.AuditEntry) error {
	var lines bytes.Buffer
	encoder := json.NewEncoder(&lines)
	for _, entry := range entries {
		if err := encoder.Encode(entry); err != nil {
			return err
		}
	}
	_, err := lines.WriteTo(w)
	return err
}

func (d dialect) followEvents(r *request, _ none) (*eventStream, error) {
	after, err := parseLastEventID(r)
	if err != nil {
		return nil, err
	}
	stream, err := d.service.Events(r.Ctx, r.Caller, after)
	if err != nil {
		return nil, err
	}
	streamEvents(r, func(w io.Writer) error { return writeLifecycleEvents(r.Ctx, w, stream) }, stream.Close)
	return nil, nil
}

func writeLifecycleEvents(ctx context.Context, w io.Writer, stream *service.EventStream) error {
	var pings pinger
	for {
		if err := pings.pingIfDue(w); err != nil {
			return err
		}
		events, err := stream.Next(ctx, wire.PingInterval)
		if err != nil {
			return err
		}
		for _, event := range events {
			if err := writeEvent(w, strconv.FormatInt(event.ID, 10), event.Type, event); err != nil {
				return err
			}
		}
	}
}
