//go:build compat

package compat

import (
	"io"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/hearth-sandbox/hearth/apitype"
	"github.com/hearth-sandbox/hearth/client"
	. "github.com/hearth-sandbox/hearth/test/harness"
)

// checkIDs rolls back a sandbox that has the release's agent, which numbers its commands from the snapshot again.
func (u *upgrade) checkIDs(t *testing.T) {
	c, sandbox := u.tenant, u.inSnapshot.sandbox
	ids := map[string]bool{}
	for range 2 {
		Must(c.Rollback(ctx, sandbox, "saved"))(t)
		u.inSnapshot.in(sandbox).requireAlive(t, c) // by the id that the release gave out
		stream := Must(c.Start(ctx, sandbox, client.CommandRequest{Shell: "read -r _", OpenStdin: true}))(t)
		ids[stream.Command.ID] = true

		Must(c.Rollback(ctx, sandbox, "saved"))(t)
		_, err := stream.Copy(io.Discard, io.Discard)
		stream.Close()
		assert.True(t, client.IsCode(err, apitype.CodeInterrupted), "the open call ended with %v", err)
	}
	assert.Len(t, ids, 2)
}
