// Package relay is the control plane's side of hostrpc. It listens once for all the hosts that are attached to it,
// answers what they ask, and batches what they report. A host in the same process uses it as a joined one does.
package relay

import (
	"context"
	"log/slog"
	"strconv"
	"sync"
	"time"

	"github.com/hearth-sandbox/hearth/egress"
	"github.com/hearth-sandbox/hearth/internal/hostrpc"
	"github.com/hearth-sandbox/hearth/internal/lib/batch"
	"github.com/hearth-sandbox/hearth/internal/lib/memo"
	"github.com/hearth-sandbox/hearth/internal/lib/seal"
	"github.com/hearth-sandbox/hearth/internal/model"
	"github.com/hearth-sandbox/hearth/placement"
	"github.com/hearth-sandbox/hearth/store"
)

// maxReports is how many hosts' calls share one statement.
const maxReports = 256

// Config is what a Relay is built on. Notifications arrive while Store listens.
type Config struct {
	Store *store.Store
	// Placer is only for builds, Keys for secrets, and GatewayCA for joined hosts.
	Placer    *placement.Placer
	Keys      *seal.Keyring
	GatewayCA func(context.Context) ([]byte, error)
	// Gateway carries the requests to token endpoints.
	Gateway *egress.Gateway
	// Objects, if set, is for joined hosts too.
	Objects ObjectStore
	Log     *slog.Logger
}

// Relay serves any number of hosts.
type Relay struct {
	cfg Config

	acks     batch.Batcher[[]store.Ack, []model.Sandbox]
	offers   batch.Batcher[store.Warm, struct{}]
	renewals batch.Batcher[store.Renewal, bool]
	// Every host reads these after a change of the catalog.
	pools         func(context.Context) (poolPlan, error)
	ceilings      func(context.Context) ([]model.Ceiling, error)
	packageCaches func(context.Context) ([]model.PackageCache, error)
	nodeKeys      func(context.Context) (map[string][]byte, error)

	gatewayCA memo.Cache[struct{}, *egress.Authority]

	mu          sync.Mutex
	choresAsked map[string]time.Time
}

// New returns a Relay with no hosts.
func New(cfg Config) *Relay {
	r := &Relay{cfg: cfg, choresAsked: map[string]time.Time{}}
	r.acks = batch.Batcher[[]store.Ack, []model.Sandbox]{Limit: maxReports, Run: r.acknowledge}
	r.offers = batch.Batcher[store.Warm, struct{}]{Limit: maxReports, Run: r.offer}
	r.renewals = batch.Batcher[store.Renewal, bool]{Limit: maxReports, Run: r.renew}
	r.pools = batch.Shared(r.readPools)
	r.ceilings = batch.Shared(cfg.Store.Ceilings)
	r.packageCaches = batch.Shared(cfg.Store.PackageCaches)
	r.nodeKeys = batch.Shared(cfg.Store.NodeKeys)
	return r
}

// session is the control plane as one host sees it.
type session struct {
	hostrpc.Subscribers
	id    string
	relay *Relay
	store *store.Store

	unsubscribe func()
	dropped     chan struct{}
	drop        func()

	beating sync.Mutex
	// registered is the last heartbeat that was written whole.
	registered *hostrpc.Heartbeat
}

// Attach returns the control plane for a host that has the database's URL, and so is trusted.
func (r *Relay) Attach(host string) hostrpc.ControlPlane {
	h := r.newSession(host)
	h.Listen()
	return h
}

func (r *Relay) newSession(host string) *session {
	h := &session{id: host, relay: r, store: r.cfg.Store, dropped: make(chan struct{}), unsubscribe: func() {}}
	h.drop = sync.OnceFunc(func() { close(h.dropped) })
	return h
}

func (h *session) Listen() { h.unsubscribe = h.store.Subscribe(h.id, h.notify) }

func (h *session) notify(topic store.Topic, words []string) {
	switch topic {
	case store.Assign:
		h.Assigned(words)
	case store.Deadline:
		h.Deadline(words)
	case store.Ended:
		if len(words) != 2 {
			return
		}
		if generation, err := strconv.Atoi(words[1]); err == nil {
			h.Ended(words[0], generation)
		}
	case store.Catalog:
		h.CatalogChanged()
	case store.Reconnected:
		h.Reconnected()
	case store.Revoked, store.Replaced:
		h.drop()
	}
}

func (h *session) Connected() bool { return h.store.Listening() }
