package sandboxes

import (
	"bufio"
	"fmt"
	"io"
	"maps"
	"net"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/hearth-sandbox/hearth/client"
	. "github.com/hearth-sandbox/hearth/test/harness"
)

// verbatim answers a PUT with its body as the whole reply, and any other request with that request's bytes.
// After a reply that ends with dots it serves nothing more until its client leaves.
const verbatim = `exec python3 -Sc '
import re, socket
s = socket.create_server(("127.0.0.1", 8000))
def until_blank(f):
    text = b""
    while (line := f.readline()).strip(): text += line
    return text + line
while True:
    c = s.accept()[0]; f = c.makefile("rb"); head = until_blank(f)
    size = re.search(rb"(?i)content-length: (\d+)", head)
    body = until_blank(f) if b"chunked" in head else f.read(int(size[1]) if size else 0)
    if head.startswith(b"PUT"):
        c.sendall(body)
        if body.endswith(b"..."): f.read()
    elif head: c.sendall(b"HTTP/1.0 200 OK\r\n\r\n" + head + body)
    f.close(); c.close()'`

func crlf(text string) string { return strings.ReplaceAll(text, "\n", "\r\n") }

func TestAPortPassesOnWhatItIsSent(t *testing.T) {
	b := Shared.NewBox(t, client.CreateRequest{Ports: client.Ports{Public: true}})
	b.Background(verbatim)
	b.Sh("until (: >/dev/tcp/127.0.0.1/8000) 2>/dev/null; do sleep 0.1; done")
	host := "Host: 8000-" + b.ID + ".Sandboxes.test\n"
	send := func(t *testing.T, request string) *bufio.Reader {
		conn := Must(net.Dial("tcp", strings.TrimPrefix(Shared.URL, "http://")))(t)
		t.Cleanup(func() { _ = conn.Close() })
		require.NoError(t, conn.SetDeadline(time.Now().Add(Patience)))
		Must(io.WriteString(conn, crlf(request)))(t)
		return bufio.NewReader(conn)
	}
	arrives := func(t *testing.T, request string) string {
		resp := Must(http.ReadResponse(send(t, request), nil))(t) //nolint:bodyclose // its connection is closed
		return string(Must(io.ReadAll(resp.Body))(t))
	}

	t.Run("requests", func(t *testing.T) {
		for _, c := range []struct{ start, headers, body string }{
			{start: "GET /", headers: `Cookie: prefs={"theme":"dark"}; plain=1` + "\n"},
			{start: "GET /", headers: "cookie: q=\"a b\";bare; é=ü;;a=1; a=2\nCookie: second=1\n"},
			{start: "GET /a|b%2Fc/{é}/%7e/../%zz?q=a+b&&c=%zz;d"},
			{start: "GET /only?"},
			{start: "GET //a//b"},
			{start: "OPTIONS *"},
			{start: "GET /", headers: "z-first: 1\nSOAPAction: \"\"\nx_under: 2\nz-first: 3\nUser-Agent: \n"},
			{start: "DELETE /", headers: "Content-Length: 0\n"},
			{start: "GET /", headers: "content-length: 4\nContent-Encoding: gzip\n", body: "body"},
		} {
			head := c.start + " HTTP/1.1\n" + host + c.headers
			assert.Equal(t, crlf(head+"Connection: close\n\n"+c.body), arrives(t, head+"\n"+c.body))
		}
		head := "POST / HTTP/1.1\n" + host + "Trailer: X-Sum\n"
		const chunks = "Transfer-Encoding: chunked\n\n1\na\n0\nX-Sum: 1\n"
		assert.Equal(t, crlf(head+"Connection: close\n"+chunks+"\n"), arrives(t, head+chunks+"X-Hearth-Port: 1\n\n"))
		head = "GET / HTTP/1.1\n" + host + "Connection: Upgrade\nUpgrade: "
		assert.Equal(t, crlf(head+"tcp\n\n"), arrives(t, head+"tcp\n\n"))
		assert.NotContains(t, arrives(t, head+"h2c\n\n"), "h2c", "later requests would keep Hearth's credentials")
		byE2B := "GET //a HTTP/1.1\nHost: api\nE2b-Sandbox-Id: " + b.ID + "\nE2b-Sandbox-Port: 8000\n\n"
		assert.Equal(t, crlf("GET //a HTTP/1.1\nHost: api\nConnection: close\n\n"), arrives(t, byE2B))
	})

	t.Run("replies", func(t *testing.T) {
		answer := func(reply string) *bufio.Reader {
			return send(t, fmt.Sprintf("PUT / HTTP/1.1\n%sContent-Length: %d\n\n%s", host, len(crlf(reply)), reply))
		}
		from := answer("HTTP/1.1 200 OK\rA: 1\nTransfer-Encoding : chunked\nSet-Cookie: hearth_preview=x\n" +
			"Content-Length: 0\n\n")
		resp := Must(http.ReadResponse(from, nil))(t) //nolint:bodyclose // its connection is closed
		assert.NotContains(t, resp.Status, "\r")
		assert.ElementsMatch(t, []string{"Date", "Content-Length"}, slices.Collect(maps.Keys(resp.Header)))

		for _, lines := range [][]string{
			{"HTTP/1.1 299 Fine by me\n", "Content-Length: 2\n", "z: 1\nETag: \"a\"\nz: 2\nPragma: no-cache\n", "\nok"},
			{"HTTP/1.1 200 OK\n", "Content-Length: 0\n", "Set-Cookie: p={\"a\":1}\nSet-Cookie: p=2; Path=/b\n", "\n"},
			{"HTTP/1.1 304 Not Modified\n", "Content-Length: 7\n", "\n"},
			{"HTTP/1.1 200 OK\n", "Transfer-Encoding: chunked\nTrailer: X-Sum\n", "\n2\nok\n0\nX-Sum: 1\n\n"},
			{"HTTP/1.1 200 OK\n", "Content-Length: 99\n", "\nthis much is not held back..."},
		} {
			from := answer(strings.Join(lines, ""))
			assert.Equal(t, crlf(lines[0]), Must(from.ReadString('\n'))(t))
			assert.Regexp(t, "^Date: ", Must(from.ReadString('\n'))(t))
			want := crlf(strings.Join(lines[1:], ""))
			got := make([]byte, len(want))
			Must(io.ReadFull(from, got))(t)
			assert.Equal(t, want, string(got))
		}
	})

	t.Run("previews", func(t *testing.T) {
		Must(Shared.Update(ctx, b.ID, client.UpdateRequest{Ports: &client.Ports{}}))(t)
		preview := Must(Shared.CreatePreview(ctx, b.ID, client.PreviewRequest{Port: 8000}))(t)
		token := Must(url.Parse(preview.URL))(t).RawQuery
		head := "GET / HTTP/1.1\n" + host
		for sent, kept := range map[string]string{
			`p={"a":"b"}; ` + token + `;c="d"`: `Cookie: p={"a":"b"};c="d"` + "\n",
			token + "; bare":                   "Cookie: bare\n",
			token:                              "",
		} {
			assert.Equal(t, crlf(head+kept+"Connection: close\n\n"), arrives(t, head+"Cookie: "+sent+"\n\n"))
		}
		for link, leads := range map[string]string{
			"/a|b%2F?x=%zz&": "/a|b%2F?x=%zz", "//other.test/?": "/.//other.test/", `/\other.test?`: `/./\other.test`,
		} {
			from := send(t, "GET "+link+token+" HTTP/1.1\n"+host+"\n")
			resp := Must(http.ReadResponse(from, nil))(t) //nolint:bodyclose // its connection is closed
			assert.Equal(t, leads, resp.Header.Get("Location"))
		}
	})
}
