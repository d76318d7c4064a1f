//go:build bench

package relay_test

import (
	"context"
	"encoding/json"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"os"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/hearth-sandbox/hearth/bench"
	ct "github.com/hearth-sandbox/hearth/internal/control/controltest"
	"github.com/hearth-sandbox/hearth/internal/hostrpc"
	"github.com/hearth-sandbox/hearth/internal/lib/ident"
	"github.com/hearth-sandbox/hearth/internal/lib/loop"
	"github.com/hearth-sandbox/hearth/internal/lifecycle"
	"github.com/hearth-sandbox/hearth/internal/model"
	"github.com/hearth-sandbox/hearth/internal/node/pgtest"
	"github.com/hearth-sandbox/hearth/store"
)

const (
	benchClients = 128
	benchLength  = 6 * time.Second
	// Each simulated host holds this many sandboxes. A small fleet has larger pools, so that creates stay warm.
	warmPerHost    = 16
	runningPerHost = 100
	fewestWarm     = 1024
)

type fleetResult struct {
	Hosts            int     `json:"hosts"`
	CreatesPerSecond float64 `json:"creates_per_second"`
	CyclesPerSecond  float64 `json:"cycles_per_second"`
	P50              float64 `json:"p50_ms"`
	P99              float64 `json:"p99_ms"`
	Connections      int     `json:"connections"`
}

// TestBenchFleet writes bin/bench-database.json. Postgres, placement, the relays and the uplinks are real.
// The hosts are simulated: they start no machine.
func TestBenchFleet(t *testing.T) {
	report := struct {
		Simulated string        `json:"simulated"`
		Unbatched float64       `json:"unbatched_per_second"`
		Placement []fleetResult `json:"placement"`
	}{Simulated: "the hosts start no machine"}
	t.Run("unbatched", func(t *testing.T) { report.Unbatched = benchUnbatched(t) })
	for _, hosts := range []int{1, 10, 200, 1000} {
		t.Run(fmt.Sprint(hosts), func(t *testing.T) {
			report.Placement = append(report.Placement, benchHosts(t, hosts))
		})
	}
	text := ct.Must(json.MarshalIndent(report, "", "  "))(t)
	t.Log(string(text))
	require.NoError(t, os.WriteFile("../../../bin/bench-database.json", text, 0o644))
	one, thousand := report.Placement[0], report.Placement[3]
	for _, target := range []bench.Target{
		bench.AtLeast(0.5, "creates at 1,000 hosts / at one", thousand.CreatesPerSecond/one.CreatesPerSecond),
		bench.AtLeast(2, "cycles at 1,000 hosts / unbatched creates", thousand.CyclesPerSecond/report.Unbatched),
	} {
		t.Log(target)
		if !target.Met {
			t.Fail()
		}
	}
}

func benchHosts(t *testing.T, count int) fleetResult {
	nodes := startSimulatedFleet(t, count)
	create := func(client int) (*model.Sandbox, error) {
		return nodes[client%2].Placer.Create(t.Context(), newClaim())
	}
	cycle := func(client int) error {
		sb, err := create(client)
		if err != nil {
			return err
		}
		return ct.Err(nodes[client%2].Store.Apply(t.Context(), model.System, lifecycle.Delete(sb.ID, "")))
	}
	measure(t, benchClients, time.Second, cycle) // for the caches and the plans
	result := fleetResult{Hosts: count}
	result.CyclesPerSecond, _ = measure(t, benchClients, benchLength, cycle)
	var took []time.Duration
	createOnly := func(client int) error { return ct.Err(create(client)) }
	result.CreatesPerSecond, took = measure(t, benchClients, benchLength, createOnly)
	result.P50 = took[len(took)/2].Seconds() * 1000
	result.P99 = took[len(took)*99/100].Seconds() * 1000
	nodes[0].DB.SQL(t, `SELECT count(*) FROM pg_stat_activity
		WHERE datname = current_database() AND application_name = 'hearth'`, &result.Connections)
	return result
}

