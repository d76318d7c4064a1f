// Package egress is the only way out of a sandbox. It answers the guest's DNS,
// judges each connection by the sandbox's policy, dials out itself, and adds
// credentials where the guest cannot see them. docs/egress.md has the rules.
//
// Its Go names are promised to nobody, and may change in any commit.
package egress

import (
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"os"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
)

const (
	dialTimeout      = 10 * time.Second
	handshakeTimeout = 10 * time.Second // with an origin
	idleTimeout      = 10 * time.Minute
	maxHeaderBytes   = 64 << 10
	maxDialled       = 8
)

// guestTimeouts bound the gateway's waits for a guest.
type guestTimeouts struct {
	// message is for a TLS handshake, a request's headers or a DNS query. It is long because a guest may be paused
	// or short of CPU, and a waiting connection takes only from that sandbox's own cap.
	message time.Duration
	// silence is for the first byte on a port other than 80 and 443 that is closed to plain TCP. It is short because
	// such a client is probably waiting for its server to speak, and learns of the refusal only when this ends.
	silence time.Duration
}

var defaultGuestTimeouts = guestTimeouts{message: 2 * time.Minute, silence: 10 * time.Second}

// Config is the operator's part of egress.
type Config struct {
	// Resolver is the upstream DNS server, or the path of a resolv.conf; without one, the host's are used.
	Resolver string
	// CAFile holds more roots for verifying origins.
	CAFile string
	// AllowPrivate are the non-public ranges that policies may reach.
	AllowPrivate []string
	Proxy        ProxyConfig
}

// Gateway serves all of one host's sandboxes.
type Gateway struct {
	authority Issuer
	roots     *x509.CertPool
	resolver  *resolver
	guard     guard
	upstream  upstream
	timeouts  guestTimeouts
	decisions *prometheus.CounterVec
	limited   *prometheus.CounterVec
	// packageBytes counts what passes through tenants' caches.
	packageBytes *prometheus.CounterVec
}

// New checks cfg.
func New(cfg Config, authority Issuer, metrics prometheus.Registerer) (*Gateway, error) {
	with := promauto.With(metrics)
	g := &Gateway{
		authority: authority, guard: guard{isOwn: isLocal}, timeouts: defaultGuestTimeouts,
		decisions: with.NewCounterVec(prometheus.CounterOpts{
			Name: "hearth_egress_decisions_total",
			Help: "Verdicts of the gateway, by kind (dns, tcp, tls, http) and outcome.",
		}, []string{"kind", "outcome"}),
		limited: with.NewCounterVec(prometheus.CounterOpts{
			Name: "hearth_egress_limited_total",
			Help: "Times that a sandbox met a cap: connections, certificates or log.",
		}, []string{"cap"}),
		packageBytes: with.NewCounterVec(prometheus.CounterOpts{
			Name: "hearth_egress_package_bytes_total",
			Help: "Sizes of the packages that were asked of a cache, by source (cache, origin).",
		}, []string{"source"}),
	}
	var err error
	g.guard.opened, err = parseRanges(cfg.AllowPrivate)
	if err != nil {
		return nil, err
	}
	g.upstream, err = newUpstream(cfg.Proxy)
	if err != nil {
		return nil, err
	}
	g.roots, err = x509.SystemCertPool()
	if err != nil {
		return nil, err
	}
	if cfg.CAFile != "" {
		text, err := os.ReadFile(cfg.CAFile)
		if err != nil {
			return nil, err
		}
		if !g.roots.AppendCertsFromPEM(text) {
			return nil, fmt.Errorf("%s holds no PEM certificate", cfg.CAFile)
		}
	}
	g.resolver, err = newResolver(cfg.Resolver)
	return g, err
}

func parseRanges(texts []string) ([]netip.Prefix, error) {
	var ranges []netip.Prefix
	for _, text := range texts {
		r, err := parseRule(text)
		if err != nil || r.name != "" || r.port != 0 {
			return nil, fmt.Errorf("the range %q must be an address or a CIDR", text)
		}
		ranges = append(ranges, r.prefix)
	}
	return ranges, nil
}

// CA is the certificate that guests must trust.
func (g *Gateway) CA() []byte { return g.authority.PEM() }

