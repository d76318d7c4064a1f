package snapshots

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/hearth-sandbox/hearth/client"
	"github.com/hearth-sandbox/hearth/internal/lib/sparse"
	. "github.com/hearth-sandbox/hearth/test/harness"
)

func TestASaveThatCouldNotBeRestoredIsRefusedOrKeepsTheDisk(t *testing.T) {
	b := sandboxWithVolume(t, Shared, "unsavable", client.CreateRequest{})
	probe := startProbe(b, "", `import tempfile
large = tempfile.TemporaryFile(dir="/v")
large.truncate(100 << 20)
def probe():
    return "alive"
`)
	require.Equal(t, "alive", probe(b))
	if Runtime == "firecracker" { // the file stays on the volume, so there is no limit
		b.Suspend()
		b.Resume()
		assert.Equal(t, "alive", probe(b))
		return
	}
	said := Refused(t, "conflict", ErrorOf(Shared.CreateSnapshot(ctx, b.ID, client.SnapshotRequest{})))
	assert.Contains(t, said, "100 MiB of deleted files")
	assert.Contains(t, said, "--disk-only")
	Refused(t, "conflict", ErrorOf(Shared.Suspend(ctx, b.ID)))
	assert.Equal(t, "alive", probe(b))

	Must(Shared.Update(ctx, b.ID, client.UpdateRequest{IdleSeconds: new(1)}))(t)
	Eventually(t, "it is suspended", func() bool { return b.CurrentState() == "suspended" })
	Must(Shared.Update(ctx, b.ID, client.UpdateRequest{IdleSeconds: new(0)}))(t)
	b.Resume()
	assert.Equal(t, "boot", Must(Shared.Get(ctx, b.ID))(t).Source)
	b.Sh("test -s probe.py")
	assert.Regexp(t, `sandbox.memory_dropped .* 100 MiB of deleted files`, Shared.RunCLI(t, "logs", b.ID))
}

// unmarkedRunsc copies gVisor without its list of patches, so that a node takes it for a stock one.
func unmarkedRunsc(t *testing.T) string {
	from := filepath.Dir(Must(filepath.EvalSymlinks(BinDir + "/runsc"))(t))
	dir := t.TempDir()
	require.NoError(t, os.Mkdir(dir+"/gvisor-bin", 0o755))
	require.NoError(t, sparse.Clone(from+"/runsc", dir+"/runsc", 0o555))
	for _, helper := range Must(os.ReadDir(from + "/gvisor-bin"))(t) {
		if name := "/gvisor-bin/" + helper.Name(); helper.Name() != "hearth-patches" {
			require.NoError(t, sparse.Clone(from+name, dir+name, 0o555))
		}
	}
	return dir + "/runsc"
}

func TestAStockGVisorRefusesWhatItCouldNotRestore(t *testing.T) {
	if Runtime != "gvisor" {
		t.Skip("it is about gVisor's build")
	}
	n := StartNode(t, "up", "--runsc", unmarkedRunsc(t))
	b := sandboxWithVolume(t, n, "stock", client.CreateRequest{})
	holder := b.Background("exec 3>/v/held; rm /v/held; touch holding; exec sleep 9999")
	b.Sh("until test -e holding; do sleep 0.05; done")
	assert.Contains(t, Refused(t, "conflict", ErrorOf(n.Suspend(ctx, b.ID))), "a deleted file that is open")

	require.NoError(t, n.Signal(ctx, b.ID, holder, "KILL"))
	Eventually(t, "it can be saved again", func() bool { return ErrorOf(n.Suspend(ctx, b.ID)) == nil })
	b.Resume()

	// This netlink request makes a veth pair, as Docker does for a container.
	b.Write("veth.py", `import socket, struct
def attribute(kind, data):
    return struct.pack("HH", 4 + len(data), kind) + data + bytes(-len(data) % 4)
peer = attribute(1, bytes(16) + attribute(3, b"veth1\0"))
body = bytes(16) + attribute(3, b"veth0\0") + attribute(18, attribute(1, b"veth\0") + attribute(2, peer))
link = socket.socket(socket.AF_NETLINK, socket.SOCK_RAW)
link.send(struct.pack("IHHII", 16 + len(body), 16, 0x605, 1, 0) + body)
assert link.recv(999)[16:20] == bytes(4)
`)
	b.Sh("sudo python3 veth.py")
	Must(n.Pause(ctx, b.ID))(t)
	said := Refused(t, "conflict", ErrorOf(n.CreateSnapshot(ctx, b.ID, client.SnapshotRequest{})))
	assert.Contains(t, said, "the network of a running container")
	n.RunCLI(t, "suspend", "--disk-only", b.ID)
	b.Resume()
	b.Sh("test -s veth.py")
}
