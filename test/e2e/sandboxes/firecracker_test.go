//go:build firecracker

package sandboxes

import (
	"bytes"
	"fmt"
	"io"
	"strconv"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	. "github.com/hearth-sandbox/hearth/test/harness"
)

// Counts stand in for times here, because emulation distorts them less. docs/benchmarks.md has what this logs.
func TestFirecrackerMovesBytesInLargePieces(t *testing.T) {
	const mib = 32
	b := NewBox(t)
	Shared.AwaitPool(t, 2) // a refill would be counted too
	daemon, vmm := fmt.Sprint("/proc/", Shared.Cmd.Process.Pid), fmt.Sprint("/proc/", b.VMM())
	calls := func(proc string) int {
		return KernelCounter(t, proc+"/io", "syscr:") + KernelCounter(t, proc+"/io", "syscw:")
	}
	copied := func(proc string) int {
		return (KernelCounter(t, proc+"/io", "rchar:") + KernelCounter(t, proc+"/io", "wchar:")) >> 10
	}
	// The VMM's first thread serves vsock, and sleeps whenever it must wait for either end.
	waits := func() int { return Must(strconv.Atoi(ProcStatus(t, vmm, "voluntary_ctxt_switches")))(t) }
	counters := func() []int { return []int{calls(daemon), copied(daemon), calls(vmm), copied(vmm), waits()} }

	for _, transfer := range []struct {
		name string
		args []string
	}{
		{"upload", []string{"cp", "-", b.ID + ":file"}},
		{"download", []string{"cp", b.ID + ":file", "-"}},
		{"stdin", []string{"exec", "-i", b.ID, "--", "sh", "-c", "cat >/dev/null"}},
		{"stdout", []string{"exec", b.ID, "--", "cat", "file"}},
	} {
		cmd := Shared.CLI(transfer.args...)
		cmd.Stdin, cmd.Stdout = bytes.NewReader(bytes.Repeat([]byte("x"), mib<<20)), io.Discard
		before := counters()
		require.NoError(t, cmd.Run())
		used := counters()
		for i := range used {
			used[i] = (used[i] - before[i]) / mib
		}
		t.Logf("%s, for each MiB: the daemon makes %d reads and writes of %d KiB, the VMM %d of %d KiB with %d waits",
			transfer.name, used[0], used[1], used[2], used[3], used[4])
		assert.Less(t, used[1], 2200, "the daemon reads and writes each byte once, and encodes none")
	}
}
