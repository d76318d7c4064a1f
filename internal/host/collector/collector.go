// Package collector removes the artifacts that no start point names and no machine uses,
// from a host's disk and from the object store.
package collector

import (
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	"github.com/hearth-sandbox/hearth/internal/host/build"
	"github.com/hearth-sandbox/hearth/internal/host/daemon"
	"github.com/hearth-sandbox/hearth/internal/host/disk"
	"github.com/hearth-sandbox/hearth/internal/host/images"
	"github.com/hearth-sandbox/hearth/internal/hostrpc"
	"github.com/hearth-sandbox/hearth/internal/lib/loop"
	"github.com/hearth-sandbox/hearth/internal/model"
	"github.com/hearth-sandbox/hearth/snapshot"
)

const (
	diskInterval = 5 * time.Second
	// restPerArtifact keeps the cost of the passes the same however large the store grows.
	restPerArtifact = 10 * time.Millisecond
	maxRest         = 5 * time.Minute
)

// Config is what a Service needs.
type Config struct {
	Control   hostrpc.CollectorControl
	Artifacts *snapshot.Store
	Builder   *build.Builder
	Disk      *disk.Monitor
	Images    *images.Service
	// CacheMiB bounds the artifacts that can be fetched or made again. Zero is half of the disk.
	CacheMiB int
	// Kit is kept even while nothing uses it, since the next machine will.
	Kit string
	// SetAsideFor is how long a snapshot or an image is kept that the database has no record of.
	SetAsideFor time.Duration
}

// Service collects one host's artifacts.
type Service struct {
	cfg    Config
	daemon *daemon.Daemon
	// restUntil is when the next pass is due, unless the disk is full.
	restUntil time.Time
	aside     *setAside
}

// New returns a Service that removes nothing before Start.
func New(d *daemon.Daemon, cfg Config) *Service {
	cfg.Artifacts.Pin(cfg.Kit)
	return &Service{cfg: cfg, daemon: d, aside: newSetAside(d, cfg)}
}

// Start collects until the daemon stops.
func (s *Service) Start() {
	s.cfg.Control.OnReconnect(s.aside.reconnected)
	s.daemon.Schedule(loop.Job{Name: "collecting artifacts", Step: s.collectIfDue, Every: diskInterval})
	if bucket := s.cfg.Artifacts.Bucket; bucket != nil && !bucket.IsGranted {
		s.daemon.Schedule(hostrpc.CollectBucket.Job(s.cfg.Control, s.collectBucket))
	}
}

func (s *Service) collectIfDue(ctx context.Context) error {
	if time.Now().Before(s.restUntil) && s.cfg.Disk.ClosedReason() == "" {
		return nil
	}
	collectErr := s.collectDisk(ctx)
	trimErr := s.trimCache(ctx)
	s.restUntil = time.Now().Add(min(time.Duration(s.cfg.Artifacts.Count())*restPerArtifact, maxRest))
	return errors.Join(collectErr, trimErr)
}

// collectDisk takes snapshots first, since they keep images and kits. A failure with one kind does not stop the next.
func (s *Service) collectDisk(ctx context.Context) error {
	snapshots := func(all []*snapshot.Artifact) ([]string, error) { return s.unneededSnapshots(ctx, all) }
	others := func(all []*snapshot.Artifact) ([]string, error) { return s.unneededByName(ctx, all) }
	layers := func(all []*snapshot.Artifact) ([]string, error) { return s.unneededLayers(ctx, all) }
	images := func(all []*snapshot.Artifact) ([]string, error) { return s.unneededImages(ctx, all) }
	snapshotsErr := s.cfg.Artifacts.Collect(snapshot.Snapshot, snapshots)
	packsErr := s.cfg.Artifacts.Collect(snapshot.Pack, others)
	imagesErr := s.cfg.Artifacts.Collect(snapshot.Image, images)
	layersErr := s.cfg.Artifacts.Collect(snapshot.Layer, layers)
	kitsErr := s.cfg.Artifacts.Collect(snapshot.Kit, others)
	return errors.Join(snapshotsErr, packsErr, imagesErr, layersErr, kitsErr)
}

func (s *Service) unneededByName(ctx context.Context, all []*snapshot.Artifact) ([]string, error) {
	var names []string
	for _, a := range all {
		names = append(names, a.Name)
	}
	return s.cfg.Control.Unneeded(ctx, names)
}

// unneededImages gives a built-in template's image up at once, since it can be made again.
func (s *Service) unneededImages(ctx context.Context, all []*snapshot.Artifact) ([]string, error) {
	unneeded, err := s.unneededByName(ctx, all)
	if err != nil {
		return nil, err
	}
	isBuiltIn := func(name string) bool { return model.BuiltIn(snapshot.LabelOf(name)) }
	return s.aside.disposable(ctx, snapshot.Image, all, unneeded, isBuiltIn)
}

func (s *Service) unneededLayers(ctx context.Context, all []*snapshot.Artifact) ([]string, error) {
	unneeded, err := s.unneededByName(ctx, all)
	if len(unneeded) == 0 {
		return nil, err
	}
	kept := s.cfg.Builder.Kept()
	return slices.DeleteFunc(unneeded, func(name string) bool { return kept[name] }), nil
}

func (s *Service) unneededSnapshots(ctx context.Context, all []*snapshot.Artifact) ([]string, error) {
	var unneeded []string
	byBuild := map[string][]string{}
	for _, a := range all {
		build := images.StartPointOf(a.Name)
		switch {
		case s.cfg.Images.Stale(a):
			unneeded = append(unneeded, a.Name)
		case !model.BuiltIn(build):
			byBuild[build] = append(byBuild[build], a.Name)
		}
	}
	gone, err := s.cfg.Control.Unneeded(ctx, slices.Collect(maps.Keys(byBuild)))
	if err != nil {
		return nil, err
	}
	for _, build := range gone {
		unneeded = append(unneeded, byBuild[build]...)
	}
	unneeded, err = s.aside.disposable(ctx, snapshot.Snapshot, all, unneeded, images.IsTemplate)
	if err != nil {
		return nil, err
	}
	for _, name := range unneeded {
		s.cfg.Images.Invalidate(name)
	}
	return unneeded, nil
}

func (s *Service) collectBucket(ctx context.Context) error {
	return s.cfg.Artifacts.Bucket.Collect(ctx, time.Now(), s.cfg.SetAsideFor)
}
