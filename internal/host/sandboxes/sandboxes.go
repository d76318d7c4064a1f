// Package sandboxes owns the machines on a host and makes them match their rows.
// It keeps some warm, binds them to owners, changes their state, and destroys them.
package sandboxes

import (
	"context"
	"runtime"
	"sync"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"

	"github.com/hearth-sandbox/hearth/apitype"
	"github.com/hearth-sandbox/hearth/internal/host/daemon"
	"github.com/hearth-sandbox/hearth/internal/host/disk"
	"github.com/hearth-sandbox/hearth/internal/host/heartbeat"
	"github.com/hearth-sandbox/hearth/internal/host/images"
	"github.com/hearth-sandbox/hearth/internal/host/instance"
	"github.com/hearth-sandbox/hearth/internal/host/memory"
	"github.com/hearth-sandbox/hearth/internal/host/network"
	"github.com/hearth-sandbox/hearth/internal/host/records"
	"github.com/hearth-sandbox/hearth/internal/host/volumes"
	"github.com/hearth-sandbox/hearth/internal/hostrpc"
	"github.com/hearth-sandbox/hearth/internal/lib/keylock"
	"github.com/hearth-sandbox/hearth/internal/lib/loop"
	"github.com/hearth-sandbox/hearth/internal/model"
	"github.com/hearth-sandbox/hearth/pool"
)

const (
	// poolsInterval only bounds the cost of a lost notification.
	poolsInterval  = time.Minute
	idleInterval   = time.Second
	maxQueuedAcks  = 4096
	maxOwnSuspends = 2
)

// Config is what a Service needs.
type Config struct {
	Control   hostrpc.SandboxControl
	Launcher  *instance.Launcher
	Memory    *memory.Ledger
	Disk      *disk.Monitor
	Heartbeat *heartbeat.Service
	Images    *images.Service
	Network   *network.Service
	Records   *records.Service
	Volumes   *volumes.Service
	PoolIdle  time.Duration
	// AutoPoolMiB bounds the sizes of the sandboxes in automatic pools, added up.
	AutoPoolMiB int
	MaxRates    apitype.Rates
	// RunDir is the service's own folder, which outlasts the daemon and not a reboot.
	RunDir string
	// SetAsideFor is how long a machine is kept that the database has no record of.
	SetAsideFor time.Duration
}

// Service implements hostrpc.Sandboxes.
type Service struct {
	cfg     Config
	daemon  *daemon.Daemon
	control hostrpc.SandboxControl
	pools   *pool.Manager
	stages  stages
	relief  relief
	indexes indexes
	losses  *prometheus.CounterVec
	// serving is set by Start. A host that is only being emptied gets no notifications, and does not miss them.
	serving atomic.Bool

	acks          chan *sandbox
	kickReconcile loop.Kick
	// urgentRestores bounds the restores that clients wait for; more at once would only slow them all.
	urgentRestores chan struct{}
	// ownSuspends bounds the suspends that the host makes on its own.
	ownSuspends   chan struct{}
	readingPools  sync.Mutex
	linking       keylock.Locks // by project
	builderImages sync.Map      // build → the image that its steps start from
	aside         sync.Map      // the name of a machine that has been set aside → *asideMachine
	rollingBack   sync.Map      // the ids of the sandboxes that reconcile must leave alone

	mu   sync.Mutex
	byID map[string]*sandbox
}

// New returns a Service with no sandboxes. Adopt comes next, and then Start.
func New(d *daemon.Daemon, cfg Config) *Service {
	s := &Service{
		cfg:            cfg,
		daemon:         d,
		control:        cfg.Control,
		stages:         stages{cfg.RunDir},
		relief:         relief{kick: loop.NewKick(), turn: make(chan struct{}, 1)},
		indexes:        newIndexes(),
		acks:           make(chan *sandbox, maxQueuedAcks),
		kickReconcile:  loop.NewKick(),
		urgentRestores: make(chan struct{}, runtime.NumCPU()),
		ownSuspends:    make(chan struct{}, maxOwnSuspends),
		byID:           map[string]*sandbox{},
	}
	s.losses = promauto.With(d.Metrics).NewCounterVec(prometheus.CounterOpts{
		Name: "hearth_sandboxes_lost_total",
		Help: "Sandboxes that died, by reason.",
	}, []string{"reason"})
	promauto.With(d.Metrics).NewGaugeFunc(prometheus.GaugeOpts{
		Name: "hearth_sandboxes",
		Help: "Sandboxes on this host that have an owner.",
	}, func() float64 { return float64(len(s.inPhase(live))) })
	promauto.With(d.Metrics).NewGaugeFunc(prometheus.GaugeOpts{
		Name: "hearth_sandboxes_set_aside",
		Help: "Sandboxes that this host keeps frozen because the database has no record of them.",
	}, func() float64 { return float64(len(s.asideMachines())) })
	poolConfig := pool.Config{Workers: max(1, runtime.NumCPU()/2), Idle: cfg.PoolIdle, AutoMiB: cfg.AutoPoolMiB}
	s.pools = pool.New(poolConfig, poolBackend{s}, d.Log, d.Metrics)
	cfg.Network.OnCeilingsChange(s.reconnectAll)
	return s
}

// Start takes assignments and fills the pools until the daemon stops.
func (s *Service) Start() {
	s.serving.Store(true)
	kickPools := loop.NewKick()
	// Subscriptions come first, so that nothing falls between them and the jobs' first reads.
	s.control.OnAssigned(s.assigned)
	s.control.OnEnded(s.ended)
	s.control.OnDeadline(s.deadlinesMoved)
	s.control.OnCatalogChange(kickPools.Raise)
	s.cfg.Disk.OnChange(kickPools.Raise)
	s.control.OnReconnect(func() {
		s.kickReconcile.Raise()
		kickPools.Raise()
	})
	s.daemon.Schedule(loop.Job{
		Name: "reconcile", Step: s.reconcile, Every: reconcileInterval, Extra: s.reconcileRest, Kick: s.kickReconcile,
	})
	s.daemon.Schedule(loop.Job{Name: "sampling", Step: s.sampleAll, Every: sampleInterval})
	s.daemon.Schedule(loop.Job{Name: "suspending idle sandboxes", Step: s.suspendIdle, Every: idleInterval})
	s.startRelief()
	s.daemon.Schedule(loop.Job{Name: "reading pools", Step: s.ConfigurePools, Every: poolsInterval, Kick: kickPools})
	for _, sb := range s.awaitingRestart() {
		s.daemon.Go(func() { s.restart(sb) })
	}
	s.daemon.Run(s.pools.Run)
	s.daemon.Run(func(ctx context.Context) {
		loop.Batch(ctx, s.acks, model.MaxBatch, func(batch []*sandbox) { s.acknowledge(batch, sourceAsClaimed) })
	})
}

// Close lets go of the sandboxes that have an owner, and destroys the rest. The daemon must have stopped.
func (s *Service) Close(ctx context.Context) {
	_ = s.control.WithdrawAllWarm(ctx) // the next daemon does so too
	var wg sync.WaitGroup
	for _, sb := range s.inPhase(warm, binding, live, ending) {
		switch s.phaseOf(sb) {
		case binding, live:
			sb.inst.Detach(daemon.ErrStopping)
		default:
			wg.Go(func() { s.destroy(sb) })
		}
	}
	wg.Wait()
}
