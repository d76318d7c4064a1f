package rest_test

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/hearth-sandbox/hearth/apitype"
	"github.com/hearth-sandbox/hearth/client"
	ct "github.com/hearth-sandbox/hearth/internal/control/controltest"
	"github.com/hearth-sandbox/hearth/internal/lifecycle"
	"github.com/hearth-sandbox/hearth/internal/model"
)

// memberOf makes another key for that owner.
func memberOf(t *testing.T, n *ct.Node, owner string) *ct.Node {
	return n.WithKey(t, ct.Must(n.CreateKey(t.Context(), apitype.KeyRequest{Role: "member", Owner: owner}))(t).Key)
}

func listed(t *testing.T, n *ct.Node, o client.ListOptions) (ids []string) {
	t.Helper()
	o.Total = true
	list := ct.Must(n.List(t.Context(), o))(t)
	for _, sb := range list.Sandboxes {
		ids = append(ids, sb.ID)
	}
	assert.Equal(t, len(ids), *list.Total)
	return ids
}

func TestAMemberReachesOnlyItsOwn(t *testing.T) {
	n, ctx := ct.Start(t), t.Context()
	n.AddHost(t, 1)
	first, second := memberOf(t, n, "first"), memberOf(t, n, "second")
	req := apitype.CreateRequest{Metadata: map[string]string{"run": "1"}, IdempotencyKey: "same"}
	theirs := ct.Must(second.Create(ctx, req))(t)
	own := ct.Must(first.Create(ctx, req))(t)
	assert.Equal(t, []string{"first", "second"}, []string{own.Owner, theirs.Owner})
	assert.Equal(t, own.ID, ct.Must(first.Create(ctx, req))(t).ID)
	batch := apitype.BatchRequest{Count: 1, IdempotencyKey: "same"}
	for _, member := range []*ct.Node{first, second} {
		require.NoError(t, member.Delete(ctx, ct.Must(member.CreateBatch(ctx, batch))(t).Sandboxes[0].ID))
	}

	assert.Equal(t, []string{own.ID}, listed(t, first, client.ListOptions{}))
	assert.Equal(t, []string{own.ID}, listed(t, memberOf(t, n, "first"), client.ListOptions{Owner: "me"}))
	assert.Equal(t, []string{theirs.ID}, listed(t, n, client.ListOptions{Owner: "second"}))
	assert.Empty(t, listed(t, n, client.ListOptions{Owner: "me"}))
	ct.Refused(t, "forbidden", ct.Err(first.List(ctx, client.ListOptions{Owner: "second"})))
	ct.Refused(t, "sandbox_not_found", first.Delete(ctx, theirs.ID))
	ct.Refused(t, "forbidden", ct.Err(first.CreateSnapshot(ctx, own.ID, apitype.SnapshotRequest{Name: "browser"})))
	assert.Equal(t, map[string]int{"running": 1}, ct.Must(first.Overview(ctx))(t).Sandboxes)
	ct.Refused(t, "forbidden", ct.Err(first.Audit(ctx, client.AuditOptions{Actor: "system"})))

	enough := errors.New("enough")
	bounded, cancel := context.WithTimeout(ctx, ct.Patience)
	defer cancel()
	assert.Equal(t, enough, first.Events(bounded, "0", func(e client.Event) error {
		assert.Equal(t, own.ID, e.Sandbox)
		return enough
	}))

	assert.Equal(t, 1, ct.Must(first.DeleteMatching(ctx, req.Metadata))(t).Deleted)
	assert.Equal(t, []string{theirs.ID}, listed(t, n, client.ListOptions{}))
}

func TestTwoKeysOfOneNameAreTwoOwners(t *testing.T) {
	n, ctx := ct.Start(t), t.Context()
	req := apitype.KeyRequest{Role: "member", Name: "laptop"}
	first, second := ct.Must(n.CreateKey(ctx, req))(t), ct.Must(n.CreateKey(ctx, req))(t)
	assert.Equal(t, "laptop/"+first.ID, first.Owner)
	assert.NotEqual(t, first.Owner, second.Owner)
	ct.Refused(t, "invalid_request", ct.Err(n.CreateKey(ctx, apitype.KeyRequest{Role: "member", Owner: "me"})))
}

