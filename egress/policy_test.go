package egress

import (
	"context"
	"fmt"
	"math/rand/v2"
	"net/http"
	"net/netip"
	"net/url"
	"path"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/hearth-sandbox/hearth/apitype"
)

func compile(t *testing.T, n apitype.Network) *Policy {
	p, err := Compile(&n)
	require.NoError(t, err)
	return p
}

func TestRow11NamesHaveOneForm(t *testing.T) {
	p := compile(t, apitype.Network{
		Allow: []string{" *.Example.COM. ", "bücher.test", "db.test:5432"},
		Deny:  []string{"no.example.com"},
	})
	for name, allowed := range map[string]bool{
		"a.example.com": true, "A.B.EXAMPLE.com.": true, "xn--bcher-kva.test": true, "BÜCHER.test": true,
		"a。example。com": true, "example.com": false, "notexample.com": false, "a.example.com.evil.test": false,
		"NO.example.com.": false, "ｎｏ.example.com": false, ".example.com": false, "a..example.com": false,
		"no.example.com..": false, "evil.test/.example.com": false, "evil.test\x00.example.com": false,
		"a.example.com:443": false, `a\.example.com`: false, "db.test": false,
	} {
		form, err := canonical(name)
		got := err == nil && p.toName(target{name: form, port: 443}, withTLS, true).action != refuse
		assert.Equal(t, allowed, got, name)
	}
}

func TestInvalidPolicyNamesItsEntry(t *testing.T) {
	for _, entry := range []string{
		"", "*", "*.", "a.*.com", "*a.com", "https://a.com", "a.com/x", "a.com:0", "a.com:70000", "a b", "1.2.3",
		"1.2.3.4/33", "010.0.0.1", "0x7f.0x1", "fe80::1%eth0", "a.com:",
	} {
		_, err := Compile(&apitype.Network{Deny: []string{"fine.test", entry}})
		assert.ErrorContains(t, err, fmt.Sprintf("network.deny[1] %q", entry))
	}
	ok := map[string]string{"A": "b"}
	for mention, c := range map[string]apitype.Credential{
		"host":         {Host: "1.2.3.4", Headers: ok},
		"passthrough":  {Host: "*.test", Headers: ok},
		"path_prefix":  {Host: "a.com", PathPrefix: "/a/../b", Headers: ok},
		"not a method": {Host: "a.com", Methods: []string{"GET /"}, Headers: ok},
		"from 1":       {Host: "a.com"},
		"cannot be":    {Host: "a.com", Headers: map[string]string{"host": "b"}},
		"control":      {Host: "a.com", Headers: map[string]string{"A": "b\r\nC: d"}},
		"secret:NAME":  {Host: "a.com", Headers: map[string]string{"A": "${secrets:x}"}},
	} {
		_, err := Compile(&apitype.Network{Passthrough: []string{"pinned.test"}, Credentials: []apitype.Credential{c}})
		assert.ErrorContains(t, err, mention)
	}
}

