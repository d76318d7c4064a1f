package network

import (
	"slices"
	"strings"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/stretchr/testify/assert"

	"github.com/hearth-sandbox/hearth/client"
	"github.com/hearth-sandbox/hearth/internal/lib/testnet"
	. "github.com/hearth-sandbox/hearth/test/harness"
)

func TestEgressThroughAProxy(t *testing.T) {
	// The suite's namespace has no route to these, so only the proxy can reach what they stand for.
	const siteIP, registryIP = "203.0.113.101", "203.0.113.102"
	site := StartOrigin(t, OtherIP, OriginCA, EchoAuthorization)
	StartRegistry(t).Push(t, "proxied", Image(t, v1.Config{}, append(Busybox(t), TarFile("proof", "pulled", 0o644))))
	Resolver.Set("*.site.test", "A", siteIP)
	Resolver.Set("far-registry.test", "A", registryIP)
	Resolver.Set("inner.test", "A", PrivateIP)
	proxy := Must(testnet.StartProxy(map[string]string{
		siteIP + ":80": OtherIP + ":80", siteIP + ":443": OtherIP + ":443", "outside.test:443": OtherIP + ":443",
		registryIP + ":443": CDNIP + ":443", PrivateIP + ":80": OtherIP + ":80",
	}))(t)
	defer proxy.Close()
	Shared.RestartWith(t, "--egress-proxy", proxy.URL.String())

	value := PutToken(t, "api.site.test")
	b := Shared.NewBox(t, client.CreateRequest{Network: &client.Network{
		Allow: []string{"*.site.test", "inner.test"}, Deny: []string{"denied.site.test"},
		Credentials: []client.Credential{WithToken("api.site.test", "/")},
	}})
	assert.Equal(t, "[Bearer "+strings.Repeat("*", len(value))+"]", b.Curl("https://api.site.test/"))
	assert.Equal(t, "Bearer "+value, site.Drain()[0].Header.Get("Authorization"))
	assert.Contains(t, b.Curl("https://denied.site.test/"), "denied.site.test")
	assert.Contains(t, b.Curl("http://inner.test/"), "private or reserved")
	assert.Contains(t, b.Curl("http://www.site.test:81/"), "the host's proxy refused it with 403")
	setNetwork(b, client.Network{})
	assert.Equal(t, "[]", b.Curl("http://www.site.test/"), "a connection that is only relayed")
	assert.Equal(t, []string{"CONNECT " + siteIP + ":443", "CONNECT " + siteIP + ":81", "CONNECT " + siteIP + ":80"},
		slices.Compact(proxy.Seen()))
	assert.Equal(t, "pulled", Shared.FromImage(t, "far-registry.test/proxied").Sh("cat /proof"))

	assert.Contains(t, b.Curl("-k https://outside.test/"), "Could not resolve")
	Shared.RestartWith(t, "--egress-proxy", proxy.URL.String(), "--egress-proxy-by-name")
	assert.Equal(t, "[]", NewBox(t).Curl("-k https://outside.test/"))
}
