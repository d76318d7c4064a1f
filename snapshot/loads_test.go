package snapshot

import (
	"bytes"
	"context"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"net/http"
	"os"
	"path"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/hearth-sandbox/hearth/apitype"
	"github.com/hearth-sandbox/hearth/internal/lib/chunks"
	"github.com/hearth-sandbox/hearth/internal/lib/fault"
)

// sharedLayer is in a bucket, and too large for one request.
type sharedLayer struct {
	t       *testing.T
	s3      *testS3
	bucket  *Bucket
	ref     Ref
	content []byte
}

func shareLayer(t *testing.T) sharedLayer {
	l := sharedLayer{t: t, s3: startS3(t), content: randomBytes(2*rangeBytes + 1000)}
	clear(l.content[3*chunks.Size : 5*chunks.Size])
	layer, hash := indexed(t, RootFile, string(l.content))
	l.bucket = l.s3.open(newCluster(t))
	l.ref = Ref{Layer, LayerName(hash)}
	s := openStore(t)
	s.Bucket = l.bucket
	layer.publish(t, s, l.ref)
	require.NoError(t, s.PushWithRequired(t.Context(), Layer, l.ref.Name))
	return l
}

// fetchInto takes a store's folder, which an earlier store may have used.
func (l sharedLayer) fetchInto(dir string) *Store {
	s, err := Open(dir)
	require.NoError(l.t, err)
	s.Bucket = l.bucket
	_, err = s.Fetch(l.t.Context(), Layer, l.ref.Name)
	require.NoError(l.t, err)
	return s
}

func (l sharedLayer) read(s *Store, offset, length int) error {
	f, err := s.OpenFile(l.t.Context(), l.ref)
	require.NoError(l.t, err)
	defer f.Close()
	data := make([]byte, length)
	if _, err := f.ReadAt(data, int64(offset)); err != nil {
		return err
	}
	assert.True(l.t, bytes.Equal(l.content[offset:offset+length], data), "%d bytes at %d", length, offset)
	return nil
}

func (l sharedLayer) runLoads(s *Store) {
	ctx, cancel := context.WithCancel(l.t.Context())
	var running sync.WaitGroup
	running.Go(func() { s.RunLoads(ctx, slog.Default()) })
	l.t.Cleanup(func() {
		cancel()
		running.Wait()
	})
}

func TestAnyReadsOfALoadingFileGetItsBytes(t *testing.T) {
	l := shareLayer(t)
	s := l.fetchInto(t.TempDir())
	require.NoFileExists(t, s.LargeFile(l.ref), "nothing can read its holes")
	var readers sync.WaitGroup
	for seed := range uint64(4) {
		readers.Go(func() {
			random := rand.New(rand.NewPCG(seed, 0))
			for range 10 {
				offset := random.IntN(len(l.content))
				assert.NoError(t, l.read(s, offset, random.IntN(min(len(l.content)-offset, 2*chunks.Size))))
			}
		})
	}
	readers.Wait()
	require.NoError(t, s.AwaitWhole(t.Context(), l.ref))
	whole, err := os.ReadFile(s.LargeFile(l.ref))
	require.NoError(t, err)
	assert.True(t, bytes.Equal(l.content, whole))
	assert.Zero(t, s.MissingBytes())
}

func TestALaterDaemonKeepsWhatWasLoadedAndTrustsNoneOfIt(t *testing.T) {
	l, dir := shareLayer(t), t.TempDir()
	first := l.fetchInto(dir)
	require.NoError(t, l.read(first, 0, 2*chunks.Size))
	part, err := os.OpenFile(first.LargeFile(l.ref)+partSuffix, os.O_WRONLY, 0)
	require.NoError(t, err)
	defer part.Close()
	_, err = part.WriteAt([]byte("torn"), chunks.Size+100)
	require.NoError(t, err)

	l.s3.intercept(func(w http.ResponseWriter, _ *http.Request) bool {
		w.WriteHeader(http.StatusBadGateway)
		return true
	})
	second := l.fetchInto(dir)
	require.NoError(t, l.read(second, 0, chunks.Size))
	assert.True(t, fault.Is(l.read(second, chunks.Size, 200), apitype.CodeUnavailable))
	l.s3.intercept(func(http.ResponseWriter, *http.Request) bool { return false })
	require.NoError(t, l.read(second, chunks.Size, 200))
}

func TestTheNextHostFetchesFirstWhatAnEarlierOneWasAskedFor(t *testing.T) {
	l := shareLayer(t)
	first := l.fetchInto(t.TempDir())
	require.NoError(t, l.read(first, 20*chunks.Size, 1))
	l.runLoads(first)
	isReplay := func(key string) bool { return path.Base(key) == replayObject }
	require.Eventually(t, func() bool { return slices.ContainsFunc(l.s3.keys(t), isReplay) },
		time.Minute, 20*time.Millisecond)
	assert.False(t, first.IsLoading(l.ref))

	second := l.fetchInto(t.TempDir())
	load, err := second.loadOf(l.ref)
	require.NoError(t, err)
	require.True(t, load.replay(t.Context()))
	var requests atomic.Int32
	l.s3.intercept(func(http.ResponseWriter, *http.Request) bool {
		requests.Add(1)
		return false
	})
	require.NoError(t, l.read(second, 20*chunks.Size, 1))
	assert.Zero(t, requests.Load())
}

func TestALoadKeepsItsArtifactInTheBucket(t *testing.T) {
	l := shareLayer(t)
	s, began := l.fetchInto(t.TempDir()), time.Now()
	l.runLoads(s)
	require.Eventually(t, func() bool { return !s.IsLoading(l.ref) }, time.Minute, 20*time.Millisecond)
	granted, err := l.bucket.owner.Records.BeginRemoval(t.Context(), []string{l.ref.Name}, began)
	require.NoError(t, err)
	assert.Empty(t, granted)
}

func TestAReadDoesNotWaitForAFill(t *testing.T) {
	l := shareLayer(t)
	s := l.fetchInto(t.TempDir())
	fills, release := make(chan struct{}, 8), make(chan struct{})
	l.s3.intercept(func(_ http.ResponseWriter, r *http.Request) bool {
		var first, last int
		_, _ = fmt.Sscanf(r.Header.Get("Range"), "bytes=%d-%d", &first, &last)
		if last-first > 2*chunks.Size {
			fills <- struct{}{}
			<-release
		}
		return false
	})
	var filled sync.WaitGroup
	filled.Go(func() { assert.NoError(t, s.AwaitWhole(t.Context(), l.ref)) })
	<-fills
	<-fills
	assert.NoError(t, l.read(s, 20*chunks.Size, 10))
	close(release)
	filled.Wait()
}
