//go:build compat

package compat

import (
	"io"
	"net"
	"net/http"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"
	"github.com/vishvananda/netlink"

	"github.com/hearth-sandbox/hearth/internal/lib/testnet"
	. "github.com/hearth-sandbox/hearth/test/harness"
)

const originName = "origin.test"

// origins counts them, since each has an address of its own on the loopback device of the tests' network namespace.
var origins atomic.Int32

func newOriginIP(t *testing.T) string {
	ip := net.IPv4(203, 0, 113, 100+byte(origins.Add(1)))
	require.NoError(t, netlink.AddrAdd(Must(netlink.LinkByName("lo"))(t), &netlink.Addr{IPNet: netlink.NewIPNet(ip)}))
	return ip.String()
}

// origin is an HTTPS server that sandboxes, pulls and webhooks reach.
type origin struct {
	*http.ServeMux
	// hostFlags let a node resolve it, reach it and trust it.
	hostFlags []string
	// authorization is that header of the newest request.
	authorization atomic.Pointer[string]
}

func startOrigin(t *testing.T) *origin {
	originIP := newOriginIP(t)
	resolver := Must(testnet.StartResolver("127.0.0.1:0"))(t)
	t.Cleanup(resolver.Close)
	resolver.Set(originName, "A", originIP)

	o := &origin{ServeMux: http.NewServeMux(), hostFlags: []string{
		"--egress-resolver", resolver.Address, "--egress-ca", OriginsFile(), "--egress-allow-private", originIP + "/32",
	}}
	o.HandleFunc("/{$}", o.greet)
	StartOrigin(t, originIP, OriginCA, o.ServeHTTP)
	return o
}

func (o *origin) greet(w http.ResponseWriter, r *http.Request) {
	o.authorization.Store(new(r.Header.Get("Authorization")))
	_, _ = io.WriteString(w, "hello")
}

// authorizationFrom makes a request from a sandbox, and returns the Authorization header that arrived.
func (o *origin) authorizationFrom(t *testing.T, c api, sandbox string) string {
	t.Helper()
	o.authorization.Store(nil)
	require.Equal(t, "hello", c.sh(t, sandbox, "curl -sS https://"+originName))
	return *o.authorization.Load()
}
