package sandboxes

import (
	"time"

	"github.com/hearth-sandbox/hearth/internal/hostrpc"
	"github.com/hearth-sandbox/hearth/internal/lib/failpoint"
	"github.com/hearth-sandbox/hearth/internal/model"
)

// replyTime is how long work that can wait leaves the cores to the replies of a burst of creates.
const replyTime = 10 * time.Millisecond

// acknowledge binds sandboxes to their owners. The one statement that wakes the
// client also returns owner and env, which a notification could not safely carry.
func (s *Service) acknowledge(batch []*sandbox, source source) {
	ack := hostrpc.Acknowledgement{
		IDs:         make([]string, len(batch)),
		Generations: make([]int, len(batch)),
		Source:      string(source),
	}
	for i, sb := range batch {
		ack.IDs[i] = sb.id
		ack.Generations[i] = sb.generation
	}
	failpoint.Reach(failpoint.BeforeAcknowledge)
	rows, err := s.control.Acknowledge(s.daemon.Context(), ack)
	if err != nil {
		s.kickReconcile.Raise() // it may have committed, and only the table can say
		return
	}
	failpoint.Reach(failpoint.AfterAcknowledge)
	for i := range rows {
		s.bind(&rows[i])
	}
	if len(rows) < len(batch) {
		s.kickReconcile.Raise()
	}
}

// bind gives a sandbox the owner in row. It is safe to repeat.
func (s *Service) bind(row *model.Sandbox) {
	s.mu.Lock()
	defer s.mu.Unlock()
	sb := s.byID[row.ID]
	if sb == nil || sb.phase != binding || sb.generation != row.Generation {
		return
	}
	if !sb.row.CompareAndSwap(nil, row) {
		return // it is being provisioned
	}
	if !sb.assignedAt.IsZero() { // otherwise the daemon before this one acknowledged it
		traceAssignment(row, sb.assignedAt, nil)
	}
	s.checkDeadlineByLocked(sb, row.ExpiresAt)
	s.connect(sb.inst.Link, row)
	if err := sb.inst.ReleaseVolumes(); err != nil {
		s.daemon.Log.Error("cannot let a sandbox write to its volumes", "sandbox", sb.id, "error", err)
	}
	if !sb.fresh {
		s.inheritCommands(sb, row)
	}
	if sb.fresh && needsProvisioning(sb.setup, row) {
		s.daemon.Go(func() { s.provision(sb, row) }) // otherwise the next daemon does
		return
	}
	if hasRoutes(row) {
		s.daemon.Go(func() { s.relink(sb, row) })
		return
	}
	s.goLiveLocked(sb)
}

func (s *Service) goLive(sb *sandbox) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if sb.phase == binding {
		s.goLiveLocked(sb)
	}
}

// goLiveLocked lets calls reach a sandbox.
func (s *Service) goLiveLocked(sb *sandbox) {
	s.stages.move(sb.instanceName(), unused, inUse)
	sb.advanceLocked(live)
	time.AfterFunc(replyTime, func() {
		go sb.inst.GuardMemory()
		s.limitDisk(sb)
	})
}