// benchUnbatched makes one claim a transaction from 16 writers, which do not even wait for a host.
func benchUnbatched(t *testing.T) float64 {
	const writers = 16
	n := ct.Start(t)
	host := ct.Join(t, ct.NewHostConfig(t, n.JoinToken(t), n))
	host.TakeAll(t.Context(), func() {})
	n.DB.SQL(t, fmt.Sprintf(`INSERT INTO warm (id, host, runtime, build, vcpus, memory_mib, disk_mib)
		SELECT left(md5(n::text), 20), '%s', 'gvisor', 'base', 1, %d, %d FROM generate_series(1, 50000) n;
		ANALYZE`, host.Config.Host, ct.BaseShape.MemoryMiB, ct.BaseShape.DiskMiB))
	stores := make([]*store.Store, writers)
	for i := range stores {
		stores[i] = ct.Must(store.Open(t.Context(), n.DB.URL, slog.Default()))(t)
		t.Cleanup(stores[i].Close)
	}
	rate, _ := measure(t, writers, benchLength, func(writer int) error {
		claim := newClaim()
		claim.Sandbox.Ticket = ident.New()
		claimed, err := stores[writer].ClaimWarm(t.Context(), []model.Claim{claim})
		if err == nil && claimed[0] == nil {
			return fmt.Errorf("writer %d found no warm row", writer)
		}
		return err
	})
	return rate
}

func newClaim() model.Claim {
	spec := model.Spec{StartPoint: "base", Shape: ct.BaseShape}
	want := &model.Sandbox{Template: "base", Spec: spec, OnTimeout: "delete"}
	return model.Claim{Sandbox: want, Who: model.System, TimeoutMS: time.Hour.Milliseconds()}
}

// measure returns the calls made each second, and their times in order.
func measure(t *testing.T, clients int, length time.Duration, call func(client int) error) (float64, []time.Duration) {
	samples := make([][]time.Duration, clients)
	start := time.Now()
	ct.Parallel(clients, func(client int) {
		for began := time.Now(); began.Sub(start) < length; began = time.Now() {
			if !assert.NoError(t, call(client)) {
				return
			}
			samples[client] = append(samples[client], time.Since(began))
		}
	})
	took := slices.Concat(samples...)
	slices.Sort(took)
	return float64(len(took)) / time.Since(start).Seconds(), took
}

// startSimulatedFleet returns two API nodes, over whose relays the hosts are spread.
func startSimulatedFleet(t *testing.T, count int) []*ct.Node {
	first := ct.Start(t)
	nodes := []*ct.Node{first, first.StartPeer(t)}
	token := first.JoinToken(t)
	hosts := make([]*ct.JoinedHost, count)
	for i := range hosts {
		hosts[i] = ct.Join(t, ct.NewHostConfig(t, token, nodes[i%2]))
	}
	addRunningSandboxes(t, first.DB)
	for range max(warmPerHost, fewestWarm/count) {
		ct.Parallel(count, func(i int) { assert.NoError(t, hosts[i].AddWarm(t.Context())) })
	}
	first.DB.SQL(t, `VACUUM ANALYZE`)
	first.DB.SQL(t, `CHECKPOINT`)
	for _, h := range hosts {
		pgtest.Background(t, func(ctx context.Context) { simulate(ctx, h) })
	}
	return nodes
}

func addRunningSandboxes(t *testing.T, db pgtest.DB) {
	db.SQL(t, fmt.Sprintf(`
		INSERT INTO sandboxes (id, tenant, state, host, ticket, runtime, source, template, build,
			vcpus, memory_mib, disk_mib, env, metadata, on_timeout, options, request_hash, timeout, expires_at)
		SELECT left(md5(h.id || n), 20), '', 'running', h.id, '', 'gvisor', 'warm', 'base', 'base',
			1, 256, 64, '{}', '{}', 'delete', '{}', '', '1 h', now() + '1 h'
		FROM generate_series(1, %d) n, hosts h`, runningPerHost))
}

// simulate makes the calls that a host makes: it acknowledges, refills, beats, reconciles and asks for chores.
func simulate(ctx context.Context, h *ct.JoinedHost) {
	var wg sync.WaitGroup
	defer wg.Wait()
	every := func(period time.Duration, step func(context.Context) error) {
		wg.Go(func() {
			loop.Sleep(ctx, rand.N(period))
			loop.Job{Step: step, Every: period}.Run(ctx)
		})
	}
	every(2*time.Second, h.Beat)
	every(5*time.Second+(runningPerHost+warmPerHost)*100*time.Millisecond, func(ctx context.Context) error {
		return ct.Err(h.Holdings(ctx))
	})
	every(hostrpc.ChorePeriods[hostrpc.PurgeVolumes], func(ctx context.Context) error {
		return ct.Err(h.TakeChore(ctx, hostrpc.PurgeVolumes))
	})
	assigned := make(chan string, 2*benchClients)
	h.OnAssigned(func(ids []string) {
		for _, id := range ids {
			assigned <- id
		}
	})
	loop.Batch(ctx, assigned, model.MaxBatch, func(ids []string) {
		_, _ = h.Take(ctx, ids...)
		for range ids {
			wg.Go(func() { _ = h.AddWarm(ctx) })
		}
	})
}
