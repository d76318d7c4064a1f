package wire

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hearth-sandbox/hearth/apitype"
	"github.com/hearth-sandbox/hearth/internal/lib/bulk"
	"github.com/hearth-sandbox/hearth/internal/lib/fault"
	"github.com/hearth-sandbox/hearth/internal/lib/loop"
	"github.com/hearth-sandbox/hearth/internal/lib/runes"
)

const (
	// A live peer pings, so silence this long means that it is stuck.
	silenceLimit = 12 * PingInterval
	// maxMessage bounds the error text that an untrusted peer can put in a reply or a log.
	maxMessage = 2048
)

// Call is the caller's side of one call. One goroutine may Send while another reads.
type Call struct {
	client *Client
	conn   *Conn
	ctx    context.Context
	cancel context.CancelCauseFunc
	stop   func() bool

	// isTunnel is for a call after which the agent closes its connection.
	isTunnel bool
	// passive is for a call that only looks at the guest, and so does not end its idleness.
	passive  bool
	sending  atomic.Bool
	finished atomic.Bool
	once     sync.Once

	answered bool // only Next touches it
	observer Observer
	rewrite  func(Frame) (Frame, error)
}

// Observer is told what a call's reader sees. It must not keep a frame.
type Observer interface {
	// Saw gets each event, and the result or the error.
	Saw(Frame)
	Closed()
}

// Observe must come before the first Next.
func (c *Call) Observe(o Observer) { c.observer = o }

// Rewrite has each frame pass through fn, before an observer sees the original. It must come before the first Next.
func (c *Call) Rewrite(fn func(Frame) (Frame, error)) { c.rewrite = fn }

func (c *Call) begin(request any) error {
	if c.conn == nil {
		conn, err := c.client.dial(c.ctx)
		if err != nil {
			return c.explain(err)
		}
		c.conn = NewConn(conn)
	}
	c.stop = context.AfterFunc(c.ctx, func() { _ = c.conn.Close() })
	_ = c.conn.SetWriteDeadline(time.Now().Add(silenceLimit))
	return c.explain(c.conn.WriteJSON(KindRequest, request))
}

// explain turns a transport error into the reason that the call was cut.
func (c *Call) explain(err error) error {
	switch {
	case err == nil:
		return nil
	case c.ctx.Err() != nil:
		return context.Cause(c.ctx)
	case fault.From(err).Code != apitype.CodeInternal:
		return err
	}
	return fmt.Errorf("%w: %w", c.client.limits.Broken, err)
}

// Send writes one frame of the request's body.
func (c *Call) Send(kind Kind, parts ...[]byte) error {
	_ = c.conn.SetWriteDeadline(time.Now().Add(silenceLimit))
	return c.send(kind, parts...)
}

func (c *Call) send(kind Kind, parts ...[]byte) error {
	err := c.conn.WriteFrame(kind, parts...)
	if err == nil && kind == KindEnd {
		c.sending.Store(false)
	}
	return c.explain(err)
}

// SendAll sends body and its end, and tells the body's failure from the call's. Another goroutine must be reading
// the reply: a command may take its input as slowly as it likes, so only a lack of pings shows a peer to be stuck.
func (c *Call) SendAll(body io.Reader) (readErr, sendErr error) {
	_ = c.conn.SetWriteDeadline(time.Time{})
	frames := bulk.NewWriter(sender(c.send))
	readErr, sendErr = bulk.Pump(frames, body)
	if readErr != nil {
		c.cancel(readErr)
	}
	sendErr = cmp.Or(sendErr, frames.Flush())
	if readErr != nil || sendErr != nil {
		return readErr, sendErr
	}
	return nil, c.send(KindEnd)
}

// Next returns the next frame, pings included. An error frame comes back as an error.
func (c *Call) Next() (Frame, error) {
	_ = c.conn.SetReadDeadline(time.Now().Add(silenceLimit))
	f, err := c.conn.ReadFrame()
	if err != nil {
		if c.answered {
			loop.Sleep(c.ctx, c.client.limits.Grace)
		}
		return Frame{}, c.explain(err)
	}
	c.answered = true
	c.finished.Store(f.Final())
	original := f
	if c.rewrite != nil {
		f, err = c.rewrite(f)
		if err != nil {
			return Frame{}, err
		}
	}
	if c.observer != nil && (f.Kind == KindEvent || f.Final()) {
		c.observer.Saw(original)
	}
	if f.Kind != KindError {
		return f, nil
	}
	var e fault.Error
	if err := f.Decode(&e); err != nil {
		return Frame{}, err
	}
	e.Message = runes.Prefix(e.Message, maxMessage)
	return Frame{}, &e
}

// Expect skips pings and decodes the next frame, which must be of that kind. v may be nil.
func (c *Call) Expect(kind Kind, v any) error {
	for {
		f, err := c.Next()
		switch {
		case err != nil:
			return err
		case f.Kind == KindPing:
		case f.Kind != kind:
			return c.explain(fmt.Errorf("unexpected frame of kind %d", f.Kind))
		case v == nil:
			return nil
		default:
			return f.Decode(v)
		}
	}
}

// Finish waits for the result and closes the call.
func (c *Call) Finish(result any) error {
	defer c.Close()
	return c.Expect(KindResult, result)
}

// Upload sends body, waits for the result and closes the call.
func (c *Call) Upload(body io.Reader, result any) error {
	defer c.Close()
	// Reading meanwhile brings an early refusal, such as a full disk, back at once.
	done := make(chan error, 1)
	go func() {
		err := c.Expect(KindResult, result)
		if err != nil {
			c.cancel(err)
		}
		done <- err
	}()
	readErr, sendErr := c.SendAll(body)
	if readErr != nil {
		<-done //nolint:errcheck // it can only repeat readErr
		return readErr
	}
	if err := <-done; err != nil {
		return err
	}
	return sendErr
}

// Close releases the call. It does not stop a process that the call started.
func (c *Call) Close() {
	c.once.Do(func() {
		intact := c.stop != nil && c.stop()
		c.client.release(c, intact && !c.isTunnel && c.finished.Load() && !c.sending.Load())
		c.cancel(nil)
		if c.observer != nil {
			c.observer.Closed()
		}
	})
}

// Follow passes fn every frame of a command's stream but the last, and returns how the command ended.
func (c *Call) Follow(fn func(Frame) error) (*Exit, error) {
	for {
		f, err := c.Next()
		if err != nil {
			return nil, err
		}
		if f.Kind != KindResult {
			if err := fn(f); err != nil {
				return nil, err
			}
			continue
		}
		var end Command
		if err := f.Decode(&end); err != nil {
			return nil, err
		}
		if end.Exit == nil {
			return nil, c.explain(errors.New("the stream ended without an exit status"))
		}
		return end.Exit, nil
	}
}
