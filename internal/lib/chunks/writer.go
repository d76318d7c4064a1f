package chunks

import (
	"os"
	"runtime"
	"slices"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"
)

// Writer indexes a new file while it is written, and has its writeback begin, so that little is left to do at the end.
// It suits writes that mostly follow each other.
type Writer struct {
	file *os.File
	size int64
	// batches have the hashes of the file's start, once hashing has finished.
	batches []*[batchChunks]Hash
	hashing errgroup.Group
	// rewritten are chunks that have changed since they were given to a batch.
	rewritten []int
}

// NewWriter takes an empty file.
func NewWriter(file *os.File) *Writer {
	w := &Writer{file: file}
	w.hashing.SetLimit(runtime.GOMAXPROCS(0))
	return w
}

func (w *Writer) hashed() int { return len(w.batches) * batchChunks }

// WriteAt implements io.WriterAt, for one goroutine.
func (w *Writer) WriteAt(p []byte, offset int64) (int, error) {
	n, err := w.file.WriteAt(p, offset)
	end := offset + int64(n)
	for chunk := int(offset / Size); chunk < min(Count(end), w.hashed()); chunk++ {
		w.rewritten = append(w.rewritten, chunk)
	}
	w.size = max(w.size, end)
	for w.size/Size >= int64(w.hashed()+batchChunks) {
		w.beginBatch()
	}
	return n, err
}

func (w *Writer) beginBatch() {
	start, batch := int64(w.hashed())*Size, new([batchChunks]Hash)
	w.batches = append(w.batches, batch)
	w.hashing.Go(func() error {
		chunk := make([]byte, Size)
		for i := range batch {
			if _, err := w.file.ReadAt(chunk, start+int64(i)*Size); err != nil {
				return err
			}
			batch[i] = hashOf(chunk)
		}
		_ = unix.SyncFileRange(int(w.file.Fd()), start, batchChunks*Size, unix.SYNC_FILE_RANGE_WRITE) // only a hint
		return nil
	})
}

// Index describes all that has been written.
func (w *Writer) Index() (*Index, error) {
	if err := w.hashing.Wait(); err != nil {
		return nil, err
	}
	x := &Index{FileSize: w.size, Hashes: make([]Hash, Count(w.size))}
	for i, batch := range w.batches {
		copy(x.Hashes[i*batchChunks:], batch[:])
	}
	slices.Sort(w.rewritten)
	left := slices.Compact(w.rewritten)
	for chunk := w.hashed(); chunk < len(x.Hashes); chunk++ {
		left = append(left, chunk)
	}
	return x, x.hash(w.file, left)
}
