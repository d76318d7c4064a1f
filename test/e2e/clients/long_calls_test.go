//go:build clients

package clients

import (
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/hearth-sandbox/hearth/client"
	. "github.com/hearth-sandbox/hearth/test/harness"
)

// impatient fails a read that has waited for limit.
type impatient struct {
	net.Conn
	limit time.Duration
}

func (c impatient) Read(p []byte) (int, error) {
	_ = c.SetReadDeadline(time.Now().Add(c.limit))
	return c.Conn.Read(p)
}

// startBalancer returns the URL of a way to the shared node that cuts a connection when the node is silent for limit.
func startBalancer(t *testing.T, limit time.Duration) string {
	listener := Must(net.Listen("tcp", "127.0.0.1:0"))(t)
	t.Cleanup(func() { _ = listener.Close() })
	forward := func(from net.Conn) {
		defer from.Close()
		to, err := net.Dial("tcp", strings.TrimPrefix(Shared.URL, "http://"))
		if err != nil {
			return
		}
		defer to.Close()
		go io.Copy(to, from) //nolint:errcheck // the other direction ends it
		_, _ = io.Copy(from, impatient{to, limit})
	}
	go func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			go forward(conn)
		}
	}()
	return "http://" + listener.Addr().String()
}

func TestClientsMCPOutlastsABalancersIdleLimit(t *testing.T) {
	t.Parallel()
	b := NewBox(t)
	c := connectMCP(t, &mcp.StreamableClientTransport{
		Endpoint:   startBalancer(t, 12*time.Second) + "/mcp",
		HTTPClient: &http.Client{Transport: withKey(Shared.APIKey)},
	})
	in := arguments{"sandbox": b.ID, "command": "sleep 14; echo done", "timeout_seconds": 600}
	assert.Equal(t, "done\n[exit code 0]", c.use("run_command", in))
}

func TestClientsAJSONCommandOutlastsABalancersIdleLimit(t *testing.T) {
	t.Parallel()
	const idleLimit = time.Minute
	b, doomed := NewBox(t), NewBox(t)
	balanced := Must(client.New(startBalancer(t, idleLimit), Shared.APIKey))(t)
	defer balanced.Close()
	failure := make(chan error, 1)
	go func() { failure <- ErrorOf(balanced.Run(ctx, doomed.ID, client.CommandRequest{Shell: "sleep 600"})) }()
	result := Must(balanced.Run(ctx, b.ID, client.CommandRequest{Shell: "sleep 62; echo done"}))(t)
	assert.Equal(t, "done\n", result.Stdout)

	require.NoError(t, Shared.Delete(ctx, doomed.ID))
	var late *client.Error
	require.ErrorAs(t, <-failure, &late)
	assert.NotEqual(t, "http", late.Code, "it keeps the API's code")
}

func TestClientsMCPIsCancelledOnlyByACancellation(t *testing.T) {
	b := NewBox(t)
	other := StartNode(t, "api", "--database-url="+Shared.DatabaseURL(t))
	const session, anothers = "aaaaaaaaaaaaaaaaaaaa", "bbbbbbbbbbbbbbbbbbbb"
	post := func(ctx context.Context, n *Node, session, message string) (string, error) {
		req, _ := http.NewRequestWithContext(ctx, http.MethodPost, n.URL+"/mcp", strings.NewReader(message))
		req.Header.Set("Content-Type", "application/json")
		req.Header.Set("Accept", "application/json, text/event-stream")
		req.Header.Set("Mcp-Session-Id", session)
		resp, err := withKey(Shared.APIKey).RoundTrip(req)
		if err != nil {
			return "", err
		}
		defer resp.Body.Close()
		text, err := io.ReadAll(resp.Body)
		return string(text), err
	}
	isRunning := func(id int) bool { return b.Sh(fmt.Sprintf("pgrep -xf 'sleep 90%d' || true", id)) != "" }
	start := func(ctx context.Context, id int) <-chan string {
		reply := make(chan string, 1)
		go func() {
			text, _ := post(ctx, Shared, session, fmt.Sprintf(`{"jsonrpc": "2.0", "id": %d, "method": "tools/call",
				"params": {"name": "run_command", "arguments":
				{"sandbox": %q, "command": "exec sleep 90%[1]d", "timeout_seconds": 600}}}`, id, b.ID))
			reply <- text
		}()
		Eventually(t, "the command starts", func() bool { return isRunning(id) })
		return reply
	}
	cancel := func(session string, id int) {
		const format = `{"jsonrpc": "2.0", "method": "notifications/cancelled", "params": {"requestId": %d}}`
		require.Empty(t, Must(post(ctx, other, session, fmt.Sprintf(format, id)))(t))
	}

	connected, hangUp := context.WithCancel(ctx)
	start(connected, 1)
	hangUp()
	cancel(anothers, 1)
	reply := start(ctx, 2)
	time.Sleep(time.Second) // for the node to notice that its client has gone
	cancel(session, 2)
	Eventually(t, "a cancellation through another node kills it", func() bool { return !isRunning(2) })
	assert.NotContains(t, <-reply, "jsonrpc", "a cancelled call gets no response")
	require.True(t, isRunning(1), "neither hanging up nor another session cancels a call")
	cancel(session, 1)
	Eventually(t, "it can still be cancelled", func() bool { return !isRunning(1) })
}
