// Package sparse copies and checks large files that are mostly holes, such as
// guest disks and memory, at a cost that follows their data and not their size.
package sparse

import (
	"bytes"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"os"

	"github.com/cespare/xxhash/v2"
	"golang.org/x/sys/unix"
)

const (
	pageSize = 4096
	// minHole keeps scattered zero pages from splitting a file into countless extents.
	minHole = 16 * pageSize
)

// Extents calls fn for each run of data, starting on a page boundary, and returns the file's size.
func Extents(f *os.File, fn func(start, end int64) error) (size int64, err error) {
	info, err := f.Stat()
	if err != nil {
		return 0, err
	}
	return info.Size(), ExtentsIn(f, Span{0, info.Size()}, fn)
}

// DataOf lists a file's Extents.
func DataOf(path string) (data []Span, _ error) {
	f, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	_, err = Extents(f, func(start, end int64) error {
		data = append(data, Span{start, end})
		return nil
	})
	return data, err
}

// ExtentsIn is Extents for a part of the file that starts on a page boundary.
func ExtentsIn(f *os.File, part Span, fn func(start, end int64) error) error {
	for end := part.Start; end < part.End; {
		start, err := unix.Seek(int(f.Fd()), end, unix.SEEK_DATA)
		if err == unix.ENXIO || start >= part.End {
			break
		}
		if err != nil {
			return err
		}
		end, err = unix.Seek(int(f.Fd()), start, unix.SEEK_HOLE)
		if err != nil {
			return err
		}
		end = min((end+pageSize-1)&^(pageSize-1), part.End)
		if err := fn(start&^(pageSize-1), end); err != nil {
			return err
		}
	}
	return nil
}

// Clone makes an independent copy: a reflink where the file system has them, otherwise a sparse copy.
func Clone(from, to string, mode os.FileMode) error {
	src, err := os.OpenFile(from, os.O_RDONLY, 0)
	if err != nil {
		return err
	}
	defer src.Close()
	dst, err := os.OpenFile(to, os.O_WRONLY|os.O_CREATE|os.O_EXCL, mode)
	if err != nil {
		return err
	}
	defer dst.Close()
	if unix.IoctlFileClone(int(dst.Fd()), int(src.Fd())) != nil {
		if err := copyData(dst, src); err != nil {
			return err
		}
	}
	if err := dst.Chmod(mode); err != nil {
		return err
	}
	return dst.Close()
}

// Overlay writes a file's data over another of its size, which stays as it is where the first has holes.
func Overlay(from, to string) error {
	src, err := os.Open(from)
	if err != nil {
		return err
	}
	defer src.Close()
	dst, err := os.OpenFile(to, os.O_WRONLY, 0)
	if err != nil {
		return err
	}
	return errors.Join(copyData(dst, src), dst.Close())
}

func copyData(dst, src *os.File) error {
	size, err := Extents(src, func(start, end int64) error { return CopyRange(dst, start, src, start, end-start) })
	if err != nil {
		return err
	}
	return dst.Truncate(size)
}

// CopyRange copies inside the kernel, which shares the blocks where it can. The error for a short source is io.EOF.
func CopyRange(dst *os.File, to int64, src *os.File, from, size int64) error {
	if _, err := src.Seek(from, io.SeekStart); err != nil {
		return err
	}
	if _, err := dst.Seek(to, io.SeekStart); err != nil {
		return err
	}
	_, err := io.CopyN(dst, src, size)
	return err
}

// Share links a file that will never change, so that all users share its page cache, or copies it across file systems.
func Share(from, to string) error {
	if os.Link(from, to) == nil {
		return nil
	}
	return Clone(from, to, 0o444)
}

// Sum is a checksum of the file's content that is the same however its zeros are stored.
func Sum(path string) (string, error) { return checksum(path, os.O_RDONLY) }

// SumAndPunchHoles is Sum that also turns runs of zeros into holes.
func SumAndPunchHoles(path string) (string, error) { return checksum(path, os.O_RDWR) }

// SHA256 is a Sum that nobody can forge. It is not the SHA-256 of the file's bytes.
func SHA256(path string) ([]byte, error) {
	hash := sha256.New()
	err := scan(path, os.O_RDONLY, hash)
	return hash.Sum(nil), err
}

func checksum(path string, flag int) (string, error) {
	hash := xxhash.New()
	err := scan(path, flag, hash)
	return fmt.Sprintf("xxh64-pages:%016x", hash.Sum64()), err
}

// scan gives hash the offset and the bytes of each page that is not zeros, and then the file's size.
func scan(path string, flag int, hash io.Writer) error {
	f, err := os.OpenFile(path, flag, 0)
	if err != nil {
		return err
	}
	defer f.Close()
	var number [8]byte
	writeNumber := func(n int64) {
		binary.LittleEndian.PutUint64(number[:], uint64(n))
		_, _ = hash.Write(number[:])
	}
	punch := func(start, end int64) {
		if flag == os.O_RDWR && end-start >= minHole { // where it is unsupported, the zeros just stay
			_ = unix.Fallocate(int(f.Fd()), unix.FALLOC_FL_PUNCH_HOLE|unix.FALLOC_FL_KEEP_SIZE, start, end-start)
		}
	}
	buf := make([]byte, 64*pageSize)
	zeros := make([]byte, pageSize)
	size, err := Extents(f, func(offset, end int64) error {
		zerosFrom := offset
		for offset < end {
			block := buf[:min(int64(len(buf)), end-offset)]
			if _, err := f.ReadAt(block, offset); err != nil {
				return err
			}
			for len(block) > 0 {
				page := block[:min(pageSize, len(block))]
				if !bytes.Equal(page, zeros[:len(page)]) {
					punch(zerosFrom, offset)
					zerosFrom = offset + int64(len(page))
					writeNumber(offset)
					_, _ = hash.Write(page)
				}
				offset += int64(len(page))
				block = block[len(page):]
			}
		}
		punch(zerosFrom, end)
		return nil
	})
	writeNumber(size)
	return err
}
