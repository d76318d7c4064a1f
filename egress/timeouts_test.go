package egress

import (
	"bufio"
	"context"
	"crypto/tls"
	"crypto/x509"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"os"
	"sync"
	"testing"
	"time"

	"github.com/miekg/dns"
	"github.com/prometheus/client_golang/prometheus"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/hearth-sandbox/hearth/apitype"
)

// localLink allows localhost alone. Its gateway trusts its own authority, so that an origin can use that too.
func localLink(t *testing.T) *Link {
	text, err := NewAuthority("Test")
	require.NoError(t, err)
	authority, err := LoadAuthority(text)
	require.NoError(t, err)
	cfg := Config{Resolver: "127.0.0.1:1", AllowPrivate: []string{"127.0.0.1"}}
	g, err := New(cfg, authority, prometheus.NewRegistry())
	require.NoError(t, err)
	g.roots = x509.NewCertPool()
	g.roots.AddCert(authority.root.Leaf)

	l := g.newLink(t.TempDir() + "/names")
	t.Cleanup(l.Close)
	policy := compile(t, apitype.Network{Allow: []string{"localhost"}})
	l.Bind(Owner{Policy: func() *Policy { return policy }, Record: func(Decision) {}})
	return l
}

// connect returns the guest's end of a connection that handle serves.
func connect(t *testing.T, l *Link, handle func(*net.TCPConn)) net.Conn {
	listener, err := net.ListenTCP("tcp4", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	require.NoError(t, err)
	t.Cleanup(func() { _ = listener.Close() })
	go l.accept(listener, handle)
	conn, err := net.Dial("tcp", listener.Addr().String())
	require.NoError(t, err)
	t.Cleanup(func() { _ = conn.Close() })
	require.NoError(t, conn.SetDeadline(time.Now().Add(time.Minute)))
	return conn
}

// dialName connects as a guest does once it has resolved name.
func dialName(t *testing.T, l *Link, name string, port uint16) net.Conn {
	dialled := netip.AddrPortFrom(l.names.address(name), port)
	return connect(t, l, func(conn *net.TCPConn) { l.serveFlow(conn, dialled) })
}

func startTLSOrigin(t *testing.T, l *Link) (port uint16) {
	cert, err := l.gateway.authority.Issue("localhost")
	require.NoError(t, err)
	origin := httptest.NewUnstartedServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}))
	origin.TLS = &tls.Config{Certificates: []tls.Certificate{*cert}}
	origin.StartTLS()
	t.Cleanup(origin.Close)
	return netip.MustParseAddrPort(origin.Listener.Addr().String()).Port()
}

// stallingConn sleeps before one of its writes, as a guest that is short of CPU does.
type stallingConn struct {
	net.Conn
	writesBefore int
	stall        time.Duration
}

func (c *stallingConn) Write(p []byte) (int, error) {
	if c.writesBefore == 0 {
		time.Sleep(c.stall)
	}
	c.writesBefore--
	return c.Conn.Write(p)
}

// get sends its request in two writes, and returns the reply's status.
func get(conn net.Conn, host string) (int, error) {
	for _, part := range []string{"GET / HTTP/1.1\r\n", "Host: " + host + "\r\n\r\n"} {
		if _, err := io.WriteString(conn, part); err != nil {
			return 0, err
		}
	}
	resp, err := http.ReadResponse(bufio.NewReader(conn), nil)
	if err != nil {
		return 0, err
	}
	return resp.StatusCode, resp.Body.Close()
}

// git loads its certificates between connecting and its first byte, which can take a starved guest many seconds.
func TestSlowGuestIsServed(t *testing.T) {
	t.Parallel()
	const stall = 11 * time.Second // longer than any limit that an origin has
	l := localLink(t)
	originPort := startTLSOrigin(t, l)
	var guests sync.WaitGroup
	defer guests.Wait()

	// A refusal comes from the gateway itself, so it shows that port 443 is served without a listener there.
	for _, c := range []struct {
		before, host string
		port         uint16
		writes, want int
	}{
		{"the hello", "denied.test", 443, 0, http.StatusForbidden},
		{"the handshake's end", "localhost", originPort, 1, http.StatusOK},
		{"the request", "localhost", originPort, 2, http.StatusOK},
		{"the headers' end", "localhost", originPort, 3, http.StatusOK},
	} {
		conn := &stallingConn{dialName(t, l, c.host, c.port), c.writes, stall}
		guests.Go(func() {
			status, err := get(tls.Client(conn, &tls.Config{ServerName: c.host, RootCAs: l.gateway.roots}), c.host)
			assert.NoError(t, err, "a stall before %s", c.before)
			assert.Equal(t, c.want, status, "a stall before %s", c.before)
		})
	}

	conn := &stallingConn{dialName(t, l, "localhost", originPort), 2, stall}
	guests.Go(func() {
		transport := &http.Transport{
			DialContext:       func(context.Context, string, string) (net.Conn, error) { return conn, nil },
			TLSClientConfig:   &tls.Config{RootCAs: l.gateway.roots},
			ForceAttemptHTTP2: true,
		}
		resp, err := (&http.Client{Transport: transport}).Get("https://localhost")
		if assert.NoError(t, err, "a stall before HTTP/2's preface") {
			defer resp.Body.Close()
			assert.Equal(t, "HTTP/2.0 200 OK", resp.Proto+" "+resp.Status)
		}
	})

	resolver := dns.Conn{Conn: &stallingConn{connect(t, l, l.serveDNSStream), 0, stall}}
	require.NoError(t, resolver.WriteMsg(new(dns.Msg).SetQuestion("localhost.", dns.TypeA)))
	reply, err := resolver.ReadMsg()
	require.NoError(t, err, "a stall before a DNS query")
	assert.Len(t, reply.Answer, 1)
}

func TestSlowGuestIsToldWhyAnAddressIsClosed(t *testing.T) {
	t.Parallel()
	l := localLink(t)
	l.gateway.guard.opened = nil
	open := compile(t, apitype.Network{})
	l.Bind(Owner{Policy: func() *Policy { return open }, Record: func(Decision) {}})
	status, err := get(&stallingConn{dialName(t, l, "localhost", 80), 0, 2 * time.Second}, "localhost")
	require.NoError(t, err)
	assert.Equal(t, http.StatusForbidden, status)
}

func TestStalledGuestIsCutOff(t *testing.T) {
	const brief = 200 * time.Millisecond
	briefMessage := guestTimeouts{message: brief, silence: time.Hour}
	for name, c := range map[string]struct {
		timeouts guestTimeouts
		port     uint16
		sent     []byte
	}{
		"silent on a web port":   {briefMessage, 443, nil},
		"silent on another port": {guestTimeouts{message: time.Hour, silence: brief}, 3306, nil},
		"half a hello":           {briefMessage, 443, clientHello("localhost")[:20]},
		"half a handshake":       {briefMessage, 443, clientHello("localhost")},
		"half a request":         {briefMessage, 80, []byte("GET / HTTP/1.1\r\n")},
	} {
		t.Run(name, func(t *testing.T) {
			l := localLink(t)
			l.gateway.timeouts = c.timeouts
			conn := dialName(t, l, "localhost", c.port)
			_, err := conn.Write(c.sent)
			require.NoError(t, err)
			_, err = io.Copy(io.Discard, conn)
			assert.NotErrorIs(t, err, os.ErrDeadlineExceeded)
		})
	}
}
