package placement

import (
	"context"
	"log/slog"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/hearth-sandbox/hearth/internal/lifecycle"
	"github.com/hearth-sandbox/hearth/internal/model"
	"github.com/hearth-sandbox/hearth/internal/node/pgtest"
	"github.com/hearth-sandbox/hearth/store"
)

const slowWrite = 300 * time.Millisecond

func openAPINode(t *testing.T, db pgtest.DB, host string) *store.Store {
	st, err := store.Open(t.Context(), db.URL, slog.Default())
	require.NoError(t, err)
	t.Cleanup(st.Close)
	st.ServeAPI()
	pgtest.Background(t, func(ctx context.Context) { st.Listen(ctx, host) })
	require.Eventually(t, st.Listening, time.Minute, time.Millisecond)
	return st
}

// startSlowNode is an API node and a host, whose acknowledgements take slowWrite to reach the database.
func startSlowNode(t *testing.T, db pgtest.DB) (*Placer, *store.Store) {
	addHost(t, db, "a", 20, false)
	st := openAPINode(t, db, "a")
	st.On(store.Assign, func(ids []string) {
		acks := []store.Ack{{Host: "a", ID: ids[0], Generation: 1}}
		written := st.AnnounceAcks(acks)
		time.AfterFunc(slowWrite, func() {
			defer written()
			_, _ = st.AcknowledgeAll(t.Context(), acks)
		})
	})
	p := New(Config{AckTimeout: time.Minute, StartTimeout: time.Minute}, st, slog.Default(), prometheus.NewRegistry())
	pgtest.Background(t, p.Run)
	return p, st
}

// stateAtReply creates a sandbox, and reads its row as another process would.
func stateAtReply(t *testing.T, db pgtest.DB, p *Placer) (id string, state lifecycle.State) {
	sb, err := p.Create(t.Context(), newClaim())
	require.NoError(t, err)
	assert.Equal(t, lifecycle.Running, sb.State)
	db.SQL(t, `SELECT state FROM sandboxes WHERE id = '`+sb.ID+`'`, &state)
	return sb.ID, state
}

func TestASoleNodeRepliesBeforeTheAcknowledgementIsWritten(t *testing.T) {
	db := pgtest.New(t)
	p, st := startSlowNode(t, db)
	var id string
	overtakesTheWrite := func() {
		for range 10 { // a busy machine may take as long as the write to look
			var state lifecycle.State
			if id, state = stateAtReply(t, db, p); state == lifecycle.Creating {
				return
			}
		}
		t.Fatal("every reply waited for the write")
	}

	overtakesTheWrite()
	row, err := st.Sandbox(t.Context(), id)
	require.NoError(t, err)
	assert.Equal(t, lifecycle.Running, row.State, "a read waits for the write")

	overtakesTheWrite()
	row, err = st.Apply(t.Context(), model.System, lifecycle.Pause(id, 1))
	require.NoError(t, err)
	require.NotNil(t, row, "a change waits for the write")
}

func TestBesideAnotherAPINodeAReplyWaitsForTheWrite(t *testing.T) {
	for _, otherIsFirst := range []bool{true, false} {
		db := pgtest.New(t)
		if otherIsFirst {
			openAPINode(t, db, "")
		}
		p, _ := startSlowNode(t, db)
		if !otherIsFirst {
			openAPINode(t, db, "")
		}
		_, state := stateAtReply(t, db, p)
		assert.Equal(t, lifecycle.Running, state)
	}
}
