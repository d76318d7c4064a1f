package faults

import (
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/hearth-sandbox/hearth/internal/lib/failpoint"
	. "github.com/hearth-sandbox/hearth/test/harness"
)

// faultKind is one way in which the test harms the cluster.
type faultKind struct {
	name string
	// signal, if set, is first sent to a daemon: at a point by the daemon itself, and otherwise by the test.
	signal syscall.Signal
	// inject does the rest of the harm, and returns what heals all of it.
	inject func(in *injector, daemon *Node) (heal func())
	// long marks a fault that takes too much of a short run.
	long bool
}

var faults = []faultKind{
	{name: "kill a daemon", signal: syscall.SIGKILL, inject: (*injector).restartDaemon},
	{name: "terminate a daemon", signal: syscall.SIGTERM, inject: (*injector).restartDaemon},
	{name: "stop a daemon", signal: syscall.SIGSTOP, inject: (*injector).continueDaemon},
	{name: "stop a daemon past its lease", signal: syscall.SIGSTOP, inject: (*injector).outlastLease, long: true},
	{name: "kill a daemon and Postgres", signal: syscall.SIGKILL, inject: (*injector).crashPostgresToo},
	{name: "crash Postgres", inject: (*injector).crashPostgres},
	{name: "cut Postgres", inject: (*injector).cutPostgres},
	{name: "freeze Postgres", inject: (*injector).freezePostgres},
	{name: "fail Postgres over", inject: (*injector).failOver},
	{name: "cut the object store", inject: func(in *injector, _ *Node) func() { return in.bucket.Cut() }},
	{name: "freeze the object store", inject: func(in *injector, _ *Node) func() { return in.bucket.Freeze() }},
	{name: "damage chunks", inject: func(in *injector, _ *Node) func() { return in.bucket.DamageEachRangeOnce() }},
	{name: "fill the disk", inject: (*injector).fillDisk},
	{name: "fill the memory", inject: (*injector).fillMemory},
	{name: "kill a machine", inject: (*injector).killMachine},
}

// points gives, for each point, operations that lead to it.
var points = map[failpoint.Point][]string{
	failpoint.AfterClaim:           {"create", "resume"},
	failpoint.BeforeAcknowledge:    {"create", "resume", "fork"},
	failpoint.AfterAcknowledge:     {"create", "create with volumes", "resume"},
	failpoint.BetweenMounts:        {"create with volumes"},
	failpoint.AfterFreeze:          {"pause", "suspend", "snapshot"},
	failpoint.AfterSave:            {"suspend", "snapshot", "fork"},
	failpoint.InUpload:             {"suspend", "snapshot"},
	failpoint.AfterUpload:          {"suspend", "snapshot", "fork"},
	failpoint.BeforeSuspendCommit:  {"suspend"},
	failpoint.AfterSuspendCommit:   {"suspend"},
	failpoint.BeforeRollbackCommit: {"roll back"},
	failpoint.AfterRollbackCommit:  {"roll back"},
	failpoint.AfterLayer:           {"pull"},
	failpoint.AfterForkCapture:     {"fork"},
	failpoint.InVolumeUpload:       {"upload to a volume"},
	failpoint.BeforeTagsMove:       {"build"},
	failpoint.InDestroy:            {"delete"},
	failpoint.InCollection:         {"delete a snapshot", "pull"},
	failpoint.HoldingLock:          {"create a volume", "suspend", "recreate a tenant"},
}

// injector harms the cluster with one fault at a time.
type injector struct {
	*faultRun
	random    *rand.Rand
	faultDeck Deck[faultKind]
	pointDeck Deck[failpoint.Point]
}

func newInjector(r *faultRun) *injector {
	in := &injector{faultRun: r, random: rand.New(rand.NewPCG(r.seed, 0))}
	in.faultDeck.Random = in.random
	chosen := Must(regexp.Compile(*FaultNames))(r.t)
	for _, f := range faults {
		if chosen.MatchString(f.name) && (!f.long || *FaultDuration >= longRun/5) {
			in.faultDeck.Cards = append(in.faultDeck.Cards, f)
		}
	}
	in.pointDeck.Random = in.random
	for point := range points {
		in.pointDeck.Cards = append(in.pointDeck.Cards, point)
	}
	slices.Sort(in.pointDeck.Cards)
	return in
}

