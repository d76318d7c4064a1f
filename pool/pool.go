// Package pool decides how many sandboxes one host keeps warm, and when it
// makes and drops them. What a sandbox is, it leaves to its Backend.
//
// Its Go names are promised to nobody, and may change in any commit.
package pool

import (
	"context"
	"errors"
	"log/slog"
	"slices"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/hearth-sandbox/hearth/internal/lib/ident"
	"github.com/hearth-sandbox/hearth/internal/lib/loop"
	"github.com/hearth-sandbox/hearth/internal/model"
)

const (
	// quiet is how long refill stays off the CPU after a request.
	quiet = 60 * time.Millisecond
	// maxYield stops steady traffic from putting refill off for ever.
	maxYield = 300 * time.Millisecond
	// lowYield is all that a pool which runs low waits, once: enough for the burst that drained it to be answered.
	lowYield = 40 * time.Millisecond
	// demandWindow is how many seconds of creates a pool grows to hold.
	demandWindow = 10 * time.Second
	firstBackoff = 250 * time.Millisecond
	maxBackoff   = 30 * time.Second
)

// ErrNoRoom is what a Backend returns when the host's memory is taken. It is no failure of the template.
var ErrNoRoom = errors.New("the host has no room")

// Backend makes and drops warm sandboxes.
type Backend interface {
	// Warm starts a sandbox and offers it to placement.
	Warm(ctx context.Context, id string, spec model.Spec) error
	// Retire withdraws one and destroys it. It reports false if a create claimed it first.
	Retire(ctx context.Context, id string) bool
}

// Bounds is the least and the most that a pool holds.
type Bounds struct{ Min, Max int }

// Config tunes a Manager.
type Config struct {
	// Workers is how many sandboxes are warmed at once.
	Workers int
	// Idle is how long a grown pool goes without need before it halves its excess.
	Idle time.Duration
	// AutoMiB bounds the sizes of the sandboxes in automatic pools, added up. With zero there are none.
	AutoMiB int
}

// Manager runs all of one host's pools.
type Manager struct {
	cfg     Config
	backend Backend
	log     *slog.Logger
	kick    loop.Kick

	mu    sync.Mutex
	pools map[model.Spec]*pool
	// misses has the latest creates of each spec that has no pool.
	misses      map[model.Spec][]time.Time
	lastRequest time.Time
	waitingFrom time.Time // when refill began to yield
}

// New returns a Manager with no pools.
func New(cfg Config, backend Backend, log *slog.Logger, metrics prometheus.Registerer) *Manager {
	m := &Manager{
		cfg: cfg, backend: backend, log: log, kick: loop.NewKick(),
		pools: map[model.Spec]*pool{}, misses: map[model.Spec][]time.Time{},
	}
	metrics.MustRegister(collector{m})
	return m
}

// Configure replaces the set of pools that are not automatic. Those left out drain.
func (m *Manager) Configure(bounds map[model.Spec]Bounds) {
	m.mu.Lock()
	defer m.mu.Unlock()
	for spec := range bounds {
		if m.pools[spec] == nil {
			m.pools[spec] = newPool(spec)
		}
	}
	for spec, p := range m.pools {
		wanted, configured := bounds[spec]
		switch {
		case configured:
			p.origin = byOperator
			p.setBounds(wanted)
		case p.origin != automatic:
			p.drop()
		}
	}
	m.kick.Raise()
}

// Clear drains every pool, automatic ones too.
func (m *Manager) Clear() {
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, p := range m.pools {
		p.drop()
	}
	m.kick.Raise()
}

// AwaitsFirst reports whether a pool is to hold sandboxes, and none has any yet.
func (m *Manager) AwaitsFirst() bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	wanted := false
	for _, p := range m.pools {
		if len(p.ready) > 0 {
			return false
		}
		wanted = wanted || p.bounds.Min > 0
	}
	return wanted
}

// Demand records a create, which took the warm sandbox id or, if id is empty, found none.
func (m *Manager) Demand(spec model.Spec, id string) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.lastRequest = time.Now()
	if p := m.pools[spec]; p != nil {
		if p.origin == automatic {
			p.bounds.Max = m.automaticMaxLocked(p)
		}
		p.demand(m.lastRequest, id)
		m.kick.Raise()
	}
}

