package egress

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"strconv"

	"github.com/hearth-sandbox/hearth/internal/lib/httpproxy"
)

// ProxyConfig sends the gateway's connections through an HTTP proxy.
type ProxyConfig struct {
	// URL is http://[USER:PASSWORD@]HOST[:PORT]. Without one, the gateway dials directly.
	URL string
	// Direct are the ranges that are dialled without the proxy.
	Direct []string
	// ByName asks the proxy for names, and not for the addresses that the gateway has checked.
	ByName bool
}

// upstream is how a connection that has been allowed is made. Its zero value dials directly.
type upstream struct {
	proxy  *url.URL
	direct []netip.Prefix
	byName bool
}

func newUpstream(cfg ProxyConfig) (upstream, error) {
	if cfg.URL == "" {
		if cfg.ByName || len(cfg.Direct) > 0 {
			return upstream{}, errors.New("the proxy's options need its URL too")
		}
		return upstream{}, nil
	}
	proxy, err := url.Parse(cfg.URL)
	if err != nil || proxy.Scheme != "http" || proxy.Hostname() == "" { // the parser's error would show the password
		return upstream{}, errors.New("the proxy must be given as http://[USER:PASSWORD@]HOST[:PORT]")
	}
	direct, err := parseRanges(cfg.Direct)
	return upstream{proxy: proxy, direct: direct, byName: cfg.ByName}, err
}

// connect reaches addr, which is where t leads.
func (u upstream) connect(ctx context.Context, t target, addr netip.Addr) (*net.TCPConn, error) {
	address := netip.AddrPortFrom(addr, t.port)
	switch {
	case u.proxy == nil || within(u.direct, unwrap(addr)):
		conn, err := new(net.Dialer).DialTCP(ctx, "tcp", netip.AddrPort{}, address)
		if cause := errors.Unwrap(err); cause != nil { // without the addresses
			return nil, cause
		}
		return conn, err
	case u.byName && t.name != "":
		return u.tunnelToName(ctx, t)
	default:
		return u.tunnel(ctx, address.String())
	}
}

// leavesToProxy reports whether a name that the gateway could not resolve, for that reason, may yet be reached.
// A resolver that does not answer is no such reason, since the name may be one that the guard would refuse.
func (u upstream) leavesToProxy(resolveErr error) bool {
	return u.byName && (resolveErr == errNoSuchName || resolveErr == errNoAddress)
}

func (u upstream) tunnelToName(ctx context.Context, t target) (*net.TCPConn, error) {
	return u.tunnel(ctx, net.JoinHostPort(t.name, strconv.Itoa(int(t.port))))
}

// tunnel's errors are shown to guests, so they do not say where the proxy is.
func (u upstream) tunnel(ctx context.Context, address string) (*net.TCPConn, error) {
	conn, err := new(net.Dialer).DialContext(ctx, "tcp", httpproxy.Address(u.proxy))
	if err != nil {
		return nil, errors.New("the host's proxy cannot be reached")
	}
	err = httpproxy.Connect(ctx, conn, u.proxy, address)
	status, answered := errors.AsType[httpproxy.StatusError](err)
	switch {
	case err == nil:
		return conn.(*net.TCPConn), nil
	case !answered:
		return nil, errors.New("the host's proxy did not answer")
	case status == http.StatusForbidden || status == http.StatusProxyAuthRequired:
		return nil, refusedBy(fmt.Sprintf("the host's proxy refused it with %d", int(status)))
	}
	return nil, err
}
