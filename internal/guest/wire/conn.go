package wire

import (
	"bufio"
	"context"
	"encoding/binary"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"slices"
	"sync"
	"time"

	"github.com/hearth-sandbox/hearth/apitype"
	"github.com/hearth-sandbox/hearth/internal/lib/fault"
)

// Kind is a frame's first byte. A big-endian 32-bit length and the payload follow.
type Kind byte

// The kinds of frame.
const (
	KindRequest Kind = iota + 1 // JSON
	KindData                    // raw bytes
	KindEnd                     // no more data from this side
	KindEvent                   // JSON
	KindStdout                  // a 64-bit sequence number, then raw bytes
	KindStderr                  // likewise
	KindPing                    // the call is alive but has nothing to say
	KindResult                  // JSON; ends the call
	KindError                   // a fault.Error; ends the call
	KindZeros                   // a 32-bit count of zero bytes, in place of data; only in the reply to OpDiff
)

const (
	// MaxFrame bounds what either side will allocate for the other.
	MaxFrame = 4 << 20
	// ChunkSize is the most output that an agent puts in one frame, and so in one of a client's events.
	ChunkSize = 64 << 10
	// PingInterval is the longest that a served call stays silent.
	PingInterval = 5 * time.Second

	headerSize = 5
	seqSize    = 8
	shortFrame = 1 << 10
)

// Frame is one message. Payload is valid until the next read.
type Frame struct {
	Kind    Kind
	Payload []byte
}

// Final reports whether the frame ends its call.
func (f Frame) Final() bool { return f.Kind == KindResult || f.Kind == KindError }

var errMalformedReply = fault.New(apitype.CodeGuestUnreachable, "the sandbox's agent sent a malformed reply")

// Decode reads a JSON payload.
func (f Frame) Decode(v any) error {
	if err := json.Unmarshal(f.Payload, v); err != nil {
		return errMalformedReply
	}
	return nil
}

// Output splits a stdout or stderr frame.
func (f Frame) Output() (seq uint64, data []byte) {
	return binary.BigEndian.Uint64(f.Payload), f.Payload[seqSize:]
}

// AddToSeq renumbers a stdout or stderr frame in place.
func (f Frame) AddToSeq(n uint64) {
	seq, _ := f.Output()
	binary.BigEndian.PutUint64(f.Payload, seq+n)
}

// Conn reads and writes frames. One goroutine may read while others write.
type Conn struct {
	net.Conn
	r   *bufio.Reader
	buf []byte

	mu  sync.Mutex
	out []byte
}

// NewConn frames c.
func NewConn(c net.Conn) *Conn { return &Conn{Conn: c, r: bufio.NewReader(c)} }

func (c *Conn) readHeader() (Kind, int, error) {
	var header [headerSize]byte
	if _, err := io.ReadFull(c.r, header[:]); err != nil {
		return 0, 0, err
	}
	kind := Kind(header[0])
	size := int(binary.BigEndian.Uint32(header[1:]))
	isOutput := kind == KindStdout || kind == KindStderr
	if kind < KindRequest || kind > KindZeros || size > MaxFrame || isOutput && size < seqSize {
		return 0, 0, fmt.Errorf("invalid frame: kind %d, %d bytes", kind, size)
	}
	return kind, size, nil
}

// ReadFrame returns the next frame.
func (c *Conn) ReadFrame() (Frame, error) {
	kind, size, err := c.readHeader()
	if err != nil {
		return Frame{}, err
	}
	c.buf = reuse(c.buf, size)[:size]
	if _, err := io.ReadFull(c.r, c.buf); err != nil {
		return Frame{}, err
	}
	return Frame{Kind: kind, Payload: c.buf}, nil
}

// reuse empties buf and makes room for size bytes. A large buffer goes with the first ping or result.
func reuse(buf []byte, size int) []byte {
	if cap(buf) > 2*ChunkSize && size < shortFrame {
		buf = nil
	}
	return slices.Grow(buf[:0], size)
}

func appendHeader(buf []byte, kind Kind, size int) []byte {
	return binary.BigEndian.AppendUint32(append(buf, byte(kind)), uint32(size))
}

// WriteFrame sends the parts as one frame.
func (c *Conn) WriteFrame(kind Kind, parts ...[]byte) error {
	size := 0
	for _, p := range parts {
		size += len(p)
	}
	if size > MaxFrame {
		return fault.New(apitype.CodeTooLarge, "the message takes %d bytes; the limit is %d", size, MaxFrame)
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if size > ChunkSize { // too large to be worth a copy
		pieces := append(net.Buffers{appendHeader(nil, kind, size)}, parts...)
		_, err := pieces.WriteTo(c.Conn)
		return err
	}
	c.out = appendHeader(reuse(c.out, headerSize+size), kind, size)
	for _, p := range parts {
		c.out = append(c.out, p...)
	}
	_, err := c.Write(c.out)
	return err
}

// WriteJSON sends v as one frame.
func (c *Conn) WriteJSON(kind Kind, v any) error {
	payload, err := json.Marshal(v)
	if err != nil {
		return err
	}
	return c.WriteFrame(kind, payload)
}

// Output is a piece of what a process has written. Its Kind is KindStdout or KindStderr.
type Output struct {
	Kind Kind
	Data []byte
}

// WriteOutput sends a frame for each piece, numbered from first, in one write.
func (c *Conn) WriteOutput(first uint64, pieces ...Output) error {
	size := 0
	for _, p := range pieces {
		size += headerSize + seqSize + len(p.Data)
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.out = reuse(c.out, size)
	for i, p := range pieces {
		c.out = appendHeader(c.out, p.Kind, seqSize+len(p.Data))
		c.out = binary.BigEndian.AppendUint64(c.out, first+uint64(i))
		c.out = append(c.out, p.Data...)
	}
	_, err := c.Write(c.out)
	return err
}

// Answer serves one call: it pings while fn runs, then sends fn's result or error.
// fn's context ends when a ping shows that the caller has gone.
func (c *Conn) Answer(fn func(context.Context) (any, error)) error {
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	var mu sync.Mutex
	var timer *time.Timer
	mu.Lock()
	timer = time.AfterFunc(PingInterval, func() {
		mu.Lock()
		defer mu.Unlock()
		if timer == nil {
			return
		}
		if c.WriteFrame(KindPing) != nil {
			cancel()
			return
		}
		timer.Reset(PingInterval)
	})
	mu.Unlock()

	result, err := fn(ctx)

	mu.Lock()
	timer.Stop()
	timer = nil
	mu.Unlock()
	if err != nil {
		return c.WriteJSON(KindError, fault.From(err))
	}
	err = c.WriteJSON(KindResult, result)
	if fault.Is(err, apitype.CodeTooLarge) {
		return c.WriteJSON(KindError, fault.From(err))
	}
	return err
}
