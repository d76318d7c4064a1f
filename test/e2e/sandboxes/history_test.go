package sandboxes

import (
	"cmp"
	"fmt"
	"io"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/hearth-sandbox/hearth/apitype"
	"github.com/hearth-sandbox/hearth/client"
	. "github.com/hearth-sandbox/hearth/test/harness"
)

// outcomes lists what the history says of each command line: started, an exit code, or a reason.
func outcomes(b Box) map[string]string {
	all := map[string]string{}
	for _, e := range Must(b.Node.History(ctx, b.ID, ""))(b.T).Entries {
		outcome := "started"
		if e.ExitCode != nil {
			outcome = fmt.Sprint(*e.ExitCode)
		}
		if e.Kind == apitype.HistoryCommand {
			all[e.Command] = strings.TrimSpace(all[e.Command] + " " + cmp.Or(e.Reason, outcome))
		}
	}
	return all
}

func TestTheHistorySaysHowEachCommandEnded(t *testing.T) {
	t.Run("by itself", func(t *testing.T) {
		b := Shared.NewBox(t, client.CreateRequest{Env: map[string]string{"KEY": "sk-from-the-env"}})
		for code, req := range map[string]client.CommandRequest{
			"cannot_start": {Argv: []string{"missing-sk-from-the-env"}},
			"unknown_user": {Shell: "id", User: "ghost"},
		} {
			Refused(t, code, ErrorOf(Shared.Run(ctx, b.ID, req)))
		}
		b.Run(client.CommandRequest{Shell: "sleep 600", TimeoutSeconds: 0.1})
		b.Run(client.CommandRequest{Shell: "kill -9 $$"})
		require.True(t, b.Run(client.CommandRequest{Shell: "tail /dev/zero"}).OutOfMemory)
		logs := Shared.RunCLI(t, "logs", b.ID)
		for _, want := range []string{
			`missing-***  [could not start: "missing-***" is not a program`,
			`ghost$ id  [could not start: the sandbox has no user "ghost"]`,
			"sleep 600  [timed out after", "kill -9 $$  [exit 137 after", "tail /dev/zero  [out of memory after",
		} {
			assert.Contains(t, logs, want)
		}
	})

	t.Run("with its sandbox", func(t *testing.T) {
		b := NewBox(t)
		b.Background("sleep 600")
		open := b.Start(client.CommandRequest{Shell: "sleep 601"})
		unread := Must(Shared.Attach(ctx, b.ID, b.Background("exit 7"), nil))(t)
		require.Equal(t, 7, Must(unread.Copy(io.Discard, io.Discard))(t))
		Must(Shared.Update(ctx, b.ID, client.UpdateRequest{TimeoutSeconds: new(1)}))(t)
		Refused(t, apitype.CodeNotRunning, ErrorOf(open.Copy(io.Discard, io.Discard)))
		Eventually(t, "the open command has an end", func() bool { return outcomes(b)["sleep 601"] != "" })
		assert.Equal(t, map[string]string{
			"sleep 600": "started sandbox_ended", "sleep 601": "started sandbox_ended", "exit 7": "started 7",
		}, outcomes(b))
		assert.Contains(t, Shared.RunCLI(t, "logs", "--follow", b.ID), "sleep 600  [ended with the sandbox after")
	})

	t.Run("on a later machine", func(t *testing.T) {
		const waiting = "until [ -e go ]; do sleep 0.1; done; exit 5"
		b := NewBox(t)
		id := b.Background(waiting)
		b.Background("sleep 600")
		before := b.TakeSnapshot()
		b.Background("sleep 601")
		b.RollBack(before)
		assert.Equal(t,
			map[string]string{waiting: "started", "sleep 600": "started", "sleep 601": "started interrupted"},
			outcomes(b))

		b.Write("go", "")
		require.Equal(t, 5, Must(Must(Shared.Attach(ctx, b.ID, id, nil))(t).Copy(io.Discard, io.Discard))(t))
		assert.Equal(t, "started 5", outcomes(b)[waiting])
		b.Suspend()
		assert.Equal(t, "started", outcomes(b)["sleep 600"], "a resume would let it go on")
		require.NoError(t, Shared.Delete(ctx, b.ID))
		assert.Equal(t, "started sandbox_ended", outcomes(b)["sleep 600"])
	})
}