// Busy makes refill yield to a request that is about to need the CPU.
func (m *Manager) Busy() {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.lastRequest = time.Now()
}

// Lost records that a warm sandbox died, which counts as a failure of its template.
func (m *Manager) Lost(spec model.Spec, id string) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if p := m.pools[spec]; p != nil && p.remove(id) {
		p.fail(time.Now())
		m.kick.Raise()
	}
}

// Evict gives up a warm sandbox of the fullest pool to make room, and reports whether there was one.
func (m *Manager) Evict(ctx context.Context) bool {
	for {
		m.mu.Lock()
		var fullest *pool
		for _, p := range m.pools {
			if len(p.ready) > 0 && (fullest == nil || len(p.ready) > len(fullest.ready)) {
				fullest = p
			}
		}
		if fullest == nil {
			m.mu.Unlock()
			return false
		}
		id := fullest.pop()
		m.mu.Unlock()
		if m.backend.Retire(ctx, id) {
			return true
		}
	}
}

// Run keeps the pools at their targets until ctx ends.
func (m *Manager) Run(ctx context.Context) {
	var wg sync.WaitGroup
	defer wg.Wait()
	for ctx.Err() == nil {
		jobs, wait := m.plan(time.Now())
		for _, job := range jobs {
			wg.Go(func() {
				job(ctx)
				m.kick.Raise()
			})
		}
		select {
		case <-ctx.Done():
		case <-m.kick:
		case <-time.After(wait):
		}
	}
}

// plan returns the work to start now, and how soon to look again.
func (m *Manager) plan(now time.Time) (jobs []func(context.Context), wait time.Duration) {
	m.mu.Lock()
	defer m.mu.Unlock()
	wait = min(time.Second, m.cfg.Idle)
	busy := 0
	var short []*pool
	m.forgetUnusedLocked(now)
	for spec, p := range m.pools {
		p.decay(now, m.cfg.Idle)
		for len(p.ready) > p.target {
			id := p.pop()
			jobs = append(jobs, func(ctx context.Context) { m.backend.Retire(ctx, id) })
		}
		busy += len(p.starting)
		switch {
		case p.size() == 0 && p.origin == dropped:
			delete(m.pools, spec)
		case p.size() >= p.target:
		case now.Before(p.retryAt):
			wait = min(wait, p.retryAt.Sub(now))
		default:
			short = append(short, p)
		}
	}
	if len(short) == 0 {
		m.waitingFrom = time.Time{}
	}
	for ; busy < m.cfg.Workers && len(short) > 0; busy++ {
		p := slices.MinFunc(short, func(a, b *pool) int { return a.size()*b.target - b.size()*a.target })
		if pause := m.yieldLocked(now, p); pause > 0 {
			return jobs, min(wait, pause)
		}
		id := ident.New()
		p.starting = append(p.starting, id)
		jobs = append(jobs, func(ctx context.Context) { m.warm(ctx, p, id) })
		short = slices.DeleteFunc(short, func(p *pool) bool { return p.size() >= p.target })
	}
	return jobs, wait
}

// yieldLocked says how long refill should still wait. A first command follows
// its create at once, and even a low-weight restore would slow it.
func (m *Manager) yieldLocked(now time.Time, p *pool) time.Duration {
	pause := quiet - now.Sub(m.lastRequest)
	if m.waitingFrom.IsZero() {
		m.waitingFrom = now
	}
	if 2*p.size() < p.target {
		return max(0, min(pause, lowYield-now.Sub(m.waitingFrom)))
	}
	if pause > 0 && now.Sub(m.waitingFrom) < maxYield {
		return pause
	}
	m.waitingFrom = time.Time{}
	return 0
}

func (m *Manager) warm(ctx context.Context, p *pool, id string) {
	err := m.backend.Warm(ctx, id, p.spec)
	m.mu.Lock()
	defer m.mu.Unlock()
	unclaimed := p.remove(id)
	switch {
	case err == nil && unclaimed:
		p.ready = append(p.ready, id)
		p.lastGood = time.Now()
	case errors.Is(err, ErrNoRoom):
		p.retryAt = time.Now().Add(firstBackoff)
	case err != nil && ctx.Err() == nil:
		m.log.Warn("cannot warm a sandbox", "build", p.spec.StartPoint, "retry_in", p.fail(time.Now()), "error", err)
	}
}
