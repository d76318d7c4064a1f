package store

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"slices"

	"github.com/jackc/pgx/v5"

	"github.com/hearth-sandbox/hearth/apitype"
	"github.com/hearth-sandbox/hearth/internal/lib/batch"
	"github.com/hearth-sandbox/hearth/internal/lib/fault"
	"github.com/hearth-sandbox/hearth/internal/lifecycle"
	"github.com/hearth-sandbox/hearth/internal/model"
)

// maxChanges is how many changes share a transaction, through which creates wait for the lock.
const maxChanges = 64

// Apply carries a change out, with its guards, its charge and its event. Calls that overlap share a transaction.
// It returns the new row, or nil if the sandbox is in another state or a guard does not hold.
func (s *Store) Apply(ctx context.Context, who model.Actor, change lifecycle.Change) (*model.Sandbox, error) {
	if change.Action == lifecycle.ActionSuspend || change.Action == lifecycle.ActionSuspendOnTimeout {
		return nil, fmt.Errorf("sandbox %s cannot be suspended without its snapshot", change.Sandbox)
	}
	if change.Action == lifecycle.ActionRollback {
		return nil, fmt.Errorf("sandbox %s cannot be rolled back without a new generation", change.Sandbox)
	}
	s.early.await(ctx)
	if ctx.Err() != nil {
		return nil, classify(context.Cause(ctx))
	}
	if err := s.passEpochOn(ctx, change); err != nil {
		return nil, err
	}
	result, err := s.changes.Do(ctx, request{who, change})
	if err != nil {
		return nil, err
	}
	return result.row, result.err
}

type request struct {
	who    model.Actor
	change lifecycle.Change
}

type outcome struct {
	row *model.Sandbox
	err error
}

// applyBatch gives a second change to one sandbox a later transaction, where it sees what the first has done.
func (s *Store) applyBatch(ctx context.Context, requests []request) ([]outcome, error) {
	var outcomes []outcome
	for len(requests) > 0 {
		n := countDistinct(requests)
		outcomes = append(outcomes, s.applyDistinct(ctx, requests[:n])...)
		requests = requests[n:]
		if err := outcomes[len(outcomes)-1].err; fault.Is(err, apitype.CodeUnavailable) {
			return append(outcomes, slices.Repeat([]outcome{{err: err}}, len(requests))...), nil
		}
	}
	return outcomes, nil
}

// countDistinct is the length of the longest prefix that names no sandbox twice.
func countDistinct(requests []request) int {
	seen := map[string]bool{}
	for i, r := range requests {
		if seen[r.change.Sandbox] {
			return i
		}
		seen[r.change.Sandbox] = true
	}
	return len(requests)
}

// applyDistinct shares the connection of claims, which would wait for its lock anyway.
func (s *Store) applyDistinct(ctx context.Context, requests []request) []outcome {
	var outcomes []outcome
	run := func(part []request) ([]*model.Sandbox, error) { return applyAll(ctx, s.claims, part) }
	batch.Bisect(requests, run, func(_ request, row *model.Sandbox, err error) {
		outcomes = append(outcomes, outcome{row, err})
	})
	return outcomes
}

func apply(ctx context.Context, db querier, who model.Actor, change lifecycle.Change) (*model.Sandbox, error) {
	rows, err := applyAll(ctx, db, []request{{who, change}})
	return rows[0], err
}

// applyAll changes different sandboxes in one statement. It returns a row, or nil, for each.
func applyAll(ctx context.Context, db querier, requests []request) ([]*model.Sandbox, error) {
	type changed struct {
		place int
		row   model.Sandbox
	}
	scan := func(row pgx.CollectableRow) (c changed, err error) {
		err = row.Scan(append(sandboxFields(&c.row), &c.place)...)
		return c, err
	}
	all, err := query(ctx, db, scan, `
		SELECT `+sandboxColumns+`, t.place
		FROM transition_all(@ids, @whos, @rules, @generations, @scopes, @hosts, @reasons, @details) t,
			LATERAL (SELECT (t.changed).*) s`,
		args{
			"ids":         each(requests, func(r request) string { return r.change.Sandbox }),
			"whos":        each(requests, func(r request) model.Actor { return r.who }),
			"rules":       each(requests, rulesOf),
			"generations": each(requests, func(r request) int { return r.change.Generation }),
			"scopes":      each(requests, func(r request) *string { return r.change.Scope }),
			"hosts":       each(requests, func(r request) string { return r.change.Host }),
			"reasons":     each(requests, func(r request) string { return string(r.change.Reason) }),
			"details":     each(requests, func(r request) string { return model.Printable(r.change.Detail) }),
		})
	rows := make([]*model.Sandbox, len(requests))
	for i := range all {
		rows[all[i].place-1] = &all[i].row
	}
	return rows, err
}

func rulesOf(r request) string { return cmp.Or(encodedRules[r.change.Action], "[]") }

