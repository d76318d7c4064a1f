package placement

import (
	"fmt"
	"log/slog"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/hearth-sandbox/hearth/apitype"
	"github.com/hearth-sandbox/hearth/internal/lib/fault"
	"github.com/hearth-sandbox/hearth/internal/lib/ident"
	"github.com/hearth-sandbox/hearth/internal/lifecycle"
	"github.com/hearth-sandbox/hearth/internal/model"
	"github.com/hearth-sandbox/hearth/internal/node/pgtest"
	"github.com/hearth-sandbox/hearth/store"
)

func TestMain(m *testing.M) { pgtest.Main(m) }

var spec = model.Spec{StartPoint: "base", Shape: apitype.Shape{VCPUs: 1, MemoryMiB: 128, DiskMiB: 64}}

func newPlacer(t *testing.T, db pgtest.DB, ack time.Duration) *Placer {
	return newPlacerWith(t, db, Config{AckTimeout: ack, StartTimeout: time.Minute})
}

func newPlacerWith(t *testing.T, db pgtest.DB, cfg Config) *Placer {
	p := New(cfg, db.Open(t, ""), slog.Default(), prometheus.NewRegistry())
	pgtest.Background(t, p.Run)
	return p
}

// addHost plays a host's side of the protocol. It offers warm rows and has no room for more.
func addHost(t *testing.T, db pgtest.DB, name string, warm int, answers bool) *store.Store {
	st := db.Open(t, name)
	require.NoError(t, st.Heartbeat(t.Context(), model.Host{ID: name, Runtime: "gvisor", MemoryMiB: 1024}, time.Hour))
	for range warm {
		offer := store.Warm{ID: ident.New(), Host: name, Runtime: "gvisor", Spec: spec}
		require.NoError(t, st.AddWarm(t.Context(), offer))
	}
	if answers {
		st.On(store.Assign, func(ids []string) {
			_, _ = st.Acknowledge(t.Context(), name, ids, slices.Repeat([]int{1}, len(ids)), "")
		})
	}
	return st
}

func newClaim() model.Claim {
	want := &model.Sandbox{Template: "base", Spec: spec, OnTimeout: "delete"}
	return model.Claim{Sandbox: want, Who: model.System, TimeoutMS: 60_000}
}

func TestConcurrentCreatesThroughTwoNodesShareNothing(t *testing.T) {
	db := pgtest.New(t)
	addHost(t, db, "a", 90, true)
	addHost(t, db, "b", 90, true)
	placers := []*Placer{newPlacer(t, db, time.Minute), newPlacer(t, db, time.Minute)}
	var ids sync.Map
	var full atomic.Int64
	var wg sync.WaitGroup
	for i := range 200 {
		wg.Go(func() {
			sb, err := placers[i%2].Create(t.Context(), newClaim())
			if fault.Is(err, apitype.CodeNoCapacity) {
				full.Add(1)
			} else if assert.NoError(t, err) {
				_, taken := ids.LoadOrStore(sb.ID, true)
				assert.False(t, taken)
			}
		})
	}
	wg.Wait()
	var used, audited int
	db.SQL(t, `SELECT used_sandboxes, (SELECT count(*) FROM audit WHERE action = 'sandbox.create' AND outcome = 'ok')
		FROM tenants`, &used, &audited)
	assert.Equal(t, []int{20, 180, 180}, []int{int(full.Load()), used, audited})
}

func TestOneBadClaimFailsNoOtherInItsBatch(t *testing.T) {
	db := pgtest.New(t)
	addHost(t, db, "a", 20, true)
	db.SQL(t, `INSERT INTO tenants (path, max_sandboxes) VALUES ('none', 0), ('none/child', NULL)`)
	p := New(Config{StartTimeout: time.Minute}, db.Open(t, ""), slog.Default(), prometheus.NewRegistry())
	batch := make([]*pending, 9)
	for i := range batch {
		batch[i] = &pending{claim: newClaim(), done: make(chan error, 1)}
		batch[i].claim.Sandbox.Ticket = ident.New()
	}
	batch[2].claim.Sandbox.Metadata = map[string]string{"Postgres refuses": "\x00"}
	batch[4].claim.Sandbox.Tenant = "none/child"
	batch[6].claim.Sandbox.IdempotencyKey, batch[7].claim.Sandbox.IdempotencyKey = "twice", "twice"
	p.turns.setCores(len(batch))
	p.flush(t.Context(), batch)
	var got []string
	for _, item := range batch {
		got = append(got, fmt.Sprint(<-item.done != nil, " ", item.result.Outcome))
	}
	const ok = "false assigned"
	assert.Equal(t, []string{ok, ok, "true ", ok, "false denied", ok, ok, "false repeat", ok}, got)
	assert.Equal(t, `tenant "none" limits sandboxes to 0 and uses 0`, batch[4].result.Detail)
	assert.Equal(t, batch[6].result.Sandbox.ID, batch[7].result.Sandbox.ID)
}

func TestSilentHostIsFencedOff(t *testing.T) {
	db := pgtest.New(t)
	silent := addHost(t, db, "silent", 1, false)
	addHost(t, db, "awake", 1, true)
	sb, err := newPlacer(t, db, 500*time.Millisecond).Create(t.Context(), newClaim())
	require.NoError(t, err)
	assert.Equal(t, "awake", sb.Host)

	var lost string
	var used int
	db.SQL(t, `SELECT id, (SELECT used_sandboxes FROM tenants) FROM sandboxes WHERE host = 'silent'`, &lost, &used)
	late, err := silent.Acknowledge(t.Context(), "silent", []string{lost}, []int{1}, "")
	require.NoError(t, err)
	assert.Empty(t, late)
	assert.Equal(t, 1, used)
}

func TestAssignmentOfADeadAPINodeIsReaped(t *testing.T) {
	db := pgtest.New(t)
	st := addHost(t, db, "a", 1, false)
	claim := newClaim()
	claim.Sandbox.Ticket, claim.Sandbox.IdempotencyKey = ident.New(), "key"
	results, err := st.Claim(t.Context(), []model.Claim{claim})
	require.NoError(t, err)
	for stale, want := range []lifecycle.State{lifecycle.Creating, lifecycle.Deleted} {
		require.NoError(t, st.Sweep(t.Context(), time.Duration(1-stale)*time.Hour))
		row, err := st.Sandbox(t.Context(), results[0].Sandbox.ID)
		require.NoError(t, err)
		assert.Equal(t, want, row.State)
	}
	var used, keys int
	db.SQL(t, `SELECT used_sandboxes, (SELECT count(idempotency_key) FROM sandboxes) FROM tenants`, &used, &keys)
	assert.Equal(t, []int{0, 0}, []int{used, keys})
}
