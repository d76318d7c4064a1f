package store

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"syscall"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/hearth-sandbox/hearth/internal/lib/batch"
	"github.com/hearth-sandbox/hearth/internal/model"
)

// DefaultTimeout is the Config.Timeout that Open uses.
const DefaultTimeout = 2 * time.Second

// Config says how to reach the database.
type Config struct {
	URL string
	// PasswordFile, if set, holds the password, and is read for each new connection.
	PasswordFile string
	// Timeout is how long Postgres may leave a ping unanswered before it counts as down.
	// A node may hold up the others, by being silent in a transaction, for half as long again.
	Timeout time.Duration
	// Accept, if set, is asked before anything is changed, and its error stops the opening.
	Accept func(model.Membership) error
	// Node is whose Membership that is.
	Node string
	// KeepSchema is for a tool that runs beside a daemon. It refuses a database that would have to be migrated.
	KeepSchema bool
}

// Open connects and brings the schema up to date. Nodes may do so at the same time.
func Open(ctx context.Context, url string, log *slog.Logger) (*Store, error) {
	return OpenWith(ctx, Config{URL: url}, log)
}

// OpenWith is Open with more settings. Its error has the code unavailable only if waiting may cure it.
func OpenWith(ctx context.Context, c Config, log *slog.Logger) (*Store, error) {
	cfg, err := pgxpool.ParseConfig(c.URL)
	if err != nil {
		return nil, fmt.Errorf("database URL: %w", err)
	}
	s := &Store{log: log, timeout: cmp.Or(c.Timeout, DefaultTimeout), passwordFile: c.PasswordFile}
	s.early = newEarlyAcks()
	cfg.ConnConfig.ConnectTimeout = s.stallLimit()
	cfg.ConnConfig.RuntimeParams["application_name"] = "hearth"
	cfg.ConnConfig.DialFunc = dialer.DialContext
	cfg.ConnConfig.ValidateConnect = requireWritable
	cfg.BeforeConnect = s.readPassword
	if err := s.readPassword(ctx, cfg.ConnConfig); err != nil {
		return nil, err
	}
	schema, err := migrate(ctx, cfg.ConnConfig, c)
	if err != nil {
		if mayPass(err) {
			return nil, fmt.Errorf("%w: %w", errDown, err)
		}
		return nil, err
	}
	s.listener.config = cfg.ConnConfig.Copy()
	s.listener.subscribers = map[string]*subscriber{}
	s.listener.changed = map[string]bool{}
	s.changes = batch.Batcher[request, outcome]{Limit: maxChanges, Run: s.applyBatch}

	cfg.ConnConfig.DialFunc = s.sockets.dial
	// A ping would cost a round trip; the listener notices a restart and resets the pools instead.
	cfg.ShouldPing = func(context.Context, pgxpool.ShouldPingParams) bool { return false }
	cfg.MaxConnLifetime = 24 * time.Hour
	cfg.MaxConnIdleTime = 24 * time.Hour
	cfg.MinConns = 1
	settings := s.sessionLimits() + fmt.Sprintf(` SET hearth.schema = %d;`, schema)
	s.db, err = s.newPool(ctx, cfg, 7, applying(settings))
	if err != nil {
		return nil, err
	}
	s.db.after = s.early
	planningOnce := applying(settings + planOnce)
	for _, field := range []**pool{&s.acks, &s.reports} {
		*field, err = s.newPool(ctx, cfg, 1, planningOnce)
		if err != nil {
			return nil, err
		}
	}
	s.claims, err = s.newPool(ctx, cfg, 1, func(ctx context.Context, conn *pgx.Conn) error {
		if err := planningOnce(ctx, conn); err != nil {
			return err
		}
		planWarmClaims(ctx, conn)
		return nil
	})
	if err != nil {
		return nil, err
	}
	return s, nil
}

// afterConnect makes a new connection ready for its pool.
type afterConnect func(context.Context, *pgx.Conn) error

