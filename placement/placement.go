// Package placement gives a create a sandbox: it claims a warm one or picks a
// host to restore one, and waits for that host's answer. It keeps no state that
// matters, so any number of API nodes can place at once.
//
// Its Go names are promised to nobody, and may change in any commit.
package placement

import (
	"cmp"
	"context"
	"log/slog"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"

	"github.com/hearth-sandbox/hearth/apitype"
	"github.com/hearth-sandbox/hearth/internal/lib/failpoint"
	"github.com/hearth-sandbox/hearth/internal/lib/fault"
	"github.com/hearth-sandbox/hearth/internal/lib/ident"
	"github.com/hearth-sandbox/hearth/internal/lib/loop"
	"github.com/hearth-sandbox/hearth/internal/lib/tracing"
	"github.com/hearth-sandbox/hearth/internal/lifecycle"
	"github.com/hearth-sandbox/hearth/internal/model"
	"github.com/hearth-sandbox/hearth/store"
)

const (
	// maxQueued bounds one tenant's creates that wait for a transaction, and those that wait for a turn.
	maxQueued     = 4096
	coresInterval = 2 * time.Second
	sweepInterval = 5 * time.Second
	// maxFailures is how many hosts may fail or ignore one create before the client is told.
	maxFailures = 3
	// maxPause is the longest that a create waits before it looks at the database again.
	maxPause = 200 * time.Millisecond
)

// Config bounds the waits of a create.
type Config struct {
	// AckTimeout is how long a host has to acknowledge a warm sandbox.
	AckTimeout time.Duration
	// StartTimeout is how long it has to restore or boot one.
	StartTimeout time.Duration
	// CapacityWait is how long a create waits for room.
	CapacityWait time.Duration
	// HostTimeout is how long past its lease a host may stay silent before its sandboxes are lost.
	HostTimeout time.Duration
	// Retention is how long audit entries and records of use are kept. Zero is for ever.
	Retention time.Duration
	// HistoryRetention is how long commands and egress decisions are kept. Zero is a day.
	HistoryRetention time.Duration
}

// Placer serves the creates of one API node.
type Placer struct {
	cfg   Config
	store *store.Store
	log   *slog.Logger
	queue claimQueue
	turns *turns
	// waiters maps a ticket to the channel that its host's answer goes to.
	waiters sync.Map

	phases    *prometheus.HistogramVec
	creates   *prometheus.CounterVec
	batchSize prometheus.Histogram
}

// New returns a Placer that works while Run runs.
func New(cfg Config, st *store.Store, log *slog.Logger, metrics prometheus.Registerer) *Placer {
	with := promauto.With(metrics)
	p := &Placer{
		cfg: cfg, store: st, log: log, queue: claimQueue{kick: loop.NewKick()}, turns: newTurns(cfg.StartTimeout),
		phases: with.NewHistogramVec(prometheus.HistogramOpts{
			Name:    "hearth_create_phase_seconds",
			Help:    "Time that creates spend in each phase: queue, turn, claim, ack (warm), start (not warm), total.",
			Buckets: prometheus.ExponentialBuckets(50e-6, 2, 21),
		}, []string{"phase"}),
		creates: with.NewCounterVec(prometheus.CounterOpts{
			Name: "hearth_creates_total", Help: "Creates by result: warm, restore, boot, repeat, dropped or a code.",
		}, []string{"result"}),
		batchSize: with.NewHistogram(prometheus.HistogramOpts{
			Name:    "hearth_claim_batch_size",
			Help:    "Creates that shared one transaction.",
			Buckets: prometheus.ExponentialBuckets(1, 2, 8),
		}),
	}
	for _, topic := range []store.Topic{store.Ready, store.Failed} {
		st.On(topic, func(tickets []string) {
			for _, ticket := range tickets {
				if waiter, ok := p.waiters.Load(ticket); ok {
					wake(waiter, topic)
				}
			}
		})
	}
	st.On(store.Reconnected, func([]string) {
		for _, waiter := range p.waiters.Range {
			wake(waiter, store.Reconnected)
		}
	})
	return p
}

