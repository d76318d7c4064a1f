package relay_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/hearth-sandbox/hearth/apitype"
	ct "github.com/hearth-sandbox/hearth/internal/control/controltest"
	"github.com/hearth-sandbox/hearth/internal/lib/ident"
	"github.com/hearth-sandbox/hearth/internal/model"
)

func TestAHostMayReadOnlyWhatItsWorkNeedsOrLatelyDid(t *testing.T) {
	n, ctx := ct.Start(t), t.Context()
	maker, other := join(t, n), join(t, n)
	standing := func(h *ct.JoinedHost, artifact string) model.Standing {
		return ct.Must(n.Store.StandingOf(ctx, h.Config.Host, artifact))(t)
	}
	sb := createOn(t, n, maker, apitype.CreateRequest{})
	assert.Equal(t, model.Standing{HasWork: true, IsUnneeded: true}, standing(maker, "pack"))
	saved := model.StartPoint{ID: ident.New(), Kind: model.KindSnapshot, Sandbox: sb.ID, Shape: ct.BaseShape}
	saved.Artifacts = []string{saved.ID, "pack"}
	require.NoError(t, maker.AddCapture(ctx, model.System, saved))
	assert.Equal(t, model.Standing{MayRead: true, HasWork: true}, standing(maker, "pack"))
	assert.Equal(t, model.Standing{}, standing(other, "pack"))

	n.DB.SQL(t, `UPDATE builds SET artifacts = '{}'`)
	assert.True(t, standing(maker, "pack").MayRead, "it may still be loading that")
	assert.False(t, standing(maker, saved.ID).MayRead)
	n.DB.SQL(t, `UPDATE grants SET seen_at = now() - interval '8 days'`)
	require.NoError(t, n.Store.Sweep(ctx, ct.Patience))
	assert.False(t, standing(maker, "pack").MayRead)

	assert.False(t, ct.Must(maker.HasObjectStore(ctx))(t))
	ct.Refused(t, "unavailable", ct.Err(maker.GrantObject(ctx, model.ObjectRequest{})))
}
