package wire

import (
	"encoding/binary"
	"io"
	"slices"

	"github.com/hearth-sandbox/hearth/internal/lib/zero"
)

// maxZeros is the most that one frame stands for.
const maxZeros = 1 << 20

// SparseWriter sends what is written to it as data frames, and a write of nothing but zeros as their count.
func (c *Conn) SparseWriter() io.Writer { return sparseWriter{c} }

type sparseWriter struct{ conn *Conn }

func (w sparseWriter) Write(p []byte) (written int, _ error) {
	for part := range slices.Chunk(p, maxZeros) {
		if err := w.send(part); err != nil {
			return written, err
		}
		written += len(part)
	}
	return written, nil
}

func (w sparseWriter) send(part []byte) error {
	if zero.All(part) {
		return w.conn.WriteFrame(KindZeros, binary.BigEndian.AppendUint32(nil, uint32(len(part))))
	}
	_, err := w.conn.DataWriter().Write(part)
	return err
}

// zeros is never written, so it takes no memory.
var zeros [maxZeros]byte

// expandZeros returns the data that a frame of KindZeros stands for.
func (f Frame) expandZeros() ([]byte, error) {
	if len(f.Payload) != 4 || binary.BigEndian.Uint32(f.Payload) > maxZeros {
		return nil, errMalformedReply
	}
	return zeros[:binary.BigEndian.Uint32(f.Payload)], nil
}
