package relay_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/hearth-sandbox/hearth/apitype"
	ct "github.com/hearth-sandbox/hearth/internal/control/controltest"
	"github.com/hearth-sandbox/hearth/internal/hostrpc"
	"github.com/hearth-sandbox/hearth/internal/hostrpc/uplink"
	"github.com/hearth-sandbox/hearth/internal/lib/ident"
	"github.com/hearth-sandbox/hearth/internal/model"
	"github.com/hearth-sandbox/hearth/internal/platform"
	"github.com/hearth-sandbox/hearth/store"
)

// startPull gives a host a build for a tenant.
func startPull(t *testing.T, n *ct.Node, h *ct.JoinedHost, tenant string) {
	n.As(t, tenant, "admin")
	b := model.StartPoint{ID: ident.New(), Tenant: tenant, Kind: model.KindTemplate, Status: model.Building}
	b.Host = h.Config.Host
	require.NoError(t, n.Store.AddStartPoint(t.Context(), model.System, &b))
}

func TestAJoinedHostsLayerCountsOnlyForItsTenant(t *testing.T) {
	n, ctx := ct.Start(t), t.Context()
	puller, other := join(t, n), join(t, n)
	startPull(t, n, puller, "acme")
	startPull(t, n, other, "acme")
	startPull(t, n, other, "rival")
	blobOf := func(tenant string) hostrpc.Blob {
		return hostrpc.Blob{Registry: "registry.test", Digest: "sha256:1", Tenant: tenant}
	}
	require.NoError(t, puller.AddLayer(ctx, blobOf("rival"), "dropped"))
	require.NoError(t, puller.AddLayer(ctx, blobOf("acme"), "claimed"))
	assert.Equal(t, "claimed", ct.Must(other.LayerOf(ctx, blobOf("acme")))(t))
	assert.Empty(t, ct.Must(other.LayerOf(ctx, blobOf("rival")))(t))
	assert.Empty(t, ct.Must(join(t, n).LayerOf(ctx, blobOf("acme")))(t), "it has no work for that tenant")

	startPull(t, n, puller, "rival")
	assert.Equal(t, "claimed", ct.Must(puller.LayerOf(ctx, blobOf("rival")))(t), "a host trusts itself")

	require.NoError(t, n.Store.AddLayer(ctx, store.Blob(blobOf("acme")), "trusted"))
	require.NoError(t, puller.AddLayer(ctx, blobOf("acme"), "claimed"))
	for _, tenant := range []string{"acme", "rival"} {
		assert.Equal(t, "trusted", ct.Must(other.LayerOf(ctx, blobOf(tenant)))(t))
	}
}

func TestAJoinedHostsKitCountsOnlyForItself(t *testing.T) {
	n, ctx := ct.Start(t), t.Context()
	maker, other := join(t, n), join(t, n)
	hash := func(digit string) string { return strings.Repeat(digit, 64) }
	old, fixed, oldPrograms, fixedPrograms := hash("a"), hash("b"), hash("1"), hash("2")
	otherMayRun := func(kit, programs string) bool { return ct.Must(other.MayRunKit(ctx, kit, programs))(t) }
	ct.Refused(t, "invalid_request", maker.ReportKits(ctx, old, map[string]string{"../kit": oldPrograms}))
	for _, h := range []*ct.JoinedHost{maker, other} {
		require.NoError(t, h.ReportKits(ctx, old, map[string]string{old: oldPrograms}))
	}
	ct.Refused(t, "conflict", n.RetireKit(ctx, old))
	assert.True(t, otherMayRun(hash("c"), oldPrograms), "it has those programs itself")

	require.NoError(t, maker.ReportKits(ctx, fixed, map[string]string{old: oldPrograms, fixed: fixedPrograms}))
	assert.False(t, otherMayRun(fixed, fixedPrograms))
	ct.Refused(t, "not_found", n.RegisterKit(ctx, hash("c")))
	require.NoError(t, n.RegisterKit(ctx, fixed))
	assert.True(t, otherMayRun(fixed, fixedPrograms))

	require.NoError(t, n.Store.RegisterPrograms(ctx, oldPrograms))
	assert.True(t, ct.Must(maker.MayRunKit(ctx, hash("c"), oldPrograms))(t))
	require.NoError(t, n.RetireKit(ctx, old))
	assert.False(t, ct.Must(maker.MayRunKit(ctx, hash("c"), oldPrograms))(t), "they went with their kit")
	require.NoError(t, n.Store.RegisterKitsOf(ctx, other.Config.Host))
	assert.Equal(t, []apitype.Kit{
		{Name: old, State: "retired", Hosts: []string{other.Config.Host}},
		{Name: fixed, State: "registered", Hosts: []string{maker.Config.Host}},
	}, ct.Must(n.Kits(ctx))(t).Kits)
	closedReason := func() string { return ct.Must(n.Store.Hosts(ctx, other.Config.Host))(t)[0].ClosedReason }
	require.NoError(t, other.Beat(ctx))
	assert.Contains(t, closedReason(), "retired")
	require.NoError(t, other.Heartbeat(ctx, hostrpc.Heartbeat{Runtime: "gvisor", MemoryMiB: 1}))
	assert.Contains(t, closedReason(), "retired", "a host cannot open itself")
	require.NoError(t, n.RegisterKit(ctx, old))
	assert.Empty(t, closedReason())
}

