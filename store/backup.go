package store

import (
	"context"
	"fmt"

	"github.com/jackc/pgx/v5"

	"github.com/hearth-sandbox/hearth/internal/lifecycle"
	"github.com/hearth-sandbox/hearth/internal/model"
)

// Moment is the database as it was at one time. It must be closed.
type Moment struct {
	// Snapshot is the name under which pg_dump can read it.
	Snapshot string
	// Artifacts and Volumes are those that it names.
	Artifacts, Volumes []string

	conn *pgx.Conn
}

// OpenMoment has a connection of its own, since those of the pools may not stay in a transaction.
func (s *Store) OpenMoment(ctx context.Context) (*Moment, error) {
	conn, err := pgx.ConnectConfig(ctx, s.listener.config)
	if err != nil {
		return nil, err
	}
	m := &Moment{conn: conn}
	_, err = conn.Exec(ctx, `BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY`)
	if err == nil {
		err = conn.QueryRow(ctx, `
			SELECT pg_export_snapshot(),
				ARRAY(SELECT DISTINCT unnest(artifacts) FROM builds
					WHERE status = 'ready' AND (coalesce(released_at > now(), true)
						OR id IN (SELECT build FROM sandboxes WHERE deleted_at IS NULL AND state <> 'lost'))),
				ARRAY(SELECT id FROM volumes WHERE released_at IS NULL)`).Scan(&m.Snapshot, &m.Artifacts, &m.Volumes)
	}
	if err != nil {
		m.Close()
		return nil, err
	}
	return m, nil
}

// Close lets Postgres forget the moment.
func (m *Moment) Close() { _ = m.conn.Close(context.Background()) }

// ReleaseBackups lets go of the snapshots that backups have taken.
func (s *Store) ReleaseBackups(ctx context.Context) error {
	return s.transact(ctx, func(tx querier) error {
		return exec(ctx, tx, `UPDATE builds SET released_at = now() WHERE kind = 'backup' AND released_at > now()`)
	})
}

// SuspendFromBackup is for a database that has just been restored, and whose machines are therefore gone.
// Each sandbox that was on a host becomes suspended as of its last save. One that has none is lost.
func (s *Store) SuspendFromBackup(ctx context.Context) (suspended, lost int, _ error) {
	rows, err := query(ctx, s.db, scanSandbox,
		`SELECT `+sandboxColumns+` FROM sandboxes s WHERE released_at IS NULL AND state IN ('running', 'paused')`)
	if err != nil {
		return 0, 0, err
	}
	for _, row := range rows {
		var saved bool
		err := s.transact(ctx, func(tx querier) (err error) {
			saved, err = suspendFromBackup(ctx, tx, row)
			return err
		})
		if err != nil {
			return 0, 0, fmt.Errorf("suspend sandbox %s: %w", row.ID, err)
		}
		if saved {
			suspended++
		}
	}
	if err := applyToEach(ctx, s.db, abandonSilent, `released_at IS NULL`, nil); err != nil {
		return 0, 0, err
	}
	return suspended, len(rows) - suspended, s.ReleaseBackups(ctx)
}

func suspendFromBackup(ctx context.Context, tx querier, row model.Sandbox) (bool, error) {
	newest, err := column[string](ctx, tx, `
		SELECT id FROM builds WHERE id = @last OR sandbox = @sandbox AND kind = 'backup'
		ORDER BY seq DESC LIMIT 1`, args{"last": row.Snapshot, "sandbox": row.ID})
	if err != nil {
		return false, err
	}
	if len(newest) == 0 {
		_, err := apply(ctx, tx, model.System, lifecycle.Lose(row.ID, row.Generation, lifecycle.HostDied))
		return false, err
	}
	_, err = apply(ctx, tx, model.System, lifecycle.Suspend(row.ID, row.Generation, lifecycle.Shutdown))
	if err != nil {
		return false, err
	}
	// The sandbox went on after that save, so its next machine must number its commands anew.
	err = exec(ctx, tx, `
		UPDATE sandboxes SET snapshot = @saved,
			options = (options - 'displaced' - 'kept_until') #- '{numbering,through}'
		WHERE id = @id`, args{"id": row.ID, "saved": newest[0]})
	if err != nil || newest[0] == row.Snapshot {
		return true, err
	}
	if err := deleteStartPoint(ctx, tx, row.Snapshot); err != nil {
		return false, err
	}
	return true, exec(ctx, tx, `UPDATE builds SET kind = 'suspend', released_at = NULL, owner = @owner WHERE id = @id`,
		args{"id": newest[0], "owner": row.Options.Owner})
}
