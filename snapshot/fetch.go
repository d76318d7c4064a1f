package snapshot

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"

	"golang.org/x/sync/errgroup"

	"github.com/klauspost/compress/zstd"

	"github.com/hearth-sandbox/hearth/internal/lib/durable"
	"github.com/hearth-sandbox/hearth/internal/lib/sparse"
)

// Fetch is Get that turns to the bucket for what this host lacks. What it downloads is verified before it is kept.
// A large file that has an index is left to load afterwards, so it must be read through OpenFile.
func (s *Store) Fetch(ctx context.Context, kind Kind, name string) (*Artifact, error) {
	a, err := s.Get(kind, name)
	if s.Bucket == nil || !errors.Is(err, fs.ErrNotExist) {
		return a, err
	}
	// A download outlasts its callers, or one that takes longer than a start may would never finish.
	downloaded := s.fetching.DoChan(path.Join(string(kind), name), func() (any, error) {
		if a, err := s.Get(kind, name); err == nil {
			return a, nil
		}
		return nil, s.download(context.WithoutCancel(ctx), kind, name)
	})
	select {
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	case result := <-downloaded:
		if result.Err != nil {
			return nil, result.Err
		}
		return s.Get(kind, name)
	}
}

func (s *Store) download(ctx context.Context, kind Kind, name string) error {
	draft, err := s.NewDraft()
	if err != nil {
		return err
	}
	defer draft.Discard()
	ref := Ref{kind, name}
	if err := s.Bucket.download(ctx, ref, manifestFile, draft.Dir, saveManifest); err != nil {
		return err
	}
	manifest, err := readManifest(draft.Dir)
	if err != nil {
		return fmt.Errorf("cannot open %s: %w", name, err)
	}
	mode := os.FileMode(0o444)
	if kind == Kit {
		mode = 0o555
	}
	decode := func(r io.Reader, local string) error {
		z, _ := zstd.NewReader(r, zstd.WithDecoderConcurrency(1))
		defer z.Close()
		return sparse.Decode(z, local, mode)
	}
	var files errgroup.Group
	files.SetLimit(concurrentTransfers)
	for file := range manifest.Files {
		if !manifest.isChunked(file) {
			files.Go(func() error { return s.Bucket.download(ctx, ref, file, draft.Dir, decode) })
		}
	}
	if err := files.Wait(); err != nil {
		return err
	}
	a := Artifact{Manifest: manifest, Name: name, Dir: draft.Dir, sums: &s.sums}
	if err := s.checkDownload(ctx, kind, &a); err != nil {
		return err
	}
	if manifest.hasChunks() {
		return s.beginLoad(ctx, draft, ref)
	}
	return durable.Rename(draft.Dir, s.Path(kind, name))
}

func (s *Store) checkDownload(ctx context.Context, kind Kind, a *Artifact) error {
	if err := a.verifyAllBut(a.isChunked, a.sums.of); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	return s.authenticate(ctx, kind, a)
}

// beginLoad publishes an artifact without its large file, unless one request brings all of that.
func (s *Store) beginLoad(ctx context.Context, draft *Draft, ref Ref) error {
	l, err := newLoad(s.Bucket, ref, draft.Dir)
	if err != nil {
		return err
	}
	if l.missingBytes() <= rangeBytes {
		defer l.close()
		if err := l.complete(ctx); err != nil {
			return err
		}
		return durable.Rename(draft.Dir, s.Path(ref.Kind, ref.Name))
	}
	err = l.frames.check(ctx) // so that a missing object refuses the start
	if err == nil {
		err = s.publishLoading(draft, l)
	}
	if err != nil {
		l.close()
	}
	return err
}

const maxManifestBytes = 1 << 20

func saveManifest(r io.Reader, local string) error {
	data, err := io.ReadAll(io.LimitReader(r, maxManifestBytes))
	if err != nil {
		return err
	}
	return os.WriteFile(local, data, 0o600)
}

// download has save write one file of an artifact into dir.
func (b *Bucket) download(ctx context.Context, ref Ref, file, dir string, save func(io.Reader, string) error) error {
	if !filepath.IsLocal(file) {
		return fmt.Errorf("%s is corrupt: its manifest names %q", ref.Name, file)
	}
	local := filepath.Join(dir, file)
	if err := os.MkdirAll(filepath.Dir(local), 0o755); err != nil {
		return fmt.Errorf("cannot decode %s of %s: %w", file, ref.Name, err)
	}
	object := b.open(ctx, b.key(ref.Kind, ref.Name, file))
	defer object.Close()
	source := &errorRecorder{Reader: object}
	err := save(source, local)
	switch {
	case isMissing(source.err):
		return fmt.Errorf("%s is missing from the object store: it has no %s", ref.Name, file)
	case source.err != nil:
		return unreachable(source.err)
	case err != nil:
		return fmt.Errorf("cannot decode %s of %s: %w", file, ref.Name, err)
	}
	return syncWithParent(local)
}

// errorRecorder tells a failure of the network from bad content.
type errorRecorder struct {
	io.Reader
	err error
}

func (w *errorRecorder) Read(p []byte) (int, error) {
	n, err := w.Reader.Read(p)
	if err != nil && err != io.EOF {
		w.err = err
	}
	return n, err
}
