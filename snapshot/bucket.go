package snapshot

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"net/url"
	"os"
	"path"
	"path/filepath"
	"strings"
	"sync/atomic"
	"time"

	"github.com/klauspost/compress/zstd"
	"github.com/minio/minio-go/v7"
	"github.com/minio/minio-go/v7/pkg/credentials"

	"github.com/hearth-sandbox/hearth/apitype"
	"github.com/hearth-sandbox/hearth/internal/lib/durable"
	"github.com/hearth-sandbox/hearth/internal/lib/fault"
	"github.com/hearth-sandbox/hearth/internal/lib/loop"
	"github.com/hearth-sandbox/hearth/internal/lib/sparse"
)

// Bucket is an S3-compatible store that hosts share artifacts through. An artifact's
// files are objects under KIND/NAME/, compressed and without their holes, and its manifest is written last.
type Bucket struct {
	client       *minio.Client
	name, prefix string
	owner        Owner
	// claimed is set once the bucket's label has been seen to name the owner.
	claimed atomic.Bool
}

// OpenBucket takes http(s)://ENDPOINT/BUCKET[/PREFIX].
// Credentials come from AWS's variables, its file, or the machine's role.
func OpenBucket(location, region string, owner Owner) (*Bucket, error) {
	u, err := url.Parse(location)
	if err != nil || u.Scheme != "http" && u.Scheme != "https" || u.User != nil || len(u.Path) < 2 {
		return nil, errors.New("the object store must be given as http(s)://ENDPOINT/BUCKET[/PREFIX]")
	}
	b := &Bucket{owner: owner}
	b.name, b.prefix, _ = strings.Cut(strings.Trim(u.Path, "/"), "/")
	b.client, err = minio.New(u.Host, &minio.Options{
		Secure: u.Scheme == "https", Region: region, MaxRetries: 3,
		Creds: credentials.NewChainCredentials([]credentials.Provider{
			&credentials.EnvAWS{}, &credentials.FileAWSCredentials{}, &credentials.IAM{},
		}),
	})
	return b, err
}

func (b *Bucket) key(kind Kind, parts ...string) string {
	return path.Join(append([]string{b.prefix, string(kind)}, parts...)...)
}

func unreachable(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("%w: %w", fault.New(apitype.CodeUnavailable, "the object store is unavailable"), err)
}

func isMissing(err error) bool { return minio.ToErrorResponse(err).Code == minio.NoSuchKey }

// maxThrottled is how long a transfer goes on trying while the store asks it to slow down.
const maxThrottled = 2 * time.Minute

// whileThrottled repeats a transfer that the store has turned away as one too many.
// The client's own few retries suit a store that is down, but S3 may take a minute to scale a prefix up.
func whileThrottled(ctx context.Context, transfer func() error) error {
	backoff := loop.Backoff{First: 500 * time.Millisecond, Max: 10 * time.Second}
	var waited time.Duration
	for {
		err := transfer()
		reply, _ := errors.AsType[minio.ErrorResponse](err)
		throttled := reply.StatusCode == http.StatusServiceUnavailable || reply.StatusCode == http.StatusTooManyRequests
		pause := backoff.Next()
		waited += pause
		if !throttled || waited > maxThrottled || !loop.Sleep(ctx, pause) {
			return err
		}
	}
}

// Fetch is Get that turns to the bucket for what this host lacks. What it downloads is verified before it is kept.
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
		return nil, ctx.Err()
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
	for file := range manifest.Files {
		if err := s.Bucket.download(ctx, ref, file, draft.Dir, decode); err != nil {
			return err
		}
	}
	a := Artifact{Manifest: manifest, Name: name, Dir: draft.Dir, sums: &s.sums}
	if err := a.Verify(); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	if err := s.authenticate(ctx, kind, &a); err != nil {
		return err
	}
	return durable.Rename(draft.Dir, s.Path(kind, name))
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