func TestTheFirstDigestOfANameStands(t *testing.T) {
	n, ctx := ct.Start(t), t.Context()
	maker, other := join(t, n), join(t, n)
	sb := createOn(t, n, maker, apitype.CreateRequest{})
	saved := model.StartPoint{ID: ident.New(), Kind: model.KindSnapshot, Sandbox: sb.ID, Shape: ct.BaseShape}
	saved.Artifacts = []string{saved.ID}
	saved.Setup.Volumes = []model.Mount{{ID: "another-tenants"}}
	record := func(h *ct.JoinedHost, digest string) error {
		return h.RecordDigests(ctx, map[string]string{saved.ID: digest})
	}
	ct.Refused(t, "not_found", ct.Err(other.DigestOf(ctx, saved.ID)))
	require.NoError(t, record(maker, "cut short"))
	require.NoError(t, record(maker, "whole"))
	ct.Refused(t, "conflict", record(other, "other"))
	ct.Refused(t, "invalid_request", record(maker, ""))

	require.NoError(t, maker.AddCapture(ctx, model.System, saved))
	assert.Empty(t, ct.Must(n.Store.StartPoint(ctx, saved.ID))(t).Setup.Volumes, "a snapshot has its sandbox's volumes")
	ct.Refused(t, "conflict", record(maker, "later"))
	require.NoError(t, record(other, "whole"))

	require.NoError(t, other.RecordDigests(ctx, map[string]string{"unused": "any"}))
	require.NoError(t, n.RevokeHost(ctx, other.Config.Host))
	require.NoError(t, maker.RecordDigests(ctx, map[string]string{"unused": "right"}))
	n.DB.SQL(t, `UPDATE digests SET seen_at = now() - interval '2 days'`)
	require.NoError(t, n.Store.Sweep(ctx, ct.Patience))
	assert.Equal(t, "whole", ct.Must(maker.DigestOf(ctx, saved.ID))(t))
	ct.Refused(t, "not_found", ct.Err(maker.DigestOf(ctx, "unused")))
}

func TestAHostNeedsNoDigestsOnlyUntilItsUpgrade(t *testing.T) {
	n, ctx := ct.Start(t), t.Context()
	h := join(t, n)
	n.DB.SQL(t, fmt.Sprintf(`INSERT INTO earlier_hosts VALUES ('%s')`, h.Config.Host))
	sb := createOn(t, n, h, apitype.CreateRequest{})
	capture := func() string {
		id := ident.New()
		saved := model.StartPoint{ID: id, Kind: model.KindSnapshot, Sandbox: sb.ID, Artifacts: []string{id}}
		require.NoError(t, h.AddCapture(ctx, model.System, saved))
		return id
	}
	before := capture()
	require.NoError(t, h.ReportKits(ctx, "", nil))
	after := capture()
	assert.Empty(t, ct.Must(h.DigestOf(ctx, before))(t))
	ct.Refused(t, "not_found", ct.Err(h.DigestOf(ctx, after)))
}

