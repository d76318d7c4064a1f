package sandboxes

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/hearth-sandbox/hearth/client"
	. "github.com/hearth-sandbox/hearth/test/harness"
)

func TestLogsKeepNoCredentials(t *testing.T) {
	const secret = "hunter2"
	asJSON := func(reply any) string { return string(Must(json.Marshal(reply))(t)) }
	b := Shared.NewBox(t, client.CreateRequest{Size: Tiny})
	for _, req := range []client.CommandRequest{
		{Shell: `: https://me:hunter2@host password=hunter2 "Authorization: Bearer hunter2" --token hunter2`},
		{Argv: []string{"true", "--token", secret, "-H", "Authorization: Bearer hunter2", "https://me:hunter2@host"}},
		{Argv: []string{"/bin/bash", "-l", "-c", "printf %s 'username=me\npassword=a hunter2\n\n' | true"}},
		{Shell: "https://me:hunter2@host"}, // the audit log has a command's first word
	} {
		b.Run(req)
	}
	history := Shared.RunCLI(t, "logs", b.ID)
	assert.Contains(t, history, `: https://me:***@host password=*** "Authorization: Bearer ***" --token ***`)
	assert.NotContains(t, history, secret)

	reference := StartRegistry(t).Push(t, "credentials", MarkedImage(t, ""))
	step := "RUN echo https://me:hunter2@host; false --token hunter2"
	req := client.BuildRequest{Name: "credentials", Dockerfile: "FROM " + reference + "\n" + step, Size: Tiny}
	var log strings.Builder
	keep := func(line client.LogLine) { fmt.Fprintln(&log, line.Text) }
	build := Must(Shared.FollowBuild(ctx, Must(Shared.StartBuild(ctx, req))(t).ID, keep))(t)
	assert.Contains(t, log.String(), "\nhttps://me:***@host\n")
	assert.NotContains(t, log.String()+build.Error, secret)

	hook := Must(Shared.CreateWebhook(ctx, client.WebhookRequest{URL: "http://hook.cdn.test/?token=hunter2"}))(t)
	assert.NotContains(t, asJSON(Must(Shared.Webhooks(ctx))(t)), secret)
	assert.NoError(t, Shared.DeleteWebhook(ctx, hook.ID))

	const stored = `SELECT count(*) FROM (
		SELECT line FROM commands UNION SELECT detail FROM audit UNION SELECT text FROM build_logs
		UNION SELECT error FROM builds) logs WHERE line LIKE '%hunter2%'`
	var count int
	Shared.SQL(t, stored, &count)
	assert.Zero(t, count)
}
