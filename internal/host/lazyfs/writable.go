package lazyfs

import (
	"context"
	"fmt"
	"os"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/hanwen/go-fuse/v2/fs"
	"github.com/hanwen/go-fuse/v2/fuse"

	"github.com/hearth-sandbox/hearth/internal/lib/chunks"
	"github.com/hearth-sandbox/hearth/internal/lib/fusereply"
	"github.com/hearth-sandbox/hearth/internal/lib/keylock"
	"github.com/hearth-sandbox/hearth/internal/lib/loop"
)

const blockSize = chunks.Size

// writable is an open file that has a Copy. Each block is copied there before it is first read or written.
type writable struct {
	original *reader
	copy     *os.File
	isCopied []atomic.Bool
	copying  keylock.Locks

	stopFilling context.CancelFunc
	filling     sync.WaitGroup
}

var (
	_ fs.FileReader    = (*writable)(nil)
	_ fs.FileWriter    = (*writable)(nil)
	_ fs.FileAllocater = (*writable)(nil)
	_ fs.FileFsyncer   = (*writable)(nil)
	_ fs.FileReleaser  = (*writable)(nil)
)

func openWritable(original *reader) (*writable, error) {
	file, err := os.OpenFile(original.Copy, os.O_RDWR, 0)
	if err != nil {
		return nil, err
	}
	if err := file.Truncate(original.Size); err != nil {
		_ = file.Close()
		return nil, err
	}
	w := &writable{original: original, copy: file, isCopied: make([]atomic.Bool, chunks.Count(original.Size))}
	ctx, cancel := context.WithCancel(context.Background())
	w.stopFilling = cancel
	w.filling.Go(func() { w.fill(ctx) })
	return w, nil
}

// fill goes on after damage, which an operator may mend.
func (w *writable) fill(ctx context.Context) {
	retry := loop.Backoff{First: time.Second, Max: 30 * time.Second}
	for w.copyRange(ctx, 0, w.original.Size) != 0 {
		if !retry.Wait(ctx) {
			return
		}
	}
	_ = os.Remove(Marker(w.original.Copy))
}

func (w *writable) copyRange(ctx context.Context, offset, length int64) syscall.Errno {
	for block := int(offset / blockSize); block < min(chunks.Count(offset+length), len(w.isCopied)); block++ {
		if errno := w.copyBlock(ctx, block); errno != 0 {
			return errno
		}
	}
	return 0
}

func (w *writable) copyBlock(ctx context.Context, block int) syscall.Errno {
	start := int64(block) * blockSize
	if w.isCopied[block].Load() || len(w.original.extentsIn(start, start+blockSize)) == 0 {
		return 0
	}
	unlock, err := w.copying.Lock(ctx, fmt.Sprint(block))
	if err != nil {
		return syscall.EIO
	}
	defer unlock()
	if w.isCopied[block].Load() {
		return 0
	}
	data := w.original.clip(make([]byte, blockSize), start)
	if errno := w.original.readAt(ctx, data, start); errno != 0 {
		return errno
	}
	if _, err := w.copy.WriteAt(data, start); err != nil {
		return fs.ToErrno(err)
	}
	w.isCopied[block].Store(true)
	return 0
}

// prepare is copyRange for a request.
func (w *writable) prepare(request context.Context, offset, length int64) syscall.Errno {
	ctx, cancel := untilKilled(request)
	defer cancel()
	return w.copyRange(ctx, offset, length)
}

func (w *writable) Read(request context.Context, dest []byte, offset int64) (fuse.ReadResult, syscall.Errno) {
	dest = w.original.clip(dest, offset)
	if errno := w.prepare(request, offset, int64(len(dest))); errno != 0 {
		return nil, errno
	}
	_, err := w.copy.ReadAt(dest, offset)
	return fusereply.Read(dest, fs.ToErrno(err))
}

func (w *writable) Write(request context.Context, data []byte, offset int64) (uint32, syscall.Errno) {
	if len(w.original.clip(data, offset)) < len(data) {
		return 0, syscall.ENOSPC
	}
	if errno := w.prepare(request, offset, int64(len(data))); errno != 0 {
		return 0, errno
	}
	n, err := w.copy.WriteAt(data, offset)
	return uint32(n), fs.ToErrno(err)
}

// Allocate serves a guest's discards.
func (w *writable) Allocate(request context.Context, offset, length uint64, mode uint32) syscall.Errno {
	if mode != unix.FALLOC_FL_PUNCH_HOLE|unix.FALLOC_FL_KEEP_SIZE {
		return syscall.EOPNOTSUPP
	}
	if errno := w.prepare(request, int64(offset), int64(length)); errno != 0 {
		return errno
	}
	return fs.ToErrno(syscall.Fallocate(int(w.copy.Fd()), mode, int64(offset), int64(length)))
}

// Fsync has nothing to do, since a machine's disk does not outlast the host's kernel.
func (*writable) Fsync(context.Context, uint32) syscall.Errno { return 0 }

func (w *writable) Release(context.Context) syscall.Errno {
	w.stopFilling()
	w.filling.Wait()
	w.original.close()
	return fs.ToErrno(w.copy.Close())
}