func TestWhoMayChangeWhichSecret(t *testing.T) {
	n, ctx := ct.Start(t), t.Context()
	member, user := memberOf(t, n, "first"), n.As(t, "", "user")
	value := apitype.SecretRequest{Value: "v"}
	assert.Empty(t, ct.Must(n.PutSecret(ctx, "A", value))(t).Owner)
	assert.Equal(t, "first", ct.Must(member.PutSecret(ctx, "A", value))(t).Owner)
	ct.Refused(t, "forbidden", ct.Err(user.PutSecret(ctx, "A", value)))
	ct.Must(user.PutSecretOf(ctx, "me", "A", value))(t)
	ct.Refused(t, "forbidden", user.DeleteSecretOf(ctx, "first", "A"))
	ct.Refused(t, "forbidden", ct.Err(memberOf(t, n, "second").PutSecretOf(ctx, "first", "A", value)))

	count := func(n *ct.Node) int { return len(ct.Must(n.Secrets(ctx))(t).Secrets) }
	assert.Equal(t, []int{3, 2, 2}, []int{count(n), count(member), count(user)})
	assert.GreaterOrEqual(t, ct.Must(n.Reseal(ctx))(t).Count, 3)
	require.NoError(t, n.DeleteSecretOf(ctx, "first", "A"))
	ct.Refused(t, "not_found", member.DeleteSecret(ctx, "A"))
}

func TestEndedSandboxesAreFoundWithWhoEndedThem(t *testing.T) {
	n, ctx := ct.Start(t), t.Context()
	n.AddHost(t, 0)
	acme := n.As(t, "acme", "admin")
	member := memberOf(t, acme, "first")
	labelled := ct.Must(member.Create(ctx, apitype.CreateRequest{Metadata: map[string]string{"task": "7"}}))(t)
	lost, running := member.NewSandbox(t), member.NewSandbox(t)
	require.NoError(t, acme.Delete(ctx, labelled.ID))
	ct.Must(n.Store.Apply(ctx, model.System, lifecycle.Lose(lost.ID, 1, lifecycle.Crashed)))(t)

	ended := client.ListOptions{State: "ended"}
	assert.Equal(t, []string{lost.ID, labelled.ID}, listed(t, member, ended))
	assert.Equal(t, []string{running.ID, lost.ID, labelled.ID},
		listed(t, n, client.ListOptions{State: "ended,running"}))
	assert.Equal(t, []string{running.ID, lost.ID}, listed(t, n, client.ListOptions{}))
	assert.Empty(t, listed(t, memberOf(t, acme, "second"), ended))
	page := ct.Must(n.List(ctx, client.ListOptions{State: "ended", Limit: 1}))(t)
	page = ct.Must(n.List(ctx, client.ListOptions{State: "ended", Cursor: page.Next}))(t)
	assert.Equal(t, labelled.ID, page.Sandboxes[0].ID)

	find := func(o client.ListOptions) apitype.Sandbox {
		o.State = "ended"
		found := ct.Must(member.List(ctx, o))(t).Sandboxes
		require.Len(t, found, 1)
		assert.WithinDuration(t, time.Now(), *found[0].EndedAt, ct.Patience)
		return found[0]
	}
	deleted := find(client.ListOptions{Metadata: labelled.Metadata})
	assert.Equal(t, []string{"deleted", ct.Must(acme.Identity(ctx))(t).Owner}, []string{deleted.State, deleted.EndedBy})
	require.NoError(t, member.Delete(ctx, lost.ID))
	crashed := find(client.ListOptions{ID: lost.ID})
	assert.Equal(t, []string{"system", "crashed"}, []string{crashed.EndedBy, crashed.Reason})

	require.NoError(t, member.Delete(ctx, running.ID))
	require.NoError(t, n.DeleteTenant(ctx, "acme"))
	assert.Empty(t, listed(t, n.As(t, "acme", "admin"), ended), "a later tenant of the same path")
}
