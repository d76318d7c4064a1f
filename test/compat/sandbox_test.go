//go:build compat

package compat

import (
	"bytes"
	"context"
	"fmt"
	"strings"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/stretchr/testify/require"

	"github.com/hearth-sandbox/hearth/client"
	. "github.com/hearth-sandbox/hearth/test/harness"
)

// api is a client with shorthands for calls that must succeed.
type api struct{ *Node }

func (c api) create(t *testing.T, req client.CreateRequest) *client.Sandbox {
	t.Helper()
	req.TimeoutSeconds = new(3600)
	return Must(c.Create(ctx, req))(t)
}

func (c api) state(t *testing.T, sandbox string) string {
	t.Helper()
	return Must(c.Get(ctx, sandbox))(t).State
}

func (c api) pause(t *testing.T, sandbox string) {
	t.Helper()
	require.Equal(t, "paused", Must(c.Pause(ctx, sandbox))(t).State)
}

func (c api) suspend(t *testing.T, sandbox string) {
	t.Helper()
	require.Equal(t, "suspended", Must(c.Suspend(ctx, sandbox))(t).State)
}

func (c api) resume(t *testing.T, sandbox string) {
	t.Helper()
	require.Equal(t, "running", Must(c.Resume(ctx, sandbox, client.ResumeRequest{}))(t).State)
}

// sh returns a script's output without surrounding space.
func (c api) sh(t *testing.T, sandbox, script string) string {
	t.Helper()
	return Box{Sandbox: &client.Sandbox{ID: sandbox}, T: t, Node: c.Node}.Sh(script)
}

func (c api) build(t *testing.T, req client.BuildRequest) {
	t.Helper()
	c.awaitBuild(t, Must(c.StartBuild(ctx, req))(t))
}

func (c api) awaitBuild(t *testing.T, started *client.Build) {
	t.Helper()
	var log strings.Builder
	ended := Must(c.FollowBuild(ctx, started.ID, func(line client.LogLine) { fmt.Fprintln(&log, line.Text) }))(t)
	require.Equal(t, "ready", ended.Status, "%s\n%s", ended.Error, &log)
}

// counter is a process in a sandbox that counts the lines of its input. The count is only in its memory,
// so a right answer shows that this very process has lived on.
type counter struct {
	sandbox, command string
	count            int
}

// startCounter also has the process append each count to a file that it holds open.
func startCounter(t *testing.T, c api, sandbox, file string) *counter {
	t.Helper()
	script := `exec 3>>` + file + `; n=0; while read -r _; do n=$((n + 1)); echo $n >&3; echo "count $n"; done`
	started := Must(c.Run(ctx, sandbox, client.CommandRequest{Shell: script, OpenStdin: true, Background: true}))(t)
	p := &counter{sandbox: sandbox, command: started.ID}
	p.requireAlive(t, c)
	return p
}

// requireAlive sends one more line, and reads all that the process has ever printed.
func (p *counter) requireAlive(t *testing.T, c api) {
	t.Helper()
	ctx, cancel := context.WithTimeout(ctx, Patience)
	defer cancel()
	require.NoError(t, c.Input(ctx, p.sandbox, p.command, strings.NewReader("\n"), false))
	p.count++
	var want, got strings.Builder
	for n := range p.count {
		fmt.Fprintln(&want, "count", n+1)
	}
	stream := Must(c.Attach(ctx, p.sandbox, p.command, nil))(t)
	defer stream.Close()
	for got.Len() < want.Len() {
		piece, err := stream.Next()
		require.NoError(t, err, "the process has printed %q", &got)
		got.Write(piece.Data)
	}
	require.Equal(t, want.String(), got.String())
}

// in is the same process in a sandbox that was made from a snapshot.
func (p counter) in(sandbox string) *counter {
	p.sandbox = sandbox
	return &p
}

// busyboxImage is what `docker save` would write for a small image, which even an emulated host packs quickly.
func busyboxImage(t *testing.T) *bytes.Buffer {
	return DockerArchive(t, Image(t, v1.Config{}, Busybox(t)))
}
