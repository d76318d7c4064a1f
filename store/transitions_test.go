package store_test

import (
	"fmt"
	"log/slog"
	"slices"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/stdlib"
	"github.com/pressly/goose/v3"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/hearth-sandbox/hearth/apitype"
	"github.com/hearth-sandbox/hearth/internal/lib/ident"
	"github.com/hearth-sandbox/hearth/internal/lifecycle"
	"github.com/hearth-sandbox/hearth/internal/model"
	"github.com/hearth-sandbox/hearth/internal/node/pgtest"
	"github.com/hearth-sandbox/hearth/migrations"
	"github.com/hearth-sandbox/hearth/store"
)

var allStates = []lifecycle.State{
	lifecycle.Creating, lifecycle.Running, lifecycle.Paused, lifecycle.Suspended,
	lifecycle.Resuming, lifecycle.Lost, lifecycle.Deleted,
}

// cluster is a database with the tenant "a" and the host "h", which has room.
type cluster struct {
	*store.Store
	t    *testing.T
	db   pgtest.DB
	conn *pgx.Conn
}

func newCluster(t *testing.T) cluster {
	db := pgtest.New(t)
	c := cluster{Store: db.Open(t, ""), t: t, db: db}
	var err error
	c.conn, err = pgx.Connect(t.Context(), db.URL)
	require.NoError(t, err)
	t.Cleanup(func() { _ = c.conn.Close(t.Context()) })
	require.NoError(t, c.PutTenant(t.Context(), model.System, store.Tenant{Path: "a"}))
	c.heartbeat()
	return c
}

func (c cluster) heartbeat() {
	host := model.Host{ID: "h", Runtime: "gvisor", FreeMiB: 1 << 20}
	require.NoError(c.t, c.Heartbeat(c.t.Context(), host, time.Hour))
}

func (c cluster) exec(sql string, args ...any) {
	c.t.Helper()
	_, err := c.conn.Exec(c.t.Context(), sql, args...)
	require.NoError(c.t, err)
}

// addSandbox writes a row of generation 1 in any state, whose time is up, and charges it if it is on a host.
func (c cluster) addSandbox(state lifecycle.State) string {
	id := ident.New()
	c.exec(`WITH added AS (
			INSERT INTO sandboxes (id, tenant, state, host, ticket, runtime, source, template, build, vcpus, memory_mib,
				disk_mib, env, metadata, on_timeout, options, request_hash, timeout, expires_at, released_at)
			VALUES ($1, 'a', $2, 'h', $1, 'gvisor', 'warm', 'base', 'base', 1, 128, 64, '{}', '{}', 'delete', '{}', '',
				'1 h', now(), CASE WHEN $2 IN ('suspended', 'lost', 'deleted') THEN now() END)
			RETURNING sandboxes AS s)
		SELECT charge(s, 1) FROM added WHERE (s).released_at IS NULL`, id, state)
	return id
}

// effect is all that the table says of a transition.
type effect struct {
	State  lifecycle.State
	Charge lifecycle.Charge
	Events []string
}

// observe runs act, which returns the id of the sandbox that it acts on.
func (c cluster) observe(act func() string) effect {
	ctx := c.t.Context()
	used := func() int64 {
		tenants, err := c.Tenants(ctx, "a", "a", 1)
		require.NoError(c.t, err)
		return tenants[0].Use.Sandboxes
	}
	usedBefore := used()
	lastEvent, err := c.LastEventID(ctx)
	require.NoError(c.t, err)

	id := act()

	got := effect{Charge: lifecycle.Charge(used() - usedBefore)}
	row, err := c.Sandbox(ctx, id)
	require.NoError(c.t, err)
	if row != nil {
		got.State = row.State
	}
	events, err := c.EventsAfter(ctx, lastEvent, 10)
	require.NoError(c.t, err)
	for _, e := range events {
		assert.Equal(c.t, []string{"a", id}, []string{e.Tenant, e.Sandbox})
		got.Events = append(got.Events, e.Type)
	}
	return got
}

