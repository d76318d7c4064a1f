package placement

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/hearth-sandbox/hearth/apitype"
	"github.com/hearth-sandbox/hearth/internal/lib/fault"
	"github.com/hearth-sandbox/hearth/internal/model"
	"github.com/hearth-sandbox/hearth/internal/node/pgtest"
)

func addRoomyHost(t *testing.T, db pgtest.DB, name string, features ...string) {
	h := model.Host{ID: name, Runtime: "gvisor", MemoryMiB: 1024, FreeMiB: 1024}
	h.CPUFeatures = features
	require.NoError(t, addHost(t, db, name, 0, false).Heartbeat(t.Context(), h, time.Hour))
}

func TestAStartThatHangsIsNotCalledALackOfRoom(t *testing.T) {
	db := pgtest.New(t)
	addRoomyHost(t, db, "a")
	p := newPlacerWith(t, db, Config{AckTimeout: 50 * time.Millisecond, StartTimeout: time.Second})

	_, err := p.Create(t.Context(), newClaim())
	require.EqualError(t, err, "host a did not start the sandbox: it took longer than --start-timeout")
	_, err = p.Create(t.Context(), newClaim())
	require.EqualError(t, err, "host a has stopped answering")
}

func TestASnapshotThatFitsNoHostIsNotCalledALackOfRoom(t *testing.T) {
	db := pgtest.New(t)
	addRoomyHost(t, db, "other", "avx2")
	db.SQL(t, `
		INSERT INTO builds (id, tenant, kind, status, error, names, sandbox, host, shared, runtime, cpu_features,
			vcpus, memory_mib, disk_mib, stored_bytes, artifacts, setup)
		VALUES ('saved', '', 'snapshot', 'ready', '', '{}', '', 'gone', true, 'gvisor', '{avx2,avx512f}',
			1, 128, 64, 0, '{}', '{}')`)
	claim := newClaim()
	claim.Sandbox.StartPoint = "saved"

	_, err := newPlacer(t, db, time.Minute).Create(t.Context(), claim)
	assert.True(t, fault.Is(err, apitype.CodeSnapshotUnusable))
	assert.ErrorContains(t, err, "on host other, it needs CPU features that the host lacks: avx512f.")
}
