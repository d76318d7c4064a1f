package relay_test

import (
	"context"
	"encoding/json"
	"reflect"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/hearth-sandbox/hearth/apitype"
	ct "github.com/hearth-sandbox/hearth/internal/control/controltest"
	"github.com/hearth-sandbox/hearth/internal/hostrpc"
	"github.com/hearth-sandbox/hearth/internal/hostrpc/uplink"
	"github.com/hearth-sandbox/hearth/internal/lib/ident"
	"github.com/hearth-sandbox/hearth/internal/lifecycle"
	"github.com/hearth-sandbox/hearth/internal/model"
)

func join(t *testing.T, relays ...*ct.Node) *ct.JoinedHost {
	h := ct.Join(t, ct.NewHostConfig(t, relays[0].JoinToken(t), relays...))
	h.TakeAll(t.Context(), func() {})
	return h
}

// createOn relies on a warm sandbox being preferred to any other.
func createOn(t *testing.T, n *ct.Node, h *ct.JoinedHost, req apitype.CreateRequest) *apitype.Sandbox {
	require.NoError(t, h.AddWarm(t.Context()))
	sb := ct.Must(n.Create(t.Context(), req))(t)
	require.Equal(t, h.Config.Host, sb.Host)
	return sb
}

func usingSecret(name string) apitype.CreateRequest {
	credential := apitype.Credential{Host: "api.example.com", Headers: map[string]string{"x": "${secret:" + name + "}"}}
	return apitype.CreateRequest{
		Env:     map[string]string{"PRIVATE": "env"},
		Network: &apitype.Network{Allow: []string{"api.example.com"}, Credentials: []apitype.Credential{credential}},
	}
}

func TestAJoinedHostReachesNothingOfAnothers(t *testing.T) {
	n, ctx := ct.Start(t), t.Context()
	acme := n.As(t, "acme", "admin")
	for _, name := range []string{"USED", "UNUSED", "OTHERS"} {
		ct.Must(acme.PutSecret(ctx, name, apitype.SecretRequest{Value: "the value of " + name}))(t)
	}
	owner, other := join(t, n), join(t, n)
	sb := createOn(t, acme, owner, usingSecret("USED"))
	createOn(t, acme, other, usingSecret("OTHERS"))
	saved := model.StartPoint{ID: ident.New(), Kind: model.KindSnapshot, Sandbox: sb.ID, Shape: ct.BaseShape}
	require.NoError(t, owner.AddCapture(ctx, model.System, saved))

	assert.Equal(t, "env", ct.Must(owner.Sandbox(ctx, sb.ID))(t).Env["PRIVATE"])
	used := model.SecretRef{Tenant: "acme", Owner: sb.Owner, Name: "USED"}
	assert.Equal(t, "the value of USED", ct.Must(owner.Secret(ctx, used))(t).Value)
	ofColleague := model.SecretRef{Tenant: "acme", Owner: "colleague", Name: "USED"}
	ct.Refused(t, "forbidden", ct.Err(owner.Secret(ctx, ofColleague)))
	assert.Equal(t, "acme", ct.Must(owner.StartPoint(ctx, saved.ID))(t).Tenant)

	t.Run("it reads nothing", func(t *testing.T) {
		assert.Nil(t, ct.Must(other.Sandbox(ctx, sb.ID))(t))
		assert.Nil(t, ct.Must(other.StartPoint(ctx, saved.ID))(t))
		assert.Len(t, ct.Must(other.StartedSandboxes(ctx))(t), 1)
		assert.Empty(t, ct.Must(other.Take(ctx, sb.ID))(t))
		for _, name := range []string{"USED", "UNUSED", "OTHER", ""} {
			ref := model.SecretRef{Tenant: "acme", Owner: sb.Owner, Name: name}
			ct.Refused(t, "forbidden", ct.Err(other.Secret(ctx, ref)))
		}
		ct.Refused(t, "forbidden", ct.Err(other.Secret(ctx, model.SecretRef{Owner: sb.Owner, Name: "OTHERS"})))
		ct.Refused(t, "forbidden", ct.Err(other.Login(ctx, "acme", "registry.example.com")))
	})

	t.Run("it changes nothing", func(t *testing.T) {
		for _, transition := range lifecycle.Transitions {
			change := lifecycle.Change{
				Action: transition.Action, Sandbox: sb.ID, Generation: 1, Scope: new(""), Host: owner.Config.Host,
			}
			done, _ := other.Apply(ctx, model.System, change)
			assert.False(t, done, transition.Action)
		}
		stolen := model.StartPoint{ID: ident.New(), Kind: model.KindSnapshot, Sandbox: sb.ID}
		require.Error(t, other.AddCapture(ctx, model.System, stolen))
		require.Error(t, ct.Err(other.ApplySuspend(ctx, model.System, lifecycle.Suspend(sb.ID, 1, ""), stolen)))
		assert.False(t, ct.Must(other.ApplyRollback(ctx, model.System, lifecycle.Rollback(sb.ID, 1)))(t))
		ct.Refused(t, "forbidden", other.DeleteBuilder(ctx, &model.Sandbox{ID: sb.ID, Tenant: "acme"}))
		named := &model.StartPoint{ID: saved.ID, Names: []string{"x"}}
		ct.Refused(t, "forbidden", other.TagBuild(ctx, model.System, named))
		ct.Refused(t, "forbidden", other.FailBuild(ctx, owner.Config.Host, "a host's id would fail all its builds"))
		offer := hostrpc.WarmOffer{ID: ident.New(), Runtime: "gvisor", Spec: model.Spec{StartPoint: saved.ID}}
		ct.Refused(t, "forbidden", other.OfferWarm(ctx, offer))
		entry := model.Entry{Time: time.Now(), Tenant: "acme", Action: "command.run", Target: sb.ID, Outcome: "ok"}
		require.NoError(t, other.AddAuditEntries(ctx, []model.Entry{entry}))
		commands := func() []apitype.AuditEntry {
			return ct.Must(n.Audit(ctx, apitype.AuditOptions{Action: "command.run"}))(t).Entries
		}
		assert.Empty(t, commands())
		require.NoError(t, owner.AddAuditEntries(ctx, []model.Entry{entry}))
		assert.Len(t, commands(), 1)
		assert.Equal(t, "running", ct.Must(n.Get(ctx, sb.ID))(t).State)
	})

	require.NoError(t, n.Delete(ctx, sb.ID))
	ct.Refused(t, "forbidden", ct.Err(owner.Secret(ctx, used)))
}

