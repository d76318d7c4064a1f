// Package bulk moves long streams in large pieces, because a system call costs a sandbox far more than a copy does.
// Short and interactive streams keep small buffers, and nothing ever waits for a buffer to fill.
package bulk

import (
	"io"
	"sync"
	"sync/atomic"
)

const (
	// Size is that of a large buffer.
	Size = 1 << 20
	// smallSize is what a stream starts with, and all that it gets while every large buffer is in use.
	smallSize = 64 << 10
	// trickle is the size of a read that shows that a stream has slowed down.
	trickle = 4 << 10
)

// MaxBuffers bounds the large buffers that a process uses at once. It may be set before the first copy.
var MaxBuffers int32 = 128

var (
	smallBuffers = sync.Pool{New: func() any { return new([smallSize]byte) }}
	largeBuffers = sync.Pool{New: func() any { return new([Size]byte) }}
	largeInUse   atomic.Int32
)

// takeLarge returns nil if too many are in use.
func takeLarge() []byte {
	if largeInUse.Add(1) > MaxBuffers {
		largeInUse.Add(-1)
		return nil
	}
	return largeBuffers.Get().(*[Size]byte)[:]
}

func returnLarge(buffer []byte) {
	if buffer != nil {
		largeBuffers.Put((*[Size]byte)(buffer[:Size]))
		largeInUse.Add(-1)
	}
}

// Reader reads a stream into a buffer that is large for as long as the stream is fast. It must be closed.
type Reader struct {
	from     io.Reader
	small    *[smallSize]byte
	large    []byte
	lastRead int
}

// NewReader reads from.
func NewReader(from io.Reader) *Reader {
	return &Reader{from: from, small: smallBuffers.Get().(*[smallSize]byte)}
}

// Next makes one read. The bytes are valid until the next.
func (r *Reader) Next() ([]byte, error) {
	switch {
	case r.lastRead < trickle:
		returnLarge(r.large)
		r.large = nil
	case r.lastRead == smallSize && r.large == nil:
		r.large = takeLarge()
	}
	buffer := r.large
	if buffer == nil {
		buffer = r.small[:]
	}
	n, err := r.from.Read(buffer)
	r.lastRead = n
	return buffer[:n], err
}

// Close gives the buffers back.
func (r *Reader) Close() {
	returnLarge(r.large)
	smallBuffers.Put(r.small)
}

// Pump writes what each read gives, up to the end of from.
// It tells the reader's failure from the writer's, because they have different owners.
func Pump(to io.Writer, from io.Reader) (readErr, writeErr error) {
	r := NewReader(from)
	defer r.Close()
	for {
		data, err := r.Next()
		if len(data) > 0 {
			if _, err := to.Write(data); err != nil {
				return nil, err
			}
		}
		if err == io.EOF {
			return nil, nil
		}
		if err != nil {
			return err, nil
		}
	}
}

// Copy is Pump for a caller to whom both failures are alike.
func Copy(to io.Writer, from io.Reader) error {
	readErr, writeErr := Pump(to, from)
	if readErr != nil {
		return readErr
	}
	return writeErr
}