// encodedRules has each action's rows of the table, as the function transition_all reads them.
var encodedRules = func() map[lifecycle.Action]string {
	rules := map[lifecycle.Action]string{}
	for _, t := range lifecycle.Transitions {
		text, _ := json.Marshal(t.Action.Transitions())
		rules[t.Action] = string(text)
	}
	return rules
}()

// DeleteMatching deletes the sandboxes in scope that have all that metadata, and returns how many.
// It leaves those that are created meanwhile.
func (s *Store) DeleteMatching(
	ctx context.Context, who model.Actor, scope model.Scope, metadata map[string]string,
) (int, error) {
	const matching = `deleted_at IS NULL AND state <> 'creating' AND within(tenant, @scope)
		AND @owner IN ('', options->>'owner') AND metadata @> @metadata`
	ids, err := column[string](ctx, s.db, `SELECT id FROM sandboxes WHERE `+matching,
		args{"scope": scope.Tenant, "owner": scope.Owner, "metadata": metadata})
	if err != nil {
		return 0, err
	}
	deleted := 0
	for some := range slices.Chunk(ids, maxChanges) {
		var still []string
		err := s.transact(ctx, func(tx querier) (err error) {
			still, err = column[string](ctx, tx,
				`SELECT id FROM sandboxes WHERE id = ANY (@ids) AND `+matching+` FOR UPDATE`,
				args{"ids": some, "scope": scope.Tenant, "owner": scope.Owner, "metadata": metadata})
			if err != nil {
				return err
			}
			_, err = applyAll(ctx, tx, each(still, func(id string) request {
				return request{who, lifecycle.Delete(id, scope.Tenant)}
			}))
			return err
		})
		if err != nil {
			return deleted, err
		}
		deleted += len(still)
	}
	return deleted, nil
}

// ApplySuspend carries out a lifecycle.Suspend and makes saved the sandbox's snapshot, in one
// transaction that is safe to repeat. It reports false if the sandbox has moved on.
// The change has a Detail if the memory could not be saved.
func (s *Store) ApplySuspend(
	ctx context.Context, who model.Actor, change lifecycle.Change, saved *model.StartPoint,
) (bool, error) {
	done := false
	err := s.transact(ctx, func(tx querier) error {
		if err := noteDisplacement(ctx, tx, change); err != nil {
			return err
		}
		row, err := apply(ctx, tx, who, change)
		if err != nil {
			return err
		}
		if row == nil {
			done, err = exists(ctx, tx, `SELECT FROM builds WHERE id = @id`, args{"id": saved.ID})
			return err
		}
		done = true
		if err := replaceSnapshot(ctx, tx, row, saved); err != nil {
			return err
		}
		if err := logDroppedMemory(ctx, tx, who, row, change.Detail); err != nil {
			return err
		}
		if change.Reason != "" {
			return nil // when Hearth suspends on its own, the only other choice is to lose the sandbox
		}
		return requireStorage(ctx, tx, row.Tenant)
	})
	return done && err == nil, err
}

// actionMemoryDropped records a suspend that was to keep the memory, and kept only the disk.
const actionMemoryDropped = "sandbox.memory_dropped"

// logDroppedMemory does nothing if why is empty.
func logDroppedMemory(ctx context.Context, tx querier, who model.Actor, row *model.Sandbox, why string) error {
	if why == "" {
		return nil
	}
	return logAction(ctx, tx, model.Entry{
		Actor: who, Tenant: row.Tenant, Action: actionMemoryDropped, Target: row.ID, Detail: model.Printable(why),
	})
}

// ApplyRollback carries out a lifecycle.Rollback on a host, in one transaction that is safe to repeat.
// It reports false unless the sandbox is then running there in its next generation.
func (s *Store) ApplyRollback(
	ctx context.Context, who model.Actor, host string, change lifecycle.Change,
) (bool, error) {
	done := false
	err := s.transact(ctx, func(tx querier) error {
		row, err := apply(ctx, tx, who, change)
		if err != nil {
			return err
		}
		done, err = exists(ctx, tx, `
			UPDATE sandboxes SET generation = @next
			WHERE id = @id AND (@applied OR generation = @next AND host = @host AND state = 'running') RETURNING 1`,
			args{"id": change.Sandbox, "next": change.Generation + 1, "host": host, "applied": row != nil})
		return err
	})
	return done && err == nil, err
}

func replaceSnapshot(ctx context.Context, tx querier, row *model.Sandbox, saved *model.StartPoint) error {
	if err := deleteStartPoint(ctx, tx, row.Snapshot); err != nil {
		return err
	}
	saved.Labels = model.Labels{Owner: row.Options.Owner}
	if err := insertStartPoint(ctx, tx, saved); err != nil {
		return err
	}
	return exec(ctx, tx, `
		UPDATE sandboxes s SET snapshot = @snapshot,
			options = jsonb_set(options, '{numbering}', @numbering) || jsonb_build_object('kept_until', `+keptUntil+`)
		WHERE id = @id`, args{"id": row.ID, "snapshot": saved.ID, "numbering": numberingAfterSuspend(row, saved)})
}
