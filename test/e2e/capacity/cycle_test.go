//go:build firecracker

package capacity

import (
	"encoding/binary"
	"fmt"
	"os"
	"runtime"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	. "github.com/hearth-sandbox/hearth/test/harness"
)

// countSystemCalls returns a function that says how many the whole machine has made since.
func countSystemCalls(t *testing.T) func() int {
	tracing := t.TempDir()
	require.NoError(t, unix.Mount("tracefs", tracing, "tracefs", 0, ""))
	defer unix.Unmount(tracing, 0) //nolint:errcheck // the folder's removal reports it
	id := Must(os.ReadFile(tracing + "/events/raw_syscalls/sys_enter/id"))(t)
	tracepoint := unix.PerfEventAttr{Type: unix.PERF_TYPE_TRACEPOINT}
	tracepoint.Config = Must(strconv.ParseUint(strings.TrimSpace(string(id)), 10, 64))(t)
	var counters []*os.File
	for cpu := range runtime.NumCPU() {
		fd := Must(unix.PerfEventOpen(&tracepoint, -1, cpu, -1, unix.PERF_FLAG_FD_CLOEXEC))(t)
		counter := os.NewFile(uintptr(fd), "counter")
		t.Cleanup(func() { _ = counter.Close() })
		counters = append(counters, counter)
	}
	return func() (total int) {
		for _, counter := range counters {
			var count int64
			require.NoError(t, binary.Read(counter, binary.NativeEndian, &count))
			total += int(count)
		}
		return total
	}
}

// Counts stand in for times here, because emulation distorts them less. docs/benchmarks.md has what this logs.
func TestFirecrackerCyclesCheaply(t *testing.T) {
	const cycles = 5
	Shared.RestartWith(t, "--pool-min=0", "--pool-max=0")
	cycle := func() {
		b := NewBox(t)
		b.Sh("true")
		require.NoError(t, Shared.Delete(ctx, b.ID))
		Eventually(t, "its machine has gone", func() bool { return len(Shared.Instances()) == 0 })
		time.Sleep(2 * time.Second) // for the next spare
	}
	cycle()

	systemCalls := countSystemCalls(t)
	daemon := fmt.Sprint("/proc/", Shared.Cmd.Process.Pid, "/io")
	counters := func() []int {
		return []int{
			systemCalls(),
			KernelCounter(t, "/proc/vmstat", "pgfault"),
			KernelCounter(t, daemon, "syscr:") + KernelCounter(t, daemon, "syscw:"),
			KernelCounter(t, daemon, "wchar:") >> 10,
		}
	}
	before := counters()
	for range cycles {
		cycle()
	}
	used := counters()
	for i := range used {
		used[i] = (used[i] - before[i]) / cycles
	}
	t.Logf("a cycle: the machine makes %d system calls and %d page faults", used[0], used[1])
	t.Logf("the daemon and its jailer make %d reads and writes, and write %d KiB", used[2], used[3])
	assert.Greater(t, used[0], used[2], "the machine's count includes the daemon's")
	assert.Less(t, used[3], 32<<10, "neither the guest's memory nor its image is copied")
}
