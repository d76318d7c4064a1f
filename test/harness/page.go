package harness

import (
	"context"
	"encoding/json"
	"testing"

	"github.com/coder/websocket"
	"github.com/coder/websocket/wsjson"
	"github.com/stretchr/testify/require"

	"github.com/hearth-sandbox/hearth/client"
)

// Page is the first tab of a sandbox's browser, over the DevTools protocol.
type Page struct {
	t       *testing.T
	conn    *websocket.Conn
	session string
	calls   int
}

// Params are those of a call.
type Params = map[string]any

func (b Box) Page() *Page {
	link := Must(b.Node.OpenBrowser(ctx, b.ID, client.BrowserRequest{}))(b.T)
	conn, _, err := websocket.Dial(ctx, link.CDPURL, nil) //nolint:bodyclose // Dial closes it
	require.NoError(b.T, err)
	conn.SetReadLimit(-1)
	b.T.Cleanup(func() { _ = conn.CloseNow() })
	p := &Page{t: b.T, conn: conn}
	var targets struct{ TargetInfos []struct{ TargetID string } }
	Eventually(b.T, "the browser has a page", func() bool {
		p.Call("Target.getTargets", Params{"filter": []Params{{"type": "page"}}}, &targets)
		return len(targets.TargetInfos) > 0
	})
	var attached struct{ SessionID string }
	p.Call("Target.attachToTarget", Params{"targetId": targets.TargetInfos[0].TargetID, "flatten": true}, &attached)
	p.session = attached.SessionID
	return p
}

// Call skips the events that come before its reply.
func (p *Page) Call(method string, params Params, result any) {
	p.t.Helper()
	ctx, cancel := context.WithTimeout(ctx, Patience)
	defer cancel()
	p.calls++
	call := Params{"id": p.calls, "method": method, "params": params}
	if p.session != "" {
		call["sessionId"] = p.session
	}
	require.NoError(p.t, wsjson.Write(ctx, p.conn, call))
	var reply struct {
		ID            int
		Result, Error json.RawMessage
	}
	for reply.ID != p.calls {
		require.NoError(p.t, wsjson.Read(ctx, p.conn, &reply), method)
	}
	require.Empty(p.t, string(reply.Error), method)
	if result != nil {
		require.NoError(p.t, json.Unmarshal(reply.Result, result))
	}
}

// Eval returns an expression's value as text, and waits for a promise.
func (p *Page) Eval(expression string) string {
	p.t.Helper()
	var reply struct {
		Result           struct{ Value string }
		ExceptionDetails json.RawMessage
	}
	params := Params{"expression": "(async () => String(await (" + expression + ")))()", "awaitPromise": true}
	p.Call("Runtime.evaluate", params, &reply)
	require.Empty(p.t, string(reply.ExceptionDetails))
	return reply.Result.Value
}

// Open returns once the page has loaded.
func (p *Page) Open(url string) {
	p.t.Helper()
	var reply struct{ ErrorText string }
	p.Call("Page.navigate", Params{"url": url}, &reply)
	require.Empty(p.t, reply.ErrorText)
	p.Eval(`document.readyState == "complete" || new Promise((done) => addEventListener("load", done))`)
}
