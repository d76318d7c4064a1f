package harness

import (
	"cmp"
	"io"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/hearth-sandbox/hearth/apitype"
	"github.com/hearth-sandbox/hearth/client"
)

// Box is a sandbox that the test deletes when it ends.
type Box struct {
	*client.Sandbox
	T    *testing.T
	Node *Node
}

func (n *Node) NewBox(t *testing.T, req client.CreateRequest) Box {
	t.Helper()
	req.TimeoutSeconds = cmp.Or(req.TimeoutSeconds, new(3600))
	return n.Own(t, Must(n.Create(ctx, req))(t))
}

func (n *Node) Own(t *testing.T, sb *client.Sandbox) Box {
	t.Cleanup(func() { _ = n.Delete(ctx, sb.ID) })
	return Box{sb, t, n}
}

func NewBox(t *testing.T) Box {
	t.Helper()
	return Shared.NewBox(t, client.CreateRequest{})
}

func (b Box) With(t *testing.T) Box { return Box{b.Sandbox, t, b.Node} }

func (b Box) Run(req client.CommandRequest) *client.CommandResult {
	b.T.Helper()
	req.TimeoutSeconds = cmp.Or(req.TimeoutSeconds, 2*Patience.Seconds())
	return Must(b.Node.Run(ctx, b.ID, req))(b.T)
}

// Sh runs a script that must succeed, and returns its output without surrounding space.
func (b Box) Sh(script string) string {
	b.T.Helper()
	result := b.Run(client.CommandRequest{Shell: script})
	require.Zero(b.T, *result.ExitCode, "%s\nstdout: %s\nstderr: %s", script, result.Stdout, result.Stderr)
	return strings.TrimSpace(result.Stdout)
}

func (b Box) Background(script string) string {
	b.T.Helper()
	return Must(b.Node.Run(ctx, b.ID, client.CommandRequest{Shell: script, Background: true}))(b.T).ID
}

func (b Box) File(path string) client.FileRef { return client.FileRef{Sandbox: b.ID, Path: path} }

func (b Box) CurrentState() string { return Must(b.Node.Get(ctx, b.ID))(b.T).State }

// ReadUntil consumes a stream until its output contains want.
func ReadUntil(t *testing.T, s *client.Stream, want string) string {
	t.Helper()
	var seen string
	for !strings.Contains(seen, want) {
		out, err := s.Next()
		require.NoError(t, err, "waiting for %q in %q", want, seen)
		seen += string(out.Data)
	}
	return seen
}

func (b Box) Start(req client.CommandRequest) *client.Stream {
	b.T.Helper()
	req.TimeoutSeconds = cmp.Or(req.TimeoutSeconds, 5*Patience.Seconds())
	s := Must(b.Node.Start(ctx, b.ID, req))(b.T)
	b.T.Cleanup(s.Close)
	return s
}

func (b Box) Write(path, content string) *client.File {
	b.T.Helper()
	return Must(b.Node.WriteFile(ctx, b.File(path), strings.NewReader(content), ""))(b.T)
}

func (b Box) Read(path string) string {
	b.T.Helper()
	body := Must(b.Node.ReadFile(ctx, b.File(path)))(b.T)
	defer body.Close()
	return string(Must(io.ReadAll(body))(b.T))
}

func (b Box) AwaitDeletion() string {
	b.T.Helper()
	var err error
	Eventually(b.T, "it has been deleted", func() bool {
		err = ErrorOf(b.Node.Get(ctx, b.ID))
		return err != nil
	})
	return Refused(b.T, apitype.CodeSandboxNotFound, err)
}
