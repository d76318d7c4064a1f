package store

import (
	"context"
	"errors"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/hearth-sandbox/hearth/apitype"
	"github.com/hearth-sandbox/hearth/internal/lib/fault"
	"github.com/hearth-sandbox/hearth/internal/lifecycle"
	"github.com/hearth-sandbox/hearth/internal/model"
)

// moveLease is how long a move keeps others off its sandbox and its room, should its API node die.
const moveLease = 2 * time.Minute

const (
	// stillToMove is the condition on a row m of moves and its sandbox s that the drain has not finished with.
	stillToMove = `(s.state IN ('suspended', 'resuming') AND s.snapshot = m.snapshot AND m.snapshot <> ''
		OR s.state IN ('running', 'paused') AND (SELECT draining FROM hosts WHERE id = s.host))`

	// hasVolumes is the condition on a host h that has the files of the volumes of s.
	hasVolumes = `explain_volumes(volume_ids(s.options)) IS NULL AND h.volume_folders @> ARRAY(
		SELECT folder FROM volumes WHERE id = ANY (volume_ids(s.options)) AND folder <> '')`
)

// ErrMoveTaken means that another move has the sandbox, or that the sandbox has changed since it was read.
var ErrMoveTaken = errors.New("the sandbox is being moved already")

func staysFor(format string, args ...any) error {
	return fault.New(apitype.CodeNoCapacity, format+"; it keeps running, and moves once a host can take it", args...)
}

// BeginMove sets room aside for a sandbox that is on a draining host, or that a drain has suspended.
// If no host can take it the error has the code no_capacity, and DueMoves will list it.
func (s *Store) BeginMove(ctx context.Context, sb *model.Sandbox, needs model.Needs) error {
	var refusal error
	err := s.transact(ctx, func(tx querier) error {
		err := requireRow(ctx, tx, ErrMoveTaken, `
			INSERT INTO moves AS m (sandbox, due_at)
			SELECT id, now() + interval '2 s' FROM sandboxes
			WHERE id = @id AND generation = @generation AND state = @state
			ON CONFLICT (sandbox) DO UPDATE SET due_at = excluded.due_at WHERE m.busy_until < now() RETURNING 1`,
			args{"id": sb.ID, "generation": sb.Generation, "state": sb.State})
		if err != nil {
			return err
		}
		best, err := bestTarget(ctx, tx, sb.ID, needs)
		if err != nil {
			return err
		}
		refusal = best.refusal(sb, needs)
		if refusal != nil {
			return nil //nolint:nilerr // the waiting move must be committed
		}
		// The time for which it has been suspended is not its own.
		return exec(ctx, tx, `
			WITH m AS (
				UPDATE moves SET target = @target, busy_until = now() + @lease::interval WHERE sandbox = @id
				RETURNING time_left)
			UPDATE sandboxes SET expires_at = now() + m.time_left FROM m
			WHERE id = @id AND state = 'suspended' AND m.time_left IS NOT NULL`,
			args{"id": sb.ID, "target": best.Host, "lease": moveLease})
	})
	if err != nil {
		return err
	}
	return refusal
}

type moveTarget struct {
	Host                                string
	HasVolumes, HasCPU, HasKit, HasRoom bool
}

