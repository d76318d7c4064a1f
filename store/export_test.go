package store

import (
	"context"

	"github.com/hearth-sandbox/hearth/internal/lifecycle"
)

// ApplyTogether is what calls to Apply become when they overlap.
func (s *Store) ApplyTogether(ctx context.Context, changes []lifecycle.Change) ([]*Sandbox, []error) {
	outcomes, _ := s.applyBatch(ctx, each(changes, func(c lifecycle.Change) request { return request{System, c} }))
	rows := each(outcomes, func(o outcome) *Sandbox { return o.row })
	return rows, each(outcomes, func(o outcome) error { return o.err })
}
