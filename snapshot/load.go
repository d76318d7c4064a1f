package snapshot

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"sync"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"

	"github.com/hearth-sandbox/hearth/internal/lib/chunks"
	"github.com/hearth-sandbox/hearth/internal/lib/durable"
	"github.com/hearth-sandbox/hearth/internal/lib/loop"
)

const chunksPerRange = rangeBytes / chunks.Size

type chunkState byte

const (
	absent chunkState = iota
	// filling is a chunk that is being fetched among many others, and that nobody has asked for.
	filling
	// wanted is one that is being fetched for a reader, who does not wait for a fill to get there.
	wanted
	present
)

// load is a large file that is being filled from the bucket. It keeps no record on the disk:
// a later daemon finds the chunks that are there by their hashes.
type load struct {
	ref    Ref
	index  *chunks.Index
	frames *frames
	// path is the file's once it is whole.
	path string
	part *os.File
	// isResumed is set if an earlier daemon has written to part.
	isResumed bool
	// dropped ends when the store forgets the load.
	dropped  context.Context
	drop     context.CancelFunc
	fillOnce sync.Once

	mu       sync.Mutex
	states   []chunkState
	missing  int
	isClosed bool
	changed  loop.Signal
	reads    readOrder

	finishing  sync.Mutex
	isFinished bool
}

// newLoad makes the large file of a draft whose index has been authenticated.
func newLoad(bucket *Bucket, ref Ref, dir string) (*load, error) {
	index, err := readIndex(dir)
	if err != nil {
		return nil, fmt.Errorf("%s is corrupt: %w", ref.Name, err)
	}
	if err := createPart(filepath.Join(dir, largeFileOf(ref.Kind)), index); err != nil {
		return nil, err
	}
	if err := durable.Sync(dir); err != nil {
		return nil, err
	}
	return openLoad(bucket, ref, dir)
}

// createPart allocates the chunks that are not zeros, so that a full disk refuses a start and stalls no sandbox.
func createPart(path string, index *chunks.Index) error {
	part, err := os.OpenFile(path+partSuffix, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	defer part.Close()
	for first, end := 0, 0; first < len(index.Hashes); first = end + 1 {
		for end = first; end < len(index.Hashes) && !index.IsZero(end); {
			end++
		}
		if end == first {
			continue
		}
		start := int64(first) * chunks.Size
		err := unix.Fallocate(int(part.Fd()), 0, start, min(int64(end)*chunks.Size, index.FileSize)-start)
		if err != nil && err != unix.EOPNOTSUPP {
			return os.NewSyscallError("fallocate", err)
		}
	}
	return errors.Join(part.Truncate(index.FileSize), part.Sync())
}

// openLoad takes the folder of an artifact or of its draft.
func openLoad(bucket *Bucket, ref Ref, dir string) (*load, error) {
	index, err := readIndex(dir)
	if err != nil {
		return nil, fmt.Errorf("%s is corrupt: %w", ref.Name, err)
	}
	l := &load{
		ref:    ref,
		index:  index,
		frames: &frames{bucket: bucket, ref: ref, index: index},
		path:   filepath.Join(dir, largeFileOf(ref.Kind)),
		states: make([]chunkState, len(index.Hashes)),
	}
	for chunk := range l.states {
		if index.IsZero(chunk) {
			l.states[chunk] = present
		} else {
			l.missing++
		}
	}
	l.part, err = os.OpenFile(l.path+partSuffix, os.O_RDWR, 0)
	return l, err
}

// chunksIn returns those that a range of bytes touches.
func (l *load) chunksIn(offset, length int64) (first, end int) {
	end = min(chunks.Count(offset+length), len(l.states))
	return min(int(max(offset, 0)/chunks.Size), end), end
}

// ensureInParallel is ensure for any number of chunks.
func (l *load) ensureInParallel(ctx context.Context, first, end int, as chunkState) error {
	if end-first <= chunksPerRange {
		return l.ensure(ctx, first, end, as)
	}
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(rangesAhead)
	for from := first; from < end; from += chunksPerRange {
		group.Go(func() error { return l.ensure(ctx, from, min(from+chunksPerRange, end), as) })
	}
	return group.Wait()
}

// ensure returns once the file has the chunks from first to before end. as is filling or wanted.
func (l *load) ensure(ctx context.Context, first, end int, as chunkState) error {
	for {
		changed := l.changed.Next()
		if l.has(first, end) {
			return nil
		}
		from, to := l.claim(first, end, as)
		if from == to {
			select {
			case <-changed:
				continue
			case <-ctx.Done():
				return context.Cause(ctx)
			}
		}
		err := l.fetch(ctx, from, to)
		l.giveUp(from, to, as)
		if err != nil && !l.has(from, to) { // another may have brought them
			return err
		}
	}
}

func (l *load) has(first, end int) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return !slices.ContainsFunc(l.states[first:end], func(state chunkState) bool { return state != present })
}

// claim takes the first run of chunks that nobody is fetching as urgently.
func (l *load) claim(first, end int, as chunkState) (from, to int) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for from = first; from < end && l.states[from] >= as; {
		from++
	}
	for to = from; to < end && l.states[to] < as; to++ {
		l.states[to] = as
	}
	return from, to
}

// giveUp ends a claim.
func (l *load) giveUp(from, to int, as chunkState) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for chunk := from; chunk < to; chunk++ {
		if l.states[chunk] == as {
			l.states[chunk] = absent
		}
	}
	l.changed.Raise()
}

func (l *load) markPresent(chunk int) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.states[chunk] != present {
		l.states[chunk] = present
		l.missing--
	}
}

func (l *load) missingBytes() int64 {
	l.mu.Lock()
	defer l.mu.Unlock()
	return int64(l.missing) * chunks.Size
}

func (l *load) fetch(ctx context.Context, from, to int) error {
	for l.isResumed && from < to && l.hasAlready(from) {
		l.markPresent(from)
		from++
	}
	if from == to {
		return nil
	}
	return l.frames.read(ctx, from, to, func(chunk int, data []byte) error {
		if l.has(chunk, chunk+1) {
			return nil
		}
		offset, _ := l.index.Span(chunk)
		if _, err := l.part.WriteAt(data, offset); err != nil {
			return err
		}
		l.markPresent(chunk)
		return nil
	})
}

func (l *load) hasAlready(chunk int) bool {
	data, err := l.index.Read(l.part, chunk, make([]byte, chunks.Size))
	return err == nil && l.index.Matches(chunk, data)
}

// complete fetches all that is missing, and gives the file its name.
func (l *load) complete(ctx context.Context) error {
	if err := l.ensureInParallel(ctx, 0, len(l.states), filling); err != nil {
		return err
	}
	l.finishing.Lock()
	defer l.finishing.Unlock()
	if l.isFinished {
		return nil
	}
	if err := l.part.Sync(); err != nil {
		return err
	}
	if err := l.part.Chmod(0o444); err != nil {
		return err
	}
	if err := l.rename(); err != nil {
		return err
	}
	l.isFinished = true
	return durable.Sync(filepath.Dir(l.path))
}

// rename fails after close, since the path may be another load's by then.
func (l *load) rename() error {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.isClosed {
		return os.ErrClosed
	}
	return os.Rename(l.path+partSuffix, l.path)
}

func (l *load) close() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.isClosed = true
	_ = l.part.Close() // it has been synced, or is not wanted
}
