package store

import (
	"context"
	"errors"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"
)

// querier is where a statement runs: by itself on a pool, or in a transaction.
type querier interface {
	Query(ctx context.Context, sql string, args ...any) (pgx.Rows, error)
	// run limits the time that fn takes, and classifies its error.
	run(ctx context.Context, fn func(context.Context) error) error
}

type pool struct {
	*pgxpool.Pool
	limit time.Duration
	// after, if set, has writes that the pool's statements must see.
	after *earlyAcks
}

// run takes fn for one transaction, and repeats it each time that it times out on a lock, which undoes it.
// In between it ends the session that holds the cluster's lock, if that session's node has stalled.
func (p *pool) run(ctx context.Context, fn func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(ctx, p.limit)
	defer cancel()
	if p.after != nil {
		p.after.await(ctx)
	}
	for {
		err := fn(ctx)
		pgErr, ok := errors.AsType[*pgconn.PgError](err)
		if !ok || pgErr.Code != lockTimeout {
			return classify(err)
		}
		_, _ = p.Exec(ctx, `SELECT end_stalled_holder()`) // the next attempt shows whether that helped
	}
}

type transaction struct {
	pgx.Tx
	limit time.Duration
}

func (tx transaction) run(ctx context.Context, fn func(context.Context) error) error {
	return classify(within(ctx, tx.limit, fn))
}
