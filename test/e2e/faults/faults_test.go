package faults

import (
	"context"
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	. "github.com/hearth-sandbox/hearth/test/harness"
)

// longRun is a duration in which every operation, fault and point must have had its turn.
const longRun = 15 * time.Minute

// faultRun is one run of TestFaults.
type faultRun struct {
	t    *testing.T
	seed uint64
	*faultCluster
	model   *clusterModel
	journal *journal
	// wanted, if set, is the operation that leads to the armed point. Workers favour it.
	wanted atomic.Pointer[operation]

	operations, faults, points tally
	// displaced is how many suspends for room there have been.
	displaced int
}

// TestFaults runs rounds of random operations under random faults. After each round it heals everything,
// and compares the cluster with a model of what was acknowledged. docs/testing.md has the details.
func TestFaults(t *testing.T) {
	r := &faultRun{t: t, seed: *Seed, model: newModel(), journal: new(journal)}
	if r.seed == 0 {
		r.seed = 1 + rand.Uint64N(1e9)
	}
	t.Logf("seed %d", r.seed)
	r.faultCluster = startFaultCluster(t)
	defer r.report()
	r.prepare()

	injector := newInjector(r)
	start := time.Now()
	for round := 1; r.needsRound(round) || time.Since(start) < *FaultDuration; round++ {
		r.journal.beginRound(round)
		r.runRound(round, injector)
		r.check()
		if t.Failed() {
			return
		}
		t.Logf("round %d ended with no violation after %s", round, time.Since(start).Round(time.Second))
	}
	r.checkEmptied()
	r.checkCoverage()
}

func (r *faultRun) runRound(round int, injector *injector) {
	calls, cancelCalls := context.WithCancel(ctx)
	var workers sync.WaitGroup
	defer workers.Wait()
	defer cancelCalls()
	running, stop := context.WithCancel(calls)
	defer stop()
	for i := range Scaled(4, 2) {
		w := r.newWorker(calls, round, i)
		workers.Go(func() { w.work(running) })
	}
	for range Scaled(4, 3) {
		injector.injectNext()
	}
	stop()
	// The workers report the calls that this cuts.
	defer time.AfterFunc(Patience, cancelCalls).Stop()
	workers.Wait()
}

// violation fails the test at the end of the round.
func (r *faultRun) violation(format string, args ...any) {
	r.t.Helper()
	text := fmt.Sprintf(format, args...)
	r.journal.add("VIOLATION: %s", text)
	r.t.Error(text)
}

// wantedCoverage is how many kinds of operation, fault and point a run must use.
func wantedCoverage() (wantOperations, wantFaults, wantPoints int) {
	if *FaultDuration >= longRun && !Emulated {
		return len(operations), len(faults), len(points)
	}
	return Scaled(len(operations)*2/3, 4), Scaled(6, 3), Scaled(3, 1)
}

// needsRound gives a busy machine, which gets less done in a round, a few more rounds to reach the coverage.
func (r *faultRun) needsRound(round int) bool {
	fewest, most := Scaled(2, 1), Scaled(8, 3)
	wantOperations, wantFaults, wantPoints := wantedCoverage()
	covered := r.operations.kinds() >= wantOperations && r.faults.kinds() >= wantFaults &&
		r.points.kinds() >= wantPoints
	return round <= fewest || round <= most && !covered
}

// checkCoverage fails a run that did too little for its success to mean anything.
func (r *faultRun) checkCoverage() {
	wantOperations, wantFaults, wantPoints := wantedCoverage()
	assert.GreaterOrEqual(r.t, r.operations.kinds(), wantOperations, "kinds of operation that succeeded")
	assert.GreaterOrEqual(r.t, r.faults.kinds(), wantFaults, "kinds of fault that were injected")
	assert.GreaterOrEqual(r.t, r.points.kinds(), wantPoints, "points that were hit")
	if wantFaults == len(faults) {
		assert.Positive(r.t, r.displaced, "suspends for room")
		assert.Positive(r.t, r.loadedFiles(), "files that were loaded on demand")
	}
}

func (r *faultRun) loadedFiles() int { return len(NamesIn(r.layouts)) }

func (r *faultRun) report() {
	r.t.Logf("operations that succeeded: %s", &r.operations)
	r.t.Logf("faults: %s", &r.faults)
	r.t.Logf("points hit: %s", &r.points)
	r.t.Logf("suspends for room: %d", r.displaced)
	r.t.Logf("files that were loaded on demand: %d", r.loadedFiles())
	if !r.t.Failed() {
		return
	}
	r.t.Logf("the last round:\n%s", r.journal.lastRound())
	r.t.Logf("to repeat the choices, though not their timing: make test-faults SEED=%d", r.seed)
	dir := Must(os.MkdirTemp("/var/tmp", "hearth-faults"))(r.t)
	postgresLog, _ := os.ReadFile(r.host.Dir + "/postgres/log")
	for name, text := range map[string]string{
		"operations": r.journal.String(), "up": r.host.LogText(), "api": r.api.LogText(),
		"postgres": string(postgresLog),
	} {
		assert.NoError(r.t, os.WriteFile(dir+"/"+name+".log", []byte(text), 0o600))
	}
	r.t.Logf("all operations and the daemons' logs are in %s", dir)
}

// journal is what a run has done, in order.
type journal struct {
	mu         sync.Mutex
	text       strings.Builder
	roundStart int
}

func (j *journal) add(format string, args ...any) {
	j.mu.Lock()
	defer j.mu.Unlock()
	fmt.Fprintln(&j.text, time.Now().Format("15:04:05.000"), fmt.Sprintf(format, args...))
}

// beginRound is called while nothing else writes.
func (j *journal) beginRound(round int) {
	j.roundStart = j.text.Len()
	j.add("round %d", round)
}

func (j *journal) lastRound() string { return j.String()[j.roundStart:] }

func (j *journal) String() string {
	j.mu.Lock()
	defer j.mu.Unlock()
	return j.text.String()
}

// tally counts things by name.
type tally struct {
	mu     sync.Mutex
	counts map[string]int
}

func (t *tally) add(name string) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.counts == nil {
		t.counts = map[string]int{}
	}
	t.counts[name]++
}

func (t *tally) kinds() int { return len(t.counts) }

func (t *tally) String() string {
	total := 0
	var parts []string
	for _, name := range slices.Sorted(maps.Keys(t.counts)) {
		total += t.counts[name]
		parts = append(parts, fmt.Sprint(name, " ", t.counts[name]))
	}
	return fmt.Sprintf("%d (%s)", total, strings.Join(parts, ", "))
}
