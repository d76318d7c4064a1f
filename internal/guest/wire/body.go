package wire

import (
	"io"
	"slices"

	"github.com/hearth-sandbox/hearth/internal/lib/bulk"
)

// Body reads the data frames that follow a request, up to their end frame.
// It keeps no frame, so what a guest spends on a call does not depend on the sender.
type Body struct {
	conn *Conn
	// left is what has not been read of the present frame.
	left int
	done bool
}

// Body returns the body of req, which is empty for most operations.
func (c *Conn) Body(req *Request) *Body { return &Body{conn: c, done: !req.hasBody()} }

// Done reports whether the whole body was read, which leaves the connection fit for another call.
func (b *Body) Done() bool { return b.done }

// Read never lets a cut connection look like a complete body.
func (b *Body) Read(p []byte) (int, error) {
	for b.left == 0 {
		if b.done {
			return 0, io.EOF
		}
		kind, size, err := b.conn.readHeader()
		switch {
		case err == nil && kind == KindData:
			b.left = size
		case err == nil && kind == KindEnd && size == 0:
			b.done = true
		default:
			return 0, io.ErrUnexpectedEOF
		}
	}
	n, err := io.ReadFull(b.conn.r, p[:min(len(p), b.left)])
	b.left -= n
	if err != nil {
		return n, io.ErrUnexpectedEOF
	}
	return n, nil
}

// sender sends one frame.
type sender func(Kind, ...[]byte) error

// Write sends data frames.
func (send sender) Write(p []byte) (written int, _ error) {
	for data := range slices.Chunk(p, bulk.Size) {
		if err := send(KindData, data); err != nil {
			return written, err
		}
		written += len(data)
	}
	return written, nil
}

// DataWriter sends what is written to it as data frames.
func (c *Conn) DataWriter() io.Writer { return sender(c.WriteFrame) }

// SendAll sends all of r as data frames, and then an end frame.
func (c *Conn) SendAll(r io.Reader) error {
	if err := bulk.Copy(c.DataWriter(), r); err != nil {
		return err
	}
	return c.WriteFrame(KindEnd)
}
