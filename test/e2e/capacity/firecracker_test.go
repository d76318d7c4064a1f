//go:build firecracker

package capacity

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/hearth-sandbox/hearth/client"
	. "github.com/hearth-sandbox/hearth/test/harness"
)

func cgroupOf(t *testing.T, proc string) string {
	_, path, _ := strings.Cut(string(Must(os.ReadFile(proc+"/cgroup"))(t)), "0::")
	return "/sys/fs/cgroup" + strings.TrimSpace(path)
}

// Counts stand in for times here, because emulation does not distort them. docs/benchmarks.md has what this logs.
func TestFirecrackerRestoresCheaply(t *testing.T) {
	noPool := []string{"--pool-min=0", "--pool-max=0"}
	Shared.RestartWith(t, noPool...)
	spares := func() (pids []int) {
		Eventually(t, "two VMMs wait", func() bool {
			sockets, _ := filepath.Glob(Shared.Dir + "/sandboxes/spare-*/firecracker/vm/root/api.sock")
			pids = Processes("/sandboxes/spare-")
			return len(sockets) == 2 && len(pids) == 2
		})
		time.Sleep(time.Second) // for the daemon to see the socket too
		return pids
	}

	waiting := spares()
	first := NewBox(t)
	require.Contains(t, waiting, first.VMM(), "an empty pool takes a VMM that is already jailed")
	idle := fmt.Sprint("/proc/", spares()[0])
	t.Logf("a spare has done ahead: %d page faults, %d KiB copied; it holds %d KiB (PSS)",
		KernelCounter(t, cgroupOf(t, idle)+"/memory.stat", "pgfault"),
		Must(os.Stat(idle+"/exe"))(t).Size()>>10, KernelCounter(t, idle+"/smaps_rollup", "Pss:"))

	proc := fmt.Sprint("/proc/", first.VMM())
	memoryLimit := Must(os.ReadFile(cgroupOf(t, proc) + "/memory.max"))(t)
	assert.NotContains(t, string(memoryLimit), "max", "it has the guest's limits now")
	Shared.Stop(t, syscall.SIGKILL)
	require.NoError(t, Shared.Launch(noPool...))
	assert.Equal(t, "adopted", first.Sh("echo adopted"))

	for _, pid := range spares() {
		require.NoError(t, syscall.Kill(pid, syscall.SIGKILL))
	}
	clones := []Box{first, NewBox(t), NewBox(t), NewBox(t)}
	memory := Must(os.Open(proc + "/root/memory"))(t)
	defer memory.Close()
	for _, b := range clones {
		assert.Equal(t, "alive", b.Sh("echo alive"), "a dead spare fails no create")
		mapped := Must(os.Stat(fmt.Sprint("/proc/", b.VMM(), "/root/memory")))(t)
		assert.True(t, os.SameFile(Must(memory.Stat())(t), mapped), "clones map one file")
	}
	last := fmt.Sprint("/proc/", clones[3].VMM())
	var disk syscall.Stat_t
	require.NoError(t, syscall.Stat(last+"/root/disk.ext4", &disk))
	rss, pss := KernelCounter(t, last+"/smaps_rollup", "Rss:"), KernelCounter(t, last+"/smaps_rollup", "Pss:")
	t.Logf("one of four clones: RSS %d KiB, PSS %d KiB, %d KiB of them private and dirty; its disk is %d KiB",
		rss, pss, KernelCounter(t, last+"/smaps_rollup", "Private_Dirty:"), disk.Blocks/2)
	assert.Less(t, pss, rss*3/4)

	for _, b := range clones {
		require.NoError(t, Shared.Delete(ctx, b.ID))
	}
	// A new daemon knows no working set until its first restore, which is the control.
	Shared.Stop(t, syscall.SIGTERM)
	require.NoError(t, Shared.Launch(noPool...))
	cold := func(how string) (faults int) {
		Eventually(t, "nothing maps the snapshot", func() bool { return len(Shared.Instances()) == 0 })
		spares()
		require.NoError(t, unix.Fadvise(int(memory.Fd()), 0, 0, unix.FADV_DONTNEED))
		faults, read := KernelCounter(t, "/proc/vmstat", "pgmajfault"), KernelCounter(t, "/proc/vmstat", "pgpgin")
		b := NewBox(t)
		faults = KernelCounter(t, "/proc/vmstat", "pgmajfault") - faults
		read = KernelCounter(t, "/proc/vmstat", "pgpgin") - read
		t.Logf("a create from a snapshot that has left the page cache, %s: %d major faults, %d KiB read",
			how, faults, read)
		assert.Greater(t, read, 1024, "it was read again")
		require.NoError(t, Shared.Delete(ctx, b.ID))
		return faults
	}
	assert.Greater(t, cold("on demand"), 2*cold("with prefetch"))
}

