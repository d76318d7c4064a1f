package harness

import (
	"cmp"
	"crypto/tls"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"sync"
	"testing"

	"github.com/vishvananda/netlink"

	"github.com/hearth-sandbox/hearth/egress"
	"github.com/hearth-sandbox/hearth/internal/guest/guestnet"
	"github.com/hearth-sandbox/hearth/internal/lib/testnet"
)

// All of these are on the loopback device of the suite's own network namespace.
const (
	openedRange = "203.0.113.0/24"
	CDNIP       = "203.0.113.10"
	OtherIP     = "203.0.113.11"
	PrivateIP   = "10.77.0.1"
	// HostIP looks public, so only its being the host's own keeps it closed.
	HostIP = "11.77.0.1"
)

var (
	Resolver *testnet.Resolver
	OriginCA *egress.Authority
)

// OriginsFile has the certificate of OriginCA.
func OriginsFile() string { return filepath.Join(WorkDir, "origins.pem") }

func startInternet() error {
	lo, err := guestnet.Up("lo", nil)
	if err != nil {
		return err
	}
	for _, ip := range []string{CDNIP, OtherIP, PrivateIP, HostIP} {
		if err := netlink.AddrAdd(lo, &netlink.Addr{IPNet: netlink.NewIPNet(net.ParseIP(ip))}); err != nil {
			return err
		}
	}
	Resolver, err = testnet.StartResolver("127.0.0.1:0")
	if err != nil {
		return err
	}
	Resolver.Set("*.cdn.test", "A", CDNIP)
	text, _ := egress.NewAuthority("Test origins")
	OriginCA, err = egress.LoadAuthority(text)
	if err != nil {
		return err
	}
	return os.WriteFile(OriginsFile(), OriginCA.PEM(), 0o600)
}

// Origin serves any name on ports 80 and 443 of one address, as a CDN does.
type Origin struct {
	mu       sync.Mutex
	requests []*http.Request
}

func StartOrigin(t *testing.T, ip string, ca *egress.Authority, handler http.HandlerFunc) *Origin {
	o := new(Origin)
	server := &http.Server{
		ErrorLog: log.New(io.Discard, "", 0),
		TLSConfig: &tls.Config{GetCertificate: func(hello *tls.ClientHelloInfo) (*tls.Certificate, error) {
			return ca.Issue(cmp.Or(hello.ServerName, ip))
		}},
		Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			o.mu.Lock()
			o.requests = append(o.requests, r.Clone(ctx))
			o.mu.Unlock()
			if handler != nil {
				handler(w, r)
				return
			}
			fmt.Fprintf(w, "%s at %s", r.Host, ip)
		}),
	}
	server.TLSConfig.NextProtos = []string{"h2", "http/1.1"}
	listeners := []net.Listener{
		Must(net.Listen("tcp", ip+":80"))(t),
		Must(tls.Listen("tcp", ip+":443", server.TLSConfig.Clone()))(t),
	}
	for _, l := range listeners {
		go server.Serve(l) //nolint:errcheck // it ends with Close
	}
	t.Cleanup(func() {
		_ = server.Close()
		for _, l := range listeners {
			_ = l.Close()
		}
	})
	return o
}

// Drain returns the requests since the last call.
func (o *Origin) Drain() []*http.Request {
	o.mu.Lock()
	defer o.mu.Unlock()
	all := o.requests
	o.requests = nil
	return all
}

// ServeTCP handles each connection to address until the test ends.
func ServeTCP(t *testing.T, address string, handle func(net.Conn)) {
	listener := Must(net.Listen("tcp", address))(t)
	t.Cleanup(func() { _ = listener.Close() })
	go func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			go func() {
				defer conn.Close()
				handle(conn)
			}()
		}
	}()
}
