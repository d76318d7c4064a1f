package records

import (
	"context"
	"sync"
	"time"

	"github.com/hearth-sandbox/hearth/internal/lib/loop"
	"github.com/hearth-sandbox/hearth/internal/model"
)

// trafficInterval bounds the rows that a sandbox causes, and what a crash of the daemon leaves uncounted.
const trafficInterval = time.Minute

// meter has each sandbox's sums since they were last taken.
type meter struct {
	mu   sync.Mutex
	sums map[string]model.Traffic
}

// Traffic adds to a sandbox's sums.
func (s *Service) Traffic(t model.Traffic) {
	m := &s.meter
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.sums == nil {
		m.sums = map[string]model.Traffic{}
	}
	t.Sent += m.sums[t.Sandbox].Sent
	t.Received += m.sums[t.Sandbox].Received
	m.sums[t.Sandbox] = t
}

func (m *meter) take() map[string]model.Traffic {
	m.mu.Lock()
	defer m.mu.Unlock()
	sums := m.sums
	m.sums = nil
	return sums
}

// reportTraffic writes once more when ctx ends. What fails stays in the spool.
func (s *Service) reportTraffic(ctx context.Context) {
	for loop.Sleep(ctx, trafficInterval) {
		_ = s.flushTraffic(ctx)
	}
	last, cancel := context.WithTimeout(context.WithoutCancel(ctx), time.Second)
	defer cancel()
	_ = s.flushTraffic(last)
}

func (s *Service) flushTraffic(ctx context.Context) error {
	for _, t := range s.meter.take() {
		t.Time = time.Now()
		s.traffic.Add(t)
	}
	return s.traffic.Flush(ctx)
}