func TestRoutes(t *testing.T) {
	closed := compile(t, apitype.Network{
		Allow:       []string{"web.test", "db.test:5432", "tls.test:443", "pin.test", "9.9.9.0/24:853"},
		Passthrough: []string{"pin.test", "other.test"},
	})
	open := compile(t, apitype.Network{})
	blocklist := compile(t, apitype.Network{Deny: []string{"bad.test", "9.9.9.9"}})
	passing := compile(t, apitype.Network{Passthrough: []string{"web.test"}})
	for i, c := range []struct {
		policy           *Policy
		dialled, claimed string
		proto            protocol
		want             action
		to               string
	}{
		{closed, "web.test:443", "web.test", withTLS, terminate, "web.test:443"},
		{closed, "8.8.8.8:443", "web.test", withTLS, terminate, "web.test:443"},
		{closed, "web.test:443", "bad.test", withTLS, refuse, ""},
		{closed, "web.test:443", "", withTLS, refuse, ""},
		{closed, "web.test:22", "", plainTCP, refuse, ""},
		{closed, "tls.test:443", "", plainTCP, refuse, ""},
		{closed, "db.test:5432", "", plainTCP, relay, "db.test:5432"},
		{closed, "db.test:5433", "", plainTCP, refuse, ""},
		{closed, "8.8.8.8:443", "pin.test", withTLS, relay, "pin.test:443"},
		{closed, "pin.test:80", "pin.test", plainHTTP, terminate, "pin.test:80"},
		{closed, "other.test:443", "other.test", withTLS, refuse, ""},
		{closed, "9.9.9.9:853", "any.test", withTLS, relay, "9.9.9.9:853"},
		{closed, "9.9.9.9:443", "", withTLS, refuse, ""},
		{open, "a.test:443", "a.test", withTLS, relay, "a.test:443"},
		{open, "8.8.8.8:443", "a.test", withTLS, relay, "8.8.8.8:443"},
		{open, "a.test:22", "", plainTCP, relay, "a.test:22"},
		{blocklist, "8.8.8.8:443", "bad.test", withTLS, refuse, ""},
		{blocklist, "a.test:443", "a.test", withTLS, terminate, "a.test:443"},
		{blocklist, "9.9.9.9:443", "", withTLS, refuse, ""},
		{open.Under("t", closed), "a.test:443", "a.test", withTLS, refuse, ""},
		{open.Under("t", closed), "8.8.8.8:443", "web.test", withTLS, terminate, "web.test:443"},
		{passing.Under("t", closed), "web.test:443", "web.test", withTLS, terminate, "web.test:443"},
	} {
		r, _ := parseRule(c.dialled)
		v, to := c.policy.route(attempt{target{r.name, r.prefix.Addr(), r.port}, c.proto, c.claimed})
		assert.Equal(t, c.want, v.action, "case %d: %s", i, v.rule)
		assert.True(t, c.want == refuse || c.to == to.String(), "case %d goes to %s", i, to)
	}
}

// Random policies are compared with a model that works on labels rather than strings.
func TestPolicyAgreesWithItsModel(t *testing.T) {
	random := rand.New(rand.NewPCG(3, 3))
	name := func() string {
		labels := make([]string, 1+random.IntN(3))
		for i := range labels {
			labels[i] = []string{"a", "b", "ab"}[random.IntN(3)]
		}
		return strings.Join(labels, ".")
	}
	list := func() (entries []string) {
		for range random.IntN(5) {
			wildcard := []string{"", "*."}[random.IntN(2)]
			entries = append(entries, wildcard+name()+[]string{"", "", ":443", ":8443"}[random.IntN(4)])
		}
		return entries
	}
	listed := func(entries []string, name string, port uint16) bool {
		return slices.ContainsFunc(entries, func(entry string) bool {
			host, p, _ := strings.Cut(entry, ":")
			want, got := strings.Split(host, "."), strings.Split(name, ".")
			if want[0] == "*" && len(got) >= len(want) {
				want, got = want[1:], got[len(got)-len(want)+1:]
			}
			return slices.Equal(want, got) && (p == "" || p == fmt.Sprint(port))
		})
	}
	for range 3000 {
		var networks [2]apitype.Network
		for i := range networks {
			fallback := []string{"allow", "deny"}[random.IntN(2)]
			networks[i] = apitype.Network{Default: fallback, Allow: list(), Deny: list(), Passthrough: list()}
		}
		a := attempt{target{name: name(), port: []uint16{443, 8443}[random.IntN(2)]}, withTLS, name()}
		if random.IntN(2) == 0 {
			a.dialled.name, a.dialled.addr = "", netip.MustParseAddr("8.8.8.8")
		}
		want := !slices.ContainsFunc(networks[:], func(n apitype.Network) bool {
			return listed(n.Deny, a.claimed, a.dialled.port) ||
				n.Default == "deny" && !listed(n.Allow, a.claimed, a.dialled.port)
		})
		p := compile(t, networks[0]).Under("t", compile(t, networks[1]))
		v, to := p.route(a)
		require.Equal(t, want, v.action != refuse, "%+v %+v", networks, a)
		if want {
			require.NotEqual(t, refuse, p.lookup(a.claimed).action)
			bothOpen := networks[0].Default == "allow" && networks[1].Default == "allow"
			require.True(t, to.name == a.claimed || bothOpen, "a name rule opened an address")
		}
	}
}

