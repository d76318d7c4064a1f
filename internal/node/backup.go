package node

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"log/slog"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sync/errgroup"

	"github.com/hearth-sandbox/hearth/apitype"
	"github.com/hearth-sandbox/hearth/internal/host/volumes"
	"github.com/hearth-sandbox/hearth/internal/hostrpc"
	"github.com/hearth-sandbox/hearth/internal/hostrpc/peer"
	"github.com/hearth-sandbox/hearth/internal/lib/durable"
	"github.com/hearth-sandbox/hearth/internal/lib/fault"
	"github.com/hearth-sandbox/hearth/internal/lib/ident"
	"github.com/hearth-sandbox/hearth/internal/lifecycle"
	"github.com/hearth-sandbox/hearth/internal/model"
	"github.com/hearth-sandbox/hearth/internal/node/backup"
	"github.com/hearth-sandbox/hearth/internal/node/datadir"
	"github.com/hearth-sandbox/hearth/internal/node/postgres"
	"github.com/hearth-sandbox/hearth/internal/volume"
	"github.com/hearth-sandbox/hearth/snapshot"
	"github.com/hearth-sandbox/hearth/store"
)

const (
	backupLockFile = "backup.lock"
	// dumpFile is the one file of a backup that a data folder does not have.
	dumpFile = "database.dump"
	// backupName is the node that a backup is to a host, and its actor in the audit log.
	backupName = "backup"
	// savesAtOnce leaves the host to its sandboxes.
	savesAtOnce = 2
)

// backupRun is one backup. Its Node has only the database.
type backupRun struct {
	*Node
	server *postgres.Server
	// stage is laid out as a data folder. It is beside the artifacts, so that it can have links to them.
	stage string
}

// Backup writes a consistent copy of the one-machine node in dataDir, whether that is running or down.
// It returns how many running sandboxes it has saved.
func Backup(ctx context.Context, dataDir string, to io.Writer, log *slog.Logger) (saved int, err error) {
	b := &backupRun{Node: &Node{log: log}}
	defer func() { err = errors.Join(err, b.Stop()) }()
	if err := b.open(ctx, dataDir); err != nil {
		return 0, err
	}
	defer b.store.ReleaseBackups(context.WithoutCancel(ctx)) //nolint:errcheck // their lease is the fallback
	saved, err = b.saveSandboxes(ctx)
	if err != nil {
		return 0, err
	}
	volumes, err := b.stageStoredData(ctx)
	if err != nil {
		return 0, err
	}
	w, err := backup.NewWriter(to)
	if err != nil {
		return 0, err
	}
	// Volumes come first, to be as close as they can to the moment of the rest.
	if err := b.addVolumes(ctx, w, volumes); err != nil {
		return 0, err
	}
	if err := w.Add(ctx, b.stage, ".", "."); err != nil {
		return 0, err
	}
	return saved, w.Close()
}

func (b *backupRun) open(ctx context.Context, dataDir string) (err error) {
	b.info, err = ReadInfo(dataDir)
	if err != nil {
		return err
	}
	b.opts = b.info.Options
	if b.opts.DatabaseURL != "" || b.opts.ObjectStore != "" || b.opts.joins() {
		return errors.New("this node keeps data in a database or an object store of yours, so a file cannot hold it; " +
			"back up each part as docs/backup.md says")
	}
	b.opts.DataDir, err = makeDataDir(dataDir)
	if err != nil {
		return err
	}
	lock, err := durable.TryLock(b.path(backupLockFile))
	if err != nil {
		return fmt.Errorf("another backup may be running: %w", err)
	}
	b.onStop(lock.Close)
	b.stage = filepath.Join(b.path("artifacts"), "backup")
	b.onStop(func() error { return os.RemoveAll(b.stage) })
	if err := b.reachDatabase(ctx); err != nil {
		return err
	}
	return b.connectTo(ctx, store.Config{URL: b.server.URL(), Timeout: b.opts.DatabaseTimeout, KeepSchema: true})
}

// reachDatabase leaves a running daemon's Postgres to that daemon. Otherwise it keeps daemons out, and runs it itself.
func (b *backupRun) reachDatabase(ctx context.Context) error {
	b.server = b.privatePostgres()
	lock, err := durable.TryLock(b.path(lockFile))
	if errors.Is(err, durable.ErrLocked) {
		return b.server.Find()
	}
	if err != nil {
		return err
	}
	b.onStop(lock.Close)
	if b.hasSandboxes() {
		return errors.New("the node's sandboxes are running without their daemon; start it, or run `hearth down`")
	}
	if err := b.makeRunDir(); err != nil {
		return err
	}
	b.onStop(b.server.Stop)
	return b.server.Start(ctx)
}

