//go:build clients

package clients

import (
	"regexp"
	"testing"

	"github.com/modelcontextprotocol/go-sdk/mcp"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/hearth-sandbox/hearth/apitype"
	"github.com/hearth-sandbox/hearth/client"
	. "github.com/hearth-sandbox/hearth/test/harness"
)

func TestClientsMCPKeepsAQuietClientsSandbox(t *testing.T) {
	stdio := &mcp.CommandTransport{Command: Shared.CLI("mcp"), TerminateDuration: Patience}
	for name, transport := range map[string]mcp.Transport{"http": overHTTP(Shared.APIKey, ""), "stdio": stdio} {
		t.Run(name, func(t *testing.T) {
			c := connectMCP(t, transport)
			own := Shared.Own(t, Must(Shared.Get(ctx, c.ownSandbox()))(t))
			c.run("echo kept >work")
			copied := Shared.Own(t, &Must(Shared.Fork(ctx, own.ID, client.ForkRequest{}))(t).Sandboxes[0])
			Must(Shared.Suspend(ctx, copied.ID))(t)

			Shared.SQL(t, `UPDATE sandboxes SET timeout = '1 s', expires_at = now() WHERE id = '`+own.ID+`'`)
			Eventually(t, "it is suspended", func() bool { return own.CurrentState() == apitype.StateSuspended })
			Shared.SQL(t, `UPDATE sandboxes SET timeout = '1 h' WHERE id = '`+own.ID+`'`)
			saved := c.use("snapshot", nil)
			require.Contains(t, saved, "Saved")
			require.NoError(t, Shared.DeleteSnapshot(ctx, anID.FindString(saved)))
			assert.Equal(t, "kept\n[exit code 0]", c.run("cat work"))

			Must(Shared.Suspend(ctx, own.ID))(t)
			Shared.SQL(t, `UPDATE sandboxes SET options = options || jsonb_build_object(
					'kept_until', (options->>'kept_until')::timestamptz - interval '8 days')
				WHERE id IN ('`+own.ID+`', '`+copied.ID+`')`)
			assert.Contains(t, own.AwaitDeletion(), "keep_suspended_seconds")
			require.NoError(t, c.Close())
			assert.Equal(t, apitype.StateSuspended, copied.CurrentState(), "a fork is not the session's")
		})
	}
}

func TestClientsMCPLetsALongCommandRunOn(t *testing.T) {
	c := connectMCP(t, overHTTP(Shared.APIKey, ""))
	const long = "until [ -e go ]; do sleep 0.1; done; echo done"
	reply := c.use("run_command", arguments{"command": long, "wait_seconds": 1})
	id := regexp.MustCompile(`still running.* command_id "(.*)"`).FindStringSubmatch(reply)
	require.NotNil(t, id, reply)
	c.run("touch go")
	assert.Equal(t, "done\n[exit code 0]", c.use("run_command", arguments{"command_id": id[1]}))
	assert.Regexp(t, "^error invalid_request", c.use("run_command", arguments{}))
}
