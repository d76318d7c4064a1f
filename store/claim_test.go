package store_test

import (
	"cmp"
	"encoding/json"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/hearth-sandbox/hearth/apitype"
	"github.com/hearth-sandbox/hearth/internal/lib/ident"
	"github.com/hearth-sandbox/hearth/internal/model"
	"github.com/hearth-sandbox/hearth/internal/node/pgtest"
	"github.com/hearth-sandbox/hearth/store"
)

func pick[T any](rnd *rand.Rand, choices ...T) T { return choices[rnd.IntN(len(choices))] }

func specOf(vcpus int) model.Spec {
	return model.Spec{StartPoint: "base", Shape: apitype.Shape{VCPUs: vcpus, MemoryMiB: 128 * vcpus, DiskMiB: 64}}
}

// randomCluster has limits that a few batches reach, some already passed, and hosts that must not be used.
// Buckets were last filled in the future, so that time adds nothing to them.
func randomCluster(rnd *rand.Rand) string {
	sql := `TRUNCATE tenants, sandboxes, warm, hosts CASCADE; SELECT forget('-1 day');
		INSERT INTO hosts (id, runtime, address, memory_mib, free_mib, cpu_features, accepting, draining, lease_until)
		VALUES
			('g', 'gvisor', '', 1, 512, '{}', true, false, 'infinity'),
			('f', 'firecracker', '', 1, 0, '{}', true, false, 'infinity'),
			('silent', 'gvisor', '', 1, 0, '{}', false, false, 'infinity'),
			('draining', 'gvisor', '', 1, 0, '{}', true, true, 'infinity'),
			('dead', 'gvisor', '', 1, 0, '{}', true, false, 'epoch');`
	limit := func(unit int) string {
		return pick(rnd, "NULL", "NULL", "NULL", "NULL", fmt.Sprint(rnd.IntN(20*unit)))
	}
	for _, path := range []string{"", "a", "a/b", "c"} {
		sql += fmt.Sprintf(`
			INSERT INTO tenants (path, max_sandboxes, max_vcpus, max_memory_mib, max_lifetime_seconds,
				max_creates_per_second, used_sandboxes, used_vcpus, used_memory_mib, credit, credit_at)
			VALUES ('%s', %s, %s, %s, 1 + %s, %s / 2.0, 2, 3, 384, %f, '3000-01-01');`,
			path, limit(1), limit(2), limit(256), limit(5), limit(1), float64(rnd.IntN(40)-2)/4)
	}
	for n := range rnd.IntN(100) {
		sql += fmt.Sprintf(`
			INSERT INTO warm (id, host, runtime, build, vcpus, memory_mib, disk_mib)
			SELECT 'w%d', id, runtime, 'base', %d, 128 * %[2]d, 64 FROM hosts WHERE id = '%s';`,
			n, pick(rnd, 1, 2), pick(rnd, "g", "g", "f", "f", "silent", "draining", "dead"))
	}
	return sql
}

func randomClaim(rnd *rand.Rand) model.Claim {
	odd := pick(rnd, "", `{"a,b"}\ NULL'`, "é")
	return model.Claim{
		Sandbox: &model.Sandbox{
			Ticket:         ident.New(),
			Tenant:         pick(rnd, "", "a", "a/b", "a/b", "c"),
			Runtime:        pick(rnd, "", "", "", "firecracker"),
			Spec:           specOf(pick(rnd, 1, 1, 2)),
			Template:       "t" + odd,
			OnTimeout:      pick(rnd, "delete", "suspend"),
			IdempotencyKey: pick(rnd, "", "", "", "k", odd),
			RequestHash:    odd,
			Env:            pick(rnd, nil, map[string]string{"E": odd}),
			Metadata:       pick(rnd, nil, map[string]string{}, map[string]string{odd: "m"}),
			Network:        pick(rnd, nil, json.RawMessage(`{"default": "deny"}`)),
			Options:        model.Options{PortHost: odd},
		},
		Who:       model.Actor{Name: "key" + odd, Address: pick(rnd, "", "::1"), RequestID: odd},
		TimeoutMS: pick[int64](rnd, 1000, 30_000, 60_000),
		Flexible:  rnd.IntN(2) == 0,
		AvoidHost: pick(rnd, "", "", "", "", "", "g"),
	}
}

