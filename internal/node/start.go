package node

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"

	"github.com/hearth-sandbox/hearth/apitype"
	"github.com/hearth-sandbox/hearth/egress"
	"github.com/hearth-sandbox/hearth/internal/control"
	"github.com/hearth-sandbox/hearth/internal/control/relay"
	"github.com/hearth-sandbox/hearth/internal/host/disk"
	"github.com/hearth-sandbox/hearth/internal/hostrpc/peer"
	"github.com/hearth-sandbox/hearth/internal/lib/durable"
	"github.com/hearth-sandbox/hearth/internal/lib/fault"
	"github.com/hearth-sandbox/hearth/internal/lib/ident"
	"github.com/hearth-sandbox/hearth/internal/lib/loop"
	"github.com/hearth-sandbox/hearth/internal/node/postgres"
	"github.com/hearth-sandbox/hearth/placement"
	"github.com/hearth-sandbox/hearth/store"
)

// maxDatabaseWait is how long a starting node waits for its database before it gives up.
const maxDatabaseWait = 15 * time.Minute

// Start returns once the node can serve. ctx bounds only the start.
func Start(ctx context.Context, opts Options, runtimes Runtimes, log *slog.Logger) (*Node, error) {
	if err := opts.check(); err != nil {
		return nil, err
	}
	n := &Node{opts: opts, runtimes: runtimes, log: log, revoked: make(chan error, 1)}
	if err := n.start(ctx); err != nil {
		return nil, errors.Join(err, n.Stop())
	}
	n.ready.Store(true)
	return n, nil
}

// start begins again whenever the database is away, at whichever step that shows.
func (n *Node) start(ctx context.Context) error {
	if err := n.claimDataDir(); err != nil {
		return err
	}
	full, err := disk.Reserve{DataDir: n.opts.DataDir}.ReleaseIfFull()
	if err != nil {
		return err
	}
	n.startedFull = full
	if err := n.listen(); err != nil {
		return err
	}
	n.info.PID = os.Getpid()
	if n.info.Options.DataDir == "" {
		n.info.Options = n.opts
	}
	if err := n.saveInfo(); err != nil {
		return err
	}
	if err := n.startTracing(ctx); err != nil {
		return err
	}
	kept := len(n.undo)
	giveUpAt := time.Now().Add(maxDatabaseWait)
	backoff := loop.Backoff{First: 250 * time.Millisecond, Max: 2 * time.Second}
	for pause := time.Duration(0); ; pause = backoff.Next() {
		err := n.startRoles(ctx, pause)
		if !fault.Is(err, apitype.CodeUnavailable) || ctx.Err() != nil || time.Now().After(giveUpAt) {
			return err
		}
		n.log.Warn("waiting for "+n.upstream(), "cause", err)
		if err := n.undoTo(kept); err != nil {
			return err
		}
	}
}

// startRoles is one attempt. Until it can serve, and through the pause before it, requests get a 503.
func (n *Node) startRoles(ctx context.Context, pause time.Duration) error {
	stopWaiting, err := n.serve(control.NewWaitingServer(n.errWaiting(), n.log))
	if err != nil {
		return err
	}
	defer stopWaiting()
	if !loop.Sleep(ctx, pause) {
		return fmt.Errorf("stopped while waiting for %s: %w", n.upstream(), context.Cause(ctx))
	}
	if err := n.connect(ctx); err != nil {
		return err
	}
	if err := n.enterCluster(ctx); err != nil {
		return err
	}
	if n.opts.API {
		if err := n.startService(ctx); err != nil {
			return err
		}
	}
	if err := n.serveHTTP(); err != nil {
		return err
	}
	stopWaiting()
	if !n.opts.Host {
		return nil
	}
	return n.startHost(ctx)
}

