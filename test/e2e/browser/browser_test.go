//go:build browser

package browser

import (
	"fmt"
	"net/http"
	"net/url"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/hearth-sandbox/hearth/client"
	. "github.com/hearth-sandbox/hearth/test/harness"
)

const randomPage = `<iframe srcdoc="a frame"></iframe><script>
	const kept = Math.random
	const worker = new Worker(URL.createObjectURL(new Blob(["onmessage = () => postMessage(Math.random())"])))
	const fromWorker = () => new Promise((done) => { worker.onmessage = (e) => done(e.data); worker.postMessage(0) })
	const draw = async () => [kept(), frames[0].Math.random(), await fromWorker(), crypto.randomUUID()]
</script>`

func TestAForkKeepsItsPageAndDrawsItsOwnNumbers(t *testing.T) {
	b := visiting(t, "browser", randomPage)
	page := b.Page()
	page.Open("https://" + site)
	seen := map[string]bool{}
	requireNew := func(what, numbers string) {
		for i, number := range strings.Split(numbers, ",") {
			require.False(t, seen[number], "%s repeats its number %d: %s", what, i, number)
			seen[number] = true
		}
	}
	requireNew("the source", page.Eval("draw()"))
	page.Eval(`document.title = "typed before the fork"`)
	for _, sb := range Must(Shared.Fork(ctx, b.ID, client.ForkRequest{Count: new(2)}))(t).Sandboxes {
		clone := Shared.Own(t, &sb).Page()
		assert.Equal(t, "typed before the fork", clone.Eval("document.title"))
		requireNew("a fork", clone.Eval("draw()"))
		clone.Open("https://" + site + "/next")
		requireNew("a fork's next page", clone.Eval("draw()"))
		require.NoError(t, Shared.Delete(ctx, sb.ID))
	}
	requireNew("the source", b.Page().Eval("draw()"))
	for range 2 {
		fresh := Shared.NewBox(t, client.CreateRequest{Template: "browser", Size: b.Size})
		requireNew("a new sandbox", fresh.Page().Eval("Math.random()"))
		require.NoError(t, Shared.Delete(ctx, fresh.ID))
	}
	mean := b.Page().Eval("(Array.from({length: 1e5}, Math.random).reduce((a, b) => a + b) / 1e5).toFixed(1)")
	assert.Equal(t, "0.5", mean)
	assertOnlyVisited(b)
}

func TestALinkOutlastsItsBrowser(t *testing.T) {
	b := visiting(t, "browser", "<title>open</title>")
	b.Page().Open("https://" + site)
	b.Suspend()
	b.Resume()
	b.Sh("! pkill -f 'pytho[n]'")
	assert.Equal(t, "open", b.Page().Eval("document.title"))
	b.Sh("pkill -9 chromium")
	assert.Equal(t, "about:blank", b.Page().Eval("location"))
	assert.Contains(t, Refused(t, "conflict", ErrorOf(Shared.Screenshot(ctx, b.ID))), "use the template desktop")
}

func TestOnlyItsLinkOpensABrowser(t *testing.T) {
	b := Shared.NewBox(t, client.CreateRequest{Template: "browser", Ports: client.Ports{Public: true}})
	link := Must(url.Parse(Must(Shared.OpenBrowser(ctx, b.ID, client.BrowserRequest{}))(t).CDPURL))(t)
	status := func(path string, headers ...string) int {
		status, _, _ := Shared.Raw(t, "GET", path, "", headers...)
		return status
	}
	plain := NewBox(t)
	assert.Equal(t, http.StatusBadRequest, status(link.RequestURI()), "it is no page")
	assert.Equal(t, http.StatusForbidden, status(link.Path))
	assert.Equal(t, http.StatusForbidden, status(link.RequestURI()+"0"))
	assert.Equal(t, http.StatusForbidden, status("/browser/"+plain.ID+"?"+link.RawQuery))
	toPort := func(port int, more ...string) int {
		return status("/json/version", append(more, "X-Hearth-Sandbox", b.ID, "X-Hearth-Port", fmt.Sprint(port))...)
	}
	assert.Equal(t, http.StatusOK, toPort(49222, "X-Hearth-Traffic-Token", b.TrafficToken))
	assert.Equal(t, http.StatusForbidden, toPort(49222), "although the ports are public")
	assert.Equal(t, http.StatusBadGateway, toPort(49223))

	_, err := Shared.OpenBrowser(ctx, plain.ID, client.BrowserRequest{})
	assert.Contains(t, Refused(t, "conflict", err), "from the template browser")
	plain.Background(`python3 -c 'import socket
server = socket.create_server(("", 49223))
while True:
    with server.accept()[0] as c: c.recv(999); c.sendall(b"{\"path\": \"/ HTTP/1.1\"}\n<script>")'`)
	Eventually(t, "a guest's own server is not believed", func() bool {
		_, err := Shared.OpenBrowser(ctx, plain.ID, client.BrowserRequest{})
		return strings.Contains(fmt.Sprint(err), "gave no reply")
	})
	Refused(t, "guest_unreachable", ErrorOf(Shared.Screenshot(ctx, plain.ID)))
}
