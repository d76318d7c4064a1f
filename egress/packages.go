package egress

import (
	"context"
	"net/http"
	"net/netip"
	"net/url"
	"regexp"
	"slices"
	"strings"
	"time"

	"golang.org/x/net/http/httpguts"

	"github.com/hearth-sandbox/hearth/internal/lib/filecache"
)

var (
	npmTarball    = lazyPattern(`^/(@[^/]+(/|%2[fF]))?[^/]+/-/[^/]+\.tgz$`)
	debianPackage = lazyPattern(`^/[a-z-]+/(pool/.+\.u?deb|dists/.+/by-hash/SHA(256|512)/[0-9a-f]+)$`)
)

// immutablePaths has, for each registry, the paths whose content it never changes.
var immutablePaths = map[string]func() *regexp.Regexp{
	"files.pythonhosted.org": lazyPattern(`^/packages/[0-9a-f]{2}/[0-9a-f]{2}/[0-9a-f]{60}/[^/]+$`),
	"registry.npmjs.org":     npmTarball,
	"registry.yarnpkg.com":   npmTarball,
	"deb.debian.org":         debianPackage,
	"security.debian.org":    debianPackage,
	// The .info of anything but a whole version is a query, whose answer may change.
	"proxy.golang.org": lazyPattern(`^/.+/@v/v\d+\.\d+\.\d+[^/]*\.(zip|mod|info)$`),
}

// WithPackages returns p with a tenant's cache.
func (p *Policy) WithPackages(cache *filecache.Partition) *Policy {
	caching := *p
	caching.packages = cache
	return &caching
}

// caches reports whether connections to t must be terminated for the cache's sake.
func (p *Policy) caches(t target) bool {
	if p.packages == nil || immutablePaths[t.name] == nil || !t.onWebPort() || p.hasCredentials(t.overTLS()) {
		return false
	}
	return !slices.ContainsFunc(p.layers, func(l layer) bool { return l.passthrough.find(t.overTLS()) != nil })
}

// cachesRequest is asked about a request that has been allowed. A miss is fetched over TLS even if the guest uses
// none, so the policy must allow that too.
func (p *Policy) cachesRequest(t target, r *http.Request) bool {
	if !p.caches(t) || r.Method != http.MethodGet || r.ContentLength != 0 || r.URL.RawQuery != "" {
		return false
	}
	if r.Header["Authorization"] != nil || r.Header["Upgrade"] != nil || (r.TLS != nil) != (t.port == 443) {
		return false
	}
	path := sentPath(r.URL)
	if !immutablePaths[t.name]().MatchString(path) || !plainPath(path) {
		return false
	}
	origin := t.overTLS()
	return p.toName(origin, withTLS, true).action != refuse && p.judgeRequest(origin, summarize(r)).action != refuse
}

func (f *flow) packageKey(u *url.URL) string { return f.to.name + sentPath(u) }

// serveCached reports whether the cache had the file.
func (f *flow) serveCached(w http.ResponseWriter, r *http.Request, policy *Policy) bool {
	file, size := policy.packages.Open(f.packageKey(r.URL))
	if file == nil {
		return false
	}
	defer file.Close()
	if !f.mayReachOrigin(r.Context(), policy) {
		return false
	}
	f.record(r, nil)
	f.link.gateway.packageBytes.WithLabelValues("cache").Add(float64(size))
	w.Header().Set("Content-Type", "application/octet-stream")
	w.Header().Set("X-Hearth-Cache", "hit")
	http.ServeContent(w, r, "", time.Time{}, file)
	return true
}

// mayReachOrigin applies the rules about addresses, which are otherwise applied only by a dial.
func (f *flow) mayReachOrigin(ctx context.Context, policy *Policy) bool {
	if !slices.ContainsFunc(policy.layers, func(l layer) bool { return l.deny.hasAddresses() }) {
		return true
	}
	g := f.link.gateway
	addrs, _ := g.resolver.resolve(ctx, f.to.name) // if that fails, the dial will say why
	return slices.ContainsFunc(addrs, func(addr netip.Addr) bool { return g.check(f.to, addr, policy.resolved) == nil })
}

type roundTripper func(*http.Request) (*http.Response, error)

func (fn roundTripper) RoundTrip(r *http.Request) (*http.Response, error) { return fn(r) }

// storing returns a transport that stores what it fetches. Its request has none of the guest's headers, so those
// can neither change the reply nor authenticate it. A request for a range passes as it is.
func (f *flow) storing(cache *filecache.Partition, origin http.RoundTripper) http.RoundTripper {
	return roundTripper(func(r *http.Request) (*http.Response, error) {
		if r.Header["Range"] != nil {
			return origin.RoundTrip(r)
		}
		clean := r.Clone(r.Context())
		clean.URL.Scheme, clean.URL.Host, clean.Host = "https", f.to.overTLS().String(), f.to.name
		clean.Header = http.Header{"User-Agent": {"Hearth"}, "Accept": {"*/*"}, "Accept-Encoding": {"identity"}}
		resp, err := origin.RoundTrip(clean)
		if err != nil || !isStorable(resp) {
			return resp, err
		}
		f.link.gateway.packageBytes.WithLabelValues("origin").Add(float64(resp.ContentLength))
		resp.Body = cache.Fill(f.packageKey(r.URL), resp.ContentLength, resp.Body)
		return resp, nil
	})
}

// isStorable wants a length, without which a reply that was cut could pass for a whole one.
func isStorable(resp *http.Response) bool {
	says := func(word string) bool { return httpguts.HeaderValuesContainsToken(resp.Header["Cache-Control"], word) }
	encoding := strings.ToLower(resp.Header.Get("Content-Encoding"))
	return resp.StatusCode == http.StatusOK && resp.ContentLength > 0 && (encoding == "" || encoding == "identity") &&
		!says("no-store") && !says("private")
}
