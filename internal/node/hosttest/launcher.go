package hosttest

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/hearth-sandbox/hearth/egress"
	"github.com/hearth-sandbox/hearth/internal/host/cgroup"
	"github.com/hearth-sandbox/hearth/internal/host/clonefs"
	"github.com/hearth-sandbox/hearth/internal/host/instance"
	"github.com/hearth-sandbox/hearth/internal/host/vmm"
	"github.com/hearth-sandbox/hearth/internal/lib/ident"
	"github.com/hearth-sandbox/hearth/netns"
	"github.com/hearth-sandbox/hearth/snapshot"
)

// TempDir is on a disk, and short enough for sockets.
func TempDir(t *testing.T) string {
	dir, err := os.MkdirTemp("/var/tmp", "hearth-test")
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, os.RemoveAll(dir)) })
	return dir
}

// NewGateway returns a gateway whose policies may reach loopback.
func NewGateway(t *testing.T) *egress.Gateway {
	text, err := egress.NewAuthority("Hearth test")
	require.NoError(t, err)
	authority, err := egress.LoadAuthority(text)
	require.NoError(t, err)
	gateway, err := egress.New(egress.Config{AllowPrivate: []string{"127.0.0.1"}}, authority, prometheus.NewRegistry())
	require.NoError(t, err)
	return gateway
}

// NewLauncher returns a Launcher with folders and a cgroup of its own. All that it has started ends with the test.
func NewLauncher(t *testing.T, runtime vmm.Runtime) *instance.Launcher {
	dir := TempDir(t)
	artifacts, err := snapshot.Open(filepath.Join(dir, "artifacts"))
	require.NoError(t, err)
	slots, err := netns.NewPool(filepath.Join(dir, "slots"), runtime.Link(), 1)
	require.NoError(t, err)
	group, err := cgroup.Top("hearth-test-" + ident.New())
	require.NoError(t, err)
	l := &instance.Launcher{
		Runtime:   runtime,
		Artifacts: artifacts,
		Slots:     slots,
		Gateway:   NewGateway(t),
		Cgroup:    group,
		Dir:       filepath.Join(dir, "sandboxes"),
		Disks:     &clonefs.FS{Dir: filepath.Join(dir, "disks")},
	}
	t.Cleanup(func() {
		_, err := l.Recover(nil)
		assert.NoError(t, err)
		assert.NoError(t, group.Destroy())
	})
	_, err = l.Recover(nil)
	require.NoError(t, err)
	return l
}