// connect starts what both roles need of the cluster.
func (n *Node) connect(ctx context.Context) error {
	n.metrics = prometheus.NewRegistry()
	n.metrics.MustRegister(collectors.NewGoCollector())
	n.metrics.MustRegister(collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	if n.opts.joins() {
		return n.join(ctx)
	}
	return n.connectToDatabase(ctx)
}

func (n *Node) connectToDatabase(ctx context.Context) (err error) {
	if err := n.openStore(ctx); err != nil {
		return err
	}
	if n.opts.API {
		n.store.ServeAPI()
	}
	n.background(func(ctx context.Context) { n.store.Listen(ctx, n.info.ID) })
	if err := n.openKeyring(ctx); err != nil {
		return err
	}
	n.identity, err = peer.Enrol(ctx, n.store, n.info.ID)
	if err != nil {
		return err
	}
	n.placer = placement.New(n.opts.Placement, n.store, n.log, n.metrics)
	if n.opts.API {
		n.background(n.placer.Run)
	} else {
		n.background(n.placer.RunClaims)
	}
	return n.openRelay(ctx)
}

// openRelay makes the relay of a node that has the database, and attaches its host if it has one.
func (n *Node) openRelay(ctx context.Context) (err error) {
	// It serves no guest, so it needs no authority, and a host's metrics are not its own.
	n.outbound, err = egress.New(n.opts.Egress, nil, prometheus.NewRegistry())
	if err != nil {
		return fmt.Errorf("egress: %w", err)
	}
	cfg := relay.Config{
		Store: n.store, Placer: n.placer, Keys: n.keys, GatewayCA: n.storedGatewayCA, Gateway: n.outbound, Log: n.log,
	}
	if n.opts.API && n.opts.ObjectStore != "" {
		bucket, err := n.openRelayBucket(ctx)
		if err != nil {
			return err
		}
		cfg.Objects = bucket
	}
	n.relay = relay.New(cfg)
	if n.opts.Host {
		n.control = n.relay.Attach(n.info.ID)
	}
	return nil
}

func (n *Node) claimDataDir() error {
	dir, err := makeDataDir(n.opts.DataDir)
	if err != nil {
		return fmt.Errorf("the data folder: %w", err)
	}
	n.opts.DataDir = dir
	if strings.Contains(dir, ",") { // runsc's options are separated by commas
		return fmt.Errorf("the data folder's path %s must not contain a comma", dir)
	}
	lock, err := durable.TryLock(n.path(lockFile))
	if err != nil {
		return fmt.Errorf("cannot use %s: %w", dir, err)
	}
	n.onStop(lock.Close)
	if _, err := os.Stat(n.path(restoringDir)); err == nil {
		return fmt.Errorf("a restore into %s has not ended; empty the folder, and restore again", dir)
	}
	n.info, err = ReadInfo(dir)
	if errors.Is(err, fs.ErrNotExist) {
		n.info = Info{ID: ident.New()}
		return nil
	}
	return err
}

// makeDataDir returns the folder's real path.
func makeDataDir(path string) (string, error) {
	dir, err := filepath.Abs(path)
	if err != nil {
		return "", err
	}
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return "", err
	}
	return filepath.EvalSymlinks(dir)
}

func (n *Node) makeRunDir() error {
	// Others may pass through, since Postgres runs as its own user.
	const mode = 0o711
	if err := os.MkdirAll(n.runDir(), mode); err != nil {
		return err
	}
	n.onStop(func() error {
		_ = os.Remove(n.runDir()) // it stays while sandboxes do
		return nil
	})
	return os.Chmod(n.runDir(), mode)
}

func (n *Node) openStore(ctx context.Context) error {
	if n.opts.Host {
		if err := n.makeRunDir(); err != nil {
			return err
		}
	}
	cfg := store.Config{
		URL: n.opts.DatabaseURL, PasswordFile: n.opts.DatabasePasswordFile, Timeout: n.opts.DatabaseTimeout,
		Node: n.info.ID, Accept: n.checkMembership,
	}
	if cfg.URL == "" {
		server := n.privatePostgres()
		if !server.Exists() && n.hasCluster() {
			return fmt.Errorf("the data folder %s belongs to %s, whose database is elsewhere; "+
				"give its --database-url, or --join as before", n.opts.DataDir, n.ownCluster())
		}
		n.onStop(server.Stop)
		if err := server.Start(ctx); err != nil {
			return err
		}
		n.background(server.Run)
		n.background(server.KeepRoom)
		cfg.URL = server.URL()
	}
	return n.connectTo(ctx, cfg)
}

func (n *Node) privatePostgres() *postgres.Server {
	return &postgres.Server{Dir: n.path("postgres"), RunDir: n.runDir(), Log: n.log}
}

func (n *Node) connectTo(ctx context.Context, cfg store.Config) error {
	opened, err := store.OpenWith(ctx, cfg, n.log)
	if err != nil {
		return err
	}
	n.store = opened
	n.onStop(func() error {
		opened.Close()
		return nil
	})
	return nil
}
