package egress

import (
	"bytes"
	"context"
	"errors"
	"net"
	"net/netip"
	"slices"
	"sync"
	"time"

	"golang.org/x/sys/unix"
)

// firstByteWait is how long a client has to speak before the gateway looks whether its server speaks first.
const firstByteWait = 50 * time.Millisecond

// flow is one connection from the guest, and those that the gateway has made for it.
type flow struct {
	link   *Link
	guest  *net.TCPConn
	ctx    context.Context
	cancel context.CancelFunc

	// The link's lock guards changes to the rest.
	attempt  attempt
	verdict  verdict
	to       target
	upstream []*net.TCPConn
	resolved []target
	// requests are those in progress.
	requests []*request
}

func (l *Link) serveRedirected(guest *net.TCPConn) {
	dialled, err := originalDestination(guest)
	if err != nil || l.policy() == nil {
		reset(guest)
		return
	}
	l.serveFlow(guest, dialled)
}

func (l *Link) serveFlow(guest *net.TCPConn, dialled netip.AddrPort) {
	f := &flow{link: l, guest: guest}
	f.ctx, f.cancel = context.WithCancel(l.ctx)
	defer f.end()
	a := attempt{dialled: l.names.meaning(dialled), proto: plainTCP}
	if !readable(guest, firstByteWait) && f.tryServerFirst(a) {
		return
	}
	timeouts := l.gateway.timeouts
	if !a.dialled.onWebPort() && !readable(guest, timeouts.silence) {
		f.refuse(f.decide(a))
		return
	}
	_ = guest.SetReadDeadline(time.Now().Add(timeouts.message))
	proto, claimed, first, err := sniff(guest)
	_ = guest.SetReadDeadline(time.Time{})
	if err == nil { // malformed bytes get whatever other TCP would
		a.proto, a.claimed = proto, claimed
	}
	switch v := f.decide(a); {
	case len(first) == 0:
		f.refuse(v)
	case v.action == terminate:
		f.serveHTTP(first, nil)
	case v.action == refuse:
		f.explain(first, v)
	default:
		origin, err := f.dial(f.ctx, f.to)
		if err != nil {
			f.explain(first, err)
			return
		}
		l.record(string(a.proto), f.to, f.to.String(), v)
		f.relay(origin.TCPConn, first)
	}
}

// tryServerFirst serves ssh and its like. It gives up if the client speaks first after all, so that silence buys no
// way round sniffing.
func (f *flow) tryServerFirst(a attempt) (served bool) {
	v := f.decide(a)
	if v.action == refuse {
		return false
	}
	origin, err := f.dial(f.ctx, f.to)
	if err != nil {
		wait := time.Second // a client that waits for its server should hear of the failure soon
		if a.dialled.onWebPort() {
			wait = f.link.gateway.timeouts.message
		}
		if readable(f.guest, wait) {
			return false
		}
		f.explain(nil, err)
		return true
	}
	ready := make(chan *net.TCPConn, 2)
	var wg sync.WaitGroup
	for _, conn := range []*net.TCPConn{f.guest, origin.TCPConn} {
		wg.Go(func() {
			awaitData(conn)
			ready <- conn
		})
	}
	speaker := <-ready
	setDeadlines := func(deadline time.Time) {
		_ = f.guest.SetReadDeadline(deadline)
		_ = origin.SetReadDeadline(deadline)
	}
	setDeadlines(time.Unix(1, 0)) // a past deadline ends the other wait
	wg.Wait()
	setDeadlines(time.Time{})
	if speaker == f.guest {
		_ = origin.Close()
		return false
	}
	f.link.record(string(plainTCP), f.to, f.to.String(), v)
	f.relay(origin.TCPConn, nil)
	return true
}

func awaitData(conn *net.TCPConn) bool {
	raw, err := conn.SyscallConn()
	return err == nil && raw.Read(func(fd uintptr) bool {
		_, _, err := unix.Recvfrom(int(fd), make([]byte, 1), unix.MSG_PEEK)
		return err != unix.EAGAIN
	}) == nil
}

func readable(conn *net.TCPConn, within time.Duration) bool {
	_ = conn.SetReadDeadline(time.Now().Add(within))
	defer conn.SetReadDeadline(time.Time{}) //nolint:errcheck // a closed connection fails its next read
	return awaitData(conn)
}

// decide judges the flow and registers it in one step, so that no change of policy falls between the two.
func (f *flow) decide(a attempt) verdict {
	l := f.link
	l.mu.Lock()
	defer l.mu.Unlock()
	f.attempt, f.resolved = a, nil
	f.verdict, f.to = refusedBy("the sandbox has no network"), a.dialled
	if policy := l.policy(); policy != nil {
		f.verdict, f.to = policy.route(a)
	}
	l.flows[f] = struct{}{}
	return f.verdict
}

