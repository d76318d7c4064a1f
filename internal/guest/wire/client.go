package wire

import (
	"context"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hearth-sandbox/hearth/apitype"
	"github.com/hearth-sandbox/hearth/internal/lib/fault"
)

// Client makes calls to one peer and keeps finished connections for the next.
type Client struct {
	dial   func(context.Context) (net.Conn, error)
	limits Limits
	agent  atomic.Pointer[Hello]

	mu     sync.Mutex
	idle   []*Conn
	calls  map[*Call]struct{}
	closed error
	// lastActive is when the last call that was not passive ended.
	lastActive time.Time
}

// Limits bounds a Client.
type Limits struct {
	Idle  int // connections kept open between calls
	Calls int // calls in progress
	// Broken is the error for a peer that cannot be reached or stops making sense.
	Broken error
	// Grace is how long a stream that breaks waits for Close to give a better cause.
	Grace time.Duration
}

// NewClient returns a Client that has no connection yet.
func NewClient(dial func(context.Context) (net.Conn, error), limits Limits) *Client {
	return &Client{dial: dial, limits: limits, calls: map[*Call]struct{}{}, lastActive: time.Now()}
}

// Open sends req. The call ends when ctx does.
func (c *Client) Open(ctx context.Context, req *Request) (*Call, error) {
	return c.OpenWith(ctx, req, req)
}

// OpenWith is Open for a peer that expects req inside an envelope.
func (c *Client) OpenWith(ctx context.Context, req *Request, envelope any) (*Call, error) {
	if err := c.checkSupported(req); err != nil {
		return nil, err
	}
	call := &Call{client: c}
	call.ctx, call.cancel = context.WithCancelCause(ctx)
	call.sending.Store(req != nil && req.hasBody())
	call.isTunnel = req != nil && req.Op == OpTunnel
	call.passive = req != nil && (req.Op == OpStats || req.Op == OpList || req.Op == OpDropCaches)

	c.mu.Lock()
	err := c.closed
	if err == nil && len(c.calls) >= c.limits.Calls {
		err = fault.New(apitype.CodeGuestBusy, "%d calls are already open, which is the limit", c.limits.Calls)
	}
	if err != nil {
		c.mu.Unlock()
		call.cancel(nil)
		return nil, err
	}
	c.calls[call] = struct{}{}
	for call.conn == nil && len(c.idle) > 0 {
		conn := c.idle[len(c.idle)-1]
		c.idle = c.idle[:len(c.idle)-1]
		if Hungup(conn.Conn) {
			_ = conn.Close()
		} else {
			call.conn = conn
		}
	}
	c.mu.Unlock()

	if err := call.begin(envelope); err != nil {
		call.Close()
		return nil, err
	}
	return call, nil
}

// Do makes a call that has no body and no stream. result may be nil.
func (c *Client) Do(ctx context.Context, req *Request, result any) error {
	call, err := c.Open(ctx, req)
	if err != nil {
		return err
	}
	return call.Finish(result)
}

// Close ends every call with cause, drops every connection, and refuses new calls until Reopen.
func (c *Client) Close(cause error) { c.close(cause, false) }

// CloseExceptTunnels is Close, but leaves the tunnels that are open as they are.
func (c *Client) CloseExceptTunnels(cause error) { c.close(cause, true) }

func (c *Client) close(cause error, keepTunnels bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.closed = cause
	for call := range c.calls {
		if !keepTunnels || !call.isTunnel {
			call.cancel(cause)
		}
	}
	for _, conn := range c.idle {
		_ = conn.Close()
	}
	c.idle = nil
}

// Reopen undoes Close.
func (c *Client) Reopen() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.closed = nil
}

// IdleFor is how long no call has been open, apart from those that list commands, read statistics or drop caches.
func (c *Client) IdleFor() time.Duration {
	c.mu.Lock()
	defer c.mu.Unlock()
	for call := range c.calls {
		if !call.passive {
			return 0
		}
	}
	return time.Since(c.lastActive)
}

// MarkActive makes IdleFor count from now.
func (c *Client) MarkActive() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.lastActive = time.Now()
}

func (c *Client) release(call *Call, reusable bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	delete(c.calls, call)
	if !call.passive {
		c.lastActive = time.Now()
	}
	switch {
	case call.conn == nil:
	case reusable && call.ctx.Err() == nil && len(c.idle) < c.limits.Idle:
		c.idle = append(c.idle, call.conn)
	default:
		_ = call.conn.Close()
	}
}
