package store

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"

	"github.com/hearth-sandbox/hearth/apitype"
	"github.com/hearth-sandbox/hearth/internal/lib/failpoint"
	"github.com/hearth-sandbox/hearth/internal/lib/fault"
	"github.com/hearth-sandbox/hearth/internal/model"
)

const (
	// lazyCommit lets a statement return before its commit is on disk. It is for
	// facts that a host states again from its own memory after a database crash.
	lazyCommit = `set_config('synchronous_commit', 'off', true)`
	// catalogChanged tells every node to read keys, tenants, secrets, pools and templates again.
	catalogChanged = `pg_notify('hearth', 'catalog')`
)

var errDown = fault.New(apitype.CodeUnavailable, "the database is unavailable")

// classify tells an outage, which a client may wait out, from a bug.
func classify(err error) error {
	if _, described := errors.AsType[*fault.Error](err); err == nil || described {
		return err
	}
	pgErr, fromServer := errors.AsType[*pgconn.PgError](err)
	if fromServer && pgErr.Code == nodeTooOld {
		return fault.New(apitype.CodeUnavailable, "%s", pgErr.Message)
	}
	// Whatever makes a server turn a connection away, it is no fault of the request.
	_, turnedAway := errors.AsType[*pgconn.ConnectError](err)
	if fromServer && !isOutage(pgErr) && !turnedAway {
		return err
	}
	if _, ok := errors.AsType[pgx.ScanArgError](err); ok {
		return err
	}
	return fmt.Errorf("%w: %w", errDown, err)
}

// Postgres's error codes.
const (
	lockTimeout         = "55P03"
	idleTimeout         = "25P03"
	readOnlyTransaction = "25006"
	// closedDatabase answers a connection while ALLOW_CONNECTIONS is off. From a statement, it shows a bug.
	closedDatabase = "55000"
	// nodeTooOld is raised by require_current_node().
	nodeTooOld = "HE001"
)

func isOutage(err *pgconn.PgError) bool {
	// Connection exception, insufficient resources, operator intervention.
	return slices.Contains([]string{"08", "53", "57"}, err.Code[:2]) ||
		slices.Contains([]string{lockTimeout, idleTimeout, readOnlyTransaction}, err.Code)
}

func query[T any](ctx context.Context, db querier, scan pgx.RowToFunc[T], sql string, args ...any) ([]T, error) {
	var all []T
	err := db.run(ctx, func(ctx context.Context) error {
		rows, err := db.Query(ctx, sql, args...)
		if err != nil {
			return err
		}
		all, err = pgx.CollectRows(rows, scan)
		return err
	})
	return all, err
}

// conditions are the parts of a WHERE clause. They are this package's own text.
type conditions []string

func (c *conditions) addIf(wanted bool, condition string) {
	if wanted {
		*c = append(*c, condition)
	}
}

func (c conditions) String() string { return strings.Join(c, " AND ") }

// each turns a batch into one of a statement's arrays.
func each[Row, T any](rows []Row, field func(Row) T) []T {
	values := make([]T, len(rows))
	for i, row := range rows {
		values[i] = field(row)
	}
	return values
}

// column is query for rows of one value.
func column[T any](ctx context.Context, db querier, sql string, args ...any) ([]T, error) {
	return query(ctx, db, pgx.RowTo[T], sql, args...)
}

// first is query for at most one row, and returns nil for none.
func first[T any](ctx context.Context, db querier, scan pgx.RowToFunc[T], sql string, args ...any) (*T, error) {
	all, err := query(ctx, db, scan, sql, args...)
	if err != nil || len(all) == 0 {
		return nil, err
	}
	return &all[0], nil
}

// exists runs a statement and reports whether it returned a row.
func exists(ctx context.Context, db querier, sql string, args ...any) (bool, error) {
	ignore := func(pgx.CollectableRow) (struct{}, error) { return struct{}{}, nil }
	rows, err := query(ctx, db, ignore, sql, args...)
	return len(rows) > 0, err
}

func exec(ctx context.Context, db querier, sql string, args ...any) error {
	_, err := exists(ctx, db, sql, args...)
	return err
}

// requireRow returns otherwise if the statement returns no row.
func requireRow(ctx context.Context, db querier, otherwise error, sql string, args ...any) error {
	found, err := exists(ctx, db, sql, args...)
	if err == nil && !found {
		return otherwise
	}
	return err
}

// transact runs fn under the lock that orders changes of use, and so also orders lifecycle events.
// fn may be run again after a rollback.
func (s *Store) transact(ctx context.Context, fn func(querier) error) error {
	return s.db.run(ctx, func(ctx context.Context) error {
		return pgx.BeginFunc(ctx, s.db, func(tx pgx.Tx) error {
			if _, err := tx.Exec(ctx, `SELECT lock_use()`); err != nil {
				return err
			}
			failpoint.Reach(failpoint.HoldingLock)
			return fn(transaction{tx, s.db.limit})
		})
	})
}

// changeCatalog runs fn and its audit entry in one transaction, and tells every node to reload its catalog.
func (s *Store) changeCatalog(ctx context.Context, entry model.Entry, fn func(querier) error) error {
	return s.transact(ctx, func(tx querier) error {
		if err := fn(tx); err != nil {
			return err
		}
		if err := logAction(ctx, tx, entry); err != nil {
			return err
		}
		return exec(ctx, tx, `SELECT `+catalogChanged)
	})
}

// logAction audits a change in its own transaction.
func logAction(ctx context.Context, tx querier, e model.Entry) error {
	return exec(ctx, tx, `SELECT log_action(@who, @tenant, @action, @target, 'ok', @detail)`,
		args{"who": e.Actor, "tenant": e.Tenant, "action": e.Action, "target": e.Target, "detail": e.Detail})
}
