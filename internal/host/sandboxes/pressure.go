package sandboxes

import (
	"context"
	"time"

	"github.com/hearth-sandbox/hearth/internal/host/instance"
)

const pressureInterval = time.Second

// relievePressure kills the largest sandbox if all of them together have reached the host's cap.
// One that is ending may be the largest, and then no other need die.
func (s *Service) relievePressure(context.Context) error {
	if !s.cfg.Memory.IsOverCap() {
		return nil
	}
	var largest *instance.Instance
	var most int64
	for _, inst := range s.instances() {
		if used := inst.UnreclaimableBytes(); used > most {
			largest, most = inst, used
		}
	}
	if largest != nil {
		s.daemon.Log.Warn("the sandboxes have reached their memory cap, so the largest is killed",
			"machine", largest.Name, "mib", most>>20)
		largest.KillForMemory()
	}
	return nil
}

func (s *Service) instances() (all []*instance.Instance) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, sb := range s.byID {
		if sb.inst != nil {
			all = append(all, sb.inst)
		}
	}
	return all
}