func (in *injector) between(least, most time.Duration) time.Duration {
	drawn := least + time.Duration(in.random.Int64N(int64(most-least)))
	return Scaled(drawn, 4*drawn)
}

// injectNext returns once the fault is healed and both nodes are ready.
func (in *injector) injectNext() {
	time.Sleep(in.between(500*time.Millisecond, 1500*time.Millisecond))
	f := in.faultDeck.Draw()
	length := in.between(100*time.Millisecond, 3*time.Second)
	daemon := []*Node{in.host, in.host, in.api}[in.random.IntN(3)]
	// A fault that has no signal of its own is injected while the daemon stands still at the point.
	signal := f.signal
	if signal == 0 {
		signal = syscall.SIGSTOP
	}
	var atPoint *Node
	if in.random.IntN(4) > 0 {
		atPoint = in.awaitPoint(in.pointDeck.Draw(), signal)
	}
	switch {
	case atPoint != nil:
		daemon = atPoint
	case f.signal != 0:
		in.signal(daemon, f.signal)
	}
	in.journal.add("FAULT: %s (daemon: %s)", f.name, daemon.Role)
	in.faults.add(f.name)

	start := time.Now()
	in.harm(f, daemon, length)
	if f.signal != 0 && daemon == in.host && time.Since(start) > in.hostTimeout {
		in.model.excuseAll("host_died")
	}
	in.awaitReady()
	in.journal.add("HEALED: %s", f.name)
}

func (in *injector) awaitReady() {
	for _, n := range in.nodes() {
		Eventually(in.t, "the "+n.Role+" node is ready again", func() bool { return n.Ready(ctx) == nil })
	}
}

func (in *injector) harm(f faultKind, daemon *Node, length time.Duration) {
	heal := f.inject(in, daemon)
	defer heal()
	if f.signal == 0 {
		in.signal(daemon, syscall.SIGCONT)
	}
	time.Sleep(length)
}

// awaitPoint returns the daemon that has reached the point and sent itself the signal, or nil if none did in time.
func (in *injector) awaitPoint(point failpoint.Point, signal syscall.Signal) *Node {
	name := points[point][in.random.IntN(len(points[point]))]
	index := slices.IndexFunc(operations, func(op operation) bool { return op.name == name })
	in.wanted.Store(&operations[index])
	defer in.wanted.Store(nil)
	require.NoError(in.t, in.failpoints.Arm(point, signal))
	giveUp := time.Now().Add(Scaled(Stretched(8*time.Second), 30*time.Second))
	for in.failpoints.Armed(point) && time.Now().Before(giveUp) {
		time.Sleep(Scaled(2*time.Millisecond, 50*time.Millisecond))
	}
	pid := Must(in.failpoints.Disarm(point))(in.t)
	for _, n := range in.nodes() {
		if n.Cmd.Process.Pid != pid {
			continue
		}
		if signal == syscall.SIGSTOP { // or a SIGCONT could come first
			Eventually(in.t, "the daemon has stopped", func() bool {
				return ProcStatus(in.t, fmt.Sprint("/proc/", pid), "State") == "T"
			})
		}
		in.journal.add("POINT: the %s node is at %s", n.Role, point)
		in.points.add(string(point))
		return n
	}
	return nil
}

func (in *injector) signal(daemon *Node, signal syscall.Signal) {
	require.NoError(in.t, daemon.Cmd.Process.Signal(signal), "the %s node has exited by itself", daemon.Role)
}

func (in *injector) restartDaemon(daemon *Node) func() {
	return func() {
		select {
		case <-daemon.Exited:
		case <-time.After(Patience):
			in.violation("the %s node did not exit, and is made to print its stacks", daemon.Role)
			daemon.Stop(in.t, syscall.SIGQUIT)
		}
		require.NoError(in.t, daemon.Launch())
	}
}

