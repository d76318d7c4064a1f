package cluster

import (
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/hearth-sandbox/hearth/client"
	. "github.com/hearth-sandbox/hearth/test/harness"
)

func TestAProjectLeavesADrainedHostTogether(t *testing.T) {
	const services = `
services:
  main: {image: base, command: sleep 3600}
  web:
    image: base
    command: python3 -m http.server 8000 -d /etc
    healthcheck: {test: curl -sI localhost:8000, retries: 300}
`
	dir := t.TempDir()
	require.NoError(t, os.WriteFile(dir+"/compose.yaml", []byte(services), 0o644))
	f := StartJoinedFleet(t, Shared)
	first := f.Join()
	id := strings.TrimSpace(f.API.RunCLI(t, "compose", "up", dir, "--timeout=1h", "--wait-timeout=1h"))
	project := Must(f.API.Project(ctx, id))(t)
	main, web := f.API.Own(t, new(project.Services["main"])), f.API.Own(t, new(project.Services["web"]))
	second := f.Join()

	Must(f.API.Pause(ctx, web.ID))(t)
	assert.Len(t, f.Drain(first).Failed, 2)
	assert.Equal(t, []string{"running", "paused"}, []string{main.CurrentState(), web.CurrentState()})
	Must(f.API.Resume(ctx, web.ID, client.ResumeRequest{}))(t)

	first.RunCLI(t, "down")
	awaitRunningOn(main, second)
	awaitRunningOn(web, second)
	assert.Contains(t, main.Curl("http://web:8000/passwd"), "root")
}
