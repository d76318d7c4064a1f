package egress

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/semaphore"
	"golang.org/x/sys/unix"
	"golang.org/x/time/rate"

	"github.com/hearth-sandbox/hearth/apitype"
	"github.com/hearth-sandbox/hearth/internal/lib/loop"
	"github.com/hearth-sandbox/hearth/netns"
)

// What one sandbox may take of the gateway.
const (
	maxConnections = 512 // from the guest, DNS queries in progress included
	maxUpstream    = 1024
	maxRequests    = 1024
	maxCerts       = 256
	maxHeldBytes   = 32 << 20
)

// Owner is what the gateway needs to know of the sandbox behind a Link.
type Owner struct {
	// Policy is called on first need, which keeps its cost out of a create. Nil from it closes the network.
	Policy func() *Policy
	Secret func(ctx context.Context, name string) (Secret, error)
	Token  TokenFunc
	// Record, Used and Count must not block. Count, which may be nil, is told of the bytes to and from origins.
	Record func(Decision)
	Used   func(secret, host string)
	Count  func(sent, received int64)
	// BytesPerSecond, if set, limits each direction of all its connections together.
	BytesPerSecond int
}

// Link is the gateway's end of one sandbox's network. A sandbox is known by the listener that it reaches.
type Link struct {
	gateway *Gateway
	names   names
	owner   atomic.Pointer[Owner]

	ctx    context.Context
	cancel context.CancelFunc
	work   sync.WaitGroup

	connections, upstream, requests chan struct{}
	queries, accepts, mints         *rate.Limiter
	uploads, downloads              *rate.Limiter
	// Refusals have their own allowance, so that busy traffic cannot push them out of the log.
	logs map[bool]*rate.Limiter
	// heldBodies counts the bytes of requests that are in memory to be signed.
	heldBodies *semaphore.Weighted
	standIns   standIns

	mu    sync.Mutex
	flows map[*flow]struct{}
	certs map[string]minted
}

type minted struct {
	cert    *tls.Certificate
	renewAt time.Time
}

func (g *Gateway) newLink(namesFile string) *Link {
	l := &Link{
		gateway:     g,
		names:       names{file: namesFile},
		connections: make(chan struct{}, maxConnections),
		upstream:    make(chan struct{}, maxUpstream),
		requests:    make(chan struct{}, maxRequests),
		queries:     rate.NewLimiter(200, 400),
		accepts:     rate.NewLimiter(1000, 2000),
		mints:       rate.NewLimiter(20, 200),
		uploads:     rate.NewLimiter(rate.Inf, paceBytes),
		downloads:   rate.NewLimiter(rate.Inf, paceBytes),
		logs:        map[bool]*rate.Limiter{true: rate.NewLimiter(20, 200), false: rate.NewLimiter(20, 200)},
		heldBodies:  semaphore.NewWeighted(maxHeldBytes),
		flows:       map[*flow]struct{}{},
		certs:       map[string]minted{},
	}
	l.ctx, l.cancel = context.WithCancel(context.Background())
	return l
}

// Attach opens listeners in a slot. All is refused until Bind. namesFile keeps the guest's synthetic addresses.
func (g *Gateway) Attach(slot *netns.Slot, namesFile string) (*Link, error) {
	l := g.newLink(namesFile)
	serve := func(c io.Closer, fn func()) {
		context.AfterFunc(l.ctx, func() { _ = c.Close() })
		l.work.Go(fn)
	}
	err := slot.Do(func() error {
		handlers := map[int]func(*net.TCPConn){netns.ProxyPort: l.serveRedirected, netns.DNSPort: l.serveDNSStream}
		for port, handle := range handlers {
			listener, err := net.ListenTCP("tcp4", &net.TCPAddr{Port: port})
			if err != nil {
				return err
			}
			serve(listener, func() { l.accept(listener, handle) })
		}
		udp, err := net.ListenUDP("udp4", &net.UDPAddr{Port: netns.DNSPort})
		if err == nil {
			serve(udp, func() { l.serveUDP(udp) })
		}
		return err
	})
	if err != nil {
		l.Close()
		return nil, fmt.Errorf("open the gateway in a slot: %w", err)
	}
	return l, nil
}

