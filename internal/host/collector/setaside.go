package collector

import (
	"context"
	"os"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"

	"github.com/hearth-sandbox/hearth/internal/host/daemon"
	"github.com/hearth-sandbox/hearth/snapshot"
)

// setAside keeps the snapshots and images that the database neither names nor has deleted, as after a restore from
// an older backup. They stay where they are, and so keep all that they require.
type setAside struct {
	cfg    Config
	daemon *daemon.Daemon
	count  *prometheus.GaugeVec
	// connectedAt is when the host last began to hear from the database.
	connectedAt atomic.Pointer[time.Time]
	// named has, by kind, those that a start point named at the last pass or has named before.
	named map[snapshot.Kind]map[string]bool
	// reported is how many of each kind the log has last told of.
	reported map[snapshot.Kind]int
}

func newSetAside(d *daemon.Daemon, cfg Config) *setAside {
	s := &setAside{
		cfg:      cfg,
		daemon:   d,
		named:    map[snapshot.Kind]map[string]bool{},
		reported: map[snapshot.Kind]int{},
		count: promauto.With(d.Metrics).NewGaugeVec(prometheus.GaugeOpts{
			Name: "hearth_artifacts_set_aside",
			Help: "Snapshots and images that this host keeps although the database has no record of them.",
		}, []string{"kind"}),
	}
	s.reconnected()
	return s
}

func (s *setAside) reconnected() { s.connectedAt.Store(new(time.Now())) }

// disposable returns those of the unneeded artifacts that may go now.
func (s *setAside) disposable(
	ctx context.Context, kind snapshot.Kind, all []*snapshot.Artifact, unneeded []string, remakable func(string) bool,
) ([]string, error) {
	s.noteNamed(kind, all, unneeded)
	var disposable, doubtful []string
	for _, name := range unneeded {
		switch {
		case s.cfg.Artifacts.Pinned(name):
		case remakable(name), s.wasNeverRecorded(kind, name):
			disposable = append(disposable, name)
		default:
			doubtful = append(doubtful, name)
		}
	}
	if len(doubtful) == 0 {
		s.report(kind, 0)
		return disposable, nil
	}
	due, err := s.cfg.Control.Disposable(ctx, doubtful, s.cfg.SetAsideFor)
	if err != nil {
		return nil, err
	}
	s.report(kind, len(doubtful)-len(due))
	return append(disposable, due...), nil
}

func (s *setAside) noteNamed(kind snapshot.Kind, all []*snapshot.Artifact, unneeded []string) {
	named := map[string]bool{}
	for _, a := range all {
		named[a.Name] = true
	}
	for _, name := range unneeded {
		named[name] = s.named[kind][name]
	}
	s.named[kind] = named
}

// wasNeverRecorded reports whether an artifact is what a failed save or build has left:
// it was made while the host was connected as it is now, so the database cannot have been replaced since.
func (s *setAside) wasNeverRecorded(kind snapshot.Kind, name string) bool {
	info, err := os.Stat(s.cfg.Artifacts.Path(kind, name))
	if err != nil || s.named[kind][name] || !s.cfg.Control.Connected() {
		return false
	}
	return info.ModTime().After(*s.connectedAt.Load())
}

func (s *setAside) report(kind snapshot.Kind, count int) {
	s.count.WithLabelValues(string(kind)).Set(float64(count))
	if count > s.reported[kind] {
		s.daemon.Log.Warn("setting aside what the database has no record of, as after a crash or a restored backup",
			"kind", kind, "count", count, "kept_for", s.cfg.SetAsideFor)
	}
	s.reported[kind] = count
}
