package sandboxes

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/stretchr/testify/require"

	"github.com/hearth-sandbox/hearth/internal/host/clonefs"
	"github.com/hearth-sandbox/hearth/internal/host/disk"
	"github.com/hearth-sandbox/hearth/internal/host/heartbeat"
	"github.com/hearth-sandbox/hearth/internal/host/images"
	"github.com/hearth-sandbox/hearth/internal/host/memory"
	"github.com/hearth-sandbox/hearth/internal/host/network"
	"github.com/hearth-sandbox/hearth/internal/host/records"
	"github.com/hearth-sandbox/hearth/internal/host/vmm/gvisor"
	"github.com/hearth-sandbox/hearth/internal/host/volumes"
	"github.com/hearth-sandbox/hearth/internal/node/hosttest"
	"github.com/hearth-sandbox/hearth/internal/node/pgtest"
)

func TestMain(m *testing.M) { pgtest.Main(m) }

const hostMiB = 1024

// fixture is a service that has not been started.
// It hears no notification, and takes only the steps that a test calls.
type fixture struct {
	*hosttest.Cluster
	*Service
	images images.Config
}

// newFixture has no programs and no image, so it can start no machine.
func newFixture(t *testing.T) *fixture {
	launcher := hosttest.NewLauncher(t, &gvisor.Runtime{RunDir: hosttest.TempDir(t)})
	noImage := func(context.Context, string) (string, error) { return "", errors.New("there is no image") }
	f := &fixture{Cluster: hosttest.NewCluster(t), images: images.Config{Launcher: launcher, BuiltIn: noImage}}
	f.newDaemon(t)
	return f
}

func (f *fixture) newDaemon(t *testing.T) {
	volumeDir := t.TempDir()
	d := hosttest.NewDaemon(t)
	ledger := memory.NewLedger(hostMiB, 1)
	f.images.Launcher.Memory = ledger
	monitor := disk.NewMonitor(d, volumeDir, new(clonefs.FS))
	beat := heartbeat.Config{Control: f.Control, Memory: ledger, Disk: monitor, Runtime: "gvisor"}
	logs := records.New(d, f.Control)
	policies := network.New(d, network.Config{Control: f.Control, Records: logs})
	require.NoError(t, policies.ReadCeilings(t.Context()))
	f.images.Control = f.Control
	f.images.Network = policies
	f.Service = New(d, Config{
		Control:   f.Control,
		Launcher:  f.images.Launcher,
		Memory:    ledger,
		Disk:      monitor,
		Heartbeat: heartbeat.New(d, beat),
		Images:    images.New(d, f.images),
		Network:   policies,
		Records:   logs,
		Volumes:   volumes.New(d, f.Control, volumeDir),
		PoolIdle:  time.Minute,
		RunDir:    f.images.Launcher.Dir + "-stages",
	})
}

// outcome is a row's state, and its reason if it has one.
func (f *fixture) outcome(t *testing.T, id string) string {
	row := f.Sandbox(t, id)
	return strings.TrimSpace(fmt.Sprint(row.State, " ", row.Reason))
}

func (f *fixture) awaitOutcome(t *testing.T, id, want string) {
	t.Helper()
	hosttest.Eventually(t, "the sandbox is "+want, func() bool { return f.outcome(t, id) == want })
}

// metrics maps the first label of each series of that name to its value.
func (f *fixture) metrics(t *testing.T, name string) map[string]float64 {
	families, err := f.daemon.Metrics.(prometheus.Gatherer).Gather()
	require.NoError(t, err)
	values := map[string]float64{}
	for _, family := range families {
		if family.GetName() != name {
			continue
		}
		for _, m := range family.GetMetric() {
			values[m.GetLabel()[0].GetValue()] = m.GetGauge().GetValue() + m.GetCounter().GetValue()
		}
	}
	return values
}
