package egress

import (
	"math/rand/v2"
	"net/http"
	"net/netip"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/hearth-sandbox/hearth/apitype"
)

func TestRequestRules(t *testing.T) {
	p := compile(t, apitype.Network{Requests: []apitype.RequestRule{
		{Host: "git.test", Methods: []string{"get", "post"}, PathPrefix: "/a.git/git-upload-pack"},
		{Host: "git.test", PathPrefix: "/live", WebSocket: true},
		{Host: "*.api.test:443", Methods: []string{"GET"}},
	}})
	git, api := target{name: "git.test", port: 443}, target{name: "a.api.test", port: 443}
	for i, c := range []struct {
		to      target
		request request
		allowed bool
	}{
		{git, request{method: "GET", path: "/a.git/info/refs", query: "service=git-upload-pack"}, true},
		{git, request{method: "GET", path: "/a.git/info/refs", query: "service=git-receive-pack"}, false},
		{git, request{method: "GET", path: "/a.git/info/refs", query: "service=git-upload-pack&service=x"}, false},
		{git, request{method: "POST", path: "/a.git/info/refs", query: "service=git-upload-pack"}, false},
		{git, request{method: "GET", path: "/live", websocket: true}, true},
		{api, request{method: "GET", path: "/", websocket: true}, false},
		{api, request{method: "GET", path: "/", query: "payment_method=card"}, true},
		{api, request{method: "GET", path: "/", query: "a=1;_METHOD=PUT"}, false},
		{api, request{method: "get", path: "/"}, false},
		{target{name: "a.api.test", port: 80}, request{method: "GET", path: "/"}, false},
		{target{name: "other.test", port: 443}, request{method: "DELETE", path: "/"}, true},
	} {
		assert.Equal(t, c.allowed, p.judgeRequest(c.to, c.request).action != refuse, "case %d", i)
	}
	_, err := Compile(&apitype.Network{
		Passthrough: []string{"*.test:8443"}, Requests: []apitype.RequestRule{{Host: "git.test:443"}},
	})
	assert.ErrorContains(t, err, "network.requests[0]: host \"git.test:443\" overlaps passthrough")
	_, err = CompileStored([]byte(`{"requests":[{"host":"git.test","methods":[]}]}`))
	assert.ErrorContains(t, err, "methods is empty")
}

func TestRow19NoConnectionToALimitedHostIsOnlyRelayed(t *testing.T) {
	random, terminated := rand.New(rand.NewPCG(19, 19)), 0
	some := func(entries ...string) (chosen []string) {
		for _, entry := range entries {
			if random.IntN(3) == 0 {
				chosen = append(chosen, entry)
			}
		}
		return chosen
	}
	layer := func() apitype.Network {
		return apitype.Network{
			Default: []string{"allow", "deny"}[random.IntN(2)],
			Allow:   some("git.test", "*.test", "git.test:22", "8.8.8.8"), Deny: some("other.test"),
		}
	}
	for range 5000 {
		limiting, other := layer(), layer()
		limiting.Requests = []apitype.RequestRule{{Host: []string{"git.test", "*.test:443"}[random.IntN(2)]}}
		other.Passthrough = some("git.test")
		p := compile(t, limiting).Under("t", compile(t, other))
		if random.IntN(2) == 0 {
			p = compile(t, other).Under("t", compile(t, limiting))
		}
		dialled := target{name: "git.test", port: []uint16{22, 80, 443}[random.IntN(3)]}
		a := []attempt{
			{dialled, plainTCP, ""}, {dialled, withTLS, ""},
			{dialled, withTLS, "git.test"}, {dialled, plainHTTP, "git.test"},
			{target{addr: netip.MustParseAddr("8.8.8.8"), port: dialled.port}, withTLS, "git.test"},
		}[random.IntN(5)]
		v, to := p.route(a)
		require.NotEqual(t, relay, v.action, "%+v %+v %+v", limiting, other, a)
		if v.action == terminate {
			terminated++
			require.Equal(t, "git.test", to.name)
		}
	}
	assert.Greater(t, terminated, 500)
}

func TestTheHostsOwnRequestsObeyTheRules(t *testing.T) {
	l := localLink(t)
	origin := target{name: "localhost", port: startTLSOrigin(t, l)}
	policy := compile(t, apitype.Network{Requests: []apitype.RequestRule{{Host: "localhost", PathPrefix: "/v2/acme"}}})
	transport := l.gateway.Transport(policy)
	defer transport.CloseIdleConnections()
	get := func(path string) error {
		reply, err := (&http.Client{Transport: transport}).Get("https://" + origin.String() + path)
		if err != nil {
			return err
		}
		return reply.Body.Close()
	}
	require.NoError(t, get("/v2/acme/app"))
	assert.ErrorContains(t, get("/v2/other/app"), "no entry in the requests")
}

func TestOnlyImmutableFilesAreCached(t *testing.T) {
	const hash = "/ab/cd/0123456789abcdef0123456789abcdef0123456789abcdef0123456789ab/"
	for host, paths := range map[string]map[string]bool{
		"files.pythonhosted.org": {
			"/packages" + hash + "a-1-py3-none-any.whl":          true,
			"/packages" + hash + "a-1-py3-none-any.whl.metadata": true,
			"/packages/source/a/a/a-1.tar.gz":                    false,
		},
		"registry.npmjs.org": {
			"/a/-/a-1.0.0.tgz": true, "/@s/a/-/a-1.0.0.tgz": true, "/a": false, "/@s%2fa/latest": false,
		},
		"deb.debian.org": {
			"/debian/pool/main/a/a/a_1%2bb1_amd64.deb":                 true,
			"/debian-security/pool/updates/main/a/a/a_1_all.deb":       true,
			"/debian/dists/trixie/main/binary-amd64/by-hash/SHA256/0a": true, "/debian/dists/trixie/InRelease": false,
		},
		"proxy.golang.org": {
			"/a.test/!m/@v/v1.2.3.zip": true, "/a.test/m/@v/v0.0.0-20260101000000-0123456789ab.mod": true,
			"/a.test/m/@v/main.info": false, "/a.test/m/@v/v1.2.info": false, "/a.test/m/@latest": false,
		},
	} {
		for path, immutable := range paths {
			assert.Equal(t, immutable, immutablePaths[host]().MatchString(path), host+path)
		}
	}
}
