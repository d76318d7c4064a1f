package network

import (
	"fmt"
	"net/http"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/hearth-sandbox/hearth/client"
	. "github.com/hearth-sandbox/hearth/test/harness"
)

// startRegistries has the suite's own resolver lead the public registries' names to its own server.
func startRegistries(t *testing.T, handler http.HandlerFunc) *Origin {
	for _, name := range []string{
		"pypi.org", "files.pythonhosted.org", "registry.npmjs.org", "deb.debian.org", "proxy.golang.org",
	} {
		Resolver.Set(name, "A", CDNIP)
	}
	return StartOrigin(t, CDNIP, OriginCA, handler)
}

func cachingBox(t *testing.T, tenant string) Box {
	Shared.RunCLI(t, "tenant", "set", tenant, "--package-cache")
	return Shared.As(t, tenant, "user").NewBox(t, client.CreateRequest{})
}

// awaitStored waits until no file is on its way into the cache.
func awaitStored(t *testing.T) {
	Eventually(t, "the cache has settled", func() bool {
		return len(Must(filepath.Glob(Shared.Dir+"/packages/*.part"))(t)) == 0
	})
}

func TestARepeatedInstallComesFromTheCache(t *testing.T) {
	Slow(t)
	packages := NewPackages(t, 1<<20, "https://files.pythonhosted.org", "https://registry.npmjs.org")
	startRegistries(t, packages.ServeHTTP)
	b := cachingBox(t, "installer")
	setNetwork(b, Allowing("pypi.org", "files.pythonhosted.org", "registry.npmjs.org"))
	for _, script := range []string{PipInstall("https://pypi.org"), NpmInstall("https://registry.npmjs.org")} {
		var fetched []int64
		for range 2 {
			assert.Equal(t, "installed", b.Sh(script))
			awaitStored(t)
			fetched = append(fetched, packages.Sent.Swap(0))
		}
		assert.Greater(t, fetched[0], int64(1<<20))
		assert.LessOrEqual(t, fetched[1], fetched[0]/20, script)
	}
}

func TestRow20TheCacheHoldsOnlyWhatItShould(t *testing.T) {
	origin := startRegistries(t, func(w http.ResponseWriter, r *http.Request) {
		switch name := r.URL.Path; {
		case strings.Contains(name, "cut"):
			w.Header().Set("Content-Length", "1000")
		case strings.Contains(name, "missing"):
			w.WriteHeader(http.StatusNotFound)
		case strings.Contains(name, "private"):
			w.Header().Set("Cache-Control", "max-age=60, private")
		}
		fmt.Fprintln(w, "content"+r.Header.Get("X-Variant")+r.Header.Get("Cookie"))
	})
	module := func(name string) string { return "https://proxy.golang.org/example.com/" + name + "/@v/v1.0.0.zip" }
	// fetches counts how often the origin is asked, when a sandbox asks twice.
	fetches := func(b Box, args string) int {
		origin.Drain()
		for range 2 {
			b.Curl(args)
			awaitStored(t)
		}
		return len(origin.Drain())
	}
	b := cachingBox(t, "cached")

	assert.Equal(t, 1, fetches(b, "-H 'X-Variant: poison' -b a=poison "+module("a")))
	assert.Equal(t, "content\ntent", b.Curl(module("a")+" --next -r 3- "+module("a")))
	for _, args := range []string{
		module("cut"), module("missing"), module("private"), module("b") + "?query", "-u guest:own " + module("c"),
		"-r 0-1 " + module("d"), "-d body " + module("e"), "https://proxy.golang.org/example.com/a/@v/list",
	} {
		assert.Equal(t, 2, fetches(b, args), args)
	}
	assert.Equal(t, 1, fetches(b, module("c")), "what the guest's own credential fetched was not kept")

	const apt = "/usr/lib/apt/apt-helper -qq download-file http://deb.debian.org/debian/pool/main/t/tiny_1%2b2_all.deb "
	b.Sh(apt + "first")
	awaitStored(t)
	assert.Contains(t, b.Sh(apt+"second && cat second"), "content")
	if asked := origin.Drain(); assert.Len(t, asked, 1) {
		assert.NotNil(t, asked[0].TLS, "it is filled only from a verified origin")
	}

	assert.Zero(t, fetches(cachingBox(t, "cached"), module("a")), "a tenant's sandboxes share it")
	assert.Equal(t, 1, fetches(cachingBox(t, "cached/child"), module("a")), "tenants share nothing")
	assert.Equal(t, 2, fetches(NewBox(t), "-k "+module("a")), "it is off by default")

	PutToken(t, "proxy.golang.org")
	setNetwork(b, client.Network{Credentials: []client.Credential{WithToken("proxy.golang.org", "")}})
	assert.Equal(t, 2, fetches(b, module("f")))
	for _, policy := range []client.Network{
		Allowing("pypi.org"), {Deny: []string{CDNIP}},
		{Requests: []client.RequestRule{{Host: "proxy.golang.org", PathPrefix: "/other"}}},
	} {
		setNetwork(b, policy)
		assert.Contains(t, b.Curl(module("a")), "Hearth refused")
	}
	setNetwork(b, Allowing("proxy.golang.org"))
	assert.Zero(t, fetches(b, module("a")))

	Shared.RunCLI(t, "tenant", "set", "cached", "--package-cache=false")
	Shared.RunCLI(t, "tenant", "set", "cached", "--package-cache")
	assert.Equal(t, 1, fetches(b, module("a")), "turning it off empties it")
}
