package paged

import (
	"bytes"
	"errors"
	"io"
	"os"

	"github.com/hearth-sandbox/hearth/internal/lib/sparse"
)

var zeroPage [pageSize]byte

func isZero(page []byte) bool { return bytes.Equal(page, zeroPage[:]) }

// eachPage calls fn for each page of a file that is not in a hole, in order, and returns the file's size.
func eachPage(path string, fn func(number uint32, page []byte) error) (size int64, _ error) {
	f, err := openPages(path)
	if err != nil {
		return 0, err
	}
	defer f.Close()
	return f.size, f.each(sparse.Span{End: f.size}, fn)
}

// pageFile reads a file page by page.
type pageFile struct {
	*os.File
	size   int64
	buffer []byte
}

func openPages(path string) (*pageFile, error) {
	f, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	info, err := f.Stat()
	if err != nil {
		return nil, errors.Join(err, f.Close())
	}
	return &pageFile{File: f, size: info.Size(), buffer: make([]byte, 64*pageSize)}, nil
}

// each leaves out holes. A last page that is short is filled with zeros.
func (f *pageFile) each(part sparse.Span, fn func(number uint32, page []byte) error) error {
	part.End = min(part.End, f.size)
	return sparse.ExtentsIn(f.File, part, func(start, end int64) error {
		for start < end {
			block := f.buffer[:min(int64(len(f.buffer)), (end-start+pageSize-1)&^(pageSize-1))]
			n, err := f.ReadAt(block, start)
			if err != nil && (err != io.EOF || start+int64(n) < end) {
				return err
			}
			clear(block[n:])
			for ; len(block) > 0; block = block[pageSize:] {
				if err := fn(uint32(start/pageSize), block[:pageSize]); err != nil {
					return err
				}
				start += pageSize
			}
		}
		return nil
	})
}

// pageAfter is the number of the first page that starts at an offset or later.
func pageAfter(offset int64) uint32 { return uint32((offset + pageSize - 1) / pageSize) }
