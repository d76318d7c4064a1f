package harness

import (
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/stretchr/testify/require"

	"github.com/hearth-sandbox/hearth/client"
)

func (b Box) RollBack(to *client.Snapshot) { Must(b.Node.Rollback(ctx, b.ID, to.ID))(b.T) }

// StartCounter runs a server whose only state is in its memory.
func (b Box) StartCounter() {
	b.T.Helper()
	b.Background(`exec python3 -Sc '
import socket
s, n = socket.create_server(("127.0.0.1", 7000)), 0
while True:
    c, n = s.accept()[0], n + 1
    c.send(b"%d" % n); c.close()'`)
	b.Sh("until cat </dev/tcp/127.0.0.1/7000; do sleep 0.1; done")
}

// Count returns 2 the first time, and one more each time after.
func (b Box) Count() int {
	b.T.Helper()
	return Must(strconv.Atoi(b.Sh("cat </dev/tcp/127.0.0.1/7000")))(b.T)
}

func (b Box) Suspend() {
	b.T.Helper()
	require.Equal(b.T, "suspended", Must(b.Node.Suspend(ctx, b.ID))(b.T).State)
}

func (b Box) Resume() *client.Sandbox {
	b.T.Helper()
	return Must(b.Node.Resume(ctx, b.ID, client.ResumeRequest{TimeoutSeconds: new(3600)}))(b.T)
}

func (n *Node) Artifacts(kind, pattern string) []string {
	paths, _ := filepath.Glob(filepath.Join(n.Dir, "artifacts", kind, pattern))
	return paths
}

// SavedStates lists the snapshots that are not a template's.
func (n *Node) SavedStates() []string { return n.Artifacts("snapshots", AnyID) }

var AnyID = strings.Repeat("[a-z2-7]", 20)

func (b Box) SnapshotDir() string {
	var id string
	b.Node.SQL(b.T, "SELECT snapshot FROM sandboxes WHERE id = '"+b.ID+"'", &id)
	return filepath.Join(b.Node.Dir, "artifacts", "snapshots", id)
}

func (b Box) SnapshotAs(name string) (*client.Snapshot, error) {
	saved, err := b.Node.CreateSnapshot(ctx, b.ID, client.SnapshotRequest{Name: name})
	if err == nil {
		b.T.Cleanup(func() { _ = b.Node.DeleteSnapshot(ctx, saved.ID) })
	}
	return saved, err
}

func (b Box) DiskSnapshot() *client.Snapshot {
	b.T.Helper()
	s := Must(b.Node.CreateSnapshot(ctx, b.ID, client.SnapshotRequest{Memory: new(false)}))(b.T)
	b.T.Cleanup(func() { _ = b.Node.DeleteSnapshot(ctx, s.ID) })
	return s
}

func (b Box) TakeSnapshot() *client.Snapshot {
	b.T.Helper()
	s := Must(b.Node.CreateSnapshot(ctx, b.ID, client.SnapshotRequest{}))(b.T)
	b.T.Cleanup(func() { _ = b.Node.DeleteSnapshot(ctx, s.ID) })
	return s
}

// TinyBox starts from busybox, which a slow host saves and restores sooner than base.
func TinyBox(t *testing.T) Box {
	return Shared.FromImage(t, StartRegistry(t).Push(t, "tiny", Image(t, v1.Config{}, Busybox(t))))
}

// DisksDir is where a node whose data folder has no reflinks mounts its machines' disks.
func (n *Node) DisksDir(t *testing.T) string { return "/run/" + n.MachineName(t) + "/disks" }

func AvailableBytes(t *testing.T, dir string) int64 {
	var stat syscall.Statfs_t
	require.NoError(t, syscall.Statfs(dir, &stat))
	return int64(stat.Bavail) * stat.Bsize
}
