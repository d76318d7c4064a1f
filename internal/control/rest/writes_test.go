package rest_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/hearth-sandbox/hearth/apitype"
	ct "github.com/hearth-sandbox/hearth/internal/control/controltest"
	"github.com/hearth-sandbox/hearth/internal/lifecycle"
	"github.com/hearth-sandbox/hearth/internal/model"
)

func TestAStaleWriteIsRefused(t *testing.T) {
	n, ctx := ct.Start(t), t.Context()
	limit := func(sandboxes int64, version int) error {
		req := apitype.TenantRequest{Limits: apitype.Limits{Sandboxes: &sandboxes}, IfVersion: &version}
		return ct.Err(n.PutTenant(ctx, "acme/ci", req))
	}
	ct.Refused(t, "conflict", limit(1, 1))
	ct.Refused(t, "not_found", ct.Err(n.Tenant(ctx, "acme")))
	require.NoError(t, limit(1, 0))
	ct.Refused(t, "already_exists", limit(2, 0))
	require.NoError(t, limit(3, 1))
	ct.Refused(t, "conflict", limit(4, 1))
	assert.EqualValues(t, 3, *ct.Must(n.Tenant(ctx, "acme/ci"))(t).Limits.Sandboxes)

	put := func(version int) error {
		return ct.Err(n.PutSecret(ctx, "A", apitype.SecretRequest{Value: "v", IfVersion: &version}))
	}
	require.NoError(t, put(0))
	ct.Refused(t, "already_exists", put(0))
	require.NoError(t, put(1))
	ct.Refused(t, "conflict", put(1))
}

func TestARetryGetsTheSameKey(t *testing.T) {
	n, ctx := ct.Start(t), t.Context()
	req := apitype.KeyRequest{Role: "user", IdempotencyKey: "once"}
	made := ct.Must(n.CreateKey(ctx, req))(t)
	assert.Equal(t, made, ct.Must(n.StartPeer(t).CreateKey(ctx, req))(t))
	assert.NotEqual(t, made.Key, ct.Must(n.As(t, "", "admin").CreateKey(ctx, req))(t).Key, "for another caller")
	require.NoError(t, n.RevokeKey(ctx, made.ID))
	ct.Refused(t, "conflict", ct.Err(n.CreateKey(ctx, req)))
}

func TestARefusalSaysWhatHoldsNow(t *testing.T) {
	n, ctx := ct.Start(t), t.Context()
	n.AddHost(t, 0)
	acme := n.As(t, "acme", "user")
	credentials := []apitype.Credential{{Host: "api.test", Headers: map[string]string{"x-key": "kept"}}}
	policy := &apitype.Network{Allow: []string{}, Credentials: credentials}
	sb := ct.Must(acme.Create(ctx, apitype.CreateRequest{Network: policy}))(t)
	ct.Must(n.Store.ApplySuspend(ctx, model.System, lifecycle.Suspend(sb.ID, 1, ""), &model.StartPoint{
		ID: "saved", Tenant: "acme", Kind: model.KindSuspend, Status: model.Built,
	}))(t) // so that no host has to enforce it
	require.NoError(t, n.Store.AddDecisions(ctx, []model.SandboxDecision{
		{Sandbox: sb.ID, Allow: "a.test", Decision: model.Decision{Time: time.Now(), Kind: "tls"}},
	}))
	now := func() string { return ct.Must(acme.Refusals(ctx, sb.ID, ""))(t).Refusals[0].Now }
	edit := func(revision int, allow ...string) error {
		req := apitype.NetworkEdit{Default: "deny", Allow: allow, IfRevision: &revision}
		return ct.Err(acme.EditNetwork(ctx, sb.ID, req))
	}
	assert.Empty(t, now())
	require.NoError(t, edit(0, "*.test"))
	assert.Equal(t, "allowed", now())
	ct.Refused(t, "conflict", edit(0))
	require.NoError(t, edit(1))
	assert.Empty(t, now())
	ct.Must(n.PutTenant(ctx, "acme", apitype.TenantRequest{Network: &apitype.Network{Deny: []string{"a.test"}}}))(t)
	require.NoError(t, edit(2, "a.test"))
	assert.Equal(t, "forbidden", now())
	assert.Contains(t, string(ct.Must(n.Store.Sandbox(ctx, sb.ID))(t).Network), "kept")
}

func TestAKeyRevokesItself(t *testing.T) {
	n := ct.Start(t)
	for range 50 {
		admin := n.As(t, "acme", "admin")
		require.NoError(t, admin.RevokeKey(t.Context(), ct.Must(admin.Identity(t.Context()))(t).ID))
		ct.Refused(t, "unauthorized", ct.Err(admin.Identity(t.Context())))
	}
}
