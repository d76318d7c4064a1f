package store

import (
	"context"
	"fmt"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/stdlib"
	"github.com/pressly/goose/v3"
	"github.com/pressly/goose/v3/lock"

	"github.com/hearth-sandbox/hearth/migrations"
)

// migrate returns the schema's version. It checks the membership first, while no other node migrates.
func migrate(ctx context.Context, cfg *pgx.ConnConfig, c Config) (int64, error) {
	cfg = cfg.Copy()
	cfg.ConnectTimeout *= 5 // a node that starts on a busy machine has no request to fail fast for
	cfg.RuntimeParams["application_name"] = "hearth-migrate"
	db := stdlib.OpenDB(*cfg)
	defer db.Close()
	if err := db.PingContext(ctx); err != nil {
		return 0, fmt.Errorf("connect to Postgres: %w", err)
	}
	locker, err := lock.NewPostgresSessionLocker(lock.WithLockTimeout(1, 300))
	if err != nil {
		return 0, err
	}
	// The lock is held around everything, since goose creates its own table before it would take one.
	conn, err := db.Conn(ctx)
	if err != nil {
		return 0, err
	}
	defer conn.Close()
	if err := locker.SessionLock(ctx, conn); err != nil {
		return 0, err
	}
	defer func() { _ = locker.SessionUnlock(ctx, conn) }()
	err = conn.Raw(func(raw any) error { return c.checkMembership(ctx, raw.(*stdlib.Conn).Conn()) })
	if err != nil {
		return 0, err
	}
	provider, err := goose.NewProvider(goose.DialectPostgres, db, migrations.FS)
	if err != nil {
		return 0, err
	}
	if c.KeepSchema {
		return requireCurrent(ctx, provider)
	}
	if _, err := provider.Up(ctx); err != nil {
		return 0, fmt.Errorf("migrate the database: %w", err)
	}
	current, known, err := provider.GetVersions(ctx)
	if err != nil {
		return 0, err
	}
	if current > known {
		return 0, fmt.Errorf("the database has schema version %d, from a newer release; this one knows %d",
			current, known)
	}
	err = conn.Raw(func(raw any) error { return installRoutines(ctx, raw.(*stdlib.Conn).Conn(), known) })
	if err != nil {
		return 0, fmt.Errorf("install the database's functions: %w", err)
	}
	return known, nil
}

func requireCurrent(ctx context.Context, provider *goose.Provider) (int64, error) {
	current, known, err := provider.GetVersions(ctx)
	if err == nil && current != known {
		err = fmt.Errorf("the database has schema version %d, and this program %d; "+
			"use the program of the node's own release", current, known)
	}
	return known, err
}
