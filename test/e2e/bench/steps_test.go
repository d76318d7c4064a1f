//go:build bench

package bench

import (
	"fmt"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/hearth-sandbox/hearth/bench"
	"github.com/hearth-sandbox/hearth/client"
	. "github.com/hearth-sandbox/hearth/test/harness"
)

// steps are the median milliseconds of each, after 1 MiB has changed.
type steps struct{ snapshot, rollback, fork float64 }

// TestBenchSteps measures whether a step takes the time of what has changed, or of what exists.
func TestBenchSteps(t *testing.T) {
	today, release := startBenchNode(t, "today", "hearth"), startNewestRelease(t)
	small, large, earlier := timeSteps(t, today, 100), timeSteps(t, today, 1000), timeSteps(t, release, 1000)
	t.Logf("100 MiB of files: %.0f; 1,000 MiB: %.0f; 1,000 MiB under the release: %.0f", small, large, earlier)
	for name, of := range map[string]func(steps) float64{
		"a snapshot":    func(s steps) float64 { return s.snapshot },
		"a rollback":    func(s steps) float64 { return s.rollback },
		"a fork into 4": func(s steps) float64 { return s.fork },
	} {
		judge(t, bench.AtMost(0.2, name+" with 1,000 MiB of files / the release's", of(large)/of(earlier)))
		judge(t, bench.AtMost(1.5, name+" with 1,000 MiB of files / with 100", of(large)/of(small)))
	}
	for _, filesMiB := range []int{0, 500} {
		now, before := timeFrozen(t, today, filesMiB), timeFrozen(t, release, filesMiB)
		t.Logf("frozen with %d MiB of files: %.0f ms, and %.0f under the release", filesMiB, now, before)
		judge(t, bench.AtMost(0.3, fmt.Sprintf("frozen with %d MiB of files / the release's", filesMiB), now/before))
	}
}

func timeSteps(t *testing.T, n *Node, filesMiB int) steps {
	b := n.NewBox(t, client.CreateRequest{Size: client.Size{MemoryMiB: 1024}})
	b.Sh("head -c 64M /dev/urandom > /dev/shm/memory")
	b.Sh(fmt.Sprintf("for i in $(seq %d); do head -c 1M /dev/urandom > file-$i; done", filesMiB))
	t.Logf("the first snapshot of %d MiB takes %.0f ms", filesMiB, milliseconds(func() { b.TakeSnapshot() }))
	syscall.Sync() // or the first steps would wait for what starting the nodes has written
	var snapshot, rollback, fork []float64
	change := func() { b.Sh("head -c 1M /dev/urandom > file-1") }
	for range 5 {
		var saved *client.Snapshot
		change()
		snapshot = append(snapshot, milliseconds(func() { saved = b.TakeSnapshot() }))
		change()
		rollback = append(rollback, milliseconds(func() { b.RollBack(saved) }))
		change()
		var forks *client.SandboxList
		intoFour := client.ForkRequest{Count: new(4)}
		fork = append(fork, milliseconds(func() { forks = Must(n.Fork(ctx, b.ID, intoFour))(t) }))
		for _, child := range forks.Sandboxes {
			require.NoError(t, n.Delete(ctx, child.ID))
		}
		Eventually(t, "the copies have gone", func() bool { return len(n.Instances()) == 1 })
	}
	require.NoError(t, n.Delete(ctx, b.ID))
	return steps{median(snapshot), median(rollback), median(fork)}
}

func timeFrozen(t *testing.T, n *Node, filesMiB int) float64 {
	w := startWorkload(t, n, filesMiB)
	for range 8 {
		w.step()
	}
	require.NoError(t, n.Delete(ctx, w.ID))
	return median(w.frozen[1:])
}
