package pool

import (
	"context"
	"errors"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/stretchr/testify/assert"

	"github.com/hearth-sandbox/hearth/internal/model"
)

// ledger is a Backend that only keeps count. The end-to-end suite runs pools on real sandboxes.
type ledger struct {
	mu       sync.Mutex
	warm     map[string]bool
	attempts int
	err      error
}

func (l *ledger) Warm(_ context.Context, id string, _ model.Spec) error {
	time.Sleep(10 * time.Millisecond)
	l.mu.Lock()
	defer l.mu.Unlock()
	l.attempts++
	if l.err == nil {
		l.warm[id] = true
	}
	return l.err
}

func (l *ledger) Retire(_ context.Context, id string) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	delete(l.warm, id)
	return true
}

// after lets time pass and returns the warm ids and the attempts so far.
func (l *ledger) after(d time.Duration) ([]string, int) {
	time.Sleep(d)
	l.mu.Lock()
	defer l.mu.Unlock()
	return slices.Collect(maps.Keys(l.warm)), l.attempts
}

const autoMiB = 1024

var spec = model.Spec{StartPoint: "base"}

func run(t *testing.T, b Bounds, err error) (*Manager, *ledger) {
	l := &ledger{warm: map[string]bool{}, err: err}
	cfg := Config{Workers: 2, Idle: time.Minute, AutoMiB: autoMiB}
	m := New(cfg, l, slog.New(slog.DiscardHandler), prometheus.NewRegistry())
	m.Configure(map[model.Spec]Bounds{spec: b})
	var wg sync.WaitGroup
	wg.Go(func() { m.Run(t.Context()) })
	t.Cleanup(wg.Wait)
	return m, l
}

func TestPoolFollowsDemandWithinItsBounds(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m, l := run(t, Bounds{Min: 2, Max: 8}, nil)
		ids, _ := l.after(time.Second)
		assert.Len(t, ids, 2)
		for range 50 {
			m.Demand(spec, "")
		}
		ids, _ = l.after(time.Second)
		assert.Len(t, ids, 8)
		ids, _ = l.after(10 * time.Minute)
		assert.Len(t, ids, 2)
		m.Configure(nil)
		ids, _ = l.after(time.Second)
		assert.Empty(t, ids)
	})
}

func TestRefillYieldsToRequestsButNotForEver(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m, l := run(t, Bounds{Min: 4, Max: 4}, nil)
		ids, _ := l.after(time.Second)
		l.Retire(t.Context(), ids[0])
		m.Demand(spec, ids[0])
		for i := range 20 {
			m.Busy()
			ids, _ = l.after(quiet / 2)
			if i == 2 {
				assert.Len(t, ids, 3)
			}
		}
		assert.Len(t, ids, 4)
	})
}

func TestFailingTemplateBacksOff(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		_, l := run(t, Bounds{Min: 1, Max: 1}, errors.New("broken"))
		_, attempts := l.after(2 * time.Minute)
		assert.InDelta(t, 11, attempts, 1)
	})
}