// dial resolves t and connects to the first address that passes. The address that was checked is the one that is
// dialled, so DNS has no second say, unless the operator has a proxy asked by name.
func (g *Gateway) dial(ctx context.Context, t target, judge func(target) verdict) (_ *net.TCPConn, err error) {
	ctx, cancel := context.WithTimeout(ctx, dialTimeout)
	defer cancel()
	addrs := []netip.Addr{t.addr}
	if t.name != "" {
		addrs, err = g.resolver.resolve(ctx, t.name)
		if g.upstream.leavesToProxy(err) {
			return g.upstream.tunnelToName(ctx, t)
		}
		if err != nil {
			return nil, err
		}
	}
	if g.upstream.byName { // the proxy may choose any of them
		for _, addr := range addrs {
			if err := g.check(t, addr, judge); err != nil {
				return nil, err
			}
		}
		addrs = addrs[:1]
	}
	addrs = alternate(addrs)[:min(len(addrs), maxDialled)]
	for i := 0; i < len(addrs); i++ { // a failure may add an address
		addr := addrs[i]
		if objection := g.check(t, addr, judge); objection != nil {
			if err == nil {
				err = objection
			}
			continue
		}
		timeout := dialTimeout
		if i < len(addrs)-1 {
			timeout /= 4
		}
		attemptCtx, cancel := context.WithTimeout(ctx, timeout)
		conn, dialErr := g.upstream.connect(attemptCtx, t, addr)
		cancel()
		if dialErr == nil {
			return conn, nil
		}
		if needsNAT64(addr, dialErr) {
			addrs = append(addrs, throughNAT64(addr))
		}
		err = dialErr
	}
	return nil, err
}

// check returns a refusal unless both the guard and judge allow one of t's addresses.
func (g *Gateway) check(t target, addr netip.Addr, judge func(target) verdict) error {
	if objection := g.guard.objection(addr); objection != "" {
		return refusedBy(objection)
	}
	t.addr = unwrap(addr)
	if v := judge(t); v.rule != "" {
		return v
	}
	return nil
}

func (g *Gateway) transport(dial func(context.Context, string) (net.Conn, error)) *http.Transport {
	return &http.Transport{
		DialContext: func(ctx context.Context, _, address string) (net.Conn, error) {
			return dial(ctx, address)
		},
		TLSClientConfig:        &tls.Config{RootCAs: g.roots, MinVersion: tls.VersionTLS12},
		TLSHandshakeTimeout:    handshakeTimeout,
		ForceAttemptHTTP2:      true,
		DisableCompression:     true,
		IdleConnTimeout:        time.Minute,
		ExpectContinueTimeout:  time.Second,
		MaxResponseHeaderBytes: 4 * maxHeaderBytes,
		MaxIdleConnsPerHost:    8,
	}
}

// Transport is for the host's own requests on a tenant's behalf. They obey the address guard, and a policy as a
// sandbox's would.
type Transport struct {
	*http.Transport
	policy *Policy
}

// RoundTrip implements http.RoundTripper.
func (t Transport) RoundTrip(r *http.Request) (*http.Response, error) {
	if v := t.policy.judgeRequest(targetOf(r.URL), summarize(r)); v.action == refuse {
		if r.Body != nil {
			_ = r.Body.Close()
		}
		return nil, v
	}
	return t.Transport.RoundTrip(r)
}

// targetOf has no name for a URL whose host is an address, or is not valid.
func targetOf(u *url.URL) target {
	defaultPort := uint16(443)
	if u.Scheme == "http" {
		defaultPort = 80
	}
	r, _ := parseRule(u.Host)
	return target{name: r.name, addr: r.prefix.Addr(), port: cmp.Or(r.port, defaultPort)}
}

// Transport returns one that obeys policy.
func (g *Gateway) Transport(policy *Policy) Transport {
	dial := func(ctx context.Context, address string) (net.Conn, error) {
		r, err := parseRule(address)
		if err != nil {
			return nil, fmt.Errorf("%q %w", address, err)
		}
		dialled := target{name: r.name, addr: r.prefix.Addr(), port: r.port}
		v, t := policy.route(attempt{dialled: dialled, proto: withTLS, claimed: r.name})
		if v.action == refuse {
			return nil, v
		}
		conn, err := g.dial(ctx, t, policy.resolved)
		if err != nil {
			return nil, err
		}
		return conn, nil
	}
	return Transport{g.transport(dial), policy}
}
