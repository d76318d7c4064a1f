// Package builds queues a host's template builds and takes each from its order to its tags.
// The package build makes the image.
package builds

import (
	"context"
	"errors"
	"fmt"
	"io"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hearth-sandbox/hearth/apitype"
	"github.com/hearth-sandbox/hearth/egress"
	"github.com/hearth-sandbox/hearth/internal/host/build"
	"github.com/hearth-sandbox/hearth/internal/host/daemon"
	"github.com/hearth-sandbox/hearth/internal/host/disk"
	"github.com/hearth-sandbox/hearth/internal/host/images"
	"github.com/hearth-sandbox/hearth/internal/host/network"
	"github.com/hearth-sandbox/hearth/internal/host/records"
	"github.com/hearth-sandbox/hearth/internal/host/sandboxes"
	"github.com/hearth-sandbox/hearth/internal/hostrpc"
	"github.com/hearth-sandbox/hearth/internal/lib/fault"
	"github.com/hearth-sandbox/hearth/internal/lib/loop"
	"github.com/hearth-sandbox/hearth/internal/model"
	"github.com/hearth-sandbox/hearth/snapshot"
)

const (
	buildTimeout = time.Hour
	maxRunning   = 2
	// Pulls have turns of their own, since a create is waiting for each.
	maxPulling = 8
	// maxUnfinished counts the builds and pulls that are running or queued.
	maxUnfinished   = 256
	evictInterval   = 5 * time.Second
	collectInterval = 10 * time.Minute
)

var (
	errSlowBuild = fmt.Errorf("it took longer than %s", buildTimeout)
	errCancelled = errors.New("it was cancelled")
)

// Config is what a Service needs.
type Config struct {
	// Host is this host's name in messages.
	Host      string
	Control   hostrpc.BuildControl
	Builder   *build.Builder
	Artifacts *snapshot.Store
	Disk      *disk.Monitor
	Gateway   *egress.Gateway
	Images    *images.Service
	Network   *network.Service
	Records   *records.Service
	Sandboxes *sandboxes.Service
}

// Service implements hostrpc.Builds.
type Service struct {
	cfg    Config
	daemon *daemon.Daemon

	running, pulling chan struct{}
	unfinished       atomic.Int32
	// owned maps the id of each build that this service will bring to an end to its context.CancelCauseFunc.
	owned sync.Map
}

// New returns a Service with no builds.
func New(d *daemon.Daemon, cfg Config) *Service {
	if cfg.Builder != nil { // a host that is only being emptied has none
		cfg.Builder.Admit = cfg.Disk.Admit
	}
	return &Service{
		cfg:     cfg,
		daemon:  d,
		running: make(chan struct{}, maxRunning),
		pulling: make(chan struct{}, maxPulling),
	}
}

// FailInterrupted fails the builds that an earlier daemon did not finish.
func (s *Service) FailInterrupted(ctx context.Context) error {
	return s.cfg.Control.FailAllBuilds(ctx, "its host restarted")
}

// Start removes old uploads and cached steps until the daemon stops.
func (s *Service) Start() {
	s.daemon.Schedule(loop.Job{Name: "collecting uploads and cached steps", Step: s.collect, Every: collectInterval})
	s.daemon.Schedule(loop.Job{Name: "evicting uploads and cached steps", Step: s.evict, Every: evictInterval})
}

func (s *Service) collect(context.Context) error { return s.cfg.Builder.Collect() }

func (s *Service) evict(context.Context) error {
	if s.cfg.Disk.ClosedReason() != "" {
		s.cfg.Builder.Evict()
	}
	return nil
}

// owner returns the tenant that has that path now.
func (s *Service) owner(ctx context.Context, tenant string) (build.Owner, error) {
	createdAt, err := s.cfg.Control.TenantCreatedAt(ctx, tenant)
	if err != nil {
		return build.Owner{}, err
	}
	owner := build.Owner{Tenant: tenant, CreatedAt: createdAt}
	return owner, disk.Explain(s.cfg.Builder.Migrate(owner))
}

// PutUpload stores an archive that a tenant's builds can name.
func (s *Service) PutUpload(ctx context.Context, tenant, name string, body io.Reader) error {
	owner, err := s.owner(ctx, tenant)
	if err != nil {
		return err
	}
	return disk.Explain(s.cfg.Builder.Put(owner, name, body))
}

