package sandboxes

import (
	"context"
	"io"
	"net"
	"os"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/hearth-sandbox/hearth/client"
	. "github.com/hearth-sandbox/hearth/test/harness"
)

// slowLink leads to the shared node, and keeps the first reply until it is released.
type slowLink struct {
	url            string
	held, released chan struct{}
	first          sync.Once
}

func startSlowLink(t *testing.T) *slowLink {
	listener := Must(net.Listen("tcp", "127.0.0.1:0"))(t)
	t.Cleanup(func() { _ = listener.Close() })
	link := &slowLink{url: "http://" + listener.Addr().String(), held: make(chan struct{})}
	link.released = make(chan struct{})
	go func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			go link.carry(conn)
		}
	}()
	return link
}

func (l *slowLink) carry(conn net.Conn) {
	defer conn.Close()
	node, err := net.Dial("tcp", strings.TrimPrefix(Shared.URL, "http://"))
	if err != nil {
		return
	}
	defer node.Close()
	go func() {
		_, _ = io.Copy(node, conn)
		_ = node.(*net.TCPConn).CloseWrite()
	}()
	start, _ := io.ReadAll(io.LimitReader(node, 1))
	l.first.Do(func() {
		close(l.held)
		<-l.released
	})
	_, _ = conn.Write(start)
	_, _ = io.Copy(conn, node)
}

func (l *slowLink) awaitReply(t *testing.T) {
	select {
	case <-l.held:
	case <-time.After(Patience):
		require.FailNow(t, "the node has not answered")
	}
}

// assertNothingIsLeft expects only b, with no command running and no snapshot.
func assertNothingIsLeft(t *testing.T, b Box) {
	Eventually(t, "no other sandbox is left", func() bool { return Shared.RunCLI(t, "ls", "-q") == b.ID+"\n" })
	assert.Empty(t, Must(Shared.Snapshots(ctx, b.ID, ""))(t).Snapshots)
	assert.Empty(t, Must(Shared.Webhooks(ctx))(t).Webhooks)
	assert.NotContains(t, Shared.RunCLI(t, "key", "ls"), "cancelled")
	assert.Empty(t, Must(Shared.Builds(ctx, "building", ""))(t).Builds)
	Eventually(t, "no command runs", func() bool { return b.Sh("pgrep -x sleep || true") == "" })
}

func TestACancelledCallLeavesNothing(t *testing.T) {
	b := NewBox(t)
	sleep := client.CommandRequest{Argv: []string{"sleep", "901"}}
	for name, call := range map[string]func(context.Context, *client.Client) error{
		"Create": func(ctx context.Context, c *client.Client) error {
			return ErrorOf(c.Create(ctx, client.CreateRequest{}))
		},
		"CreateBatch": func(ctx context.Context, c *client.Client) error {
			return ErrorOf(c.CreateBatch(ctx, client.BatchRequest{Count: 2}))
		},
		"CreateAndStart": func(ctx context.Context, c *client.Client) error {
			return ErrorOf(c.CreateAndStart(ctx, client.CreateRequest{Command: &sleep}))
		},
		"Fork": func(ctx context.Context, c *client.Client) error {
			return ErrorOf(c.Fork(ctx, b.ID, client.ForkRequest{}))
		},
		"CreateSnapshot": func(ctx context.Context, c *client.Client) error {
			return ErrorOf(c.CreateSnapshot(ctx, b.ID, client.SnapshotRequest{}))
		},
		"Start": func(ctx context.Context, c *client.Client) error { return ErrorOf(c.Start(ctx, b.ID, sleep)) },
		"Run": func(ctx context.Context, c *client.Client) error {
			return ErrorOf(c.Run(ctx, b.ID, client.CommandRequest{Argv: sleep.Argv, Background: true}))
		},
		"StartBuild": func(ctx context.Context, c *client.Client) error {
			endless := client.BuildRequest{Name: "cancelled", Dockerfile: "FROM base\nRUN sleep 902"}
			return ErrorOf(c.StartBuild(ctx, endless))
		},
		"CreateKey": func(ctx context.Context, c *client.Client) error {
			return ErrorOf(c.CreateKey(ctx, client.KeyRequest{Name: "cancelled", Role: "viewer"}))
		},
		"CreateWebhook": func(ctx context.Context, c *client.Client) error {
			return ErrorOf(c.CreateWebhook(ctx, client.WebhookRequest{URL: "https://hook.cdn.test/"}))
		},
	} {
		t.Run(name, func(t *testing.T) {
			link := startSlowLink(t)
			c := Must(client.New(link.url, Shared.APIKey))(t)
			cancellable, cancel := context.WithCancel(ctx)
			defer cancel()
			failure := make(chan error, 1)
			go func() { failure <- call(cancellable, c) }()
			link.awaitReply(t)
			cancel()
			assert.ErrorIs(t, <-failure, context.Canceled)
			close(link.released)
			c.Close()
			assertNothingIsLeft(t, b)
		})
		require.False(t, t.Failed(), "what is left would fail the other cases")
	}
}

func TestACancelledRunKillsItsCommand(t *testing.T) {
	b := NewBox(t)
	cancellable, cancel := context.WithCancel(ctx)
	defer cancel()
	var wg sync.WaitGroup
	wg.Go(func() {
		_, err := Shared.Run(cancellable, b.ID, client.CommandRequest{Argv: []string{"sleep", "901"}})
		assert.ErrorIs(t, err, context.Canceled)
	})
	Eventually(t, "it runs", func() bool { return b.Sh("pgrep -x sleep || true") != "" })
	cancel()
	wg.Wait()
	assertNothingIsLeft(t, b)
}

func TestAnInterruptedCLILeavesNothing(t *testing.T) {
	b := NewBox(t)
	for _, line := range []string{
		"create", "create --count 2", "run sleep 901", "fork ID", "snapshot create ID",
		"exec ID sleep 901", "exec -d ID sleep 901",
	} {
		t.Run(line, func(t *testing.T) {
			link := startSlowLink(t)
			cmd := Shared.CLI(strings.Fields(strings.ReplaceAll(line, "ID", b.ID))...)
			cmd.Env = append(cmd.Environ(), "HEARTH_URL="+link.url, "HEARTH_API_KEY="+Shared.APIKey)
			require.NoError(t, cmd.Start())
			link.awaitReply(t)
			require.NoError(t, cmd.Process.Signal(os.Interrupt))
			time.Sleep(Deadline(300*time.Millisecond, 3*time.Second)) // nothing shows that it has seen the signal
			close(link.released)
			assert.EqualError(t, cmd.Wait(), "exit status 130")
			assertNothingIsLeft(t, b)
		})
		require.False(t, t.Failed(), "what is left would fail the other cases")
	}
}