// contents leaves out only what depends on the time or on a sequence.
func contents(t *testing.T, db pgtest.DB) (all string) {
	db.SQL(t, `SELECT jsonb_pretty(jsonb_build_array(
		(SELECT jsonb_agg(to_jsonb(t) - 'created_at' ORDER BY path) FROM tenants t),
		(SELECT jsonb_agg(id ORDER BY id) FROM warm),
		(SELECT jsonb_agg(to_jsonb(a) - '{id,at}'::text[] ORDER BY target) FROM audit a),
		(SELECT jsonb_agg(to_jsonb(e) - '{id,at}'::text[] ORDER BY sandbox) FROM events e),
		(SELECT jsonb_agg(to_jsonb(s) - '{seq,created_at,assigned_at,expires_at}'::text[]
			|| jsonb_build_object('life', expires_at - assigned_at) ORDER BY id) FROM sandboxes s)))`, &all)
	return all
}

// One database takes each batch through ClaimWarm and then Claim. Its twin takes the same claims through Claim alone.
func TestClaimWarmDoesWhatClaimWould(t *testing.T) {
	db, twinDB := pgtest.New(t), pgtest.New(t)
	st, twin := db.Open(t, ""), twinDB.Open(t, "")
	seen := map[store.Outcome]int{}
	for seed := range uint64(40) {
		rnd := rand.New(rand.NewPCG(seed, 0))
		cluster := randomCluster(rnd)
		db.SQL(t, cluster)
		twinDB.SQL(t, cluster)
		for range 5 {
			batch := make([]model.Claim, pick(rnd, 1, 3, 1+rnd.IntN(model.MaxBatch), model.MaxBatch))
			for i := range batch {
				batch[i] = randomClaim(rnd)
			}
			rows, err := st.ClaimWarm(t.Context(), batch)
			require.NoError(t, err)
			var served, rest []model.Claim
			order := map[string]int64{}
			for i, row := range rows {
				if row == nil {
					rest = append(rest, batch[i])
					continue
				}
				stored, err := st.Sandbox(t.Context(), row.ID)
				require.NoError(t, err)
				require.Equal(t, stored, row, "seed %d", seed)
				served = append(served, batch[i])
				order[row.Ticket] = row.Seq
			}
			seen["warm"] += len(served)
			slices.SortFunc(served, func(a, b model.Claim) int {
				return cmp.Compare(order[a.Sandbox.Ticket], order[b.Sandbox.Ticket])
			})
			_, err = twin.Claim(t.Context(), append(append([]model.Claim{}, served...), rest...))
			require.NoError(t, err)

			results, err := st.Claim(t.Context(), append([]model.Claim{}, rest...))
			require.NoError(t, err)
			for i, r := range results {
				seen[r.Outcome]++
				if r.Outcome == store.Assigned && rest[i].AvoidHost == "" && rest[i].Sandbox.IdempotencyKey == "" {
					require.Equal(t, "restore", r.Sandbox.Source, "seed %d: ClaimWarm could serve it", seed)
				}
			}
		}
		require.Equal(t, contents(t, twinDB), contents(t, db), "seed %d", seed)
	}
	for _, outcome := range []store.Outcome{"warm", store.Assigned, store.Repeat, store.Denied, store.Full} {
		assert.Greater(t, seen[outcome], 20, outcome)
	}
}

