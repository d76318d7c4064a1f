// Package network tells a host's gateway whose each sandbox is: its policy under its tenants' ceilings,
// the secrets and tokens that it may use, its package cache, and where its decisions are logged.
package network

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"

	"github.com/hearth-sandbox/hearth/apitype"
	"github.com/hearth-sandbox/hearth/egress"
	"github.com/hearth-sandbox/hearth/internal/host/daemon"
	"github.com/hearth-sandbox/hearth/internal/host/records"
	"github.com/hearth-sandbox/hearth/internal/hostrpc"
	"github.com/hearth-sandbox/hearth/internal/lib/filecache"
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
	// PackageDir holds all tenants' package caches. They shrink while the disk is tight.
	PackageDir      string
	PackageCacheMiB int
	DiskIsTight     func() bool
}

// Service holds what the gateway needs from the control plane.
type Service struct {
	cfg    Config
	daemon *daemon.Daemon

	// reading orders reads of the ceilings, so that none returns before an earlier change holds.
	reading         sync.Mutex
	tenants         atomic.Pointer[tenantSettings]
	ceilingsChanged func()
	secrets         memo.Cache[model.SecretRef, *egress.Secret]
	// epoch rises whenever secrets or keys may have changed, and so ends the tokens that were made from them.
	epoch atomic.Int64

	packages     *filecache.Cache
	packageBytes prometheus.Gauge
}

// New returns a Service that has no policy to give until ReadCeilings has succeeded.
func New(d *daemon.Daemon, cfg Config) *Service {
	return &Service{
		cfg: cfg, daemon: d, ceilingsChanged: func() {},
		packages: filecache.New(cfg.PackageDir, packageLife),
		packageBytes: promauto.With(d.Metrics).NewGauge(prometheus.GaugeOpts{
			Name: "hearth_host_package_cache_bytes", Help: "Disk that tenants' package caches take on this host.",
		}),
	}
}

// Start follows changes of ceilings and secrets until the daemon stops.
func (s *Service) Start() {
	kick := loop.NewKick()
	invalidate := func() {
		s.forgetSecrets()
		kick.Raise()
	}
	s.cfg.Control.OnCatalogChange(invalidate)
	s.cfg.Control.OnReconnect(invalidate)
	s.daemon.Schedule(loop.Job{Name: "reading the ceilings", Step: s.ReadCeilings, Every: ceilingsInterval, Kick: kick})
	s.daemon.Schedule(loop.Job{Name: "trimming the package cache", Step: s.TrimPackages, Every: trimInterval})
}

func (s *Service) forgetSecrets() {
	s.secrets.Clear()
	s.epoch.Add(1)
}

// Reload returns once changed secrets and ceilings hold.
func (s *Service) Reload(ctx context.Context) error {
	s.forgetSecrets()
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
			return s.Secret(ctx, model.SecretRef{Tenant: row.Tenant, Owner: row.Options.Owner, Name: name})
		},
		Token: s.newTokens(row.ID).get,
		Record: func(d egress.Decision) {
			d.Target = model.Printable(d.Target)
			d.Rule = model.Printable(d.Rule)
			s.cfg.Records.Decision(model.SandboxDecision{
				Sandbox: row.ID, Decision: model.Decision(d.Decision), Allow: d.Allow,
			})
		},
		Count: func(sent, received int64) {
			s.cfg.Records.Traffic(model.Traffic{Sandbox: row.ID, Tenant: row.Tenant, Sent: sent, Received: received})
		},
		Used:           s.secretAuditor(row),
		BytesPerSecond: row.Options.Rates.Within(s.cfg.MaxRates).NetworkMiBPerSecond << 20,
	}
}
