package snapshots

import (
	"encoding/json"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/hearth-sandbox/hearth/client"
	"github.com/hearth-sandbox/hearth/internal/platform"
	. "github.com/hearth-sandbox/hearth/test/harness"
)

// probeLoop ends a Python program. It answers each file /tmp/ask with probe() in /tmp/answer.
const probeLoop = `
import os, time
while True:
    if os.path.exists("/tmp/ask"):
        os.remove("/tmp/ask")
        with open("/tmp/draft", "w") as draft:
            draft.write(probe())
        os.rename("/tmp/draft", "/tmp/answer")
    time.sleep(0.05)
`

// startProbe runs a program that defines probe(), and returns a function that calls that.
func startProbe(b Box, launcher, program string) func(Box) string {
	b.Write("probe.py", program+probeLoop)
	b.Background(launcher + " python3 probe.py 2>/tmp/answer.log; cp /tmp/answer.log /tmp/answer")
	return func(b Box) string {
		b.T.Helper()
		return b.Sh(`sudo rm -f /tmp/answer; touch /tmp/ask
			timeout 60 sh -c 'until test -e /tmp/answer; do sleep 0.05; done'; cat /tmp/answer`)
	}
}

func sandboxWithVolume(t *testing.T, n *Node, name string, req client.CreateRequest) Box {
	Must(n.CreateVolume(ctx, client.VolumeRequest{Name: name, SizeMiB: 128}))(t)
	t.Cleanup(func() { _ = n.DeleteVolume(ctx, name) })
	req.Volumes = []client.Mount{{Name: name, Path: "/v"}}
	return n.NewBox(t, req)
}

func TestFilesThatHaveGoneFromAVolumeOutliveASave(t *testing.T) {
	b := sandboxWithVolume(t, Shared, "held", client.CreateRequest{})
	b.Sh(`cd /v; mkdir scratch folder
		for name in before after replaced unseen folder/inner; do echo old > $name; done`)
	probe := startProbe(b, "", `import os, tempfile
temporary = tempfile.TemporaryFile(dir="/v/scratch", buffering=0)
os.rmdir("/v/scratch")
held = [os.open("/v/" + name, os.O_RDWR) for name in ("before", "after", "folder/inner", "replaced")]
unseen = os.open("/v/unseen", os.O_RDWR)
def read(fd):
    try:
        return os.pread(fd, 3, 0).decode()
    except OSError:
        return "gone"
def probe():
    temporary.write(b"x")
    return " ".join([os.pread(temporary.fileno(), 9, 0).decode()] + [read(fd) for fd in held])
`)
	assert.Equal(t, "x old old old old", probe(b))

	require.NoError(t, Shared.RemoveVolumeFile(ctx, "held", "before"))
	Must(Shared.WriteVolumeFile(ctx, "held", "replaced", strings.NewReader("new")))(t)
	Must(Shared.WriteVolumeFile(ctx, "held", "unseen", strings.NewReader("new")))(t)
	b.Sh("! test -e /v/before; cat /v/replaced")
	b.Suspend()
	require.NoError(t, Shared.RemoveVolumeFile(ctx, "held", "after"))
	require.NoError(t, Shared.RemoveVolumeFile(ctx, "held", "folder"))
	b.Resume()
	assert.Equal(t, "xx gone gone gone gone", probe(b))

	b.Sh("echo another > /v/after; rm /v/after")
	b.Suspend()
	b.Resume()
	assert.Equal(t, "xxx gone gone gone gone", probe(b))
	assert.Equal(t, "replaced\nunseen", b.Sh("ls -A /v"))
	listed := strings.Count(Shared.RunCLI(t, "volume", "files", "held"), ".hearth-open-")
	assert.Equal(t, 1, listed, "a suspend leaves no copy of the temporary file behind")

	b.Suspend()
	Shared.RunCLI(t, "resume", "--disk-only", b.ID)
	b.Sh("test -s probe.py")
}

func TestASaveKeepsTheConnectionsOfANetworkNamespace(t *testing.T) {
	b := NewBox(t)
	b.Write("isolated.py", `import ctypes, fcntl, os, socket, struct, sys
assert ctypes.CDLL(None).unshare(0x40000000) == 0
try:
    fcntl.ioctl(socket.socket(), 0x8914, struct.pack("16sH22x", b"lo", 1))
except OSError:  # gVisor takes only netlink
    link = socket.socket(socket.AF_NETLINK, socket.SOCK_RAW)
    link.send(struct.pack("IHHIIBxHiII", 32, 16, 5, 1, 0, 0, 0, 1, 1, 1))
    link.recv(99)
os.execvp(sys.argv[1], sys.argv[1:])
`)
	probe := startProbe(b, "sudo python3 isolated.py", `import socket
socket.setdefaulttimeout(20)
server = socket.create_server(("127.0.0.1", 80))
def connect():
    return socket.create_connection(("127.0.0.1", 80)), server.accept()[0]
kept = connect()
def echo(pair, text):
    pair[0].send(text)
    return pair[1].recv(9).decode()
def probe():
    return echo(kept, b"kept ") + echo(connect(), b"new")
`)
	require.Equal(t, "kept new", probe(b))
	b.TakeSnapshot()
	require.Equal(t, "kept new", probe(b), "a snapshot leaves its source as it was")
	b.Suspend()
	b.Resume()
	assert.Equal(t, "kept new", probe(b))
}

func TestASnapshotRecordsEveryCPUFeatureThatItsRestoreDemands(t *testing.T) {
	if Runtime != "gvisor" {
		t.Skip("a microVM's snapshot names the model of its CPU")
	}
	b := TinyBox(t)
	var manifest struct {
		Platform platform.Platform
	}
	text := Must(os.ReadFile(Shared.Artifacts("snapshots", b.TakeSnapshot().ID)[0] + "/manifest.json"))(t)
	require.NoError(t, json.Unmarshal(text, &manifest))
	everywhere := strings.Fields("fpu tsc cx8 cmov clflush mmx fxsr syscall nx lm ospke")
	seen := strings.Fields(b.Sh("busybox grep -m1 ^flags /proc/cpuinfo | busybox cut -d: -f2"))
	assert.Subset(t, slices.Concat(everywhere, manifest.Platform.CPUFeatures), seen)
	for _, fast := range []string{"sse4_2", "aes", "avx2", "avx512f"} {
		assert.Equal(t, slices.Contains(manifest.Platform.CPUFeatures, fast), slices.Contains(seen, fast), fast)
	}
}