// A new method of the control plane is open to every joined host, so it must be judged before it is listed here.
func TestEveryCallOfAJoinedHostHasBeenJudged(t *testing.T) {
	checkedByJoined := []string{
		"Acknowledge", "AddAuditEntries", "AddBuildLog", "AddCapture", "AddDecisions", "AddLayer", "ApplySuspend",
		"BeginBuild", "StartPoint", "CreateBuilder", "DeleteBuilder", "FailBuild", "Heartbeat", "Login", "OfferWarm",
		"AddCommands", "Secret", "StageBuild", "TagBuild", "LayerOf", "RecordDigests", "ReportKits", "GrantObject",
		"AddTraffic",
	}
	boundToTheHost := []string{
		"Apply", "ApplyRollback", "FailAllBuilds", "ForgetImages", "Holdings", "Sandbox", "StartedSandboxes",
		"PostponeTimeout", "WithdrawAllWarm", "WithdrawWarm",
		"LocateVolumes", "Membership", "MayRunKit", "Token",
	}
	openToAllHosts := []string{ // docs/fleet.md lists what these reveal
		"Ceilings", "DeletedVolumes", "ForgetVolume", "NodeKeys", "Pools", "Refetchable",
		"TakeChore", "TenantCreatedAt", "Unneeded", "VolumeHeldSince",
		"BeginPush", "BeginRemoval", "Disposable", "EndRemoval", "Recorded", "Unrecorded",
		"DigestOf", "HasObjectStore", "IsKitRetired", "SignIntermediate", "SignLeaf", "PackageCaches",
	}
	var calls []string
	for method := range reflect.TypeFor[hostrpc.Relay]().Methods() {
		if method.Type.NumIn() > 0 && method.Type.In(0) == reflect.TypeFor[context.Context]() {
			calls = append(calls, method.Name)
		}
	}
	assert.ElementsMatch(t, slices.Concat(checkedByJoined, boundToTheHost, openToAllHosts), calls)
}