func applying(settings string) afterConnect {
	return func(ctx context.Context, conn *pgx.Conn) error {
		_, err := conn.Exec(ctx, settings)
		return err
	}
}

func (s *Store) newPool(ctx context.Context, cfg *pgxpool.Config, size int32, prepare afterConnect) (*pool, error) {
	cfg = cfg.Copy()
	cfg.MaxConns = size
	cfg.AfterConnect = prepare
	opened, err := pgxpool.NewWithConfig(context.WithoutCancel(ctx), cfg)
	if err != nil {
		return nil, err
	}
	return &pool{Pool: opened, limit: s.queryLimit()}, nil
}

var errReadOnly = errors.New("the database is read-only")

// requireWritable keeps connections off a standby, where they would stay after the address has moved to the primary.
func requireWritable(ctx context.Context, conn *pgconn.PgConn) error {
	results, err := conn.Exec(ctx, `SHOW transaction_read_only`).ReadAll()
	if err != nil {
		return err
	}
	if string(results[0].Rows[0][0]) == "on" {
		return errReadOnly
	}
	return nil
}

// planOnce is for the create path, where planning a statement takes longer than running it.
// The one plan must also suit a table that has grown since, so it must use indexes.
const planOnce = `
	SET plan_cache_mode = force_generic_plan; SET enable_seqscan = off; SET enable_sort = off; SET jit = off;`

// keepalives have Postgres drop a client whose machine has vanished within half a minute, as dialer does the server.
const keepalives = `
	SET tcp_keepalives_idle = 10; SET tcp_keepalives_interval = 5; SET tcp_keepalives_count = 3;
	SET tcp_user_timeout = '25s';`

var dialer = net.Dialer{
	KeepAliveConfig: net.KeepAliveConfig{Enable: true, Idle: 10 * time.Second, Interval: 5 * time.Second, Count: 3},
}

// stallLimit is how long a node may be silent while it holds locks.
func (s *Store) stallLimit() time.Duration { return s.timeout * 3 / 2 }

// queryLimit is how long a statement or a transaction may take. It must outlast a stalled node's hold on a lock.
func (s *Store) queryLimit() time.Duration { return 5 * max(s.timeout, DefaultTimeout) }

// sessionLimits keep one node from stopping the others. A wait for a lock is short because it is repeated.
func (s *Store) sessionLimits() string {
	return keepalives + fmt.Sprintf(`
		SET idle_in_transaction_session_timeout = %d; SET lock_timeout = %d; SET statement_timeout = %d;`,
		s.stallLimit().Milliseconds(), (s.timeout/4).Milliseconds(), s.queryLimit().Milliseconds())
}

// mayPass tells a database that is down or busy from a wrong address, password or schema.
func mayPass(err error) bool {
	if pgErr, ok := errors.AsType[*pgconn.PgError](err); ok {
		_, turnedAway := errors.AsType[*pgconn.ConnectError](err)
		return isOutage(pgErr) || turnedAway && pgErr.Code == closedDatabase
	}
	if dnsErr, ok := errors.AsType[*net.DNSError](err); ok {
		return !dnsErr.IsNotFound
	}
	_, isSystemError := errors.AsType[syscall.Errno](err)
	return isSystemError && !errors.Is(err, syscall.EACCES) ||
		errors.Is(err, errReadOnly) || pgconn.Timeout(err) || errors.Is(err, context.DeadlineExceeded) ||
		errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF)
}

// Close ends the connections. Listen must have returned.
func (s *Store) Close() {
	// A frozen server would keep each connection waiting for its goodbye.
	defer time.AfterFunc(s.timeout, func() { s.sockets.setSilent(true) }).Stop()
	for _, pool := range s.pools() {
		pool.Close()
	}
}

func (s *Store) pools() []*pool { return []*pool{s.db, s.claims, s.acks, s.reports} }
