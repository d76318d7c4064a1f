// Package service is what Hearth does for a caller, whichever HTTP dialect
// asked: it checks the caller's role and the request, and passes it to placement, the store or a host.
package service

import (
	"context"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"golang.org/x/time/rate"

	"github.com/hearth-sandbox/hearth/apitype"
	"github.com/hearth-sandbox/hearth/egress"
	"github.com/hearth-sandbox/hearth/internal/control/mint"
	"github.com/hearth-sandbox/hearth/internal/control/webhooks"
	"github.com/hearth-sandbox/hearth/internal/hostrpc"
	"github.com/hearth-sandbox/hearth/internal/lib/batch"
	"github.com/hearth-sandbox/hearth/internal/lib/loop"
	"github.com/hearth-sandbox/hearth/internal/lib/memo"
	"github.com/hearth-sandbox/hearth/internal/lib/seal"
	"github.com/hearth-sandbox/hearth/internal/lib/spool"
	"github.com/hearth-sandbox/hearth/internal/model"
	"github.com/hearth-sandbox/hearth/placement"
	"github.com/hearth-sandbox/hearth/store"
)

// keysRecheck bounds the life of a revoked key whose notification was lost.
const keysRecheck = 30 * time.Second

// databaseRetry spaces out reads while the database is away. Each user takes a copy.
var databaseRetry = loop.Backoff{First: 250 * time.Millisecond, Max: time.Second}

// Config is what a Service is built on.
type Config struct {
	Store  *store.Store
	Placer *placement.Placer
	Log    *slog.Logger
	Keys   *seal.Keyring
	// TokenKey signs tokens, and is the same on every node.
	TokenKey []byte
	Metrics  prometheus.Registerer
	// BaseShape is the base template's default size.
	BaseShape apitype.Shape
	// ImageRefresh is how long after an image's tag was looked up a create has it looked up again.
	ImageRefresh time.Duration
	// Gateway carries the requests to webhooks.
	Gateway *egress.Gateway
	// Remote returns the way to a host in another process.
	Remote func(model.Host) hostrpc.Host
	SignIn SignIn
}

// Service serves the requests of one API node.
type Service struct {
	cfg      Config
	store    *store.Store
	router   router
	feed     *feed
	webhooks *webhooks.Sender
	issuer   mint.Issuer
	// publish reads for all its waiting callers at once, since they need no key.
	publish func(context.Context) (*mint.Published, error)

	// serving ends at Stop.
	serving context.Context
	stop    context.CancelCauseFunc
	audit   spool.Spool[model.Entry]
	// These ration what callers without a key can cause: audit entries, reads of the database, and sign-ins.
	anonymousEntries, anonymousReads, signIns *rate.Limiter
	signers                                   signers
	ports                                     memo.Cache[string, model.Options]
	// previews has one context for all the requests whose links expire at one Unix time.
	previews memo.Cache[int64, context.Context]

	keys        atomic.Pointer[keyring]
	reloadMu    sync.Mutex
	keysChanged loop.Kick
	templates   memo.Cache[scopedName, *model.StartPoint]
	images      memo.Cache[scopedName, *pulledImage]
	catalog     loop.Signal
	tenants     memo.Cache[scopedName, *store.Tenant]
	volumes     memo.Cache[scopedName, *store.Volume]
	poolSizes   memo.Cache[struct{}, map[string][]apitype.Shape]

	creates createLog
}

// scopedName is a name as one tenant means it.
type scopedName struct{ tenant, name string }

// New returns a Service whose keys and events stay fresh while Run runs.
func New(ctx context.Context, cfg Config) (*Service, error) {
	s := &Service{
		cfg:              cfg,
		store:            cfg.Store,
		feed:             newFeed(cfg.Store, cfg.Log),
		issuer:           mint.Issuer{Store: cfg.Store, Keys: cfg.Keys},
		keysChanged:      loop.NewKick(),
		anonymousEntries: rate.NewLimiter(0.1, 10),
		anonymousReads:   rate.NewLimiter(2000, 2000),
		signIns:          rate.NewLimiter(50, 500),
	}
	s.publish = batch.Shared(s.issuer.Publish)
	anyPublicAddress, err := egress.Compile(nil)
	if err != nil {
		return nil, err
	}
	s.webhooks = webhooks.New(webhooks.Config{
		Store: cfg.Store, Transport: cfg.Gateway.Transport(anyPublicAddress), ClusterSecret: cfg.TokenKey, Log: cfg.Log,
	})
	s.serving, s.stop = context.WithCancelCause(context.Background())
	s.keys.Store(&keyring{})
	s.creates.since = time.Now()
	s.audit.Write = s.store.AddEntries
	s.audit.Dropped = promauto.With(cfg.Metrics).NewCounter(prometheus.CounterOpts{
		Name: "hearth_api_records_dropped_total",
		Help: "Audit entries of refusals that the database could not take in time.",
	})
	s.store.On(store.Catalog, s.catalogChanged)
	s.store.On(store.Reconnected, s.catalogChanged)
	for _, topic := range []store.Topic{store.Ports, store.Reconnected} {
		s.store.On(topic, func([]string) { s.ports.Clear() })
	}
	s.store.OnEvents(s.feed.wake)
	s.store.On(store.Dead, func(hosts []string) {
		for _, id := range hosts {
			go s.hostDied(id)
		}
	})
	if err := s.reloadKeys(ctx); err != nil {
		return nil, err
	}
	return s, nil
}

func (s *Service) catalogChanged([]string) {
	s.templates.Clear()
	s.images.Clear()
	s.volumes.Clear()
	s.tenants.Clear()
	s.poolSizes.Clear()
	s.keysChanged.Raise()
	s.catalog.Raise()
}

// Run returns when ctx ends.
func (s *Service) Run(ctx context.Context) {
	var wg sync.WaitGroup
	defer wg.Wait()
	wg.Go(func() { s.audit.Run(ctx) })
	wg.Go(func() { s.feed.run(ctx) })
	wg.Go(func() { s.webhooks.Run(ctx) })
	wg.Go(func() { s.maskOldRows(ctx) })
	wg.Go(func() { loop.Job{Step: s.finishMoves, Every: movesInterval}.Run(ctx) })
	loop.Job{Step: s.reloadKeys, Every: keysRecheck, Retry: databaseRetry, Kick: s.keysChanged}.Run(ctx)
}

// Stop ends every request and stream with cause.
func (s *Service) Stop(cause error) { s.stop(cause) }

// Ready says why creates cannot succeed, if they cannot.
func (s *Service) Ready(ctx context.Context) error { return s.store.Ready(ctx) }
