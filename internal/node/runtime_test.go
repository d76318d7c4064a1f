package node

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/hearth-sandbox/hearth/internal/host"
	"github.com/hearth-sandbox/hearth/internal/host/vmm"
	"github.com/hearth-sandbox/hearth/internal/host/vmm/gvisor"
	"github.com/hearth-sandbox/hearth/internal/node/hosttest"
	"github.com/hearth-sandbox/hearth/placement"
	"github.com/hearth-sandbox/hearth/snapshot"
)

// preferred is gVisor under another name, whose next boot can be held up or made to fail.
type preferred struct {
	*gvisor.Runtime
	beforeBoot func(context.Context) error
}

func (*preferred) Name() string { return "preferred" }

func (r *preferred) Boot(ctx context.Context, cfg vmm.Config) (vmm.Machine, error) {
	before := r.beforeBoot
	r.beforeBoot = nil
	if before != nil {
		return nil, before(ctx)
	}
	return r.Runtime.Boot(ctx, cfg)
}

func TestOneBadTestBootDoesNotDecideTheRuntimeForGood(t *testing.T) {
	bin, err := filepath.Abs("../../bin")
	require.NoError(t, err)
	fallback := &gvisor.Runtime{Runsc: cmp.Or(os.Getenv("HEARTH_RUNSC"), bin+"/runsc"), Agent: bin + "/hearth-guest"}
	best := &preferred{Runtime: fallback}
	n := &Node{log: slog.Default(), opts: Options{
		Runtime: "auto", DataDir: hosttest.TempDir(t), Placement: placement.Config{StartTimeout: 80 * time.Second},
		CacheDir: cmp.Or(os.Getenv("HEARTH_CACHE_DIR"), "/var/cache/hearth"),
	}}
	n.runtimes = func(opts Options, runDir string) ([]vmm.Runtime, error) {
		fallback.RunDir = runDir
		byName := map[string][]vmm.Runtime{"auto": {best, fallback}, "preferred": {best}, "gvisor": {fallback}}
		return byName[opts.Runtime], nil
	}
	n.artifacts, err = snapshot.Open(n.path("artifacts"))
	require.NoError(t, err)
	require.NoError(t, n.makeRunDir())
	n.onStop(n.tidy)
	require.NoError(t, n.openDisks())
	t.Cleanup(func() { assert.NoError(t, n.Stop()) })
	choose := func() string {
		require.NoError(t, n.chooseRuntime(t.Context(), new(host.Config)))
		return n.info.Runtime
	}

	best.beforeBoot = func(context.Context) error { return errors.New("the module is not loaded") }
	assert.Equal(t, "gvisor", choose())
	saved := n.artifacts.Path(snapshot.Snapshot, "saved")
	require.NoError(t, os.Mkdir(saved, 0o700))
	assert.Equal(t, "gvisor", choose(), "a snapshot needs it")
	require.NoError(t, os.Remove(saved))

	best.beforeBoot = func(ctx context.Context) error {
		<-ctx.Done()
		return ctx.Err()
	}
	assert.Equal(t, "preferred", choose(), "the first boot is slow, and the second works")
}
