package peer

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/singleflight"

	"github.com/hearth-sandbox/hearth/apitype"
	"github.com/hearth-sandbox/hearth/internal/guest/wire"
	"github.com/hearth-sandbox/hearth/internal/hostrpc"
	"github.com/hearth-sandbox/hearth/internal/hostrpc/rpc"
	"github.com/hearth-sandbox/hearth/internal/lib/fault"
	"github.com/hearth-sandbox/hearth/internal/lib/keytls"
	"github.com/hearth-sandbox/hearth/internal/lib/netconn"
	"github.com/hearth-sandbox/hearth/internal/model"
)

const (
	handshakeTimeout = 5 * time.Second
	// callsProtocol marks, in its TLS handshake, a connection for gRPC. Any other carries calls to guests.
	callsProtocol = "hearth-host/" + rpc.Version
	// maxMessageBytes is well above a build's order, and a folder's listing in a volume.
	maxMessageBytes = 64 << 20
)

// envelope starts a call to a guest. The host answers with an event once it
// has reached the guest, and from then on relays the guest's frames.
type envelope struct {
	Ref   hostrpc.Ref   `json:"ref"`
	Guest *wire.Request `json:"guest"`
}

// Remotes holds an API node's links to hosts.
type Remotes struct {
	Identity *Identity

	mu    sync.Mutex
	links map[string]*remote
}

// remote is the link to one host.
type remote struct {
	rpc.HostClient
	host   model.Host
	config *tls.Config
	// guests has a connection for each call to a guest. All other calls share one.
	guests   *wire.Client
	calls    atomic.Pointer[rpc.Conn]
	dialling singleflight.Group
}

// Get returns the link to a host, a new one if its address has changed.
func (r *Remotes) Get(h model.Host) hostrpc.Host {
	r.mu.Lock()
	defer r.mu.Unlock()
	old := r.links[h.ID]
	if old != nil && old.host.Address == h.Address {
		return old
	}
	if old != nil {
		old.close()
	}
	link := r.newLink(h)
	if r.links == nil {
		r.links = map[string]*remote{}
	}
	r.links[h.ID] = link
	return link
}

func (r *Remotes) newLink(h model.Host) *remote {
	link := &remote{host: h, config: r.Identity.config(h.ID)}
	if h.PublicKey != nil {
		link.config = keytls.Config(r.Identity.cert, keytls.Only(h.PublicKey))
	}
	limits := wire.Limits{
		Idle:   64,
		Calls:  maxConnections,
		Broken: fault.New(apitype.CodeUnavailable, "the connection to host %s broke", h.ID),
	}
	link.guests = wire.NewClient(func(ctx context.Context) (net.Conn, error) { return link.dial(ctx) }, limits)
	link.Connect = link.connect
	return link
}

func (r *remote) close() {
	r.guests.Close(fault.New(apitype.CodeUnavailable, "host %s has restarted", r.host.ID))
	if calls := r.calls.Load(); calls != nil {
		calls.Close()
	}
}

// dial fails with the code not_here, because a call that never left is safe to route again.
func (r *remote) dial(ctx context.Context, protocols ...string) (net.Conn, error) {
	dialer := &tls.Dialer{NetDialer: &net.Dialer{Timeout: handshakeTimeout}, Config: r.config.Clone()}
	dialer.Config.NextProtos = protocols
	dialer.NetDialer.Control = netconn.BoundUnread
	conn, err := dialer.DialContext(ctx, "tcp", r.host.Address)
	if err != nil {
		return nil, fmt.Errorf("%w: %w", r.unreachable(), err)
	}
	return conn, nil
}

func (r *remote) unreachable() error {
	return fault.New(hostrpc.CodeNotHere, "cannot connect to host %s", r.host.ID)
}

// connect shares one attempt between the calls that find no connection.
func (r *remote) connect(ctx context.Context) (*rpc.Conn, error) {
	if calls := r.calls.Load(); calls != nil && !calls.Broken() {
		return calls, nil
	}
	attempt := r.dialling.DoChan("", func() (any, error) { return r.reconnect(context.WithoutCancel(ctx)) })
	select {
	case done := <-attempt:
		return done.Val.(*rpc.Conn), done.Err
	case <-ctx.Done():
		return nil, fmt.Errorf("%w: %w", r.unreachable(), context.Cause(ctx))
	}
}

func (r *remote) reconnect(ctx context.Context) (*rpc.Conn, error) {
	last := r.calls.Load()
	if last != nil && !last.Broken() { // another attempt has just ended
		return last, nil
	}
	if last != nil {
		last.Close()
	}
	secured, err := r.dial(ctx, callsProtocol)
	if err != nil {
		return nil, err
	}
	if secured.(*tls.Conn).ConnectionState().NegotiatedProtocol != callsProtocol {
		_ = secured.Close()
		return nil, fault.New(apitype.CodeUnavailable, "host %s is from an older release; upgrade it", r.host.ID)
	}
	calls, err := rpc.NewConn(secured, "host "+r.host.ID, maxMessageBytes)
	if err != nil {
		return nil, errors.Join(err, secured.Close())
	}
	r.calls.Store(calls)
	return calls, nil
}

// Open starts a call to a sandbox's agent.
func (r *remote) Open(ctx context.Context, ref hostrpc.Ref, req *wire.Request) (*wire.Call, error) {
	call, err := r.guests.OpenWith(ctx, req, envelope{Ref: ref, Guest: req})
	if err != nil {
		return nil, err
	}
	if err := call.Expect(wire.KindEvent, nil); err != nil {
		call.Close()
		return nil, err
	}
	return call, nil
}
