package store

import (
	"context"

	"github.com/hearth-sandbox/hearth/internal/lifecycle"
	"github.com/hearth-sandbox/hearth/internal/model"
)

// ApplyTogether is what calls to Apply become when they overlap.
func (s *Store) ApplyTogether(ctx context.Context, changes []lifecycle.Change) ([]*model.Sandbox, []error) {
	requests := each(changes, func(c lifecycle.Change) request { return request{model.System, c} })
	outcomes, _ := s.applyBatch(ctx, requests)
	rows := each(outcomes, func(o outcome) *model.Sandbox { return o.row })
	return rows, each(outcomes, func(o outcome) error { return o.err })
}

// ExecInTransaction is bound by the limits of a transaction, of a statement in it, and of the session.
func (s *Store) ExecInTransaction(ctx context.Context, sql string) error {
	return s.transact(ctx, func(tx querier) error { return exec(ctx, tx, sql) })
}

// PlannedClaims lists the statements for which the connection of claims holds a plan.
func (s *Store) PlannedClaims(ctx context.Context) ([]string, error) {
	return column[string](ctx, s.claims,
		`SELECT statement FROM pg_prepared_statements WHERE generic_plans > 0 AND parameter_types <> '{}'`)
}
