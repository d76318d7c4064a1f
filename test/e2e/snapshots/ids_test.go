package snapshots

import (
	"encoding/json"
	"io"
	"net/http"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/hearth-sandbox/hearth/apitype"
	"github.com/hearth-sandbox/hearth/client"
	. "github.com/hearth-sandbox/hearth/test/harness"
)

func TestACallThatIsOpenAcrossARollbackIsInterrupted(t *testing.T) {
	b := NewBox(t)
	before := Must(b.SnapshotAs(""))(t)
	old := b.Run(client.CommandRequest{Shell: "echo old"})
	after := Must(b.SnapshotAs(""))(t)
	b.RollBack(before)
	open := b.Start(client.CommandRequest{Shell: "sleep 600; exit 7"})
	assert.NotEqual(t, old.ID, open.Command.ID)
	Refused(t, apitype.CodeCommandNotFound, Shared.Signal(ctx, b.ID, old.ID, "SIGKILL"))

	b.RollBack(after)
	assert.Contains(t, Refused(t, apitype.CodeInterrupted, ErrorOf(open.Copy(io.Discard, io.Discard))), "rollback")
	Refused(t, apitype.CodeCommandNotFound, ErrorOf(Shared.Attach(ctx, b.ID, open.Command.ID, nil)))
	again := Must(Shared.Attach(ctx, b.ID, old.ID, nil))(t)
	defer again.Close()
	assert.Equal(t, "old\n", string(Must(again.Next())(t).Data))

	var recorded []string
	for _, entry := range Must(Shared.History(ctx, b.ID, ""))(t).Entries {
		recorded = append(recorded, entry.CommandID)
	}
	assert.Subset(t, recorded, []string{old.ID, open.Command.ID})
}

// watchers makes one of the calls with which E2B's SDKs watch a folder.
func watchers(b Box, method, body string) (int, string) {
	b.T.Helper()
	var connected struct{ EnvdAccessToken string }
	_, _, reply := b.Node.Raw(b.T, "POST", "/sandboxes/"+b.ID+"/connect", "{}", "X-API-Key", b.Node.APIKey)
	require.NoError(b.T, json.Unmarshal([]byte(reply), &connected))
	status, _, reply := b.Node.Raw(b.T, "POST", "/filesystem.Filesystem/"+method, body,
		"Content-Type", "application/json",
		"Authorization", "", "E2b-Sandbox-Id", b.ID, "X-Access-Token", connected.EnvdAccessToken)
	return status, reply
}

func TestNoIDOrEventNumberIsUsedTwice(t *testing.T) {
	b := NewBox(t)
	used := map[any]bool{}
	use := func(id any) {
		t.Helper()
		require.False(t, used[id], "%v is used twice", id)
		used[id] = true
	}
	watcher := ""
	useNewIDs := func() {
		t.Helper()
		use(b.Run(client.CommandRequest{Shell: "true"}).ID)
		status, reply := watchers(b, "CreateWatcher", `{"path": "/tmp"}`)
		require.Equal(t, http.StatusOK, status, reply)
		use(reply)
		watcher = reply
	}
	watcherWorks := func() bool {
		status, _ := watchers(b, "GetWatcherEvents", watcher)
		return status == http.StatusOK
	}
	cat := Must(Shared.Run(ctx, b.ID, client.CommandRequest{Shell: "cat", OpenStdin: true, Background: true}))(t).ID
	// echo has that command write a word, and returns the number of its event.
	echo := func(word string, after *uint64) *uint64 {
		t.Helper()
		stream := Must(Shared.Attach(ctx, b.ID, cat, after))(t)
		defer stream.Close()
		require.NoError(t, Shared.Input(ctx, b.ID, cat, strings.NewReader(word), false))
		out := Must(stream.Next())(t)
		require.Equal(t, word, string(out.Data))
		use(out.Seq)
		return &out.Seq
	}
	saved := Must(b.SnapshotAs(""))(t)
	useNewIDs()
	last := echo("undone", nil)

	b.RollBack(saved)
	Refused(t, apitype.CodeInterrupted, ErrorOf(Shared.Attach(ctx, b.ID, cat, last)))
	assert.False(t, watcherWorks())
	useNewIDs()
	last = echo("after a rollback", nil)

	Must(Shared.Suspend(ctx, b.ID))(t)
	Must(Shared.Resume(ctx, b.ID, client.ResumeRequest{}))(t)
	Shared.Stop(t, syscall.SIGTERM)
	require.NoError(t, Shared.Launch())
	echo("after a resume and a restart", last)
	assert.True(t, watcherWorks())
	useNewIDs()

	Must(Shared.SuspendWith(ctx, b.ID, client.SuspendRequest{Memory: new(false)}))(t)
	Must(Shared.Resume(ctx, b.ID, client.ResumeRequest{}))(t)
	useNewIDs()
	useNewIDs()
	Refused(t, apitype.CodeCommandNotFound, Shared.Signal(ctx, b.ID, cat, "SIGKILL"))
}
