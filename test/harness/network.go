package harness

import (
	"compress/gzip"
	"io"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/hearth-sandbox/hearth/client"
	"github.com/hearth-sandbox/hearth/internal/lib/ident"
)

func Allowing(entries ...string) client.Network { return client.Network{Allow: entries} }

// AsRoot returns all that a script run by root prints, whether or not it succeeds.
func (b Box) AsRoot(script string) string {
	b.T.Helper()
	result := b.Run(client.CommandRequest{Shell: script, User: "root"})
	return strings.TrimSpace(result.Stdout + result.Stderr)
}

func (b Box) Curl(args string) string {
	b.T.Helper()
	return b.AsRoot("curl -sS " + args)
}

const GoodReply = "good.cdn.test at " + CDNIP

// MirrorServer answers with the request that it was sent, and after an upgrade echoes.
const MirrorServer = `exec python3 -Sc '
import socket
s = socket.create_server(("127.0.0.1", 8000))
while True:
    c = s.accept()[0]; f = c.makefile("rb"); head = b""
    while (line := f.readline()).strip(): head += line
    if b"websocket" in head:
        c.sendall(b"HTTP/1.1 101 OK\r\nUpgrade: websocket\r\nConnection: Upgrade\r\n\r\n")
        while data := f.read1(): c.sendall(data)
    elif head:
        size = int(head.split(b"Content-Length: ")[1].split()[0]) if b"Content-Length" in head else 0
        c.sendall(b"HTTP/1.0 202 OK\r\nSet-Cookie: a=1\r\nSet-Cookie: b=2\r\n\r\n"
            + head + b"%d bytes" % len(f.read(size)))
    f.close(); c.close()'`

func WithToken(host, prefix string, methods ...string) client.Credential {
	headers := map[string]string{"authorization": "Bearer ${secret:TOKEN}"}
	return client.Credential{Host: host, PathPrefix: prefix, Methods: methods, Headers: headers}
}

func PutToken(t *testing.T, hosts ...string) string {
	value := "sk-" + ident.New()
	Must(Shared.PutSecret(ctx, "TOKEN", client.SecretRequest{Value: value, Hosts: hosts}))(t)
	t.Cleanup(func() { _ = Shared.DeleteSecret(ctx, "TOKEN") })
	return value
}

func EchoAuthorization(w http.ResponseWriter, r *http.Request) {
	value := r.Header.Get("Authorization")
	switch w.Header().Set("X-Echo", value); r.URL.Path {
	case "/v1/redirect":
		http.Redirect(w, r, "https://other.cdn.test/v1/landing", http.StatusTemporaryRedirect)
	case "/v1/gzip":
		w.Header().Set("Content-Encoding", "gzip")
		z := gzip.NewWriter(w)
		_, _ = io.WriteString(z, value)
		_ = z.Close()
	case "/v1/brotli":
		w.Header().Set("Content-Encoding", "br")
		_, _ = io.WriteString(w, value)
	case "/v1/drip":
		w.WriteHeader(http.StatusEarlyHints)
		for i := range value {
			_, _ = io.WriteString(w, value[i:i+1])
			_ = http.NewResponseController(w).Flush()
			time.Sleep(2 * time.Millisecond)
		}
		w.Header().Set(http.TrailerPrefix+"X-Last", value)
	default:
		_, _ = io.WriteString(w, "["+value+"]")
	}
}
