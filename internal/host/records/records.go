// Package records sends a host's audit entries, commands, egress decisions, traffic and build logs to
// the control plane, in batches and off the path of any request.
package records

import (
	"context"
	"math"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"

	"github.com/hearth-sandbox/hearth/internal/host/daemon"
	"github.com/hearth-sandbox/hearth/internal/hostrpc"
	"github.com/hearth-sandbox/hearth/internal/lib/spool"
	"github.com/hearth-sandbox/hearth/internal/model"
)

// Service holds records until they have been written.
type Service struct {
	daemon    *daemon.Daemon
	control   hostrpc.RecordControl
	dropped   *prometheus.CounterVec
	audit     *spool.Spool[model.Entry]
	decisions *spool.Spool[model.SandboxDecision]
	commands  *spool.Spool[model.CommandRecord]
	traffic   *spool.Spool[model.Traffic]
	meter     meter
}

// New returns a Service that takes records at once, and writes them after Start.
func New(d *daemon.Daemon, control hostrpc.RecordControl) *Service {
	dropped := promauto.With(d.Metrics).NewCounterVec(prometheus.CounterOpts{
		Name: "hearth_host_records_dropped_total",
		Help: "Records that the database could not take in time, by log.",
	}, []string{"log"})
	return &Service{
		daemon:  d,
		control: control,
		dropped: dropped,
		audit: &spool.Spool[model.Entry]{
			Write:   control.AddAuditEntries,
			Dropped: dropped.WithLabelValues("audit"),
		},
		commands: &spool.Spool[model.CommandRecord]{
			Write:   control.AddCommands,
			Dropped: dropped.WithLabelValues("history"),
		},
		traffic: &spool.Spool[model.Traffic]{
			Write:   control.AddTraffic,
			Dropped: dropped.WithLabelValues("traffic"),
		},
		decisions: &spool.Spool[model.SandboxDecision]{
			Write:   control.AddDecisions,
			Dropped: dropped.WithLabelValues("egress"),
		},
	}
}

// Start writes until the daemon stops.
func (s *Service) Start() {
	s.daemon.Run(s.decisions.Run)
	s.daemon.Run(s.audit.Run)
	s.daemon.Run(s.commands.Run)
	s.daemon.Run(s.reportTraffic)
}

// Audit never blocks.
func (s *Service) Audit(entry model.Entry) { s.audit.Add(entry) }

// Decision never blocks.
func (s *Service) Decision(decision model.SandboxDecision) { s.decisions.Add(decision) }

// Command never blocks.
func (s *Service) Command(record model.CommandRecord) { s.commands.Add(record) }

// Flush writes all the records that are waiting.
func (s *Service) Flush(ctx context.Context) error {
	if err := s.flushTraffic(ctx); err != nil {
		return err
	}
	if err := s.decisions.Flush(ctx); err != nil {
		return err
	}
	if err := s.commands.Flush(ctx); err != nil {
		return err
	}
	return s.audit.Flush(ctx)
}

// OpenBuildLog returns a spool for one build, which writes until ctx ends. ctx must end with the daemon's.
// The spool drops nothing, so its caller must bound the log.
func (s *Service) OpenBuildLog(ctx context.Context) *spool.Spool[model.LogLine] {
	lines := &spool.Spool[model.LogLine]{
		Write: s.control.AddBuildLog, Dropped: s.dropped.WithLabelValues("build"), Capacity: math.MaxInt,
	}
	s.daemon.Go(func() { lines.Run(ctx) })
	return lines
}