func TestFirecrackerNeedsNobodyToReadItsConsole(t *testing.T) {
	b := NewBox(t)
	const noise = "while echo noise > /dev/console; do sleep 0.1; done"
	Must(Shared.Run(ctx, b.ID, client.CommandRequest{Shell: noise, User: "root", Background: true}))(t)
	vmm := fmt.Sprint("/proc/", b.VMM())
	goesOnWriting := func(when string) {
		before := KernelCounter(t, vmm+"/io", "syscw:")
		Eventually(t, "the VMM writes "+when, func() bool { return KernelCounter(t, vmm+"/io", "syscw:") > before+200 })
	}
	Shared.Stop(t, syscall.SIGKILL)
	t.Cleanup(func() {
		require.NoError(t, Shared.Launch())
		goesOnWriting("for the next daemon")
		assert.Equal(t, "alive", b.Sh("echo alive"))
	})
	goesOnWriting("with no daemon")
	console := Must(unix.Open(vmm+"/fd/1", unix.O_WRONLY|unix.O_NONBLOCK, 0))(t)
	defer unix.Close(console)
	for err := error(nil); err == nil; {
		_, err = unix.Write(console, []byte("x"))
	}
	goesOnWriting("to a full console")
}

func TestFirecrackerReturnsFreedMemory(t *testing.T) {
	b := NewBox(t)
	privateMiB := func() int {
		return KernelCounter(t, fmt.Sprint("/proc/", b.VMM(), "/smaps_rollup"), "Anonymous:") >> 10
	}
	b.Sh("head -c 100M /dev/zero > /dev/shm/data")
	full := privateMiB()
	require.Greater(t, full, 90)
	b.Sh("rm /dev/shm/data")
	Eventually(t, "most of it is back", func() bool { return privateMiB() < full-70 })
	t.Logf("its private memory fell from %d MiB to %d", full, privateMiB())
	b.StartCounter()
	b.Suspend()
	b.Resume()
	assert.Equal(t, 2, b.Count())
}

func TestASnapshotNeedsItsCPUTemplate(t *testing.T) {
	const withoutMOVBE = `{"cpuid_modifiers": [{"leaf": "0x1", "subleaf": "0x0", "flags": 0,
		"modifiers": [{"register": "ecx", "bitmap": "0bxxxxxxxxx0xxxxxxxxxxxxxxxxxxxxxx"}]}]}`
	template := t.TempDir() + "/template.json"
	require.NoError(t, os.WriteFile(template, []byte(withoutMOVBE), 0o600))
	const flag = "grep -c movbe /proc/cpuinfo; true"
	plain := TinyBox(t)
	require.Equal(t, "1", plain.Sh(flag))
	plain.Suspend()
	var masked Box
	t.Run("with the template", func(inner *testing.T) {
		Shared.RestartWith(inner, "--cpu-template", template)
		masked = Shared.FromImage(t, plain.Image)
		assert.Equal(t, "0", masked.Sh(flag))
		masked.Suspend()
		plain.Resume()
	})
	assert.Contains(t, Refused(t, "snapshot_unusable", ErrorOf(Shared.Resume(ctx, masked.ID, client.ResumeRequest{}))),
		"template")
}

func TestFirecrackerDropsCachesWhenItsHostFills(t *testing.T) {
	b := smallHost(t, 512).NewBox(t, client.CreateRequest{})
	b.Start(client.CommandRequest{Shell: "exec sleep 3600"}) // so that it is not suspended
	privateMiB := func() int {
		return KernelCounter(t, fmt.Sprint("/proc/", b.VMM(), "/smaps_rollup"), "Anonymous:") >> 10
	}
	b.Sh("dd if=/dev/zero of=installed bs=1M count=380 conv=fsync")
	Eventually(t, "the guest's cache is back with the host", func() bool { return privateMiB() < 250 })
	assert.Equal(t, "380", b.Sh("echo $(($(stat -c %s installed) >> 20))"))
}
