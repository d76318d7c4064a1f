package sandboxes

import (
	"context"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/hearth-sandbox/hearth/apitype"
	"github.com/hearth-sandbox/hearth/internal/host/instance"
	"github.com/hearth-sandbox/hearth/internal/host/memory"
	"github.com/hearth-sandbox/hearth/internal/lib/fault"
	"github.com/hearth-sandbox/hearth/internal/model"
)

var errSetAside = fault.New(apitype.CodeNotRunning,
	"its host has set the sandbox aside, because the database has no record of its present state")

// asideMachine is frozen and has no network. It is kept in case a newer database comes back.
type asideMachine struct {
	inst   *instance.Instance
	memory *memory.Reservation
	since  time.Time
}

func (s *Service) isSetAside(instance string) bool {
	_, found := s.aside.Load(instance)
	return found
}

func (s *Service) asideMachines() (all []*asideMachine) {
	for _, m := range s.aside.Range {
		all = append(all, m.(*asideMachine))
	}
	return all
}

// machinesToSetAside names those that an earlier daemon has set aside, or that were in use and have no record.
func (s *Service) machinesToSetAside(ctx context.Context, wanted map[string]*model.Sandbox) ([]string, error) {
	var doubtful []model.Holding
	for _, name := range s.stages.at(inUse) {
		id, number, _ := strings.Cut(name, "-")
		generation, err := strconv.Atoi(number)
		if err == nil && wanted[name] == nil {
			doubtful = append(doubtful, model.Holding{ID: id, Generation: generation})
		}
	}
	missing, err := s.control.Unrecorded(ctx, doubtful)
	names := s.stages.at(unrecorded)
	for _, sb := range missing {
		names = append(names, instanceName(sb.ID, sb.Generation))
	}
	return names, err
}

// setAsideUnrecorded finds the live sandboxes that the database has forgotten since they started.
func (s *Service) setAsideUnrecorded(ctx context.Context, holdings []model.Holding, asOf time.Time) error {
	generations := map[string]int{}
	for _, row := range holdings {
		generations[row.ID] = row.Generation
	}
	var doubtful []model.Holding
	for _, sb := range s.inPhase(live) {
		if generations[sb.id] < sb.generation && s.unchangedSince(sb, asOf) {
			doubtful = append(doubtful, model.Holding{ID: sb.id, Generation: sb.generation})
		}
	}
	if len(doubtful) == 0 {
		return nil
	}
	missing, err := s.control.Unrecorded(ctx, doubtful)
	for _, row := range missing {
		sb := s.withdraw(row)
		if sb == nil {
			continue
		}
		sb.gate.lock(context.WithoutCancel(ctx)) // a change that was cut short must let go first
		s.setAside(ctx, sb.inst, s.cfg.Memory.ReserveAdopted(sb.spec.MemoryMiB))
		sb.gate.unlock()
		sb.memory.Release()
	}
	return err
}

// withdraw takes a live sandbox out of the service and leaves its machine as it is. It returns nil for any other.
func (s *Service) withdraw(row model.Holding) *sandbox {
	s.mu.Lock()
	defer s.mu.Unlock()
	sb := s.byID[row.ID]
	if sb == nil || sb.phase != live || sb.generation != row.Generation {
		return nil
	}
	sb.advanceLocked(ending)
	delete(s.byID, sb.id)
	return sb
}

func (s *Service) setAside(ctx context.Context, inst *instance.Instance, reservation *memory.Reservation) {
	ctx, cancel := s.daemon.WithStartTimeout(ctx)
	defer cancel()
	reservation.MarkStarted()
	since := s.stages.markUnrecorded(inst.Name)
	if err := inst.Freeze(ctx, instance.Interruption{Cause: errSetAside}); err != nil {
		s.daemon.Log.Warn("cannot freeze a sandbox that is set aside", "machine", inst.Name, "error", err)
	}
	inst.Detach(errSetAside)
	s.aside.Store(inst.Name, &asideMachine{inst: inst, memory: reservation, since: since})
	s.daemon.Log.Warn("set a sandbox aside because the database has no record of it; is the database an older backup?",
		"machine", inst.Name, "until", since.Add(s.cfg.SetAsideFor))
}

// takeBack adopts a machine that the database names again. If it has died, the next pass marks it lost.
func (s *Service) takeBack(ctx context.Context, held model.Holding) error {
	row, err := s.control.Sandbox(ctx, held.ID)
	if err != nil || row == nil || row.Generation != held.Generation {
		return err
	}
	if _, err := s.cfg.Images.Setup(ctx, row.StartPoint); err != nil { // takeOver must not fail for lack of it
		return err
	}
	value, _ := s.aside.LoadAndDelete(instanceName(row.ID, row.Generation))
	m := value.(*asideMachine)
	defer m.memory.Release()
	inst, err := m.inst.Reattach()
	if inst == nil {
		return err
	}
	if err != nil {
		s.daemon.Log.Error("cannot give a sandbox its network back", "sandbox", row.ID, "error", err)
	}
	return s.takeOver(ctx, inst, row)
}

// destroyAside destroys the machines that have been set aside for that long.
func (s *Service) destroyAside(keptFor time.Duration) {
	isNew := func(m *asideMachine) bool { return time.Since(m.since) < keptFor }
	for _, m := range slices.DeleteFunc(s.asideMachines(), isNew) {
		if err := m.inst.DestroyDetached(); err != nil {
			s.daemon.Log.Error("cannot destroy a sandbox", "machine", m.inst.Name, "error", err)
		}
		_ = os.Remove(s.stages.path(m.inst.Name, unrecorded))
		m.memory.Release()
		s.aside.Delete(m.inst.Name)
	}
}
