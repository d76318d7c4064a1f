package sandboxes

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hearth-sandbox/hearth/internal/host/history"
	"github.com/hearth-sandbox/hearth/internal/host/instance"
	"github.com/hearth-sandbox/hearth/internal/host/memory"
	"github.com/hearth-sandbox/hearth/internal/model"
)

// phase is where a sandbox stands on this host. It only moves forward.
type phase int

const (
	starting phase = iota // its starter owns it, and it has no instance yet
	warm                  // offered to placement
	binding               // assigned; the acknowledgement is on its way
	live                  // it has an owner
	ending                // being destroyed
)

type sandbox struct {
	id         string
	generation int
	// bound is closed once the sandbox is live or will never be. Calls wait for it,
	// so a client that hears of the acknowledgement first still finds its owner and env in place.
	bound chan struct{}
	// mounted is closed once provisioning has mounted its volumes.
	mounted chan struct{}
	// lifetime ends when the sandbox leaves this host, and cuts short whatever is being done to its machine.
	lifetime context.Context
	end      context.CancelFunc
	// restarted is the row, as of adoption, of a sandbox that has an owner and no machine yet.
	restarted *model.Sandbox
	// row is the record as of binding.
	row atomic.Pointer[model.Sandbox]
	// rebinding orders changes of row after that.
	rebinding sync.Mutex

	// gate is locked through a pause, a snapshot or a suspend, and guards the three fields below it.
	gate                 *gate
	paused               bool
	hadForegroundCommand bool
	// unflushed is why the disk was not fit for a boot when the machine was last frozen, if it was not.
	unflushed error
	// suspending is set while the host is suspending it on its own, or waiting to try that again.
	suspending atomic.Bool
	// commandHeldTimeout is set if a foreground command was running when its soft timeout was last due.
	commandHeldTimeout atomic.Bool
	// admitsPeers is set once its slot has the rules for the other services of its project.
	admitsPeers atomic.Bool
	// sparedUntil, in Unix nanoseconds, is when the host may next try to suspend it for room.
	sparedUntil atomic.Int64

	meter    meter
	commands history.Tracker
	knownIDs knownIDs

	// setup and fresh are set while starting. fresh is false for a sandbox that has run before.
	setup model.Setup
	fresh bool
	// waking is set while starting, for a sandbox that had been suspended for room.
	waking bool

	// The service's lock guards the rest. spec, memory and inst do not change after starting.
	spec   model.Spec
	memory *memory.Reservation // nil until it has been admitted
	inst   *instance.Instance
	phase  phase
	since  time.Time
	// assignedAt is when this daemon heard that the sandbox has an owner.
	assignedAt time.Time
	// offering is set while the database may not show the sandbox yet.
	offering bool
	// alarm fires at checkAt, when the row is next read for its deadline. checkAt is zero while it is not set.
	alarm   *time.Timer
	checkAt time.Time
	// loss says why it died. The database's notice of that may reach drop first, with less to say.
	loss error
}

func newSandbox(id string, generation int) *sandbox {
	sb := &sandbox{
		id: id, generation: generation, since: time.Now(),
		bound: make(chan struct{}), mounted: make(chan struct{}), gate: newGate(),
	}
	sb.lifetime, sb.end = context.WithCancel(context.Background())
	return sb
}

// instanceName differs between generations, so that one can start while the last is being destroyed.
func instanceName(id string, generation int) string { return fmt.Sprintf("%s-%d", id, generation) }

func (sb *sandbox) instanceName() string { return instanceName(sb.id, sb.generation) }

// advanceLocked needs the service's lock.
func (sb *sandbox) advanceLocked(to phase) {
	if sb.phase == starting {
		sb.memory.MarkStarted()
	}
	if sb.phase < live && to >= live {
		close(sb.bound)
	}
	switch to {
	case binding, live:
		sb.memory.MarkKept()
	case ending:
		sb.memory.MarkFreeable()
		sb.end()
		if sb.alarm != nil {
			sb.alarm.Stop()
		}
	}
	sb.phase = to
	sb.since = time.Now()
}

func (s *Service) phaseOf(sb *sandbox) phase {
	s.mu.Lock()
	defer s.mu.Unlock()
	return sb.phase
}

func (s *Service) find(id string) *sandbox {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.byID[id]
}

func (s *Service) add(sb *sandbox) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.byID[sb.id] = sb
}

func (s *Service) inPhase(phases ...phase) []*sandbox {
	s.mu.Lock()
	defer s.mu.Unlock()
	var found []*sandbox
	for _, sb := range s.byID {
		if slices.Contains(phases, sb.phase) {
			found = append(found, sb)
		}
	}
	return found
}

// started gives a sandbox its instance and begins to watch it.
func (s *Service) started(sb *sandbox, inst *instance.Instance, to phase) {
	s.mu.Lock()
	defer s.mu.Unlock()
	sb.inst = inst
	sb.advanceLocked(to)
	exited := inst.Done()
	s.daemon.Go(func() {
		select {
		case <-exited:
			s.died(sb)
		case <-inst.Destroyed():
		case <-s.daemon.Context().Done():
		}
	})
}
