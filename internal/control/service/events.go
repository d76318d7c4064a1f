package service

import (
	"context"
	"time"

	"github.com/hearth-sandbox/hearth/apitype"
	"github.com/hearth-sandbox/hearth/internal/lib/fault"
	"github.com/hearth-sandbox/hearth/internal/model"
)

// EventStream yields the lifecycle events of one subtree, each once and in order. It must be closed.
type EventStream struct {
	feed        *feed
	unsubscribe func()
	scope       model.Scope
	since       time.Time
	// position is the id up to which the events of all tenants have been looked at.
	position int64
}

// Events opens a stream of the caller's events: those after an id, or without one those from now.
func (s *Service) Events(ctx context.Context, c Caller, after *uint64) (*EventStream, error) {
	if err := c.Require(Viewer); err != nil {
		return nil, err
	}
	since, err := s.visibleSince(ctx, c, c.Tenant, time.Time{})
	if err != nil {
		return nil, err
	}
	position := int64(valueOr(after, 0))
	if after == nil {
		position, err = s.store.LastEventID(ctx)
		if err != nil {
			return nil, err
		}
	}
	stream := &EventStream{feed: s.feed, scope: c.scope(), since: since, position: position}
	stream.unsubscribe = s.feed.subscribe()
	return stream, nil
}

// Close ends the stream.
func (e *EventStream) Close() { e.unsubscribe() }

// Next returns the next events, or none once it has waited for patience. It outlasts an outage of the database.
func (e *EventStream) Next(ctx context.Context, patience time.Duration) ([]apitype.Event, error) {
	waiting, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	retry := databaseRetry
	for waiting.Err() == nil {
		recent := e.feed.recent.Load()
		if recent.known && e.position < recent.from {
			events, err := e.readTable(ctx, recent.from)
			switch {
			case ctx.Err() != nil:
				return nil, context.Cause(ctx)
			case fault.Is(err, apitype.CodeUnavailable):
				retry.Wait(waiting)
			case err != nil || len(events) > 0:
				return events, err
			}
			continue
		}
		if events := e.take(recent.after(e.position)); len(events) > 0 {
			return events, nil
		}
		select {
		case <-recent.replaced:
		case <-waiting.Done():
		}
	}
	return nil, context.Cause(ctx)
}

// readTable is for a stream that is behind the feed's window, which begins after the id windowFrom.
func (e *EventStream) readTable(ctx context.Context, windowFrom int64) ([]apitype.Event, error) {
	rows, err := e.feed.table.EventsAfter(ctx, e.position, feedBatch)
	if err != nil {
		return nil, err
	}
	events := e.take(rows)
	if len(rows) < feedBatch {
		e.position = max(e.position, windowFrom) // ids have gaps, and retention removes old events
	}
	return events, nil
}

// take moves past all, and returns those that the stream's owner may see.
func (e *EventStream) take(all []apitype.Event) []apitype.Event {
	var visible []apitype.Event
	for _, event := range all {
		e.position = event.ID
		if e.scope.Covers(event.Tenant, event.Owner) && !event.Time.Before(e.since) {
			visible = append(visible, event)
		}
	}
	return visible
}
