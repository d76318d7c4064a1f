package sandboxes

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/cookiejar"
	"net/url"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/hearth-sandbox/hearth/client"
	. "github.com/hearth-sandbox/hearth/test/harness"
)

// newBrowser keeps cookies and follows redirects, and reaches every host name at the node.
func newBrowser(t *testing.T, n *Node) *http.Client {
	dial := func(ctx context.Context, _, _ string) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, "tcp", strings.TrimPrefix(n.URL, "http://"))
	}
	transport := &http.Transport{DialContext: dial, DisableKeepAlives: true}
	return &http.Client{Jar: Must(cookiejar.New(nil))(t), Transport: transport}
}

func TestAPreviewsTokenNeverReachesTheGuest(t *testing.T) {
	b := NewBox(t)
	b.Background(MirrorServer)
	b.Sh("until echo > /dev/tcp/127.0.0.1/8000; do sleep 0.1; done")
	link := Must(url.Parse(strings.TrimSpace(Shared.RunCLI(t, "preview", b.ID, "8000"))))(t)
	browser := newBrowser(t, Shared)
	visit := func(target string) string {
		resp := Must(browser.Get("http://" + link.Host + target))(t) //nolint:bodyclose // it is closed below
		defer resp.Body.Close()
		return fmt.Sprint(resp.StatusCode, " ", string(Must(io.ReadAll(resp.Body))(t)))
	}
	assert.Contains(t, visit("/app.js"), "403")
	page := visit("/deep/link?a=1&" + link.RawQuery)
	assert.Contains(t, page, "202 GET /deep/link?a=1 HTTP/1.1")
	asset := visit("/deep/app.js")
	assert.Contains(t, asset, "Cookie: a=1; b=2\r\n")
	assert.NotContains(t, page+asset, "hearth_preview")

	life := int(Deadline(2*time.Second, 15*time.Second).Seconds())
	brief := Must(Shared.CreatePreview(ctx, b.ID, client.PreviewRequest{Port: 8000, ExpiresSeconds: &life}))(t)
	_, cookie, _ := strings.Cut(brief.URL, "?")
	conn := Must(net.Dial("tcp", strings.TrimPrefix(Shared.URL, "http://")))(t)
	defer conn.Close()
	require.NoError(t, conn.SetDeadline(time.Now().Add(Patience)))
	Must(fmt.Fprintf(conn, "GET / HTTP/1.1\r\nHost: %[1]s\r\nOrigin: http://%[1]s\r\nCookie: %s\r\n"+
		"Connection: Upgrade\r\nUpgrade: websocket\r\n\r\n", link.Host, cookie))(t)
	from := bufio.NewReader(conn)
	require.Equal(t, 101, Must(http.ReadResponse(from, nil))(t).StatusCode) //nolint:bodyclose // an upgrade has none
	Must(io.WriteString(conn, "echo"))(t)
	assert.Equal(t, "echo", string(Must(io.ReadAll(from))(t)), "the socket ends when the link does")
}

func TestHistoryAndMetricsSayWhatASandboxHasDone(t *testing.T) {
	b := Shared.NewBox(t, client.CreateRequest{
		Env: map[string]string{"TOKEN": "sk-from-the-env"}, Network: new(Allowing("good.cdn.test")),
	})
	b.Run(client.CommandRequest{Shell: "echo sk-from-the-env; exit 3", User: "root"})
	const unread = "sleep 1; exit 7"
	b.Background(unread)
	b.Curl("http://bad.cdn.test")
	b.Sh("head -c 40M /dev/urandom > file")
	spinning := b.Background("while :; do :; done")
	ended := func(command string) *client.HistoryEntry {
		for _, entry := range Must(Shared.History(ctx, b.ID, ""))(t).Entries {
			if entry.Command == command && entry.ExitCode != nil {
				return &entry
			}
		}
		return nil
	}
	Eventually(t, "the end of a command that nobody reads is found", func() bool { return ended(unread) != nil })
	assert.Equal(t, 7, *ended(unread).ExitCode)
	assert.GreaterOrEqual(t, *ended(unread).DurationMS, int64(1000))

	var samples []client.Sample
	Eventually(t, "the host has taken a sample", func() bool {
		samples = Must(Shared.Metrics(ctx, b.ID))(t).Samples
		return len(samples) > 1 && samples[len(samples)-2].DiskBytes >= 40<<20
	})
	assert.Greater(t, samples[len(samples)-2].CPUPercent, 1.0)
	assert.Positive(t, samples[len(samples)-2].MemoryBytes)
	assert.Contains(t, Shared.RunCLI(t, "stats", b.ID), "CPU_PERCENT")

	require.NoError(t, Shared.Signal(ctx, b.ID, spinning, "SIGKILL"))
	require.NoError(t, Shared.Delete(ctx, b.ID))
	logs := Shared.RunCLI(t, "logs", "--follow", b.ID)
	assert.Regexp(t, `(?s)sandbox.create base.*root\$ echo \*\*\*; exit 3  \[exit 3 after .*`+
		`refused \w+ \S*bad.cdn.test.*while :; do :; done  \[started\].*sandbox.delete`, logs)
	assert.NotContains(t, logs, "sk-from")
}
