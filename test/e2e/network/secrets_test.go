package network

import (
	"bytes"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/coder/websocket"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"
	"google.golang.org/grpc/health"
	"google.golang.org/grpc/health/grpc_health_v1"

	"github.com/hearth-sandbox/hearth/client"
	"github.com/hearth-sandbox/hearth/egress"
	"github.com/hearth-sandbox/hearth/internal/lib/ident"
	"github.com/hearth-sandbox/hearth/internal/lib/sparse"
	. "github.com/hearth-sandbox/hearth/test/harness"
)

func TestCredentialsStayOutsideTheGuest(t *testing.T) {
	cdn, value := StartOrigin(t, CDNIP, OriginCA, EchoAuthorization), PutToken(t)
	stranger := Must(egress.LoadAuthority(Must(egress.NewAuthority("Stranger"))(t)))(t)
	impostor := StartOrigin(t, OtherIP, stranger, nil)
	Resolver.Set("impostor.test", "A", OtherIP)
	b := Shared.NewBox(t, client.CreateRequest{Network: &client.Network{
		Allow: []string{"*.cdn.test", "impostor.test"},
		Credentials: []client.Credential{
			WithToken("api.cdn.test", "/v1"), WithToken("write.cdn.test", "", "patch"), WithToken("impostor.test", ""),
		},
	}})
	received := func() (all []string) {
		for _, r := range cdn.Drain() {
			all = append(all, strings.Replace(r.Header.Get("Authorization"), value, "VALUE", 1))
		}
		return all
	}
	stars := "Bearer " + strings.Repeat("*", len(value))

	t.Run("injected by host, path and method", func(t *testing.T) {
		b.With(t).Curl("-H 'Authorization: mine' https://api.cdn.test/{v1,v1/a%2Fb,v10} https://write.cdn.test" +
			" --next -X PATCH https://write.cdn.test")
		assert.Equal(t, []string{"Bearer VALUE", "Bearer VALUE", "mine", "mine", "Bearer VALUE"}, received())
	})
	t.Run("row 12", func(t *testing.T) {
		b := b.With(t)
		b.Curl(`--path-as-is http://api.cdn.test/v1 'https://api.cdn.test/v1/{..,%2e%2E,..%2f,..;,%252e%252e}/admin'`)
		assert.Equal(t, make([]string, 6), received())
		b.Curl("-L https://api.cdn.test/v1/redirect")
		assert.Equal(t, []string{"Bearer VALUE", ""}, received())
		assert.Contains(t, b.Curl("https://impostor.test"), "unknown authority")
		assert.Empty(t, impostor.Drain())
	})
	t.Run("row 13", func(t *testing.T) {
		b := b.With(t)
		for _, version := range []string{"--http1.1", "--http2"} {
			out := b.Curl(version + " -i --compressed https://api.cdn.test/v1/{plain,gzip,drip,brotli}")
			assert.NotContains(t, out, value[3:10])
			assert.GreaterOrEqual(t, strings.Count(out, stars), 7, out)
			assert.Contains(t, out, "cannot be checked")
		}
		cdn.Drain()
		out := b.Curl("-X TRACE https://api.cdn.test/v1" +
			" --next --http1.1 -H 'Connection: authorization' https://api.cdn.test/v1")
		assert.Equal(t, 2, strings.Count(out, "Hearth refused"), out)
		assert.Empty(t, received())
	})
	t.Run("the value is nowhere", func(t *testing.T) {
		b := b.With(t)
		inside := b.AsRoot("cat /proc/*/environ /etc/* /home/user/.[a-z]* 2>/dev/null | tr -d '\\0'")
		assert.NotContains(t, inside, value)
		one := "/v1/sandboxes/" + b.ID
		for _, path := range []string{"/v1/secrets", one, one + "/network/log", "/metrics"} {
			status, _, body := Shared.Raw(t, "GET", path, "")
			assert.Equal(t, 200, status)
			assert.NotContains(t, body, value)
		}
		const control = "known to the guest"
		b.Write("/tmp/control", control)
		b.Suspend()
		found := func(text, where string) (seen bool) {
			_ = filepath.WalkDir(where, func(path string, d fs.DirEntry, err error) error {
				if seen || err != nil || !d.Type().IsRegular() {
					return nil //nolint:nilerr // Postgres removes files during the walk
				}
				var data bytes.Buffer
				packed := sparse.Encode(&data, path) == nil
				seen = packed && bytes.Contains(data.Bytes(), []byte(text))
				return nil
			})
			return seen
		}
		packs := Shared.Dir + "/artifacts/packs"
		assert.True(t, found(control, packs))
		for _, where := range []string{b.SnapshotDir(), packs, Shared.Dir + "/postgres/data", Shared.LogPath()} {
			assert.False(t, found(value, where), where)
		}
		b.Resume()
	})
	t.Run("a change applies at once, through rotation of the master key", func(t *testing.T) {
		b := b.With(t)
		set := Shared.CLI("secret", "set", "TOKEN", "--host", "api.cdn.test")
		value = "sk-" + ident.New()
		set.Stdin = strings.NewReader(value + "\r\n")
		require.NoError(t, set.Run())
		var sealed int
		Shared.SQL(t, "SELECT (SELECT count(*) FROM secrets) + (SELECT count(*) FROM cluster_keys)", &sealed)
		assert.Contains(t, Shared.RunCLI(t, "secret", "rotate-key"), fmt.Sprint("Resealed ", sealed, " values"))
		keys := Must(os.ReadFile(WorkDir + "/master.key"))(t)
		require.NoError(t, os.WriteFile(WorkDir+"/master.key", keys[:65], 0o600))
		out := b.Curl("https://api.cdn.test/v1 --next -X PATCH https://write.cdn.test")
		assert.Contains(t, out, "TOKEN is not bound to write.cdn.test")
		assert.Equal(t, []string{"Bearer VALUE"}, received())
		Shared.RunCLI(t, "secret", "rm", "TOKEN")
		assert.Contains(t, b.Curl("https://api.cdn.test/v1"), "there is no secret TOKEN")
	})
	_, stderr, _ := Capture(t, Shared.CLI("api", "--data-dir", t.TempDir(), "--listen=127.0.0.1:0",
		"--database-url", Shared.DatabaseURL(t)))
	assert.Contains(t, stderr, "master key is not in")
}