func wake(waiter any, why store.Topic) {
	select {
	case waiter.(chan store.Topic) <- why:
	default:
	}
}

// Run sends claims, and reaps the assignments that dead API nodes left, until ctx ends.
func (p *Placer) Run(ctx context.Context) {
	var wg sync.WaitGroup
	defer wg.Wait()
	sweeper := loop.Job{
		Step:    p.sweep,
		Every:   min(sweepInterval, p.cfg.StartTimeout),
		Retry:   loop.Backoff{First: time.Second, Max: sweepInterval},
		OnError: func(err error) { p.log.Warn("sweep failed", "error", err) },
	}
	wg.Go(func() { sweeper.Run(ctx) })
	if p.cfg.HostTimeout > 0 {
		wg.Go(func() { p.watchHosts(ctx) })
	}
	wg.Go(func() { loop.Job{Step: p.countCores, Every: coresInterval}.Run(ctx) })
	p.RunClaims(ctx)
}

func (p *Placer) countCores(ctx context.Context) error {
	cores, err := p.store.OpenCores(ctx)
	if err != nil {
		return err
	}
	p.turns.setCores(cores)
	return nil
}

// longestWait is how long this node may wait for one host: it looks at the clock once in each AckTimeout.
func (p *Placer) longestWait() time.Duration { return p.cfg.StartTimeout + p.cfg.AckTimeout }

func (p *Placer) sweep(ctx context.Context) error {
	if err := p.store.Sweep(ctx, p.longestWait()); err != nil {
		return err
	}
	if err := p.store.ForgetHistory(ctx, cmp.Or(p.cfg.HistoryRetention, 24*time.Hour)); err != nil {
		return err
	}
	if p.cfg.Retention == 0 {
		return nil
	}
	return p.store.Forget(ctx, p.cfg.Retention)
}

// Create returns a running sandbox, or the one that the claim's idempotency key already names.
// For a resume, the sandbox may be in whatever state a concurrent call has put it.
func (p *Placer) Create(ctx context.Context, claim model.Claim) (*model.Sandbox, error) {
	sb, _, err := p.CreateUnless(ctx, claim, nil)
	return sb, err
}

// CreateUnless is Create that leaves no new sandbox if gone reports true while it waits. gone may be nil.
func (p *Placer) CreateUnless(
	ctx context.Context, claim model.Claim, gone func() bool,
) (*model.Sandbox, Timing, error) {
	if gone != nil && claim.Resume == "" {
		watched, stop := watch(ctx, gone)
		defer stop()
		ctx = watched
	}
	req := &request{claim: claim, began: time.Now()}
	ctx, span := tracing.Start(ctx, "place")
	sb, result, err := p.place(ctx, req)
	if req.turn != nil {
		p.turns.release(req.turn)
	}
	switch {
	case err == nil:
		p.observe("total", req.began)
	case isGone(ctx):
		result = "dropped"
		err = errGone
	default:
		result = fault.From(err).Code
	}
	p.creates.WithLabelValues(result).Inc()
	span.Set("hearth.result", result)
	span.End(err)
	return sb, req.timing, err
}

func (p *Placer) observe(phase string, since time.Time) {
	p.phases.WithLabelValues(phase).Observe(time.Since(since).Seconds())
}

// awaitDatabase gives a listener that was only dropped time to come back.
// After that the database is down, and waiting for it helps nobody.
func (p *Placer) awaitDatabase(ctx context.Context) error {
	for start := time.Now(); !p.store.Listening(); {
		if time.Since(start) > 500*time.Millisecond || !loop.Sleep(ctx, 10*time.Millisecond) {
			return fault.New(apitype.CodeUnavailable, "the database is unavailable")
		}
	}
	return nil
}