// saveSandboxes takes a snapshot of each one that is on the host. They go on as they were.
func (b *backupRun) saveSandboxes(ctx context.Context) (int, error) {
	hosts, err := b.store.HostsUncounted(ctx, "")
	if err != nil {
		return 0, err
	}
	if len(hosts) > 1 {
		return 0, errors.New("other hosts have joined this node, so a file cannot hold all its data")
	}
	states := []lifecycle.State{lifecycle.Running, lifecycle.Paused}
	rows, err := b.store.Sandboxes(ctx, store.SandboxFilter{States: states, Limit: math.MaxInt32})
	rows = slices.DeleteFunc(rows, func(row model.Sandbox) bool { return row.Options.Builder })
	if err != nil || len(rows) == 0 {
		return 0, err
	}
	identity, err := peer.Enrol(ctx, b.store, backupName)
	if err != nil {
		return 0, err
	}
	host := (&peer.Remotes{Identity: identity}).Get(hosts[0])
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(savesAtOnce)
	for _, row := range rows {
		group.Go(func() error { return b.saveSandbox(ctx, host, row.ID) })
	}
	return len(rows), group.Wait()
}

// saveSandbox passes over one that has left the host meanwhile, for which the database then has the truth.
func (b *backupRun) saveSandbox(ctx context.Context, host hostrpc.Host, id string) error {
	ref := hostrpc.Ref{ID: id, Who: model.Actor{Name: backupName}}
	err := host.Capture(ctx, ref, hostrpc.Capture{ID: ident.New(), Kind: model.KindBackup})
	if fault.Is(err, apitype.CodeConflict) {
		b.log.Warn("the backup has only the disk of a sandbox", "sandbox", id, "why", err)
		err = host.Capture(ctx, ref, hostrpc.Capture{ID: ident.New(), Kind: model.KindBackup, DiskOnly: true})
	}
	if err == nil {
		return nil
	}
	row, readErr := b.store.Sandbox(ctx, id)
	if readErr == nil && row.State != lifecycle.Running && row.State != lifecycle.Paused {
		return nil
	}
	return fmt.Errorf("save sandbox %s: %w", id, err)
}

// stageStoredData keeps the database of one moment, and all the artifacts that it names. It returns its volumes.
func (b *backupRun) stageStoredData(ctx context.Context) ([]string, error) {
	if err := os.RemoveAll(b.stage); err != nil {
		return nil, err
	}
	if err := os.MkdirAll(b.stage, 0o700); err != nil {
		return nil, err
	}
	moment, err := b.store.OpenMoment(ctx)
	if err != nil {
		return nil, err
	}
	defer moment.Close()
	linked, err := snapshot.LinkAll(b.path("artifacts"), filepath.Join(b.stage, "artifacts"))
	if err != nil {
		return nil, err
	}
	missing := slices.DeleteFunc(moment.Artifacts, func(name string) bool { return linked[name] })
	if len(missing) > 0 {
		return nil, fmt.Errorf("the database names artifacts that the host does not have: %.300s; "+
			"if they have just been deleted, repeat the backup", strings.Join(missing, ", "))
	}
	if err := b.server.Dump(ctx, moment.Snapshot, filepath.Join(b.stage, dumpFile)); err != nil {
		return nil, err
	}
	return moment.Volumes, b.stageFiles()
}

// stageFiles comes after the dump, so that the master key file has every key that the dump is sealed under.
func (b *backupRun) stageFiles() error {
	for target, source := range map[string]string{
		datadir.MasterKeyPath(b.stage, ""):           datadir.MasterKeyPath(b.opts.DataDir, b.opts.MasterKeyFile),
		filepath.Join(b.stage, datadir.AdminKeyFile): b.path(datadir.AdminKeyFile),
		filepath.Join(b.stage, datadir.InfoFile):     b.path(datadir.InfoFile),
	} {
		content, err := os.ReadFile(source)
		if err != nil {
			return err
		}
		if err := os.WriteFile(target, content, 0o600); err != nil {
			return err
		}
	}
	return nil
}

func (b *backupRun) addVolumes(ctx context.Context, w backup.Writer, ids []string) error {
	dir := b.opts.volumeDir(b.opts.DataDir)
	if err := w.Add(ctx, dir, volumes.LabelDir, "volumes"); err != nil {
		return err
	}
	for _, id := range ids {
		release, err := volume.Folder{Dir: filepath.Join(dir, id)}.HoldStill()
		if errors.Is(err, fs.ErrNotExist) {
			continue
		}
		if err == nil {
			err = w.Add(ctx, dir, id, "volumes")
			release()
		}
		if err != nil {
			return fmt.Errorf("copy volume %s: %w", id, err)
		}
	}
	return nil
}