func TestStreamsPassWithoutBuffering(t *testing.T) {
	PutToken(t)
	rpc, release := grpc.NewServer(), make(chan struct{})
	grpc_health_v1.RegisterHealthServer(rpc, health.NewServer())
	StartOrigin(t, CDNIP, OriginCA, func(w http.ResponseWriter, r *http.Request) {
		switch r.URL.Path {
		case "/events":
			w.Header().Set("Content-Type", "text/event-stream")
			_, _ = io.WriteString(w, "data: first\n\n")
			_ = http.NewResponseController(w).Flush()
			<-release
		case "/socket":
			if c, err := websocket.Accept(w, r, nil); err == nil {
				_, message, _ := c.Read(ctx)
				reply := fmt.Appendf(nil, "%s %s sk", message, r.Header.Get("Authorization"))
				_ = c.Write(ctx, websocket.MessageText, reply)
				_, _, _ = c.Read(ctx)
			}
		default:
			rpc.ServeHTTP(w, r)
		}
	})
	defer close(release)
	b := Shared.NewBox(t, client.CreateRequest{Network: &client.Network{
		Allow:       []string{"*.cdn.test"},
		Credentials: []client.Credential{WithToken("api.cdn.test", "")},
	}})
	for _, args := range []string{"--http1.1 https://plain.cdn.test", "https://api.cdn.test"} {
		ReadUntil(t, b.Start(client.CommandRequest{Shell: "curl -sSN " + args + "/events"}), "data: first\n\n")
	}
	assert.Equal(t, "hi Bearer "+strings.Repeat("*", 23)+" sk", python(b, `
s = tls("api.cdn.test")
s.sendall(b"GET /socket HTTP/1.1\r\nHost: api.cdn.test\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n"
    b"Sec-WebSocket-Version: 13\r\nSec-WebSocket-Key: AAAAAAAAAAAAAAAAAAAAAA==\r\n\r\n")
f = s.makefile("rb")
while f.readline().strip(): pass
s.sendall(b"\x81\x82\0\0\0\0hi")
print(f.read(f.read(2)[1]).decode())`))
	assert.Equal(t, "0 00000000020801\nwatching 00000000020801", b.Sh(`node -e '
const session = require("http2").connect("https://api.cdn.test");
const call = method => session.request({
	":method": "POST", ":path": "/grpc.health.v1.Health/" + method, "content-type": "application/grpc", te: "trailers",
}).end(Buffer.alloc(5));
let got = "";
call("Check").on("data", d => got += d.toString("hex")).on("trailers", t => setTimeout(() => {
	console.log(t["grpc-status"], got); got = "";
	call("Watch").on("data", d => {
		got += d.toString("hex");
		if (got.length == 14) { console.log("watching", got); process.exit() }
	});
}, 50));'`))
}

func TestEverydayToolsTrustTheGateway(t *testing.T) {
	site := t.TempDir()
	require.NoError(t, os.WriteFile(site+"/file", []byte("fetched\n"), 0o600))
	mux := http.NewServeMux()
	mux.Handle("git.cdn.test/", NewGitServer(t))
	mux.Handle("pypi.cdn.test/", NewPackages(t, 0, "", ""))
	mux.Handle("/", http.FileServer(http.Dir(site)))
	StartOrigin(t, CDNIP, OriginCA, mux.ServeHTTP)

	policy := site + "/policy.yaml"
	require.NoError(t, os.WriteFile(policy, []byte("\ufeffallow:\r\n  - '*.cdn.test' # mirrors\r\n"), 0o600))
	out := Shared.RunCLI(t, "run", "--network", policy, "--allow", "more.test", "--", "bash", "-ec", `
		git clone -q https://git.cdn.test/acme/app.git; cat app/README
		pip install -q --disable-pip-version-check --index-url https://pypi.cdn.test/simple tiny; python -m tiny
		node --no-warnings -e 'fetch("https://npm.cdn.test/file")
			.then(r => r.text()).then(t => process.stdout.write(t))'
		python -c 'from pip._vendor import requests; print(requests.get("https://a.cdn.test/file").text, end="")'
		/usr/lib/apt/apt-helper -qq download-file https://deb.cdn.test/file /tmp/deb >/dev/null; cat /tmp/deb
		curl -so /dev/null -w '%{http_code}\n' https://elsewhere.test`)
	assert.Equal(t, "hello\ninstalled\nfetched\nfetched\nfetched\n403\n", out)
}
