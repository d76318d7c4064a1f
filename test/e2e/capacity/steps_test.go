//go:build firecracker

package capacity

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/hearth-sandbox/hearth/client"
	. "github.com/hearth-sandbox/hearth/test/harness"
)

// Counts stand in for times here, because emulation does not distort them. docs/benchmarks.md has what this logs.
func TestFirecrackerStepsCheaply(t *testing.T) {
	Shared.RestartWith(t, "--pool-min=0", "--pool-max=0")
	b := Shared.NewBox(t, client.CreateRequest{Size: client.Size{DiskMiB: 1024}})
	b.Sh(`head -c 4M /dev/urandom > piece; for i in $(seq 200); do cat piece; done |
		dd of=data bs=1M iflag=fullblock oflag=direct`)
	b.TakeSnapshot()

	// moved adds up what the daemon and the sandbox's present VMM have read and written.
	moved := func(vmm int) (read, written int) {
		for _, pid := range []int{Shared.Cmd.Process.Pid, vmm} {
			read += KernelCounter(t, fmt.Sprint("/proc/", pid, "/io"), "rchar:")
			written += KernelCounter(t, fmt.Sprint("/proc/", pid, "/io"), "wchar:")
		}
		return read, written
	}
	check := func(what string, read, written int) {
		t.Logf("%s reads %d KiB and writes %d KiB", what, read>>10, written>>10)
		assert.Less(t, max(read, written), 32<<20, what)
	}
	var saved *client.Snapshot
	for step := range 2 {
		b.Sh(fmt.Sprintf("dd if=/dev/urandom of=data bs=1M seek=%d count=1 conv=notrunc,fsync", 100*step))
		readBefore, writtenBefore := moved(b.VMM())
		saved = b.TakeSnapshot()
		read, written := moved(b.VMM())
		check("a snapshot after 1 MiB has changed", read-readBefore, written-writtenBefore)
	}

	const checksum = "dd if=data bs=1M skip=99 count=3 | md5sum"
	daemon := fmt.Sprint("/proc/", Shared.Cmd.Process.Pid, "/io")
	readBefore, writtenBefore := KernelCounter(t, daemon, "rchar:"), KernelCounter(t, daemon, "wchar:")
	restored := Shared.NewBox(t, client.CreateRequest{Template: saved.ID})
	read, written := moved(restored.VMM())
	check("a restore", read-readBefore, written-writtenBefore)
	assert.Equal(t, b.Sh(checksum), restored.Sh(checksum))
}
