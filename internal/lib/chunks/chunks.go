// Package chunks cuts a file into pieces that are hashed and compressed apart, so that any of them can be
// fetched and verified alone.
package chunks

import (
	"bytes"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"io"
	"os"
	"runtime"
	"slices"

	"golang.org/x/sync/errgroup"

	"github.com/hearth-sandbox/hearth/internal/lib/sparse"
	"github.com/hearth-sandbox/hearth/internal/lib/zero"
)

// Size is that of every chunk but a file's last.
const Size = 256 << 10

// batchChunks is how many are hashed by one goroutine.
const batchChunks = 32

const magic = "chunks1\n"

// Hash is a chunk's SHA-256. A chunk of zeros has the zero Hash, and is not stored.
type Hash [sha256.Size]byte

func hashOf(chunk []byte) Hash {
	if zero.All(chunk) {
		return Hash{}
	}
	return sha256.Sum256(chunk)
}

// Index describes a file.
type Index struct {
	FileSize int64
	Hashes   []Hash
}

// Count is how many chunks begin before an offset.
func Count(offset int64) int { return int((offset + Size - 1) / Size) }

// Span is where a chunk lies in the file.
func (x *Index) Span(chunk int) (offset int64, length int) {
	offset = int64(chunk) * Size
	return offset, int(min(Size, x.FileSize-offset))
}

// IsZero reports whether a chunk is all zeros.
func (x *Index) IsZero(chunk int) bool { return x.Hashes[chunk] == Hash{} }

// Matches reports whether data is that chunk.
func (x *Index) Matches(chunk int, data []byte) bool {
	_, length := x.Span(chunk)
	return len(data) == length && hashOf(data) == x.Hashes[chunk]
}

// Read returns what a file has in a chunk's place. buffer must have room for Size bytes.
func (x *Index) Read(from io.ReaderAt, chunk int, buffer []byte) ([]byte, error) {
	offset, length := x.Span(chunk)
	_, err := from.ReadAt(buffer[:length], offset)
	return buffer[:length], err
}

// IndexOf reads a file, but not its holes.
func IndexOf(path string) (*Index, error) {
	f, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	var stored []int
	size, err := sparse.Extents(f, func(start, end int64) error {
		for chunk := int(start / Size); chunk < Count(end); chunk++ {
			if len(stored) == 0 || stored[len(stored)-1] != chunk {
				stored = append(stored, chunk)
			}
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	x := &Index{FileSize: size, Hashes: make([]Hash, Count(size))}
	return x, x.hash(f, stored)
}

func (x *Index) hash(from io.ReaderAt, chunks []int) error {
	var group errgroup.Group
	group.SetLimit(runtime.GOMAXPROCS(0))
	for some := range slices.Chunk(chunks, batchChunks) {
		group.Go(func() error {
			buffer := make([]byte, Size)
			for _, chunk := range some {
				data, err := x.Read(from, chunk, buffer)
				if err != nil {
					return err
				}
				x.Hashes[chunk] = hashOf(data)
			}
			return nil
		})
	}
	return group.Wait()
}

// Marshal returns a line that names the format, the file's size in 64 big-endian bits, and the hashes.
func (x *Index) Marshal() []byte {
	data := binary.BigEndian.AppendUint64([]byte(magic), uint64(x.FileSize))
	for _, hash := range x.Hashes {
		data = append(data, hash[:]...)
	}
	return data
}

var errBadIndex = errors.New("its index of chunks is not valid")

// Parse undoes Marshal.
func Parse(data []byte) (*Index, error) {
	data, found := bytes.CutPrefix(data, []byte(magic))
	if !found || len(data) < 8 || (len(data)-8)%sha256.Size != 0 {
		return nil, errBadIndex
	}
	x := &Index{FileSize: int64(binary.BigEndian.Uint64(data))}
	for hash := range slices.Chunk(data[8:], sha256.Size) {
		x.Hashes = append(x.Hashes, Hash(hash))
	}
	if x.FileSize < 0 || Count(x.FileSize) != len(x.Hashes) {
		return nil, errBadIndex
	}
	return x, nil
}