// bestTarget returns the open host that meets most of a sandbox's needs, or nil if there is no open host.
func bestTarget(ctx context.Context, tx querier, id string, needs model.Needs) (*moveTarget, error) {
	return first(ctx, tx, pgx.RowToStructByPos[moveTarget], `
		SELECT h.id, `+hasVolumes+`,
			platform_accepts(h, @architecture, @cpu, coalesce(@features::text[], '{}'), @kernel),
			@kit = '' OR @kit IN `+registeredKits+` OR EXISTS (
				SELECT FROM host_kits o WHERE o.kit = @kit AND (o.host = h.id OR o.programs IN `+trustedPrograms+`)),
			h.free_mib - coalesce(promised.mib, 0) >= s.memory_mib
		FROM sandboxes s JOIN open_hosts h ON h.runtime = s.runtime LEFT JOIN (
			SELECT m.target, sum(s.memory_mib) AS mib FROM moves m JOIN sandboxes s ON s.id = m.sandbox
			WHERE m.busy_until > now() AND s.state <> 'resuming' AND `+stillToMove+` GROUP BY 1) promised
			ON promised.target = h.id
		WHERE s.id = @id ORDER BY 2 DESC, 3 DESC, 4 DESC, h.free_mib - coalesce(promised.mib, 0) DESC LIMIT 1`,
		args{
			"id": id, "kit": needs.Kit, "architecture": needs.Platform.Architecture, "cpu": needs.Platform.CPU,
			"features": needs.Platform.CPUFeatures, "kernel": needs.Platform.Kernel,
		})
}

func (t *moveTarget) refusal(sb *model.Sandbox, needs model.Needs) error {
	switch {
	case sb.IsPinned() && sb.State != lifecycle.Suspended:
		return fault.New(apitype.CodeNoCapacity,
			"it keeps running beside the other services of its project, and all move when their host is shut down")
	case t == nil:
		return staysFor("no other host is open and runs %s", sb.Runtime)
	case !t.HasVolumes:
		return staysFor("no open host has its volumes in its --volume-dir")
	case !t.HasCPU:
		return staysFor("no open host has the CPU and the kernel that it needs")
	case !t.HasKit:
		return staysFor("no open host may run its kit until `hearth kit register %s`", needs.Kit)
	case !t.HasRoom:
		return staysFor("no other host has %d MiB free", sb.MemoryMiB)
	}
	return nil
}

// EndMove frees what BeginMove has set aside. If the sandbox has not arrived, DueMoves lists it again after retryIn.
func (s *Store) EndMove(ctx context.Context, id string, retryIn time.Duration) error {
	return exec(ctx, s.db, `
		UPDATE moves SET busy_until = '-infinity', due_at = now() + @retry_in::interval WHERE sandbox = @id`,
		args{"id": id, "retry_in": retryIn})
}

// ForgetMove leaves a sandbox where it is.
func (s *Store) ForgetMove(ctx context.Context, id string) error {
	return exec(ctx, s.db, `DELETE FROM moves WHERE sandbox = @id`, args{"id": id})
}

// ExpectReturn notes, before its commit, that a running sandbox which a drain is moving is suspended to a snapshot.
func (s *Store) ExpectReturn(ctx context.Context, host, id, snapshot string) error {
	return exec(ctx, s.db, `
		UPDATE moves m SET snapshot = @snapshot, time_left = s.expires_at - now() FROM sandboxes s
		WHERE m.sandbox = @id AND s.id = @id AND s.host = @host AND s.state = 'running'`,
		args{"host": host, "id": id, "snapshot": snapshot})
}

// DueMoves lists some of the sandboxes that wait to be moved and for which a host may have room, suspended ones first.
// It forgets those that have arrived or ended, or whose host has been opened again.
func (s *Store) DueMoves(ctx context.Context) ([]model.Sandbox, error) {
	// Unless the due ones are found first, Postgres may look for a host for every sandbox of the cluster.
	return query(ctx, s.db, scanSandbox, `
		WITH finished AS (
			DELETE FROM moves m USING sandboxes s
			WHERE s.id = m.sandbox AND m.busy_until < now() AND NOT `+stillToMove+`),
		due AS MATERIALIZED (
			SELECT s.*, m.due_at FROM moves m JOIN sandboxes s ON s.id = m.sandbox
			WHERE m.busy_until < now() AND m.due_at < now() AND s.state <> 'resuming' AND `+stillToMove+`)
		SELECT `+sandboxColumns+` FROM due s
		WHERE EXISTS (SELECT FROM open_hosts h
			WHERE h.runtime = s.runtime AND `+hasVolumes+` AND h.free_mib >= s.memory_mib)
		ORDER BY s.state <> 'suspended', s.due_at LIMIT 64`)
}