func TestAHostNeedsALiveTokenOnlyToJoin(t *testing.T) {
	n, ctx := ct.Start(t), t.Context()
	token := n.JoinToken(t)
	member := ct.NewHostConfig(t, token, n)
	first := ct.Join(t, member)
	assert.True(t, ct.Must(n.Hosts(ctx))(t).Hosts[0].Joined)
	n.DB.SQL(t, `UPDATE join_tokens SET expires_at = now()`)
	late := ct.NewHostConfig(t, token, n)
	assert.Contains(t, ct.Refused(t, "unauthorized", ct.Err(uplink.Connect(ctx, late))), "expired")

	impostor := ct.NewHostConfig(t, n.JoinToken(t), n)
	impostor.Host = member.Host
	ct.Refused(t, "unauthorized", ct.Err(uplink.Connect(ctx, impostor)))
	stranger := ct.NewHostConfig(t, ct.Start(t).JoinToken(t), n)
	assert.ErrorContains(t, ct.Err(uplink.Connect(ctx, stranger)), "another cluster")
	require.NoError(t, first.Beat(ctx))

	member.Token.Secret = nil
	require.NoError(t, ct.Err(uplink.Connect(ctx, member)))
}

func TestARevokedHostIsShutOutAndItsSandboxesAreLost(t *testing.T) {
	n, ctx := ct.Start(t), t.Context()
	h := join(t, n.StartPeer(t))
	sb := createOn(t, n, h, apitype.CreateRequest{})
	require.NoError(t, n.RevokeHost(ctx, h.Config.Host))
	assert.True(t, uplink.IsRevoked(<-h.Ended))
	assert.Equal(t, "lost", ct.Must(n.Get(ctx, sb.ID))(t).State)
	assert.True(t, ct.Must(n.Hosts(ctx))(t).Hosts[0].Revoked)
	ct.Refused(t, "unauthorized", ct.Err(uplink.Connect(ctx, ct.NewHostConfig(t, h.Config.Token, n))))
	ct.Refused(t, "not_found", n.RevokeHost(ctx, ident.New()))
}

func TestAHostMovesToAnotherRelay(t *testing.T) {
	n, ctx := ct.Start(t), t.Context()
	relays := []*ct.Node{n.StartPeer(t), n.StartPeer(t)}
	relays[0].StopRelay()
	cfg := ct.NewHostConfig(t, n.JoinToken(t), relays[0], relays[1])
	h := ct.Join(t, cfg) // it can be only at the second
	h.TakeAll(ctx, func() {})
	before := createOn(t, n, h, apitype.CreateRequest{})

	moved := make(chan struct{}, 8)
	h.OnReconnect(func() { moved <- struct{}{} })
	*cfg.URLs[0] = *ct.NewHostConfig(t, cfg.Token, n).URLs[0]
	relays[1].StopRelay()
	<-moved
	<-moved // the second comes from the relay, once it listens for the host
	after := createOn(t, n, h, apitype.CreateRequest{})
	var held []string
	for _, row := range ct.Must(h.Holdings(ctx))(t) {
		held = append(held, row.ID)
	}
	assert.ElementsMatch(t, []string{before.ID, after.ID}, held)
}

func TestARowCrossesTheUplinkUnchanged(t *testing.T) {
	n, ctx := ct.Start(t), t.Context()
	h := join(t, n)
	req := usingSecret("ANY")
	req.Metadata = map[string]string{"job": "42"}
	sb := createOn(t, n, h, req)
	describe := func(row *model.Sandbox, err error) []any {
		require.NoError(t, err)
		return []any{string(ct.Must(json.Marshal(row))(t)), row.State, row.Generation, row.ExpiresAt.UnixMicro()}
	}
	assert.Equal(t, describe(n.Store.Sandbox(ctx, sb.ID)), describe(h.Sandbox(ctx, sb.ID)))

	sooner := make(chan []string, 1)
	h.OnDeadline(func(ids []string) { sooner <- ids })
	ct.Must(n.Update(ctx, sb.ID, apitype.UpdateRequest{TimeoutSeconds: new(5)}))(t)
	assert.Equal(t, []string{sb.ID}, <-sooner)
}

func TestOneHostIsGivenEachChore(t *testing.T) {
	n := ct.Start(t)
	hosts := []*ct.JoinedHost{join(t, n), join(t, n), join(t, n.StartPeer(t))}
	var given []bool
	for _, h := range hosts {
		given = append(given, ct.Must(h.TakeChore(t.Context(), hostrpc.CollectBucket))(t))
	}
	assert.Equal(t, []bool{true, false, false}, given)
}