// expected is what the table has an action do to a sandbox in that state. Without a row, nothing happens.
func expected(action lifecycle.Action, from lifecycle.State) (effect, []lifecycle.Guard) {
	for _, row := range action.Transitions() {
		if !slices.Contains(row.From, from) {
			continue
		}
		want := effect{State: row.To, Charge: row.Charge}
		if row.Event != "" {
			want.Events = []string{row.Event}
		}
		return want, row.Guards
	}
	return effect{State: from}, nil
}

func newClaim() model.Claim {
	want := &model.Sandbox{Ticket: ident.New(), Tenant: "a", Spec: specOf(1), OnTimeout: "delete"}
	return model.Claim{Sandbox: want, Who: model.System, TimeoutMS: 60_000}
}

// perform does an action the way the product does, as a caller of tenant "a" who has read generation 1.
func (c cluster) perform(action lifecycle.Action, id string) {
	ctx := c.t.Context()
	change := lifecycle.Change{Action: action, Sandbox: id, Generation: 1, Scope: new("a")}
	var err error
	switch action {
	case lifecycle.ActionResume:
		claim := newClaim()
		claim.Resume = id
		_, err = c.Claim(ctx, []model.Claim{claim})
	case lifecycle.ActionAcknowledge:
		_, err = c.Acknowledge(ctx, "h", []string{id}, []int{1}, "")
	case lifecycle.ActionSuspend, lifecycle.ActionSuspendOnTimeout:
		saved := &model.StartPoint{ID: ident.New(), Tenant: "a", Kind: model.KindSuspend, Status: model.Built}
		_, err = c.ApplySuspend(ctx, model.System, change, saved)
	case lifecycle.ActionRollback:
		_, err = c.ApplyRollback(ctx, model.System, "h", change)
	default:
		_, err = c.Apply(ctx, model.System, change)
	}
	require.NoError(c.t, err)
}

// breakGuard makes one guard false for a sandbox, and leaves the others true.
var breakGuard = map[lifecycle.Guard]string{
	lifecycle.SameGeneration:   `UPDATE sandboxes SET generation = 2 WHERE id = $1`,
	lifecycle.InScope:          `UPDATE sandboxes SET tenant = 'ab' WHERE id = $1`,
	lifecycle.Expired:          `UPDATE sandboxes SET expires_at = now() + '1 h' WHERE id = $1`,
	lifecycle.DeletesOnTimeout: `UPDATE sandboxes SET on_timeout = 'suspend' WHERE id = $1`,
	lifecycle.WithinLimits:     `UPDATE tenants SET max_sandboxes = 0 WHERE $1 <> ''`,
}

func TestEveryActionInEveryStateDoesWhatTheTableSays(t *testing.T) {
	c := newCluster(t)
	var actions []lifecycle.Action
	for _, row := range lifecycle.Transitions {
		if row.Action != lifecycle.ActionCreate {
			actions = append(actions, row.Action)
		}
	}
	for _, action := range slices.Compact(actions) {
		for _, from := range allStates {
			want, guards := expected(action, from)
			id := c.addSandbox(from)
			act := func() string {
				c.perform(action, id)
				return id
			}
			assert.Equal(t, want, c.observe(act), "%s from %s", action, from)
			for _, guard := range guards {
				id = c.addSandbox(from)
				c.exec(breakGuard[guard], id)
				assert.Equal(t, effect{State: from}, c.observe(act), "%s from %s without %s", action, from, guard)
				c.exec(`UPDATE tenants SET max_sandboxes = NULL`)
			}
		}
	}
}

