// Package network tells a host's gateway whose each sandbox is: its policy under its tenants' ceilings,
// the secrets that it may use, and where its decisions are logged.
package network

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hearth-sandbox/hearth/apitype"
	"github.com/hearth-sandbox/hearth/egress"
	"github.com/hearth-sandbox/hearth/internal/host/daemon"
	"github.com/hearth-sandbox/hearth/internal/host/records"
	"github.com/hearth-sandbox/hearth/internal/hostrpc"
	"github.com/hearth-sandbox/hearth/internal/lib/loop"
	"github.com/hearth-sandbox/hearth/internal/lib/memo"
	"github.com/hearth-sandbox/hearth/internal/model"
)

// ceilingsInterval only bounds the cost of a lost notification.
const ceilingsInterval = time.Minute

// Config is what a Service needs.
type Config struct {
	Control hostrpc.NetworkControl
	Records *records.Service
	// MaxRates bound those that a sandbox asks for.
	MaxRates apitype.Rates
}

// Service holds what the gateway needs from the control plane.
type Service struct {
	cfg    Config
	daemon *daemon.Daemon

	// reading orders reads of the ceilings, so that none returns before an earlier change holds.
	reading         sync.Mutex
	ceilings        atomic.Pointer[[]model.Ceiling]
	ceilingsChanged func()
	secrets         memo.Cache[secretKey, *egress.Secret]
}

// New returns a Service that has no policy to give until ReadCeilings has succeeded.
func New(d *daemon.Daemon, cfg Config) *Service {
	return &Service{cfg: cfg, daemon: d, ceilingsChanged: func() {}}
}

// Start follows changes of ceilings and secrets until the daemon stops.
func (s *Service) Start() {
	kick := loop.NewKick()
	invalidate := func() {
		s.secrets.Clear()
		kick.Raise()
	}
	s.cfg.Control.OnCatalogChange(invalidate)
	s.cfg.Control.OnReconnect(invalidate)
	s.daemon.Schedule(loop.Job{Name: "reading the ceilings", Step: s.ReadCeilings, Every: ceilingsInterval, Kick: kick})
}

// Reload returns once changed secrets and ceilings hold.
func (s *Service) Reload(ctx context.Context) error {
	s.secrets.Clear()
	return s.ReadCeilings(ctx)
}

// Connect opens a link for the owner in row. link is nil on a host without a gateway.
func (s *Service) Connect(link *egress.Link, row *model.Sandbox) {
	if link != nil {
		link.Bind(s.owner(row))
	}
}

func (s *Service) owner(row *model.Sandbox) egress.Owner {
	return egress.Owner{
		Policy: sync.OnceValue(func() *egress.Policy {
			policy, err := s.Policy(row.Tenant, row.Network)
			if err != nil {
				s.daemon.Log.Error("a stored policy is not valid, so its sandbox has no network",
					"sandbox", row.ID, "error", err)
			}
			return policy
		}),
		Secret: func(ctx context.Context, name string) (egress.Secret, error) {
			return s.Secret(ctx, row.Tenant, name)
		},
		Record: func(d egress.Decision) {
			d.Target = model.Printable(d.Target)
			d.Rule = model.Printable(d.Rule)
			s.cfg.Records.Decision(model.SandboxDecision{
				Sandbox: row.ID, Decision: model.Decision(d.Decision), Allow: d.Allow,
			})
		},
		Used:           s.secretAuditor(row),
		BytesPerSecond: row.Options.Rates.Within(s.cfg.MaxRates).NetworkMiBPerSecond << 20,
	}
}
