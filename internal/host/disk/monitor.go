package disk

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"

	"github.com/hearth-sandbox/hearth/internal/host/clonefs"
	"github.com/hearth-sandbox/hearth/internal/host/daemon"
	"github.com/hearth-sandbox/hearth/internal/lib/loop"
)

const (
	checkInterval = 100 * time.Millisecond
	// A disk is checked less often the longer it would take to fill at fastestWrite, in bytes a second.
	fastestWrite = 4 << 30
	longestRest  = 2 * time.Second
	// reserveInterval gives a released step time to show as free, and a writer that has failed time to stop.
	reserveInterval = time.Second
)

// Monitor watches the disk of one host's data folder.
type Monitor struct {
	daemon  *daemon.Daemon
	reserve Reserve
	measure func() (space, error)

	closedGauge, freeGauge, reserveGauge prometheus.Gauge

	mu       sync.Mutex
	onChange []func()
	reason   string
	// missing is what the reserve lacks. It does not count as free, so a release opens nothing.
	missing int64
}

// NewMonitor returns a Monitor that has not looked at the disk yet.
func NewMonitor(d *daemon.Daemon, dataDir string, disks *clonefs.FS) *Monitor {
	gauge := func(name, help string) prometheus.Gauge {
		return promauto.With(d.Metrics).NewGauge(prometheus.GaugeOpts{Name: name, Help: help})
	}
	return &Monitor{
		daemon:       d,
		reserve:      Reserve{DataDir: dataDir},
		measure:      func() (space, error) { return measureWith(dataDir, disks) },
		closedGauge:  gauge("hearth_host_closed", "1 while this host takes no new sandboxes for lack of disk."),
		freeGauge:    gauge("hearth_host_disk_free_bytes", "Free space on the data folder's disk."),
		reserveGauge: gauge("hearth_host_disk_reserve_bytes", "Space that this host holds back for a full disk."),
	}
}

// OnChange has fn told when the host closes or opens. fn must not block.
func (m *Monitor) OnChange(fn func()) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.onChange = append(m.onChange, fn)
}

// Start watches until the daemon stops.
func (m *Monitor) Start() {
	m.daemon.Schedule(loop.Job{
		Name:  "checking the disk",
		Step:  func(context.Context) error { return m.check() },
		Every: checkInterval,
		Extra: m.rest,
		Retry: loop.Backoff{First: time.Second, Max: 10 * time.Second},
	})
	m.daemon.Schedule(loop.Job{Name: "keeping the disk's reserve", Step: m.adjustReserve, Every: reserveInterval})
}

func (m *Monitor) rest() time.Duration {
	s, err := m.measure()
	if err != nil {
		return 0
	}
	return min(max(timeToWrite(s.available-s.openAbove()), 0), longestRest)
}

// ClosedReason looks at the disk and says why the host takes no new work. It is empty while the host is open.
func (m *Monitor) ClosedReason() string {
	_ = m.check() // the last reading stands, and the job reports the failure
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.reason
}

// Admit refuses new work while the host is closed: a start, a build or an upload.
func (m *Monitor) Admit() error {
	if reason := m.ClosedReason(); reason != "" {
		return ErrFull
	}
	return nil
}

// AdmitSave asks for less than Admit, so that a host that has closed can still be drained or shut down.
func (m *Monitor) AdmitSave() error {
	s, err := m.measure()
	if err != nil {
		return err
	}
	if s.available < s.floor() {
		return ErrFull
	}
	return nil
}

// IsTight reports whether copies that only save time should go.
func (m *Monitor) IsTight() bool {
	s, err := m.measure()
	return err == nil && s.isTight()
}

// Size is that of the whole disk, in bytes.
func (m *Monitor) Size() (int64, error) {
	s, err := m.measure()
	return s.size, err
}

// check closes or opens the host.
func (m *Monitor) check() error {
	m.mu.Lock()
	defer m.mu.Unlock()
	s, err := m.measure()
	if err != nil {
		return err
	}
	m.freeGauge.Set(float64(s.available))
	reason := m.judgeLocked(s)
	if reason == m.reason {
		return nil
	}
	m.reason = reason
	if reason == "" {
		m.closedGauge.Set(0)
		m.daemon.Log.Info("the disk has room; this host takes new sandboxes again")
	} else {
		m.closedGauge.Set(1)
		m.daemon.Log.Warn("this host takes no new sandboxes", "reason", reason)
	}
	for _, fn := range m.onChange {
		fn()
	}
	return nil
}

func (m *Monitor) judgeLocked(s space) string {
	needed := s.closeBelow()
	if m.reason != "" {
		needed = s.openAbove()
	}
	switch {
	case s.available-m.missing < needed:
		return fmt.Sprintf("its disk has less than %d MiB free", s.openAbove()>>20)
	case s.lacksInodes():
		return "its disk has too few free inodes"
	}
	return ""
}

// adjustReserve releases one step if the disk is full, and otherwise takes back what there is room for.
func (m *Monitor) adjustReserve(context.Context) error {
	m.mu.Lock() // so that check never sees the disk and missing disagree
	defer m.mu.Unlock()
	s, err := m.measure()
	if err != nil {
		return err
	}
	s.available -= s.headroom // the database cannot use it
	if s.available < s.step()/2 {
		err = m.releaseStep()
	} else {
		err = m.reserve.take(s)
	}
	if errors.Is(err, errors.ErrUnsupported) { // this file system can hold no reserve, which the gauge shows
		return nil
	}
	held, missing := m.reserve.count(s)
	m.missing = missing
	m.reserveGauge.Set(float64(held))
	return err
}

func (m *Monitor) releaseStep() error {
	released, err := m.reserve.releaseStep()
	if released {
		m.daemon.Log.Warn("the disk is full; released a step of its reserve")
	}
	return err
}
