// Package pgtest gives each test a database of its own on a real, private Postgres.
package pgtest

import (
	"context"
	"flag"
	"log"
	"log/slog"
	"os"
	"strings"
	"sync"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/hearth-sandbox/hearth/internal/lib/ident"
	"github.com/hearth-sandbox/hearth/internal/node/postgres"
	"github.com/hearth-sandbox/hearth/store"
)

var (
	server      *postgres.Server
	migrateOnce sync.Once
)

// makeDir keeps the databases in memory, unless they are to be timed.
func makeDir() (string, error) {
	dir, err := os.MkdirTemp("/var/tmp", "hearth-pg")
	if err != nil {
		return "", err
	}
	flag.Parse()
	if flag.Lookup("test.bench").Value.String() != "" {
		return dir, os.Chmod(dir, 0o711)
	}
	return dir, unix.Mount("tmpfs", dir, "tmpfs", 0, "mode=711")
}

// Main runs a package's tests with the server up.
func Main(m *testing.M) {
	dir, err := makeDir()
	if err != nil {
		log.Fatal(err)
	}
	server = &postgres.Server{Dir: dir + "/data", RunDir: dir, Log: slog.Default()}
	code := 1
	if err := server.Start(context.Background()); err != nil {
		log.Print("these tests need root and a Postgres server: ", err)
	} else {
		code = m.Run()
	}
	if err := server.Stop(); err != nil {
		log.Fatal(err)
	}
	_ = unix.Unmount(dir, unix.MNT_DETACH)
	_ = os.RemoveAll(dir)
	os.Exit(code)
}

// DB is one test's database.
type DB struct{ URL string }

func named(name string) DB { return DB{strings.Replace(server.URL(), "/postgres?", "/"+name+"?", 1)} }

// New creates a database that has today's schema. All such have one cluster id.
func New(t testing.TB) DB {
	migrateOnce.Do(func() {
		named("postgres").SQL(t, "CREATE DATABASE migrated")
		st, err := store.Open(t.Context(), named("migrated").URL, slog.Default())
		require.NoError(t, err)
		st.Close()
	})
	return copyOf(t, "migrated")
}

// NewEmpty creates a database that has no tables.
func NewEmpty(t testing.TB) DB { return copyOf(t, "template1") }

func copyOf(t testing.TB, template string) DB {
	name := "test_" + ident.New()
	named("postgres").SQL(t, "CREATE DATABASE "+name+" TEMPLATE "+template)
	t.Cleanup(func() { named("postgres").SQL(t, "DROP DATABASE "+name+" WITH (FORCE)") })
	return named(name)
}

// SQL runs a statement, and scans its one row if into is given.
func (db DB) SQL(t testing.TB, statement string, into ...any) {
	t.Helper()
	ctx := context.Background()
	conn, err := pgx.Connect(ctx, db.URL)
	require.NoError(t, err)
	defer conn.Close(ctx)
	if len(into) == 0 {
		_, err = conn.Exec(ctx, statement)
	} else {
		err = conn.QueryRow(ctx, statement).Scan(into...)
	}
	require.NoError(t, err)
}

// Open returns a store that is listening, for the host of that name if there is one.
func (db DB) Open(t testing.TB, host string) *store.Store {
	t.Helper()
	st, err := store.Open(t.Context(), db.URL, slog.Default())
	require.NoError(t, err)
	t.Cleanup(st.Close)
	listening := make(chan struct{})
	signal := sync.OnceFunc(func() { close(listening) })
	st.On(store.Reconnected, func([]string) { signal() })
	Background(t, func(ctx context.Context) { st.Listen(ctx, host) })
	<-listening
	return st
}

// Background runs fn until the test ends.
func Background(t testing.TB, fn func(context.Context)) {
	var wg sync.WaitGroup
	wg.Go(func() { fn(t.Context()) })
	t.Cleanup(wg.Wait)
}
