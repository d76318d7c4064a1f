//go:build !firecracker

package capacity

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/hearth-sandbox/hearth/client"
	. "github.com/hearth-sandbox/hearth/test/harness"
)

func TestGVisorsPrecompiledFiltersAreThoseThatItWouldCompile(t *testing.T) {
	runsc := Must(filepath.EvalSymlinks(BinDir + "/runsc"))(t)
	for _, program := range []string{runsc, filepath.Dir(runsc) + "/gvisor-bin/gvisor_sentry"} {
		said, err := exec.Command(program, "check-precomputed").CombinedOutput()
		require.NoError(t, err, "%s", said)
		assert.Equal(t, 4, strings.Count(string(said), "instructions are equal"), "%s", said)
	}
}

func awaitSpareSentries(t *testing.T, n *Node) (pids []int) {
	Eventually(t, "two sentries wait", func() bool {
		pids = nil
		for _, spare := range n.Spares() {
			pids = append(pids, programsOf(spare)["runsc-sandbox"]...)
		}
		return len(pids) == 2
	})
	time.Sleep(Scaled(time.Second, 10*time.Second)) // for the daemon to hear that they are ready
	return pids
}

// programsOf groups a machine's processes by the names that they were started under.
func programsOf(machine string) map[string][]int {
	programs := map[string][]int{}
	for _, pid := range Processes(machine) {
		arguments, _ := os.ReadFile(fmt.Sprint("/proc/", pid, "/cmdline"))
		name, _, _ := strings.Cut(string(arguments), "\x00")
		programs[name] = append(programs[name], pid)
	}
	return programs
}

func TestAnyImageAndSizeTakesASentryThatWasStartedAhead(t *testing.T) {
	n := StartNode(t, "up", "--pool-min=0", "--pool-max=0")
	image := StartRegistry(t).Push(t, "ahead", MarkedImage(t, "ahead"))
	saved := n.NewBox(t, client.CreateRequest{Size: client.Size{MemoryMiB: 320}}).TakeSnapshot()
	for memoryMiB, req := range map[int]client.CreateRequest{
		192: {Image: image, Size: client.Size{MemoryMiB: 192}},
		320: {Template: saved.ID},
	} {
		waiting := awaitSpareSentries(t, n)
		b := n.NewBox(t, req)
		assert.Subset(t, waiting, programsOf(b.ID)["runsc-sandbox"])
		assert.Len(t, programsOf(b.ID)["runsc-sandbox"], 1)
		assert.Contains(t, b.Sh("grep MemTotal /proc/meminfo"), fmt.Sprint(" ", memoryMiB<<10, " kB"))
	}

	for _, pid := range awaitSpareSentries(t, n) {
		require.NoError(t, syscall.Kill(pid, syscall.SIGKILL))
	}
	for range 3 {
		assert.Equal(t, "alive", n.NewBox(t, client.CreateRequest{}).Sh("echo alive"), "a dead spare fails no create")
	}
	awaitSpareSentries(t, n)
}

func TestOnlyASandboxWithAVolumeHasAGofer(t *testing.T) {
	Must(Shared.CreateVolume(ctx, client.VolumeRequest{Name: "gofer"}))(t)
	t.Cleanup(func() { _ = Shared.DeleteVolume(ctx, "gofer") })
	Shared.AwaitPool(t, 2)
	assert.Empty(t, programsOf(NewBox(t).ID)["runsc-gofer"])

	b := Shared.NewBox(t, client.CreateRequest{Volumes: []client.Mount{{Name: "gofer", Path: "/v"}}})
	assert.Equal(t, "warm", b.Source)
	b.Sh("echo kept > /v/file")
	gofers := programsOf(b.ID)["runsc-gofer"]
	require.Len(t, gofers, 1)
	gofer := fmt.Sprint("/proc/", gofers[0])
	assert.Equal(t, "2", ProcStatus(t, gofer, "Seccomp"))
	assert.NoFileExists(t, gofer+"/root/etc/passwd", "it must not see the host's root")
	b.Suspend()
	b.Resume()
	assert.Equal(t, "kept", b.Sh("cat /v/file"))
}

func TestASandboxThatHasBeenIdleIsStillHeldToItsMemory(t *testing.T) {
	b := NewBox(t)
	for range 2 {
		time.Sleep(2 * time.Second) // by now only the kernel's alarm watches it
		const hoard = `python3 -Sc 'import time; a = b"x" * (450 << 20); time.sleep(30)'`
		result := b.Run(client.CommandRequest{Shell: hoard})
		assert.Equal(t, 137, *result.ExitCode)
		assert.Equal(t, "alive", b.Sh("echo alive"))
	}
}
