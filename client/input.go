package client

import (
	"context"
	"io"
	"strings"

	"github.com/hearth-sandbox/hearth/apitype"
)

const (
	inputBufferSize = 256 << 10
	// inputBuffers bounds how far ForwardInput reads ahead of what it has sent.
	inputBuffers = 8
	// maxInputRequest keeps an endless input moving through a proxy that waits for the end of each request.
	maxInputRequest = 16 << 20
)

// ForwardInput sends what r gives to a command as soon as it arrives, and closes the command's input at r's end.
// No request stays open while r is silent. It is no error if the command has closed its input early.
// After ForwardInput has returned, one more read of r may be under way.
func (c *Client) ForwardInput(ctx context.Context, sandbox, command string, r io.Reader) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	err := c.forward(ctx, sandbox, command, readAhead(ctx, r))
	if IsCode(err, apitype.CodeConflict) {
		return nil
	}
	return err
}

func (c *Client) forward(ctx context.Context, sandbox, command string, input *backlog) error {
	for input.await(ctx) {
		if err := c.Input(ctx, sandbox, command, io.LimitReader(input, maxInputRequest), false); err != nil {
			return err
		}
	}
	if err := context.Cause(ctx); err != nil {
		return err
	}
	if err := c.Input(ctx, sandbox, command, strings.NewReader(""), true); err != nil {
		return err
	}
	return input.err
}

// backlog is what has been read and not yet sent. As a reader it ends whenever it is empty.
type backlog struct {
	filled, free chan []byte
	// buffer is the one that is being sent, and rest what is left of it.
	buffer, rest []byte
	// err is set before filled is closed, unless the input has simply ended.
	err error
}

func readAhead(ctx context.Context, r io.Reader) *backlog {
	b := &backlog{filled: make(chan []byte, inputBuffers), free: make(chan []byte, inputBuffers)}
	go b.fill(ctx, r)
	return b
}

func (b *backlog) fill(ctx context.Context, r io.Reader) {
	defer close(b.filled)
	for made := 0; ; {
		if len(b.free) == 0 && made < inputBuffers {
			b.free <- make([]byte, inputBufferSize)
			made++
		}
		var buffer []byte
		select {
		case buffer = <-b.free:
		case <-ctx.Done():
			return
		}
		n, err := r.Read(buffer)
		b.filled <- buffer[:n]
		if err != nil && err != io.EOF {
			b.err = err
		}
		if err != nil {
			return
		}
	}
}

func (b *backlog) moveTo(next []byte) {
	if b.buffer != nil {
		b.free <- b.buffer[:inputBufferSize]
	}
	b.buffer, b.rest = next, next
}

// await reports false at the end of the input.
func (b *backlog) await(ctx context.Context) bool {
	for len(b.rest) == 0 {
		select {
		case next, more := <-b.filled:
			if !more {
				return false
			}
			b.moveTo(next)
		case <-ctx.Done():
			return false
		}
	}
	return true
}

func (b *backlog) Read(p []byte) (n int, _ error) {
	for n < len(p) && (len(b.rest) > 0 || len(b.filled) > 0) {
		if len(b.rest) == 0 {
			b.moveTo(<-b.filled)
		}
		copied := copy(p[n:], b.rest)
		b.rest = b.rest[copied:]
		n += copied
	}
	if n == 0 {
		return 0, io.EOF
	}
	return n, nil
}
