package relay_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/hearth-sandbox/hearth/internal/hostrpc"
	"github.com/hearth-sandbox/hearth/internal/lib/ident"
	"github.com/hearth-sandbox/hearth/internal/lifecycle"
	"github.com/hearth-sandbox/hearth/internal/model"
	"github.com/hearth-sandbox/hearth/internal/node/hosttest"
	"github.com/hearth-sandbox/hearth/internal/node/pgtest"
	"github.com/hearth-sandbox/hearth/store"
)

func TestMain(m *testing.M) { pgtest.Main(m) }

func TestAHostHearsOfItsOwnSandboxesAndOfReconnects(t *testing.T) {
	c := hosttest.NewCluster(t)
	heard := make(chan string, 16)
	c.Control.OnDeadline(func(ids []string) { heard <- fmt.Sprint("deadline ", ids) })
	c.DB.SQL(t, `SELECT pg_notify('hearth_`+hosttest.Host+`', 'deadline x')`)
	assert.Equal(t, "deadline [x]", <-heard)
	c.Control.OnAssigned(func(ids []string) { heard <- fmt.Sprint("assigned ", ids) })
	c.Control.OnEnded(func(id string, generation int) { heard <- fmt.Sprint("ended ", id, " ", generation) })
	c.Control.OnCatalogChange(func() { heard <- "catalog" })
	c.Control.OnReconnect(func() { heard <- "reconnect" })

	c.DB.SQL(t, `SELECT pg_notify('hearth_other', 'assign x'), pg_notify('hearth', 'end')`)
	row := c.Assign(t, model.Sandbox{})
	assert.Equal(t, "assigned ["+row.ID+"]", <-heard)
	_, err := c.Store.Apply(t.Context(), model.System, lifecycle.Delete(row.ID, ""))
	require.NoError(t, err)
	assert.Equal(t, "ended "+row.ID+" 1", <-heard)
	require.NoError(t, c.Store.PutTenant(t.Context(), model.System, store.Tenant{Path: "acme"}))
	assert.Equal(t, "catalog", <-heard)
	c.DB.SQL(t, `SELECT pg_terminate_backend(pid) FROM pg_stat_activity
		WHERE datname = current_database() AND pid <> pg_backend_pid()`)
	assert.Equal(t, "reconnect", <-heard)
	assert.True(t, c.Control.Connected())
}

func TestARelayServesOneHost(t *testing.T) {
	c := hosttest.NewCluster(t)
	other := c.Relay.Attach("other")
	row := c.Assign(t, model.Sandbox{})
	warm := hostrpc.WarmOffer{ID: ident.New(), Runtime: "gvisor", Spec: hosttest.Spec}
	require.NoError(t, c.Control.OfferWarm(t.Context(), warm))

	seen, err := other.Sandbox(t.Context(), row.ID)
	require.NoError(t, err)
	assert.Nil(t, seen)
	taken, err := other.Acknowledge(t.Context(), hostrpc.Acknowledgement{IDs: []string{row.ID}, Generations: []int{1}})
	require.NoError(t, err)
	assert.Empty(t, taken)
	withdrawn, err := other.WithdrawWarm(t.Context(), warm.ID)
	require.NoError(t, err)
	assert.False(t, withdrawn)
	require.NoError(t, other.WithdrawAllWarm(t.Context()))

	holdings, err := c.Control.Holdings(t.Context())
	require.NoError(t, err)
	for i := range holdings {
		holdings[i].ExpiresAt = time.Time{}
	}
	assert.ElementsMatch(t, []model.Holding{
		{ID: row.ID, Generation: 1, Revision: row.Revision, State: lifecycle.Creating},
		{ID: warm.ID, Generation: 1},
	}, holdings)

	saved := model.StartPoint{ID: ident.New(), Kind: model.KindSnapshot, Status: model.Built, Host: hosttest.Host}
	require.NoError(t, other.AddCapture(t.Context(), model.System, saved))
	recorded, err := other.StartPoint(t.Context(), saved.ID)
	require.NoError(t, err)
	assert.Equal(t, "other", recorded.Host)
}

func TestALostBuilderIsDeletedToo(t *testing.T) {
	c := hosttest.NewCluster(t)
	builder := c.Acknowledge(t, c.Assign(t, model.Sandbox{Options: model.Options{Builder: true}}))
	lost, err := c.Control.Apply(t.Context(), model.System, lifecycle.Lose(builder.ID, 1, lifecycle.OutOfMemory))
	require.NoError(t, err)
	require.True(t, lost)
	require.NoError(t, c.Control.DeleteBuilder(t.Context(), builder))
	assert.Equal(t, lifecycle.Deleted, c.Sandbox(t, builder.ID).State)
}