// HasUpload reports whether this host has that archive.
func (s *Service) HasUpload(ctx context.Context, tenant, name string) (bool, error) {
	owner, err := s.owner(ctx, tenant)
	if err != nil {
		return false, err
	}
	return s.cfg.Builder.Has(owner, name), nil
}

// StartBuild queues a build whose row is waiting.
func (s *Service) StartBuild(ctx context.Context, who model.Actor, id string, order hostrpc.BuildOrder) error {
	b, err := s.cfg.Images.StartPoint(ctx, id)
	if err != nil {
		return err
	}
	if s.unfinished.Add(1) > maxUnfinished {
		s.unfinished.Add(-1)
		return fault.New(apitype.CodeNoCapacity, "host %s already has %d builds to do", s.cfg.Host, maxUnfinished)
	}
	work, cancel := context.WithCancelCause(s.daemon.Context())
	if err := s.begin(b.ID, cancel); err != nil {
		s.unfinished.Add(-1)
		cancel(nil)
		return err
	}
	s.daemon.Go(func() { // if this daemon is stopping, the next one fails the build
		defer s.unfinished.Add(-1)
		defer s.owned.Delete(b.ID)
		defer cancel(nil)
		s.runOrFail(work, &task{Service: s, row: b, who: who, order: order})
	})
	return nil
}

// CancelBuild stops the work on a build, if there is any.
func (s *Service) CancelBuild(_ context.Context, id string) error {
	if cancel, ok := s.owned.Load(id); ok {
		cancel.(context.CancelCauseFunc)(errCancelled)
	}
	return nil
}

// begin makes a build this service's own, and marks its row as building.
// It does not heed the request that asked for it, since other creates may be waiting for the same pull.
func (s *Service) begin(id string, cancel context.CancelCauseFunc) error {
	ctx, stop := s.daemon.WithStartTimeout(s.daemon.Context())
	defer stop()
	alreadyStarted := fault.New(apitype.CodeConflict, "the build %s has already been started", id)
	if _, owned := s.owned.LoadOrStore(id, cancel); owned {
		return alreadyStarted
	}
	begun, err := s.cfg.Control.BeginBuild(ctx, id)
	if err != nil {
		s.daemon.Go(func() { s.failUnbegun(id) })
		return err
	}
	if !begun {
		s.owned.Delete(id)
		return alreadyStarted
	}
	return nil
}

// failUnbegun ends a build whose start got no answer, and whose row may so be building with nobody at work on it.
// It repeats the start first, so that the first attempt cannot take effect after the failure.
func (s *Service) failUnbegun(id string) {
	defer s.owned.Delete(id)
	ctx := s.daemon.Context()
	_ = s.daemon.RetryUntilAnswered(func() error {
		if _, err := s.cfg.Control.BeginBuild(ctx, id); err != nil {
			return err
		}
		return s.cfg.Control.FailBuild(ctx, id, "the database was unavailable when it was to start")
	})
}

func (s *Service) runOrFail(ctx context.Context, t *task) {
	ctx, cancel := context.WithTimeoutCause(ctx, buildTimeout, errSlowBuild)
	defer cancel()
	t.log = &buildLog{build: t.row.ID, spool: s.cfg.Records.OpenBuildLog(ctx)}
	err := s.runInTurn(ctx, t)
	if err == nil {
		return
	}
	why := strings.ReplaceAll(err.Error(), s.cfg.Artifacts.Path("", ""), "")
	ctx = context.WithoutCancel(ctx)
	t.finishLog(ctx)
	_ = s.daemon.RetryUntilAnswered(func() error { return s.cfg.Control.FailBuild(ctx, t.row.ID, why) })
}

func (s *Service) runInTurn(ctx context.Context, t *task) error {
	turns := s.running
	if t.isPull() && t.order.Recipe.Dockerfile == nil {
		turns = s.pulling
	}
	select {
	case turns <- struct{}{}:
		defer func() { <-turns }()
	case <-ctx.Done():
		return context.Cause(ctx)
	}
	if err := s.cfg.Disk.Admit(); err != nil {
		return err
	}
	return t.run(ctx)
}
