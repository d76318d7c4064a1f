package network

import (
	"fmt"
	"net"
	"net/http"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/hearth-sandbox/hearth/client"
	. "github.com/hearth-sandbox/hearth/test/harness"
)

func TestRow19OnlyListedRequestsPass(t *testing.T) {
	git := NewGitServer(t)
	mux := http.NewServeMux()
	mux.Handle("/acme/", git)
	mux.HandleFunc("/", func(w http.ResponseWriter, _ *http.Request) { fmt.Fprintln(w, "served") })
	mux.HandleFunc("/docs/endless", func(w http.ResponseWriter, r *http.Request) {
		fmt.Fprintln(w, "started")
		_ = http.NewResponseController(w).Flush()
		<-r.Context().Done()
	})
	cdn := StartOrigin(t, CDNIP, OriginCA, mux.ServeHTTP)
	ServeTCP(t, CDNIP+":22", func(conn net.Conn) { fmt.Fprintln(conn, "SSH-2.0") })
	fetch := client.RequestRule{
		Host: "git.cdn.test", Methods: []string{"GET", "POST"}, PathPrefix: "/acme/app.git/git-upload-pack",
	}
	docs := client.RequestRule{Host: "git.cdn.test", Methods: []string{"GET"}, PathPrefix: "/docs"}
	policy := client.Network{
		Allow: []string{"*.cdn.test", "*.cdn.test:22"}, Requests: []client.RequestRule{fetch, docs},
	}
	b := Shared.As(t, "reader", "user").NewBox(t, client.CreateRequest{Network: &policy})
	refusals := func(b Box, args string) int { return strings.Count(b.Curl(args), "Hearth refused") }

	t.Run("a fetch, and no push", func(t *testing.T) {
		b := b.With(t)
		assert.Equal(t, "hello", b.Sh("git clone -q https://git.cdn.test/acme/app.git && cat app/README"))
		assert.Contains(t, b.Sh("! git -C app push origin main:work 2>&1"), "no entry in the requests")
		assert.Contains(t, b.Sh("! git clone https://git.cdn.test/acme/other.git 2>&1"), "403")
		assert.Equal(t, []string{"main"}, git.Branches(t))
	})
	t.Run("paths, overrides and upgrades", func(t *testing.T) {
		b := b.With(t)
		cdn.Drain()
		for _, version := range []string{"--http1.1", "--http2"} {
			paths := "docs/a,docs/../x,docs/%2e%2e/x,docs/..%2fx,docs/%252e%252e/x,docsx,docs?%5Fmethod=DELETE,docs/b"
			assert.Equal(t, 6, refusals(b, version+" --path-as-is 'https://git.cdn.test/{"+paths+"}'"))
		}
		assert.Equal(t, 3, refusals(b, "-X DELETE https://git.cdn.test/docs --next http://git.cdn.test/x --next "+
			"--http1.1 -H 'Connection: Upgrade' -H 'Upgrade: websocket' https://git.cdn.test/docs"))
		b.Curl("--http1.1 -H 'X-HTTP-Method-Override: DELETE' -H 'X-Method-Override: DELETE' " +
			"-H 'Connection: Upgrade' -H 'Upgrade: h2c' https://git.cdn.test/docs/c")
		var arrived []string
		for _, r := range cdn.Drain() {
			arrived = append(arrived, r.RequestURI)
			assert.NotRegexp(t, "DELETE|h2c", r.Header)
		}
		assert.Equal(t, []string{"/docs/a", "/docs/b", "/docs/a", "/docs/b", "/docs/c"}, arrived)
	})
	t.Run("what cannot be read is refused", func(t *testing.T) {
		b := b.With(t)
		assert.Contains(t, b.AsRoot("cat </dev/tcp/other.cdn.test/22"), "SSH-2.0")
		assert.NotContains(t, b.AsRoot("echo SSH-2.0-guest | curl -s telnet://git.cdn.test:22"), "SSH-2.0")
	})
	t.Run("a change cuts a request that it refuses", func(t *testing.T) {
		b := b.With(t)
		stream := b.Start(client.CommandRequest{Shell: "curl -sN https://git.cdn.test/docs/endless; echo ended"})
		ReadUntil(t, stream, "started")
		policy.Requests = []client.RequestRule{fetch}
		setNetwork(b, policy)
		ReadUntil(t, stream, "ended")
	})
	t.Run("a ceiling holds against passthrough", func(t *testing.T) {
		b := b.With(t)
		setNetwork(b, client.Network{Passthrough: []string{"git.cdn.test"}})
		assert.Equal(t, "served", b.Curl("-k https://git.cdn.test/x"))
		ceiling := &client.Network{Requests: []client.RequestRule{docs}}
		Must(Shared.PutTenant(ctx, "reader", client.TenantRequest{Network: ceiling}))(t)
		assert.Regexp(t, `^served\n.*the policy of tenant "reader"`, b.Curl("https://git.cdn.test/{docs,x}"))
	})
}