// Statistics differ with the number of hosts and lag behind a table's size.
// No plan that they lead to may read a whole table.
func TestAClaimsWorkDoesNotGrowWithTheCluster(t *testing.T) {
	for _, c := range []struct{ hosts, whenAnalyzed int }{{1, 1}, {1, 20}, {1, 2000}, {10, 20}, {10, 2000}} {
		db := pgtest.New(t)
		st, err := store.Open(t.Context(), db.URL, slog.Default())
		require.NoError(t, err)
		fill := func(from, to int) string {
			return fmt.Sprintf(`INSERT INTO warm (id, host, runtime, build, vcpus, memory_mib, disk_mib)
				SELECT n, 'h' || n %% %d, 'gvisor', 'base', 1, 128, 64 FROM generate_series(%d, %d) n;
				INSERT INTO sandboxes (id, idempotency_key, tenant, state, host, ticket, runtime, source,
					template, build, vcpus, memory_mib, disk_mib,
					env, metadata, on_timeout, options, request_hash, timeout, expires_at)
				SELECT -n, n, '', 'running', '', '', '', '', '', '', 1, 1, 1, '{}', '{}', '', '{}', '', '1 h', now()
				FROM generate_series(%[2]d, %[3]d) n;`, c.hosts, from, to)
		}
		db.SQL(t, `ALTER TABLE warm SET (autovacuum_enabled = off);
			ALTER TABLE sandboxes SET (autovacuum_enabled = off);
			INSERT INTO hosts (id, runtime, address, memory_mib, free_mib, accepting, lease_until, cpu_features)
			SELECT 'h' || n, 'gvisor', '', 1, 0, true, now() + '1 h', '{}'
			FROM generate_series(0, 9) n;`+fill(1, c.whenAnalyzed)+`ANALYZE`)
		claimEveryWay := func() {
			claim := func() []model.Claim {
				want := &model.Sandbox{Ticket: ident.New(), IdempotencyKey: ident.New(), Spec: specOf(1)}
				return []model.Claim{{Sandbox: want, TimeoutMS: 1000}}
			}
			_, err := st.ClaimWarm(t.Context(), claim())
			require.NoError(t, err)
			_, err = st.Claim(t.Context(), claim())
			require.NoError(t, err)
			_, err = st.ClaimWarm(t.Context(), append(claim(), claim()...))
			require.NoError(t, err)
		}
		claimEveryWay() // the plans are made now
		db.SQL(t, fill(c.whenAnalyzed+1, 4000))
		claimEveryWay()
		st.Close() // a backend reports its counts when it ends
		var taken, read int
		require.Eventually(t, func() bool {
			db.SQL(t, `SELECT pg_stat_get_tuples_deleted('warm'::regclass), sum(pg_stat_get_tuples_returned(oid))
				FROM pg_class WHERE relname ~ '^(warm|sandboxes)'`, &taken, &read)
			return taken == min(4, c.whenAnalyzed)+4
		}, 10*time.Second, 10*time.Millisecond)
		assert.Less(t, read, 100, "%+v", c)
	}
}

func TestClaimWarmSeesWhatTheLocksLastHolderDid(t *testing.T) {
	db := pgtest.New(t)
	st := db.Open(t, "")
	require.NoError(t, st.Heartbeat(t.Context(), model.Host{ID: "h", Runtime: "gvisor"}, time.Hour))
	offer := store.Warm{ID: "w", Host: "h", Runtime: "gvisor", Spec: specOf(1)}
	require.NoError(t, st.AddWarm(t.Context(), offer))
	holder, err := pgx.Connect(t.Context(), db.URL)
	require.NoError(t, err)
	defer holder.Close(t.Context())
	_, err = holder.Exec(t.Context(), `BEGIN; SELECT lock_use(); UPDATE tenants SET max_sandboxes = 0`)
	require.NoError(t, err)

	got := make(chan []*model.Sandbox, 1)
	go func() {
		rows, _ := st.ClaimWarm(t.Context(), []model.Claim{{Sandbox: &model.Sandbox{Spec: specOf(1)}, TimeoutMS: 1000}})
		got <- rows
	}()
	require.Eventually(t, func() (waiting bool) {
		db.SQL(t, `SELECT EXISTS (SELECT FROM pg_locks WHERE locktype = 'advisory' AND NOT granted)`, &waiting)
		return waiting
	}, 5*time.Second, time.Millisecond)
	_, err = holder.Exec(t.Context(), `COMMIT`)
	require.NoError(t, err)
	assert.Equal(t, []*model.Sandbox{nil}, <-got)
}

func TestBothWarmClaimsArePlannedBeforeTheFirstCreate(t *testing.T) {
	s, err := store.Open(t.Context(), pgtest.New(t).URL, slog.Default())
	require.NoError(t, err)
	defer s.Close()
	planned, err := s.PlannedClaims(t.Context())
	require.NoError(t, err)
	assert.Len(t, planned, 2)
}
