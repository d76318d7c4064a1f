package snapshot

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/klauspost/compress/zstd"
	"github.com/minio/minio-go/v7"

	"github.com/hearth-sandbox/hearth/internal/lib/failpoint"
	"github.com/hearth-sandbox/hearth/internal/lib/loop"
	"github.com/hearth-sandbox/hearth/internal/lib/sparse"
)

// S3 takes 10,000 parts, so an object can have 156 GiB after compression.
const (
	partBytes       = 16 << 20
	concurrentParts = 3
)

// beginPush keeps the collector away from artifacts until the database names them.
// If it is removing one, this waits until it has finished, which its lease bounds.
func (b *Bucket) beginPush(ctx context.Context, refs []Ref) error {
	if err := b.ensureClaimed(ctx); err != nil {
		return err
	}
	backoff := loop.Backoff{First: 50 * time.Millisecond, Max: 2 * time.Second}
	for {
		granted, err := b.owner.Records.BeginPush(ctx, namesOf(refs))
		if granted || err != nil {
			return err
		}
		if !backoff.Wait(ctx) {
			return fmt.Errorf("wait for the object store's collection: %w", context.Cause(ctx))
		}
	}
}

func namesOf(refs []Ref) []string {
	names := make([]string, len(refs))
	for i, ref := range refs {
		names[i] = ref.Name
	}
	return names
}

// push copies an artifact to the bucket, unless the bucket has it.
func (s *Store) push(ctx context.Context, kind Kind, name string) error {
	b := s.Bucket
	a, err := s.Get(kind, name)
	if err != nil {
		return err
	}
	if kind == Snapshot { // an attempt that was never recorded may have left another snapshot of this name
		return b.uploadAll(ctx, kind, a)
	}
	manifestKey := b.key(kind, name, manifestFile)
	if present, err := b.has(ctx, manifestKey); present || err != nil {
		return err
	}
	err = b.uploadAll(ctx, kind, a)
	if reply, _ := errors.AsType[minio.ErrorResponse](err); reply.Code != minio.AccessDenied {
		return err
	}
	if present, _ := b.has(ctx, manifestKey); present { // another host was quicker, so the relay grants no more
		return nil
	}
	return err
}

func (b *Bucket) uploadAll(ctx context.Context, kind Kind, a *Artifact) error {
	var files errgroup.Group
	files.SetLimit(concurrentTransfers)
	for file := range a.Files {
		files.Go(func() error { return whileThrottled(ctx, func() error { return b.uploadFile(ctx, kind, a, file) }) })
	}
	if err := files.Wait(); err != nil {
		return err
	}
	manifest, err := os.ReadFile(filepath.Join(a.Dir, manifestFile))
	if err != nil {
		return err
	}
	return whileThrottled(ctx, func() error { return b.put(ctx, b.key(kind, a.Name, manifestFile), manifest) })
}

func (b *Bucket) has(ctx context.Context, key string) (present bool, _ error) {
	err := whileThrottled(ctx, func() error {
		_, err := b.client.StatObject(ctx, b.name, key, minio.StatObjectOptions{})
		present = err == nil
		if isMissing(err) {
			return nil
		}
		return unreachable(err)
	})
	return present, err
}

// put writes a small object, and stamps it with the cluster's id.
func (b *Bucket) put(ctx context.Context, key string, data []byte) error {
	options := minio.PutObjectOptions{UserMetadata: map[string]string{writerStamp: b.owner.Cluster}}
	_, err := b.client.PutObject(ctx, b.name, key, bytes.NewReader(data), int64(len(data)), options)
	return unreachable(err)
}

func (b *Bucket) uploadFile(ctx context.Context, kind Kind, a *Artifact, file string) error {
	if a.isChunked(file) {
		write := func(w io.Writer) error { return writeFrames(w, a, file) }
		return b.upload(ctx, b.key(kind, a.Name, framesObject), write)
	}
	return b.upload(ctx, b.key(kind, a.Name, file), func(w io.Writer) error {
		z, _ := zstd.NewWriter(w, zstd.WithEncoderLevel(zstd.SpeedFastest), zstd.WithEncoderConcurrency(2))
		err := sparse.Encode(z, filepath.Join(a.Dir, file))
		closeErr := z.Close()
		return cmp.Or(err, closeErr)
	})
}

func writeFrames(w io.Writer, a *Artifact, file string) error {
	index, err := readIndex(a.Dir)
	if err != nil {
		return err
	}
	f, err := os.Open(filepath.Join(a.Dir, file))
	if err != nil {
		return err
	}
	defer f.Close()
	return index.Compress(w, f)
}

// upload sends a small object in one request, and a large one in parts, each of which is repeated if it is cut.
func (b *Bucket) upload(ctx context.Context, key string, write func(io.Writer) error) error {
	r, w := io.Pipe()
	defer r.Close()
	go func() {
		err := write(w)
		failpoint.Reach(failpoint.InUpload)
		_ = w.CloseWithError(err)
	}()
	head, err := io.ReadAll(io.LimitReader(r, rangeBytes))
	if err != nil {
		return err
	}
	if len(head) < rangeBytes {
		return b.put(ctx, key, head)
	}
	options := minio.PutObjectOptions{PartSize: partBytes, NumThreads: concurrentParts, ConcurrentStreamParts: true}
	_, err = b.client.PutObject(ctx, b.name, key, io.MultiReader(bytes.NewReader(head), r), -1, options)
	return unreachable(err)
}
