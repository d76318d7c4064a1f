package snapshot

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"

	"github.com/minio/minio-go/v7"

	"github.com/hearth-sandbox/hearth/internal/lib/chunks"
)

// frames reads the chunks of one artifact from the bucket.
type frames struct {
	bucket *Bucket
	ref    Ref
	index  *chunks.Index
	opened atomic.Pointer[frameTable]
}

// frameTable belongs to one version of the object. Two hosts may have compressed the same file differently.
type frameTable struct {
	object *remoteObject
	starts chunks.Table
}

// attempts is how often a range is asked for before it counts as damaged, since it may be the transfer that was.
const attempts = 4

// read calls save once for each chunk from first to before end, when it is verified. They must fit into one range.
func (f *frames) read(ctx context.Context, first, end int, save func(chunk int, data []byte) error) error {
	next := first
	buffer := make([]byte, 0, chunks.Size)
	for attempt := 1; ; attempt++ {
		compressed, err := f.download(ctx, first, end)
		for err == nil && next < end {
			var content []byte
			content, err = f.index.Decompress(next, compressed[next-first], buffer)
			if err != nil {
				break
			}
			if err := save(next, content); err != nil {
				return err
			}
			next++
		}
		if err == nil {
			return nil
		}
		f.opened.Store(nil) // the table may be what is damaged, or of an object that has been replaced
		isReplaced := minio.ToErrorResponse(err).Code == minio.PreconditionFailed
		if attempt == attempts || !isReplaced && !errors.Is(err, chunks.ErrDamaged) {
			return f.explain(err)
		}
	}
}

// download returns the frame of each chunk.
func (f *frames) download(ctx context.Context, first, end int) (compressed [][]byte, _ error) {
	table, err := f.open(ctx)
	if err != nil {
		return nil, err
	}
	starts := table.starts
	data := make([]byte, starts[end]-starts[first])
	if err := table.object.readAt(ctx, data, starts[first]); err != nil {
		return nil, err
	}
	for chunk := first; chunk < end; chunk++ {
		compressed = append(compressed, data[starts[chunk]-starts[first]:starts[chunk+1]-starts[first]])
	}
	return compressed, nil
}

// check says why no chunk could be read, if that shows without reading one.
func (f *frames) check(ctx context.Context) error { return f.read(ctx, 0, 0, nil) }

func (f *frames) open(ctx context.Context) (*frameTable, error) {
	if table := f.opened.Load(); table != nil {
		return table, nil
	}
	object, err := f.bucket.stat(ctx, f.bucket.key(f.ref.Kind, f.ref.Name, framesObject))
	if err != nil {
		return nil, err
	}
	data := make([]byte, f.index.TableSize())
	if object.size < int64(len(data)) {
		return nil, chunks.ErrDamaged
	}
	if err := object.readAt(ctx, data, object.size-int64(len(data))); err != nil {
		return nil, err
	}
	starts, err := chunks.ParseTable(data, object.size)
	if err != nil {
		return nil, err
	}
	table := &frameTable{object, starts}
	f.opened.Store(table)
	return table, nil
}

func (f *frames) explain(err error) error {
	switch {
	case errors.Is(err, chunks.ErrDamaged):
		return fmt.Errorf("%s in the object store is refused: %w", f.ref.Name, err)
	case isMissing(err):
		return fmt.Errorf("%s is missing from the object store: it has no %s", f.ref.Name, framesObject)
	}
	return unreachable(err)
}
