package store_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/hearth-sandbox/hearth/internal/lib/ident"
	"github.com/hearth-sandbox/hearth/internal/lifecycle"
	"github.com/hearth-sandbox/hearth/internal/model"
)

func TestAProjectsServicesResumeOnOneHost(t *testing.T) {
	c := newCluster(t)
	roomier := model.Host{ID: "other", Runtime: "gvisor", FreeMiB: 1 << 30, VolumeFolders: []string{"shared"}}
	require.NoError(t, c.Heartbeat(t.Context(), roomier, time.Hour))
	for name, project := range map[string]struct {
		draining     bool
		peer         lifecycle.State
		peerHost     string
		volumeFolder string
		// want is empty if the resume is refused.
		want string
	}{
		"its host is open":              {false, lifecycle.Suspended, "h", "shared", "h"},
		"its host has closed":           {true, lifecycle.Suspended, "h", "shared", "other"},
		"a peer is still there":         {true, lifecycle.Running, "h", "shared", ""},
		"a peer's volume is only there": {true, lifecycle.Suspended, "h", "local", ""},
		"a peer has moved":              {false, lifecycle.Resuming, "other", "shared", "other"},
	} {
		id, service, peer := ident.New(), c.addSandbox(lifecycle.Suspended), c.addSandbox(project.peer)
		options := model.Options{Member: &model.Member{Project: id, Pinned: true, Host: "h"}}
		c.exec(`UPDATE sandboxes SET options = $1 WHERE id IN ($2, $3)`, options, service, peer)
		c.exec(`UPDATE sandboxes SET host = $1 WHERE id = $2`, project.peerHost, peer)
		c.exec(`UPDATE hosts SET draining = $1 WHERE id = 'h'`, project.draining)
		c.exec(`INSERT INTO volumes (id, tenant, name, stored_bytes, project, folder) VALUES ($1, 'a', $1, 1, $1, $2)`,
			id, project.volumeFolder)

		claim := newClaim()
		claim.Resume = service
		_, err := c.Claim(t.Context(), []model.Claim{claim})
		require.NoError(t, err, name)
		var host string
		if row := c.reread(service); row.State == lifecycle.Resuming {
			host = row.Host
		}
		assert.Equal(t, project.want, host, name)
	}
}