func TestHostsThatShareATokenAreRevokedTogether(t *testing.T) {
	n, ctx := ct.Start(t), t.Context()
	first, stranger := join(t, n), join(t, n)
	silent := ct.NewHostConfig(t, first.Config.Token, n) // it sends no heartbeat, so no list of hosts has it
	require.NoError(t, ct.Err(uplink.Connect(ctx, silent)))

	require.NoError(t, n.RevokeHost(ctx, first.Config.Host))
	assert.Equal(t, []string{silent.Host}, ct.Must(n.HostsWithSameToken(ctx, first.Config.Host))(t).Hosts)
	require.NoError(t, n.RevokeHostsWithSameToken(ctx, first.Config.Host))
	assert.True(t, uplink.IsRevoked(ct.Err(uplink.Connect(ctx, silent))))
	assert.Empty(t, ct.Must(n.HostsWithSameToken(ctx, first.Config.Host))(t).Hosts)
	assert.False(t, ct.Must(n.Store.Hosts(ctx, stranger.Config.Host))(t)[0].Revoked)
	ct.Refused(t, "not_found", ct.Err(n.HostsWithSameToken(ctx, ident.New())))
}

func TestMovesDoNotCountOnTheSameRoom(t *testing.T) {
	n, ctx := ct.Start(t), t.Context()
	leaving, staying := join(t, n), join(t, n)
	var rows []*model.Sandbox
	for range 2 {
		rows = append(rows, ct.Must(n.Store.Sandbox(ctx, createOn(t, n, leaving, apitype.CreateRequest{}).ID))(t))
	}
	require.NoError(t, n.Store.SetDraining(ctx, model.System, leaving.Config.Host, true, nil))
	n.DB.SQL(t, fmt.Sprintf(`UPDATE hosts SET free_mib = %d WHERE id = '%s'`,
		2*ct.BaseShape.MemoryMiB-1, staying.Config.Host))
	refusal := func(needs model.Needs) string {
		return ct.Refused(t, "no_capacity", n.Store.BeginMove(ctx, rows[1], needs))
	}
	assert.Contains(t, refusal(model.Needs{Platform: platform.Platform{CPU: "another"}}), "CPU")
	assert.Contains(t, refusal(model.Needs{Kit: "unknown"}), "hearth kit register")

	require.NoError(t, n.Store.BeginMove(ctx, rows[0], model.Needs{}))
	require.ErrorIs(t, n.Store.BeginMove(ctx, rows[0], model.Needs{}), store.ErrMoveTaken)
	assert.Contains(t, refusal(model.Needs{}), "256 MiB free")
	require.NoError(t, n.Store.ForgetMove(ctx, rows[0].ID))
	require.NoError(t, n.Store.BeginMove(ctx, rows[1], model.Needs{}))
}

func TestAMoveWaitsForAHostThatHasTheVolumes(t *testing.T) {
	n, ctx := ct.Start(t), t.Context()
	leaving := join(t, n)
	sb := createOn(t, n, leaving, apitype.CreateRequest{})
	join(t, n)
	volume := ct.Must(n.CreateVolume(ctx, apitype.VolumeRequest{Name: "work"}))(t)
	require.NoError(t, n.Store.SetDraining(ctx, model.System, leaving.Config.Host, true, nil))
	n.DB.SQL(t, fmt.Sprintf(`UPDATE volumes SET folder = 'local';
		UPDATE sandboxes SET options = '{"volumes": [{"id": "%s"}]}'`, volume.ID))
	row := ct.Must(n.Store.Sandbox(ctx, sb.ID))(t)
	assert.Contains(t, ct.Refused(t, "no_capacity", n.Store.BeginMove(ctx, row, model.Needs{})), "--volume-dir")
	n.DB.SQL(t, `UPDATE hosts SET volume_folders = '{local}'`)
	require.NoError(t, n.Store.BeginMove(ctx, row, model.Needs{}))
}