func TestBothStatementsOfACreateDoWhatTheTableSays(t *testing.T) {
	c := newCluster(t)
	want, guards := expected(lifecycle.ActionCreate, lifecycle.Absent)
	require.Equal(t, []lifecycle.Guard{lifecycle.WithinLimits}, guards)
	warm := func() string {
		id := ident.New()
		offer := store.Warm{ID: id, Host: "h", Runtime: "gvisor", Spec: specOf(1)}
		require.NoError(t, c.AddWarm(t.Context(), offer))
		_, err := c.ClaimWarm(t.Context(), []model.Claim{newClaim()})
		require.NoError(t, err)
		return id
	}
	restore := func() string {
		claim := newClaim()
		_, err := c.Claim(t.Context(), []model.Claim{claim})
		require.NoError(t, err)
		return claim.Sandbox.Ticket
	}
	assert.Equal(t, want, c.observe(warm))
	assert.Equal(t, want, c.observe(restore))
	c.exec(breakGuard[lifecycle.WithinLimits], "any")
	assert.Equal(t, effect{}, c.observe(restore))
	assert.Equal(t, effect{}, c.observe(warm))
}

func TestAChangeWithoutItsGuardsValuesDoesNothing(t *testing.T) {
	c := newCluster(t)
	id := c.addSandbox(lifecycle.Running)
	for _, action := range []lifecycle.Action{lifecycle.ActionDelete, lifecycle.ActionLose, "unknown"} {
		row, err := c.Apply(t.Context(), model.System, lifecycle.Change{Action: action, Sandbox: id})
		require.NoError(t, err)
		assert.Nil(t, row, action)
	}
	_, err := c.Apply(t.Context(), model.System, lifecycle.Suspend(id, 1, ""))
	require.ErrorContains(t, err, "without its snapshot")
}

func TestExpiryLeavesASandboxThatWasSuspendedMeanwhile(t *testing.T) {
	c := newCluster(t)
	id := c.addSandbox(lifecycle.Running)
	expired, err := c.Held(t.Context(), "h", true)
	require.NoError(t, err)
	require.Len(t, expired, 1)
	c.perform(lifecycle.ActionSuspend, id)
	got := c.observe(func() string {
		_, err := c.Apply(t.Context(), model.System, lifecycle.Expire(id, expired[0].Generation))
		require.NoError(t, err)
		return id
	})
	assert.Equal(t, effect{State: lifecycle.Suspended}, got)
}

func TestEventsOfSchema2JoinTheNewOnes(t *testing.T) {
	db := pgtest.NewEmpty(t)
	cfg, err := pgx.ParseConfig(db.URL)
	require.NoError(t, err)
	sqlDB := stdlib.OpenDB(*cfg)
	defer sqlDB.Close()
	provider, err := goose.NewProvider(goose.DialectPostgres, sqlDB, migrations.FS)
	require.NoError(t, err)
	_, err = provider.UpTo(t.Context(), 2)
	require.NoError(t, err)
	logAsSchema2 := func(action, target, outcome string) {
		db.SQL(t, fmt.Sprintf(`SELECT log_action('{"actor": "old"}', '', '%s', '%s', '%s', '')`,
			action, target, outcome))
	}
	logAsSchema2(apitype.EventCreate, "before", "ok")
	logAsSchema2(apitype.EventCreate, "refused", "denied")
	logAsSchema2("key.create", "other", "ok")

	st, err := store.Open(t.Context(), db.URL, slog.Default())
	require.NoError(t, err)
	defer st.Close()
	require.NoError(t, st.Heartbeat(t.Context(), model.Host{ID: "h", FreeMiB: 1024}, time.Hour))
	claim := newClaim()
	claim.Sandbox.Tenant = ""
	_, err = st.Claim(t.Context(), []model.Claim{claim})
	require.NoError(t, err)

	var got []string
	for after := int64(0); ; {
		page, err := st.EventsAfter(t.Context(), after, 1)
		require.NoError(t, err)
		if len(page) == 0 {
			break
		}
		got = append(got, page[0].Sandbox)
		after = page[0].ID
	}
	assert.Equal(t, []string{"before", claim.Sandbox.Ticket}, got)
}
