// Package images provides what a host's sandboxes start from: the built-in templates,
// each template's snapshot at each size, and the snapshots that sandboxes were saved to.
package images

import (
	"context"
	"sync"

	"golang.org/x/sync/singleflight"

	"github.com/hearth-sandbox/hearth/apitype"
	"github.com/hearth-sandbox/hearth/internal/host/daemon"
	"github.com/hearth-sandbox/hearth/internal/host/instance"
	"github.com/hearth-sandbox/hearth/internal/host/network"
	"github.com/hearth-sandbox/hearth/internal/hostrpc"
	"github.com/hearth-sandbox/hearth/internal/lib/fault"
	"github.com/hearth-sandbox/hearth/internal/lib/memo"
	"github.com/hearth-sandbox/hearth/internal/model"
	"github.com/hearth-sandbox/hearth/snapshot"
)

// Config is what a Service needs.
type Config struct {
	Control  hostrpc.ImageControl
	Launcher *instance.Launcher
	Network  *network.Service
	// Kit names the programs that new machines are started with.
	Kit string
	// BuiltIn returns the name of a built-in template's image, which it makes the first time.
	BuiltIn func(ctx context.Context, template string) (string, error)
}

// Service remembers what has been made or verified since the daemon started.
type Service struct {
	cfg       Config
	daemon    *daemon.Daemon
	artifacts *snapshot.Store

	builtIn  sync.Map // name → *model.Build
	verified sync.Map // name of a template's snapshot → *snapshot.Artifact
	used     memo.Cache[string, struct{}]
	flights  singleflight.Group
	// nss holds the files of the database that trusts each CA.
	nss memo.Cache[string, map[string][]byte]
}

// New returns a Service that makes things as they are asked for.
func New(d *daemon.Daemon, cfg Config) *Service {
	return &Service{cfg: cfg, daemon: d, artifacts: cfg.Launcher.Artifacts}
}

// StartPoint returns a start point's row, or what stands for the row of a built-in template.
func (s *Service) StartPoint(ctx context.Context, id string) (*model.StartPoint, error) {
	if known, ok := s.builtIn.Load(id); ok {
		return known.(*model.StartPoint), nil
	}
	if model.BuiltIn(id) {
		return shared(ctx, s, id, func() (*model.StartPoint, error) { return s.makeBuiltIn(id) })
	}
	b, err := s.cfg.Control.StartPoint(ctx, id)
	if err != nil {
		return nil, err
	}
	if b == nil {
		return nil, fault.New(apitype.CodeSnapshotUnusable, "the build %s has been deleted", id)
	}
	return b, nil
}

// Setup returns what a running sandbox has inherited from its start point, without making or fetching anything.
// It is empty if the start point has been deleted.
func (s *Service) Setup(ctx context.Context, id string) (model.Setup, error) {
	if model.BuiltIn(id) {
		return builtInSetup(id), nil
	}
	b, err := s.cfg.Control.StartPoint(ctx, id)
	if err != nil || b == nil {
		return model.Setup{}, err
	}
	return b.Setup, nil
}

func (s *Service) makeBuiltIn(id string) (*model.StartPoint, error) {
	image, err := s.cfg.BuiltIn(s.daemon.Context(), id)
	if err != nil {
		return nil, err
	}
	s.artifacts.Pin(image) // for good, since no row names it
	b := &model.StartPoint{
		ID:        id,
		Kind:      model.KindTemplate,
		Status:    model.Built,
		Setup:     builtInSetup(id),
		Artifacts: []string{image},
	}
	b.Setup.Image = image
	s.builtIn.Store(id, b)
	return b, nil
}

func builtInSetup(id string) model.Setup {
	setup := model.Setup{User: "user"}
	if id == model.InterpreterBuild {
		setup.Start = "exec python3 /opt/hearth/interpreter.py"
		setup.Ready = "curl -sf localhost:49999/health"
		setup.Claim = "curl -sf --data-binary @/proc/self/environ localhost:49999/claim"
	}
	if id == model.DesktopBuild {
		setup.Env = map[string]string{"DISPLAY": ":0"}
	}
	return setup
}

// shared runs fn once for all who ask at the same time.
// The work belongs to the daemon, since it serves every waiter and not just the first.
func shared[T any](ctx context.Context, s *Service, key string, fn func() (T, error)) (T, error) {
	done := s.flights.DoChan(key, func() (value any, err error) {
		finished := make(chan struct{})
		started := s.daemon.Go(func() {
			defer close(finished)
			value, err = fn()
		})
		if !started {
			return nil, daemon.ErrStopping
		}
		<-finished
		return value, err
	})
	var zero T
	select {
	case result := <-done:
		if result.Err != nil {
			return zero, result.Err
		}
		return result.Val.(T), nil
	case <-ctx.Done():
		return zero, context.Cause(ctx)
	}
}
