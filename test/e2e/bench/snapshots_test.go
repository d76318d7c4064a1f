//go:build bench

package bench

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/hearth-sandbox/hearth/bench"
	"github.com/hearth-sandbox/hearth/client"
	. "github.com/hearth-sandbox/hearth/test/harness"
)

// TestBenchSnapshots measures a chain of 100 snapshots, between which little changes.
func TestBenchSnapshots(t *testing.T) {
	n := startBenchNode(t, "today", "hearth")
	w := startWorkload(t, n, 500)
	w.step()
	t.Logf("the first: %s", w.summary(0))
	for len(w.snapshots) < 100 {
		w.step()
	}
	t.Logf("the others: %s", w.summary(1))
	judge(t, bench.AtMost(32, "MiB stored for each later step", median(w.stored[1:])))

	var first, last, rollback []float64
	for range 3 {
		first = append(first, w.restore(0))
		last = append(last, w.restore(99))
	}
	t.Logf("a restore: %.0f ms from the first, and %.0f ms from the 100th", median(first), median(last))
	judge(t, bench.AtMost(1.5, "a restore from the 100th / the first", median(last)/median(first)))
	for i := range 3 {
		rollBack := func() { Must(n.Rollback(ctx, w.ID, w.snapshots[i]))(t) }
		rollback = append(rollback, milliseconds(rollBack))
	}
	t.Logf("a rollback: %.0f ms", median(rollback))
	benchFork(t, n)
}

// workload has 200 MiB of memory in use.
type workload struct {
	Box
	snapshots             []string
	frozen, reply, stored []float64
}

// A thread notes the longest time for which it did not run. Each connection reads that, and changes 1 MiB.
const workloadServer = `exec python3 -Sc '
import os, socket, threading, time
memory, longest = bytearray(200 << 20), 0
for at in range(200): memory[at << 20:at + 1 << 20] = os.urandom(1 << 20)
def watch():
    global longest
    while True:
        before = time.time(); time.sleep(0.005); longest = max(longest, time.time() - before)
threading.Thread(target=watch).start()
s, at = socket.create_server(("127.0.0.1", 7000)), 0
while True:
    c = s.accept()[0]; time.sleep(0.02); seen = longest
    memory[at << 20:at + 1 << 20] = os.urandom(1 << 20); at = (at + 1) % 200
    longest = 0; c.send(b"%d" % (seen * 1000)); c.close()'`

func startWorkload(t *testing.T, n *Node, filesMiB int) *workload {
	w := &workload{Box: n.NewBox(t, client.CreateRequest{Size: client.Size{MemoryMiB: 1024}})}
	w.Sh(fmt.Sprintf("for i in $(seq %d); do head -c 1M /dev/urandom > file-$i; done", filesMiB))
	w.Background(workloadServer)
	w.Sh("until cat </dev/tcp/127.0.0.1/7000; do sleep 0.1; done")
	return w
}

func (w *workload) step() {
	var s *client.Snapshot
	w.reply = append(w.reply, milliseconds(func() { s = w.TakeSnapshot() }))
	w.frozen = append(w.frozen, float64(w.Count()))
	w.stored = append(w.stored, float64(s.StoredBytes)/(1<<20))
	w.snapshots = append(w.snapshots, s.ID)
}

func (w *workload) summary(from int) string {
	return fmt.Sprintf("frozen %.0f ms, reply %.0f ms, stored %.1f MiB",
		median(w.frozen[from:]), median(w.reply[from:]), median(w.stored[from:]))
}

// restore waits until no whole copy of an earlier one's memory is left to use.
func (w *workload) restore(index int) (ms float64) {
	Eventually(w.T, "nothing is expanded", func() bool { return len(NamesIn(w.Node.DisksDir(w.T)+"/expanded")) == 0 })
	var b Box
	ms = milliseconds(func() { b = w.Node.NewBox(w.T, client.CreateRequest{Template: w.snapshots[index]}) })
	require.Equal(w.T, "500", b.Sh("ls file-* | wc -l"))
	require.NoError(w.T, w.Node.Delete(ctx, b.ID))
	return ms
}

// benchFork uses a smaller sandbox, since each copy on gVisor holds all its memory.
func benchFork(t *testing.T, n *Node) {
	b := n.NewBox(t, client.CreateRequest{})
	b.Sh("head -c 32M /dev/urandom > /dev/shm/data")
	before := len(n.SavedStates())
	var forks *client.SandboxList
	took := milliseconds(func() { forks = Must(n.Fork(ctx, b.ID, client.ForkRequest{Count: new(20)}))(t) })
	pss := 0
	for _, fork := range forks.Sandboxes {
		for _, pid := range Processes("/" + fork.ID + "-") {
			pss += KernelCounter(t, fmt.Sprint("/proc/", pid, "/smaps_rollup"), "Pss:")
		}
	}
	t.Logf("a fork into 20 takes %.0f ms, and each copy holds %d MiB (PSS)", took, pss/20>>10)
	judge(t, bench.AtMost(1, "snapshots that it stores", float64(len(n.SavedStates())-before)))
	for _, fork := range forks.Sandboxes {
		require.NoError(t, n.Delete(ctx, fork.ID))
	}
}
