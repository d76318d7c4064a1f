package store

import (
	"context"
	"errors"
	"time"

	"github.com/hearth-sandbox/hearth/internal/lib/ident"
)

// Floor times the least that an assignment through Postgres can take: a durable
// commit whose NOTIFY reaches a listener, and a NOTIFY back. It uses the connections that creates use.
func (s *Store) Floor(ctx context.Context) (time.Duration, error) {
	id, back := ident.New(), make(chan struct{}, 1)
	s.listener.floors.Store(id, back)
	defer s.listener.floors.Delete(id)
	start := time.Now()
	err := exec(ctx, s.claims, `UPDATE floor_probe SET n = n + 1 RETURNING pg_notify('hearth', @news)`,
		args{"news": string(floorOut) + " " + id})
	if err != nil {
		return 0, err
	}
	select {
	case <-back:
		return time.Since(start), nil
	case <-time.After(s.queryLimit()):
		return 0, classify(errors.New("no notification came back"))
	}
}

func (s *Store) relayFloor(ctx context.Context, topic Topic, ids []string) {
	for _, id := range ids {
		back, ours := s.listener.floors.Load(id)
		switch {
		case !ours:
		case topic == floorOut:
			news := args{"news": string(floorBack) + " " + id}
			go func() { _ = exec(ctx, s.acks, `SELECT pg_notify('hearth', @news)`, news) }()
		default:
			select {
			case back.(chan struct{}) <- struct{}{}:
			default:
			}
		}
	}
}
