package store

import (
	"context"

	"github.com/jackc/pgx/v5"

	"github.com/hearth-sandbox/hearth/apitype"
)

// EventsAfter returns up to limit events of all tenants, oldest first.
// Events commit in the order of their ids, so a reader that passes its last id misses none.
func (s *Store) EventsAfter(ctx context.Context, after int64, limit int) ([]apitype.Event, error) {
	events, err := query(ctx, s.db, pgx.RowToStructByPos[apitype.Event], `
		(SELECT id, at, action, tenant, target, detail, '' FROM audit
			WHERE id > @after AND id <= (SELECT last_audit_id FROM events_start) AND is_schema_2_event(audit)
			ORDER BY id LIMIT @limit)
		UNION ALL
		(SELECT id, at, type, tenant, sandbox, detail,
				coalesce((SELECT options->>'owner' FROM sandboxes s WHERE s.id = events.sandbox), '')
			FROM events WHERE id > @after ORDER BY id LIMIT @limit)
		ORDER BY id LIMIT @limit`, args{"after": after, "limit": limit})
	for i := range events {
		events[i].Time = events[i].Time.UTC()
	}
	return events, err
}

// LastEventID returns an id that every event so far is at or below, and every later one above.
func (s *Store) LastEventID(ctx context.Context) (int64, error) {
	ids, err := column[int64](ctx, s.db,
		`SELECT greatest((SELECT max(id) FROM events), last_audit_id) FROM events_start`)
	if err != nil {
		return 0, err
	}
	return ids[0], nil
}

// OnEvents calls fn whenever EventsAfter may have more to return. It must not block.
func (s *Store) OnEvents(fn func()) {
	// A warm create sends no notification for its event, since its host's answer follows at once.
	for _, topic := range []Topic{newEvents, Ready, Reconnected} {
		s.On(topic, func([]string) { fn() })
	}
}