func (in *injector) continueDaemon(daemon *Node) func() {
	return func() { in.signal(daemon, syscall.SIGCONT) }
}

func (in *injector) outlastLease(daemon *Node) func() {
	const leaseAndSweep = 15 * time.Second
	return func() {
		time.Sleep(leaseAndSweep + in.hostTimeout)
		in.signal(daemon, syscall.SIGCONT)
	}
}

func (in *injector) postmasterPID() int { return Must(strconv.Atoi(in.host.Postmaster(in.t)[0]))(in.t) }

// crashPostgres loses the commits that did not wait for the disk. The host's daemon starts Postgres again.
func (in *injector) crashPostgres(*Node) func() {
	pid := in.postmasterPID()
	require.NoError(in.t, syscall.Kill(pid, syscall.SIGQUIT))
	return func() {
		Eventually(in.t, "Postgres has exited", func() bool { return !Alive(fmt.Sprint("/proc/", pid)) })
	}
}

func (in *injector) crashPostgresToo(daemon *Node) func() {
	awaitExit := in.crashPostgres(daemon)
	restart := in.restartDaemon(daemon)
	return func() {
		awaitExit()
		if daemon != in.host {
			Eventually(in.t, "Postgres is back", func() bool { return in.host.Ready(ctx) == nil })
		}
		restart()
	}
}

// cutPostgres ends every connection and hides the socket, while the server runs on.
func (in *injector) cutPostgres(*Node) func() {
	return in.host.HideDatabase(in.t)
}

// failOver has the database's address lead to a standby, which is still up when the address has moved on.
func (in *injector) failOver(*Node) func() {
	standby := in.host.StartStandby(in.t)
	moveBack := in.host.PointDatabaseAt(in.t, standby)
	return func() {
		defer standby.Stop()
		moveBack()
		in.awaitReady()
	}
}

func (in *injector) freezePostgres(*Node) func() {
	postmaster := in.postmasterPID()
	require.NoError(in.t, syscall.Kill(postmaster, syscall.SIGSTOP))
	children := childrenOf(postmaster)
	for _, pid := range children {
		_ = syscall.Kill(pid, syscall.SIGSTOP) // it may just have exited
	}
	return func() {
		for _, pid := range append(children, postmaster) {
			_ = syscall.Kill(pid, syscall.SIGCONT)
		}
	}
}

func childrenOf(parent int) (pids []int) {
	dirs, _ := filepath.Glob("/proc/[0-9]*")
	for _, dir := range dirs {
		status, _ := os.ReadFile(dir + "/status")
		if strings.Contains(string(status), fmt.Sprintf("\nPPid:\t%d\n", parent)) {
			pid, _ := strconv.Atoi(filepath.Base(dir))
			pids = append(pids, pid)
		}
	}
	return pids
}

// fillDisk takes every block that is free now. What the node frees afterwards is the node's to use.
func (in *injector) fillDisk(*Node) func() {
	filler := Must(os.Create(in.disk + "/filler"))(in.t)
	defer filler.Close()
	var size int64
	for step := int64(1 << 30); step >= 4096; {
		if syscall.Fallocate(int(filler.Fd()), 0, size, step) == nil {
			size += step
		} else {
			step /= 2
		}
	}
	return func() { require.NoError(in.t, os.Remove(filler.Name())) }
}

// killMachine ends the processes of one sandbox, which may be warm, or still starting, or being saved.
func (in *injector) killMachine(*Node) func() {
	choice := in.random.Int()
	var names []string
	Eventually(in.t, "there is a machine to kill", func() bool {
		names = in.host.Instances()
		return len(names) > 0
	})
	name := names[choice%len(names)]
	id, _, _ := strings.Cut(name, "-")
	in.model.excuse(id, "crashed")
	in.journal.add("killing the machine %s", name)
	for _, pid := range Processes("/" + name) {
		_ = syscall.Kill(pid, syscall.SIGKILL) // it may just have exited
	}
	return func() {}
}
