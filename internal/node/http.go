package node

import (
	"cmp"
	"context"
	"crypto/tls"
	"fmt"
	"net"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/valyala/fasthttp"

	"github.com/hearth-sandbox/hearth/apitype"
	"github.com/hearth-sandbox/hearth/internal/control"
	"github.com/hearth-sandbox/hearth/internal/lib/fault"
	"github.com/hearth-sandbox/hearth/internal/lib/netconn"
)

const drainTimeout = 2 * time.Second

// listenAddresses is where to try to listen, best first.
func (n *Node) listenAddresses() []string {
	if n.opts.Listen != "" {
		return []string{n.opts.Listen}
	}
	addresses := []string{DefaultListen, "127.0.0.1:0"}
	if lastPort, ok := strings.CutPrefix(n.info.URL, "http://127.0.0.1:"); ok && n.info.Options.Listen == "" {
		return slices.Insert(addresses, 0, "127.0.0.1:"+lastPort)
	}
	return addresses
}

func listenTCP(address string) (net.Listener, error) {
	config := net.ListenConfig{Control: netconn.BoundUnsent}
	config.SetMultipathTCP(false) // it would not pass the option on to its connections
	return config.Listen(context.Background(), "tcp", address)
}

// listen opens the node's HTTP port, which stays open until the node stops.
func (n *Node) listen() error {
	var lastErr error
	for _, address := range n.listenAddresses() {
		listener, err := listenTCP(address)
		if err != nil {
			lastErr = err
			continue
		}
		bound := *listener.Addr().(*net.TCPAddr)
		if bound.IP.IsUnspecified() {
			bound.IP = net.IPv4(127, 0, 0, 1)
		}
		n.info.URL = "http://" + bound.String()
		n.port = listener.(*net.TCPListener)
		n.onStop(n.port.Close)
		return n.loadCertificate()
	}
	return lastErr
}

// domain is where sandboxes' ports are. Browsers and curl take any name under localhost for loopback.
func (n *Node) domain() string {
	return cmp.Or(n.opts.Domain, fmt.Sprint("localhost:", n.port.Addr().(*net.TCPAddr).Port))
}

// certificate is read again each minute, so a renewal needs no restart.
type certificate struct {
	certFile, keyFile string

	mu      sync.Mutex
	current *tls.Certificate
	readAt  time.Time
}

func (c *certificate) read() error {
	c.readAt = time.Now()
	pair, err := tls.LoadX509KeyPair(c.certFile, c.keyFile)
	if err != nil {
		return err
	}
	c.current = &pair
	return nil
}

func (c *certificate) get(*tls.ClientHelloInfo) (*tls.Certificate, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if time.Since(c.readAt) > time.Minute {
		_ = c.read() // the old one serves until both files have been renewed
	}
	return c.current, nil
}

func (n *Node) loadCertificate() error {
	if n.opts.TLSCert == "" && n.opts.TLSKey == "" {
		return nil
	}
	n.cert = &certificate{certFile: n.opts.TLSCert, keyFile: n.opts.TLSKey}
	if err := n.cert.read(); err != nil {
		return fmt.Errorf("--tls-cert and --tls-key: %w", err)
	}
	n.info.URL = "https" + strings.TrimPrefix(n.info.URL, "http")
	if n.opts.Domain != "" {
		n.info.URL = "https://api." + n.opts.Domain
	}
	return nil
}

// serve gives server a descriptor of its own for the port, so that stopping it leaves the port open for the next.
func (n *Node) serve(server *fasthttp.Server) (stop func(), _ error) {
	file, err := n.port.File()
	if err != nil {
		return nil, err
	}
	defer file.Close()
	listener, err := net.FileListener(file)
	if err != nil {
		return nil, err
	}
	if n.cert != nil {
		listener = tls.NewListener(listener, &tls.Config{GetCertificate: n.cert.get})
	}
	go server.Serve(listener) //nolint:errcheck // it retries all but a closed listener
	return sync.OnceFunc(func() {
		drain, cancel := context.WithTimeout(context.Background(), drainTimeout)
		defer cancel()
		_ = server.ShutdownWithContext(drain)
		_ = listener.Close() // in case Serve had not begun
	}), nil
}

var (
	errNotReady = fault.New(apitype.CodeUnavailable, "this node is starting or stopping")
	errStopping = fault.New(apitype.CodeUnavailable, "this node is stopping")
)

// upstream names what the node cannot work without.
func (n *Node) upstream() string {
	if n.opts.joins() {
		return "a relay"
	}
	return "the database"
}

func (n *Node) errWaiting() error {
	if n.opts.joins() {
		return fault.New(apitype.CodeUnavailable, "this host is waiting for a relay")
	}
	return fault.New(apitype.CodeUnavailable, "this node is waiting for its database")
}

func (n *Node) starting() error {
	if !n.ready.Load() {
		return errNotReady
	}
	return nil
}

// hostReady is the readiness of a node that has no API.
func (n *Node) hostReady() error {
	if err := n.starting(); err != nil {
		return err
	}
	if !n.control.Connected() {
		return n.errWaiting()
	}
	return nil
}

func (n *Node) serveHTTP() (err error) {
	cfg := control.Config{Service: n.service, Starting: n.starting, Domain: n.domain(), Metrics: n.metrics, Log: n.log}
	if n.service == nil {
		cfg.Starting = n.hostReady
	} else {
		cfg.Relay, err = n.serveJoinedHosts()
	}
	if err != nil {
		return err
	}
	stop, err := n.serve(control.NewServer(context.Background(), cfg))
	if err != nil {
		return err
	}
	n.onStop(func() error {
		if cfg.Service != nil {
			cfg.Service.Stop(errStopping)
		}
		stop()
		return nil
	})
	return nil
}
