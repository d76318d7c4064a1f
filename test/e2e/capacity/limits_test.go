package capacity

import (
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/hearth-sandbox/hearth/client"
	. "github.com/hearth-sandbox/hearth/test/harness"
)

func TestAnotherSizeBootsOnceAndAFullDiskIsSurvived(t *testing.T) {
	b := Shared.NewBox(t, client.CreateRequest{Size: Small})
	assert.Equal(t, []any{"boot", Small, "2"}, []any{b.Source, b.Size, b.Sh("nproc")})
	assert.Equal(t, "restore", Shared.NewBox(t, client.CreateRequest{Size: Small}).Source)

	b.Write("kept", "old")
	assert.Contains(t, b.Run(client.CommandRequest{Shell: "cat /dev/zero > /tmp/fill"}).Stderr, "No space left")
	assert.InDelta(t, 56<<20, Must(Shared.Stat(ctx, b.File("/tmp/fill")))(t).Size, 8<<20)
	_, err := Shared.WriteFile(ctx, b.File("kept"), strings.NewReader(strings.Repeat("x", 8<<20)), "")
	Refused(t, "disk_full", err)
	assert.Equal(t, "old", b.Read("kept"))
	assert.Equal(t, "usable", b.Sh("rm /tmp/fill; echo usable > /tmp/again; cat /tmp/again"))
}

func TestGuestOutOfProcessesStaysUsable(t *testing.T) {
	b := NewBox(t)
	s := b.Start(client.CommandRequest{Argv: []string{"perl", "-e", `$| = 1; $n = 0;
		while (defined($pid = fork)) { if (!$pid) { sleep 1000; exit } $n++ } print "$n refused\n"; sleep 1000`}})
	forked := Must(strconv.Atoi(strings.Fields(ReadUntil(t, s, "refused"))[0]))(t)
	assert.InDelta(t, b.MemoryMiB/2, forked, 2)
	assert.Equal(t, "usable", b.Sh("echo usable | cat"))
	b.Write("file", "works too")
	require.NoError(t, Shared.Signal(ctx, b.ID, s.Command.ID, "SIGKILL"))
	assert.Equal(t, 137, Must(s.Copy(io.Discard, io.Discard))(t))
	Eventually(t, "the processes are gone", func() bool { return b.Sh("pgrep -c perl || true") == "0" })
}

func TestGuestOutOfMemoryHarmsNoNeighbour(t *testing.T) {
	b, neighbour := NewBox(t), NewBox(t)
	sleeper := neighbour.Background("sleep 1000")
	fillMemory := []string{"dd", "if=/dev/zero", "of=/dev/null", "bs=1G", "count=1", "iflag=fullblock"}
	b.Background("exec sleep 1000")
	// gVisor does not interrupt the one read that fills the buffer, and Linux refuses to map it.
	assert.NotZero(t, *b.Run(client.CommandRequest{Argv: fillMemory}).ExitCode)
	assert.Equal(t, 137, *b.Run(client.CommandRequest{Argv: []string{"tail", "/dev/zero"}}).ExitCode)
	assert.Equal(t, "1", b.Sh("pgrep -c sleep"))
	assert.Equal(t, sleeper, Must(Shared.Commands(ctx, neighbour.ID))(t).Commands[0].ID)
	assert.Equal(t, "1", neighbour.Sh("pgrep -c sleep"))
}

func TestGuestGetsNoMoreCPUThanItsSize(t *testing.T) {
	Shared.AwaitPool(t, 2)
	b := NewBox(t)
	for range 3 {
		b.Background("while :; do :; done")
	}
	used := func() (ticks int) {
		for _, pid := range Processes(b.ID) {
			stat, _ := os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid))
			if _, rest, ok := strings.Cut(string(stat), ") "); ok {
				fields := strings.Fields(rest)
				ticks += Must(strconv.Atoi(fields[11]))(t) + Must(strconv.Atoi(fields[12]))(t)
			}
		}
		return ticks
	}
	start, before := time.Now(), used()
	time.Sleep(3 * time.Second)
	cores := float64(used()-before) / 100 / time.Since(start).Seconds()
	assert.Greater(t, cores, 0.1)
	assert.Less(t, cores, 1.35)
}

// The machine that faces the guest is checked from the host's /proc.
func TestEachMachineIsConfined(t *testing.T) {
	uids, roots := map[string]bool{"0": true}, map[string]bool{}
	networks := map[string]bool{Must(os.Readlink("/proc/self/ns/net"))(t): true}
	for _, b := range []Box{NewBox(t), NewBox(t)} {
		pidFile := map[string]string{"firecracker": "firecracker/vm/root/firecracker.pid", "gvisor": "pid"}[Runtime]
		dir := filepath.Join(Shared.Dir, "sandboxes", b.ID+"-1")
		proc := "/proc/" + strings.TrimSpace(string(Must(os.ReadFile(filepath.Join(dir, pidFile)))(t)))

		assert.Regexp(t, "/("+b.ID+"-1|spare-[a-z0-9]+)\n", string(Must(os.ReadFile(proc+"/cgroup"))(t)))
		assert.NoFileExists(t, proc+"/root/etc/passwd", "it must not see the host's root")
		assert.NotEqual(t, Must(os.Readlink("/proc/self/ns/pid"))(t), Must(os.Readlink(proc+"/ns/pid"))(t))
		network := Must(os.Readlink(proc + "/ns/net"))(t)
		assert.False(t, networks[network])
		networks[network] = true
		for _, thread := range Must(filepath.Glob(proc + "/task/*"))(t) {
			name, _ := os.ReadFile(thread + "/comm")
			if strings.HasPrefix(string(name), "kvm-") { // the kernel's own worker
				continue
			}
			assert.Equal(t, "2", ProcStatus(t, thread, "Seccomp"), "thread %s", name)
			assert.Equal(t, "1", ProcStatus(t, thread, "NoNewPrivs"), "thread %s", name)
		}
		if Runtime == "firecracker" {
			uid := ProcStatus(t, proc, "Uid")
			assert.False(t, uids[uid], "uid %s is root or shared", uid)
			assert.Equal(t, "0000000000000000", ProcStatus(t, proc, "CapEff"))
			jail := filepath.Dir(filepath.Join(dir, pidFile))
			root := Must(os.Stat(proc + "/root"))(t)
			assert.True(t, os.SameFile(root, Must(os.Stat(jail))(t)), "it is chrooted in its jail")
			assert.False(t, roots[jail])
			uids[uid], roots[jail] = true, true
		}
	}
}
