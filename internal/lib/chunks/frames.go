package chunks

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"slices"
	"sync"

	"github.com/klauspost/compress/zstd"
)

// A compressed file is a zstd frame for each chunk that is not zeros, and then a table:
// the length of each chunk's frame, in 32 big-endian bits.

const (
	lengthBytes = 4
	maxFrame    = Size + 1024
)

// ErrDamaged marks bytes that are not what the index says.
var ErrDamaged = errors.New("it does not match its hash")

var (
	encoder = sync.OnceValue(func() *zstd.Encoder {
		e, _ := zstd.NewWriter(nil,
			zstd.WithEncoderLevel(zstd.SpeedFastest), zstd.WithWindowSize(Size), zstd.WithEncoderCRC(false))
		return e
	})
	decoder = sync.OnceValue(func() *zstd.Decoder {
		d, _ := zstd.NewReader(nil, zstd.WithDecoderMaxMemory(Size), zstd.WithDecoderConcurrency(0))
		return d
	})
)

// Compress writes the file that the index describes.
func (x *Index) Compress(to io.Writer, from io.ReaderAt) error {
	buffer := make([]byte, Size)
	var frame, table []byte
	for chunk := range x.Hashes {
		frame = frame[:0]
		if !x.IsZero(chunk) {
			data, err := x.Read(from, chunk, buffer)
			if err != nil {
				return err
			}
			frame = encoder().EncodeAll(data, frame)
			if _, err := to.Write(frame); err != nil {
				return err
			}
		}
		table = binary.BigEndian.AppendUint32(table, uint32(len(frame)))
	}
	_, err := to.Write(table)
	return err
}

// TableSize is the length of the table at the end of the compressed file.
func (x *Index) TableSize() int { return lengthBytes * len(x.Hashes) }

// Table has where each chunk's frame starts, and where the last ends. A false one only makes chunks fail their check.
type Table []int64

// ParseTable takes the table and the size of the compressed file.
func ParseTable(data []byte, size int64) (Table, error) {
	table := Table{0}
	for entry := range slices.Chunk(data, lengthBytes) {
		length := binary.BigEndian.Uint32(entry)
		if length > maxFrame {
			return nil, ErrDamaged
		}
		table = append(table, table[len(table)-1]+int64(length))
	}
	if table[len(table)-1] != size-int64(len(data)) {
		return nil, ErrDamaged
	}
	return table, nil
}

// Decompress returns a chunk only if it is the right one. It uses buffer if that is large enough.
func (x *Index) Decompress(chunk int, frame, buffer []byte) ([]byte, error) {
	data, err := decoder().DecodeAll(frame, buffer[:0])
	if err != nil || !x.Matches(chunk, data) {
		return nil, fmt.Errorf("chunk %d: %w", chunk, ErrDamaged)
	}
	return data, nil
}