// place makes attempts until one has an outcome that another would not change.
func (p *Placer) place(ctx context.Context, req *request) (_ *model.Sandbox, result string, _ error) {
	if err := p.awaitDatabase(ctx); err != nil {
		return nil, "", err
	}
	claim := &req.claim
	failures := 0
	backoff := loop.Backoff{First: 5 * time.Millisecond, Max: maxPause}
	for {
		waited := req.timing.Host
		r, err := p.attempt(ctx, req)
		if err != nil {
			return nil, "", err
		}
		var reason lifecycle.Reason
		if r.Sandbox != nil {
			reason = lifecycle.Reason(r.Sandbox.Reason)
			claim.AvoidHost = r.Sandbox.Host
		}
		switch {
		case r.Outcome == store.Denied:
			return nil, "", fault.New(apitype.CodeLimitExceeded, "%s", r.Detail)
		case r.Outcome == store.Gone:
			return nil, "", fault.New(apitype.CodeNotFound, "%s", r.Detail)
		case r.Outcome == store.StaysSuspended:
			return nil, "", fault.New(apitype.CodeNotRunning, "sandbox %s is suspended", claim.Resume)
		case r.Outcome == store.VolumeAway:
			return nil, "", fault.New(apitype.CodeConflict, "%s", r.Detail)
		case r.Outcome == store.StartPointGone:
			return nil, "", fault.New(apitype.CodeTemplateNotFound, "%.255q has been deleted", claim.Sandbox.Template)
		case r.Outcome == store.Full, reason == lifecycle.HostRefused:
			// Time in the queue counts, or each create behind this one would wait as long again.
			if err := p.refusal(ctx, req, r.Detail); err != nil {
				return nil, "", err
			}
			pause := backoff.Next()
			if !loop.Sleep(ctx, pause) {
				return nil, "", p.explainFull(ctx, req, r.Detail)
			}
			req.timing.Queue += pause
		case reason == lifecycle.SnapshotUnusable:
			return nil, "", fault.New(apitype.CodeSnapshotUnusable, "%s", r.Sandbox.Detail)
		case reason == lifecycle.HostSilent, reason == lifecycle.StartFailed:
			failures++
			req.failed = r.Sandbox
			// A resume that has hung would hang again.
			hung := claim.Resume != "" && req.timing.Host-waited >= p.cfg.StartTimeout
			if failures == maxFailures || hung {
				return nil, "", explainFailure(r.Sandbox)
			}
		case r.Outcome == store.Repeat:
			return r.Sandbox, "repeat", nil
		default:
			return r.Sandbox, r.Sandbox.Source, nil
		}
	}
}

// attempt makes one claim and waits until its sandbox has left the creating state.
func (p *Placer) attempt(ctx context.Context, req *request) (store.ClaimResult, error) {
	claim := req.claim
	want := *claim.Sandbox
	want.Ticket = ident.New()
	want.Options.TraceParent = tracing.TraceParent(ctx)
	claim.Sandbox = &want
	claim.StartTimeoutMS = p.longestWait().Milliseconds()
	// Registered first, because the host's answer can overtake the claim's.
	answer := make(chan store.Topic, 1)
	p.waiters.Store(want.Ticket, answer)
	defer p.waiters.Delete(want.Ticket)

	_, span := tracing.Start(ctx, "claim")
	r, err := p.claim(ctx, req, claim)
	span.End(err)
	claimedAt := time.Now()
	switch {
	case err != nil || r.Sandbox == nil:
	case r.Outcome == store.Assigned:
		failpoint.Reach(failpoint.AfterClaim)
		r.Sandbox, err = p.awaitHostOrUndo(ctx, r.Sandbox, claim.Who, answer)
	case claim.Resume == "" && r.Sandbox.RequestHash != want.RequestHash:
		err = fault.New(apitype.CodeKeyReused, "this Idempotency-Key was used with a different request")
	default:
		r.Sandbox, err = p.awaitFirstAttempt(ctx, r.Sandbox)
	}
	req.timing.Host += time.Since(claimedAt)
	return r, err
}