func (f *flow) standsLocked(p *Policy) bool {
	if p == nil {
		return false
	}
	v, to := p.route(f.attempt)
	refused := func(t target) bool { return p.resolved(t).action == refuse }
	refusedRequest := func(r *request) bool { return p.judgeRequest(f.to, *r).action == refuse }
	return v.action == f.verdict.action && to == f.to &&
		!slices.ContainsFunc(f.resolved, refused) && !slices.ContainsFunc(f.requests, refusedRequest)
}

// begin judges a request and registers it in one step, as decide does a flow. It returns the owner that allowed it.
func (f *flow) begin(r *request) (*Owner, error) {
	l := f.link
	l.mu.Lock()
	defer l.mu.Unlock()
	policy := l.policy()
	if policy == nil {
		return nil, refusedBy("the sandbox has no network")
	}
	if v := policy.judgeRequest(f.to, *r); v.action == refuse {
		return nil, v
	}
	f.requests = append(f.requests, r)
	return l.owner.Load(), nil
}

func (f *flow) finish(r *request) {
	f.link.mu.Lock()
	defer f.link.mu.Unlock()
	f.requests = slices.DeleteFunc(f.requests, func(other *request) bool { return other == r })
}

func (f *flow) cutLocked() {
	f.cancel()
	reset(f.guest)
	for _, conn := range f.upstream {
		reset(conn)
	}
}

func (f *flow) end() {
	f.cancel()
	f.link.mu.Lock()
	defer f.link.mu.Unlock()
	delete(f.link.flows, f)
}

// originConn gives its place under the sandbox's cap back when it is closed, and is closed with its flow.
type originConn struct {
	*net.TCPConn
	release func()
}

func (c originConn) Close() error {
	c.release()
	return nil
}

func (f *flow) dial(ctx context.Context, to target) (originConn, error) {
	l := f.link
	if !l.take(l.upstream) {
		return originConn{}, errors.New("the sandbox has too many connections")
	}
	conn, err := l.gateway.dial(ctx, to, func(t target) verdict {
		l.mu.Lock()
		defer l.mu.Unlock()
		policy := l.policy()
		if policy == nil {
			return refusedBy("the sandbox has no network")
		}
		v := policy.resolved(t)
		if v.action != refuse && !slices.Contains(f.resolved, t) {
			f.resolved = append(f.resolved[max(0, len(f.resolved)-maxUpstream):], t)
		}
		return v
	})
	if err != nil {
		<-l.upstream
		return originConn{}, err
	}
	l.mu.Lock()
	f.upstream = append(f.upstream, conn)
	l.mu.Unlock()
	release := sync.OnceFunc(func() {
		_ = conn.Close()
		<-l.upstream
		l.mu.Lock()
		defer l.mu.Unlock()
		f.upstream = slices.DeleteFunc(f.upstream, func(c *net.TCPConn) bool { return c == conn })
	})
	stop := context.AfterFunc(f.ctx, release)
	origin := originConn{conn, func() {
		stop()
		release()
	}}
	if err := f.ctx.Err(); err != nil {
		release()
		return originConn{}, err
	}
	return origin, nil
}

// relay copies both ways, in the kernel unless the sandbox has a rate, and passes on each side's end or failure.
func (f *flow) relay(origin *net.TCPConn, first []byte) {
	finish := func(err error, closeWrite func() error) {
		if err != nil {
			reset(origin)
			reset(f.guest)
		}
		_ = closeWrite()
	}
	paced := f.paced(origin)
	var wg sync.WaitGroup
	wg.Go(func() {
		err := copyCounted(paced, bytes.NewReader(first), f.link.countSent)
		if err == nil {
			err = copyCounted(paced, f.guest, f.link.countSent)
		}
		finish(err, origin.CloseWrite)
	})
	finish(copyCounted(f.guest, paced, f.link.countReceived), f.guest.CloseWrite)
	wg.Wait()
}

func (f *flow) refuse(v verdict) {
	if v.action == refuse {
		f.link.record(string(f.attempt.proto), f.to, f.to.String(), v)
	}
	reset(f.guest)
}

// explain tells the client why it was not connected, in HTTP if it speaks that.
func (f *flow) explain(first []byte, cause error) {
	v, refused := errors.AsType[verdict](cause)
	switch {
	case !refused:
		reset(f.guest)
	case f.attempt.proto == plainTCP:
		f.refuse(v)
	default:
		f.link.record(string(f.attempt.proto), f.to, f.to.String(), v)
		f.serveHTTP(first, cause)
	}
}
