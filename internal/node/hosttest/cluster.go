// Package hosttest gives the tests of a host's services what a node would: a control plane
// on real Postgres behind the real relay, and a launcher. A package that uses it calls pgtest.Main.
package hosttest

import (
	"log/slog"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/stretchr/testify/require"

	"github.com/hearth-sandbox/hearth/apitype"
	"github.com/hearth-sandbox/hearth/internal/control/relay"
	"github.com/hearth-sandbox/hearth/internal/host/daemon"
	"github.com/hearth-sandbox/hearth/internal/hostrpc"
	"github.com/hearth-sandbox/hearth/internal/lib/ident"
	"github.com/hearth-sandbox/hearth/internal/lib/seal"
	"github.com/hearth-sandbox/hearth/internal/model"
	"github.com/hearth-sandbox/hearth/internal/node/pgtest"
	"github.com/hearth-sandbox/hearth/store"
)

// Host is the id of the host under test.
const Host = "host-under-test"

// Spec is what test sandboxes are, unless they say otherwise.
var Spec = model.Spec{StartPoint: model.BaseBuild, Shape: apitype.Shape{VCPUs: 1, MemoryMiB: 128, DiskMiB: 64}}

// Cluster is one test's control plane.
type Cluster struct {
	DB pgtest.DB
	// Store is for the test to play an API node with.
	Store *store.Store
	Keys  *seal.Keyring
	// Relay has no placer, and Control is its session for Host.
	Relay   *relay.Relay
	Control hostrpc.ControlPlane
}

// NewCluster returns a Cluster with no hosts.
func NewCluster(t *testing.T) *Cluster {
	db := pgtest.New(t)
	st := db.Open(t, Host)
	c := &Cluster{DB: db, Store: st, Keys: &seal.Keyring{Path: t.TempDir() + "/master.key"}}
	require.NoError(t, c.Keys.Add())
	c.Relay = relay.New(relay.Config{Store: st, Keys: c.Keys, Log: slog.Default()})
	c.Control = c.Relay.Attach(Host)
	return c
}

// NewDaemon returns a Daemon that stops when the test ends. Its Metrics are a *prometheus.Registry.
func NewDaemon(t *testing.T) *daemon.Daemon {
	d := daemon.New(slog.Default(), prometheus.NewRegistry(), 2*time.Minute)
	t.Cleanup(d.Stop)
	return d
}

// Assign has placement give Host a sandbox like want, and returns the row that waits for its acknowledgement.
func (c *Cluster) Assign(t *testing.T, want model.Sandbox) *model.Sandbox {
	t.Helper()
	beat := hostrpc.Heartbeat{Runtime: "gvisor", MemoryMiB: 1 << 20, FreeMiB: 1 << 20, Lease: time.Hour}
	require.NoError(t, c.Control.Heartbeat(t.Context(), beat))
	want.Ticket = ident.New()
	if want.StartPoint == "" {
		want.Spec = Spec
	}
	want.Template = want.StartPoint
	if want.OnTimeout == "" {
		want.OnTimeout = "delete"
	}
	claim := model.Claim{Sandbox: &want, Who: model.System, TimeoutMS: time.Hour.Milliseconds()}
	results, err := c.Store.Claim(t.Context(), []model.Claim{claim})
	require.NoError(t, err)
	require.Equal(t, store.Assigned, results[0].Outcome, results[0].Detail)
	return results[0].Sandbox
}

// Acknowledge answers an assignment behind the back of any service, as an earlier daemon may have.
func (c *Cluster) Acknowledge(t *testing.T, row *model.Sandbox) *model.Sandbox {
	t.Helper()
	ack := hostrpc.Acknowledgement{IDs: []string{row.ID}, Generations: []int{row.Generation}}
	rows, err := c.Control.Acknowledge(t.Context(), ack)
	require.NoError(t, err)
	require.Len(t, rows, 1)
	return &rows[0]
}

// Sandbox reads a row that must exist.
func (c *Cluster) Sandbox(t *testing.T, id string) *model.Sandbox {
	t.Helper()
	row, err := c.Store.Sandbox(t.Context(), id)
	require.NoError(t, err)
	require.NotNil(t, row)
	return row
}

// AddStartPoint records b, by default as a template that Host has built, and returns its id.
func (c *Cluster) AddStartPoint(t *testing.T, b model.StartPoint) string {
	t.Helper()
	b.ID = ident.New()
	b.Shape = Spec.Shape
	if b.Host == "" {
		b.Host = Host
	}
	if b.Kind == "" {
		b.Kind = model.KindTemplate
	}
	if b.Status == "" {
		b.Status = model.Built
	}
	require.NoError(t, c.Store.AddStartPoint(t.Context(), model.System, &b))
	return b.ID
}

// Eventually waits for what a service does in the background.
func Eventually(t *testing.T, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(time.Minute); !holds(); time.Sleep(5 * time.Millisecond) {
		require.True(t, time.Now().Before(deadline), "still waiting until %s", what)
	}
}