// Close ends every connection and waits for that.
func (l *Link) Close() {
	l.cancel()
	l.work.Wait()
}

// Bind sets or replaces the owner. When it returns, no connection is open that the new policy would treat differently.
func (l *Link) Bind(owner Owner) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.owner.Store(&owner)
	l.setRate(owner.BytesPerSecond)
	for f := range l.flows {
		if !f.standsLocked(owner.Policy()) {
			f.cutLocked()
		}
	}
}

func (l *Link) policy() *Policy {
	if owner := l.owner.Load(); owner != nil {
		return owner.Policy()
	}
	return nil
}

func (l *Link) take(slots chan struct{}) bool {
	select {
	case slots <- struct{}{}:
		return true
	default:
		l.gateway.limited.WithLabelValues("connections").Inc()
		return false
	}
}

// admit runs fn in the background if the sandbox is within its cap.
func (l *Link) admit(fn func()) bool {
	if !l.take(l.connections) {
		return false
	}
	l.work.Go(func() {
		defer func() { <-l.connections }()
		fn()
	})
	return true
}

func (l *Link) accept(listener *net.TCPListener, handle func(*net.TCPConn)) {
	for l.accepts.Wait(l.ctx) == nil {
		conn, err := listener.AcceptTCP()
		if err != nil {
			loop.Sleep(l.ctx, 50*time.Millisecond)
			continue
		}
		admitted := l.admit(func() {
			defer conn.Close()
			defer context.AfterFunc(l.ctx, func() { reset(conn) })()
			handle(conn)
		})
		if !admitted {
			reset(conn)
		}
	}
}

// reset closes a connection so that its peer sees a failure rather than an end.
func reset(conn *net.TCPConn) {
	_ = conn.SetLinger(0)
	_ = conn.Close()
}

// originalDestination is what the guest dialled before the slot's firewall redirected it.
func originalDestination(conn *net.TCPConn) (dialled netip.AddrPort, err error) {
	raw, err := conn.SyscallConn()
	if err != nil {
		return dialled, err
	}
	controlErr := raw.Control(func(fd uintptr) {
		var sockaddr *unix.IPv6Mreq // only a buffer of the right size
		sockaddr, err = unix.GetsockoptIPv6Mreq(int(fd), unix.SOL_IP, unix.SO_ORIGINAL_DST)
		if err == nil {
			b := sockaddr.Multiaddr
			dialled = netip.AddrPortFrom(netip.AddrFrom4([4]byte(b[4:8])), uint16(b[2])<<8|uint16(b[3]))
		}
	})
	return dialled, errors.Join(controlErr, err)
}

// Decision is an entry of a sandbox's log.
type Decision struct {
	apitype.Decision
	// Allow is the entry that the sandbox's own policy lacks for it, if there is one.
	Allow string
}

// record logs a verdict on to, which the log shows as text.
func (l *Link) record(kind string, to target, text string, v verdict) {
	allowed := v.action != refuse
	outcome := "denied"
	if allowed {
		outcome = "allowed"
	}
	l.gateway.decisions.WithLabelValues(kind, outcome).Inc()
	if !l.logs[allowed].Allow() {
		l.gateway.limited.WithLabelValues("log").Inc()
		return
	}
	d := Decision{Decision: apitype.Decision{
		Time:    time.Now().UTC(),
		Kind:    kind,
		Target:  text[:min(len(text), 512)],
		Allowed: allowed,
		Rule:    v.rule,
	}}
	if v.byOwner {
		d.Allow = to.entry()
	}
	l.owner.Load().Record(d)
}

func (l *Link) certificate(host string) (*tls.Certificate, error) {
	l.mu.Lock()
	known := l.certs[host]
	l.mu.Unlock()
	if time.Now().Before(known.renewAt) {
		return known.cert, nil
	}
	if !l.mints.Allow() {
		l.gateway.limited.WithLabelValues("certificates").Inc()
		return nil, errors.New("too many new names")
	}
	cert, err := l.gateway.authority.Issue(host) // without the lock, since it may ask a relay
	if err != nil {
		return nil, err
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if len(l.certs) >= maxCerts {
		clear(l.certs)
	}
	l.certs[host] = minted{cert, time.Now().Add(time.Until(cert.Leaf.NotAfter) / 2)}
	return cert, nil
}
