package lazyfs

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/hanwen/go-fuse/v2/fs"
	"github.com/hanwen/go-fuse/v2/fuse"

	"github.com/hearth-sandbox/hearth/internal/lib/fusereply"
	"github.com/hearth-sandbox/hearth/internal/lib/loop"
	"github.com/hearth-sandbox/hearth/snapshot"
)

const (
	// longestWait is how long a read waits for the daemon or the object store, before it fails.
	longestWait = time.Hour
	// killCheck is how often a read that has been interrupted looks whether its caller is dying.
	killCheck = 20 * time.Millisecond
)

// reader is an open file. It holds its sources, so they may be removed once they are whole.
type reader struct {
	*Layout
	daemon  *daemonClient
	sources []*os.File
}

var (
	_ fs.FileReader   = (*reader)(nil)
	_ fs.FileReleaser = (*reader)(nil)
)

func openReader(layout *Layout, daemon *daemonClient) (*reader, error) {
	r := &reader{Layout: layout, daemon: daemon}
	for _, source := range layout.Sources {
		f, err := snapshot.OpenLoading(source.Path)
		if err != nil {
			r.close()
			return nil, err
		}
		r.sources = append(r.sources, f)
	}
	return r, nil
}

func (r *reader) close() {
	for _, f := range r.sources {
		_ = f.Close()
	}
}

func (r *reader) Release(context.Context) syscall.Errno {
	r.close()
	return 0
}

func (r *reader) Read(request context.Context, dest []byte, offset int64) (fuse.ReadResult, syscall.Errno) {
	ctx, cancel := untilKilled(request)
	defer cancel()
	dest = r.clip(dest, offset)
	return fusereply.Read(dest, r.readAt(ctx, dest, offset))
}

func (r *reader) clip(p []byte, offset int64) []byte {
	return p[:max(min(int64(len(p)), r.Size-offset), 0)]
}

// extentsIn returns those that overlap a range.
func (r *reader) extentsIn(start, end int64) []Extent {
	byLastByte := func(e Extent, offset int64) int { return cmp.Compare(e.Offset+e.Length-1, offset) }
	byOffset := func(e Extent, offset int64) int { return cmp.Compare(e.Offset, offset) }
	first, _ := slices.BinarySearchFunc(r.Extents, start, byLastByte)
	last, _ := slices.BinarySearchFunc(r.Extents, end, byOffset)
	return r.Extents[first:max(first, last)]
}

// readAt fills all of p, or fails.
func (r *reader) readAt(ctx context.Context, p []byte, offset int64) syscall.Errno {
	clear(p)
	end := offset + int64(len(p))
	for _, e := range r.extentsIn(offset, end) {
		from, to := max(e.Offset, offset), min(e.Offset+e.Length, end)
		at := e.At + from - e.Offset
		if errno := r.await(ctx, e.Source, at, to-from); errno != 0 {
			return errno
		}
		if _, err := r.sources[e.Source].ReadAt(p[from-offset:to-offset], at); err != nil {
			return syscall.EIO
		}
	}
	return 0
}

// await returns once a source has a range.
func (r *reader) await(ctx context.Context, source int, offset, length int64) syscall.Errno {
	giveUpAt := time.Now().Add(longestWait)
	retry := loop.Backoff{First: 20 * time.Millisecond, Max: time.Second}
	for !snapshot.IsWhole(r.sources[source]) {
		errno := r.daemon.load(ctx, loadRequest{r.Sources[source].Ref, offset, length})
		if errno == 0 && r.isReplaced(source) {
			return syscall.EIO
		}
		if errno != syscall.EAGAIN {
			return errno
		}
		if !retry.Wait(ctx) || time.Now().After(giveUpAt) {
			return syscall.EIO
		}
	}
	return 0
}

// isReplaced reports whether a source was removed before it was whole. The daemon then speaks of another file.
func (r *reader) isReplaced(source int) bool {
	var stat syscall.Stat_t
	err := syscall.Fstat(int(r.sources[source].Fd()), &stat)
	return err != nil || stat.Nlink == 0 && !snapshot.IsWhole(r.sources[source])
}

// untilKilled returns a context that ends only if the request's caller is being killed.
// The kernel interrupts a request for any signal, and a page fault that failed for that would end its process.
func untilKilled(request context.Context) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancel(context.Background())
	caller, ok := fuse.FromContext(request)
	if !ok {
		return ctx, cancel
	}
	thread, interrupted := caller.Pid, request.Done()
	go func() {
		select {
		case <-ctx.Done():
			return
		case <-interrupted:
		}
		for !isBeingKilled(thread) && loop.Sleep(ctx, killCheck) {
		}
		cancel()
	}()
	return ctx, cancel
}

func isBeingKilled(thread uint32) bool {
	status, _ := os.ReadFile(fmt.Sprint("/proc/", thread, "/status"))
	for line := range strings.Lines(string(status)) {
		var pending uint64
		if _, err := fmt.Sscanf(line, "SigPnd: %x", &pending); err == nil {
			return pending&(1<<(syscall.SIGKILL-1)) != 0
		}
	}
	return false
}