func FuzzParseRule(f *testing.F) {
	for _, seed := range []string{
		"*.a.com:1", "[::1]:80", "::ffff:1.2.3.0/120", "ß.de", "1.2.3.4/8:53", "xn--.a", "\xff",
	} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		if r, err := parseRule(text); err == nil && r.name != "" {
			name := strings.TrimPrefix(r.name, ".")
			again, err := canonical(name)
			require.NoError(t, err)
			require.Equal(t, name, again)
		} else if err == nil {
			require.True(t, r.matches(target{addr: r.prefix.Addr(), port: r.port}))
		}
	})
}

// No packet is sent: this is the function that every dial asks first.
func TestRows7And10And15GuardedAddresses(t *testing.T) {
	own := netip.MustParseAddr("8.8.4.4")
	g := guard{opened: prefixes("10.9.0.0/16"), isOwn: func(a netip.Addr) bool { return a == own }}
	for _, text := range strings.Fields(`0.0.0.0 127.0.0.1 10.0.0.1 172.31.0.1 192.168.1.1 100.100.100.200
		169.254.169.254 168.63.129.16 198.18.0.1 224.0.0.1 255.255.255.255 8.8.4.4
		:: ::1 fe80::1 fd00:ec2::254 ff02::1 ::127.0.0.1 ::ffff:127.0.0.1 ::ffff:8.8.4.4
		64:ff9b::a9fe:a9fe 64:ff9b:1::808:808 2002:7f00:1:: 2001:0:4136:e378:8000:63bf:80ff:fffe 2606:4700::1%eth0`) {
		assert.NotEmpty(t, g.objection(netip.MustParseAddr(text)), text)
	}
	for _, text := range strings.Fields(`8.8.8.8 172.32.0.1 10.9.1.1 ::ffff:10.9.1.1 2606:4700::1 64:ff9b::808:808`) {
		assert.Empty(t, g.objection(netip.MustParseAddr(text)), text)
	}
	assert.True(t, isLocal(netip.MustParseAddr("127.0.0.1")))
	assert.False(t, isLocal(netip.MustParseAddr("203.0.113.99")))
	p := compile(t, apitype.Network{Deny: []string{"::ffff:8.8.8.0/120"}})
	assert.Equal(t, refuse, p.resolved(target{addr: unwrap(netip.MustParseAddr("64:ff9b::808:808"))}).action)
}

func TestRow12NoInjectedPathLeavesItsPrefix(t *testing.T) {
	random, injected := rand.New(rand.NewPCG(1, 2)), 0
	p := compile(t, apitype.Network{Credentials: []apitype.Credential{
		{Host: "a.test", PathPrefix: "/v1", Headers: map[string]string{"K": "${secret:s}"}},
	}})
	pieces := []string{"/", "/", "..", ".", "%2e", "%2E%2e", "%252e", "%2f", "%5c", ";", "a", "v1", "%00"}
	for range 20_000 {
		target := "/v1"
		for range random.IntN(7) {
			target += pieces[random.IntN(len(pieces))]
		}
		if !p.credentials[0].covers(request{method: "GET", path: target}) {
			continue
		}
		injected++
		for range 3 {
			seen := path.Clean(strings.NewReplacer(`\`, "/", ";", "").Replace(target))
			require.True(t, strings.HasPrefix(seen+"/", "/v1/"), target)
			target, _ = url.PathUnescape(target)
		}
	}
	assert.Greater(t, injected, 1000)

	plain, _ := http.NewRequest(http.MethodGet, "http://a.test/v1", nil)
	fetch := func(context.Context, string) (Secret, error) { return Secret{Value: "v"}, nil }
	in, err := p.inject(plain, target{name: "a.test", port: 80}, &Owner{Secret: fetch})
	require.NoError(t, err)
	assert.Empty(t, in.headers)
}

func TestSyntheticAddressesAreDistinctStableAndBounded(t *testing.T) {
	first := &names{file: t.TempDir() + "/names"}
	given := map[netip.Addr]string{}
	for i := range 3000 {
		name := fmt.Sprintf("n%d.test", i)
		given[first.address(name)] = name
	}
	require.Len(t, given, 3000)
	again := &names{file: first.file}
	for addr, name := range given {
		require.Equal(t, name, again.meaning(netip.AddrPortFrom(addr, 1)).name)
	}
	for i := range maxNames {
		again.address(fmt.Sprintf("m%d.test", i))
	}
	assert.LessOrEqual(t, len(again.byAddr), maxNames)
}
