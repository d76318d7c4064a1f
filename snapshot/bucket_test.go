package snapshot

import (
	"context"
	"net/http"
	"net/http/httptest"
	"path"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/johannesboyne/gofakes3"
	"github.com/johannesboyne/gofakes3/backend/s3mem"
	"github.com/minio/minio-go/v7"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/hearth-sandbox/hearth/internal/model"
	"github.com/hearth-sandbox/hearth/internal/node/pgtest"
	"github.com/hearth-sandbox/hearth/store"
)

func TestMain(m *testing.M) { pgtest.Main(m) }

// testS3 is an S3 server with the bucket "test".
type testS3 struct {
	client    *minio.Client
	transport http.RoundTripper
	// before, if set, sees each request first, and reports whether it has answered it.
	before atomic.Pointer[func(http.ResponseWriter, *http.Request) bool]

	mu        sync.Mutex
	manifests []string
}

func startS3(t *testing.T) *testS3 {
	backend := s3mem.New()
	require.NoError(t, backend.CreateBucket("test"))
	s3, handler := new(testS3), gofakes3.New(backend).Server()
	// Without TLS the client would wrap bodies in signed chunks.
	server := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if before := s3.before.Load(); before != nil && (*before)(w, r) {
			return
		}
		if dir, file := path.Split(r.URL.Path); r.Method == http.MethodPut && file == manifestFile {
			s3.mu.Lock()
			s3.manifests = append(s3.manifests, path.Base(dir))
			s3.mu.Unlock()
		}
		handler.ServeHTTP(w, r)
	}))
	t.Cleanup(server.Close)
	s3.transport = server.Client().Transport
	var err error
	s3.client, err = minio.New(server.Listener.Addr().String(), &minio.Options{
		Secure: true, Transport: s3.transport, Region: "test", MaxRetries: 1,
	})
	require.NoError(t, err)
	// This server cannot list the uploads of a bucket that has never had one.
	core := minio.Core{Client: s3.client}
	id, err := core.NewMultipartUpload(t.Context(), "test", "first", minio.PutObjectOptions{})
	require.NoError(t, err)
	require.NoError(t, core.AbortMultipartUpload(t.Context(), "test", "first", id))
	return s3
}

// completed lists the artifacts whose manifests have arrived, in order.
func (s *testS3) completed() []string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.manifests
}

func (s *testS3) intercept(before func(http.ResponseWriter, *http.Request) bool) {
	s.before.Store(&before)
}

func (s *testS3) write(t *testing.T, key string) {
	_, err := s.client.PutObject(t.Context(), "test", key, strings.NewReader("{}"), 2, minio.PutObjectOptions{})
	require.NoError(t, err)
}

func (s *testS3) keys(t *testing.T) (keys []string) {
	for object := range s.client.ListObjectsIter(t.Context(), "test", minio.ListObjectsOptions{Recursive: true}) {
		require.NoError(t, object.Err)
		keys = append(keys, object.Key)
	}
	return keys
}

type testCluster struct {
	pgtest.DB
	Owner
}

func newCluster(t *testing.T) testCluster {
	db := pgtest.NewEmpty(t)
	records := db.Open(t, "")
	m, err := records.Membership(t.Context(), "")
	require.NoError(t, err)
	require.NoError(t, records.RegisterPrograms(t.Context(), chainKit))
	return testCluster{db, Owner{Cluster: m.Cluster(), Founded: m.Founded, Records: records, Trust: asHost{records}}}
}

func (s *testS3) open(c testCluster) *Bucket {
	return &Bucket{client: s.client, name: "test", owner: c.Owner}
}

// addAndDelete records a snapshot that names the artifacts, and deletes it.
func (c testCluster) addAndDelete(t *testing.T, artifacts ...string) {
	b := model.StartPoint{ID: "deleted", Kind: model.KindSnapshot, Status: model.Built, Artifacts: artifacts}
	require.NoError(t, c.Records.(*store.Store).AddStartPoint(t.Context(), model.System, &b))
	c.SQL(t, `DELETE FROM builds`)
}

// pushChain returns a store that has pushed what publishChain makes.
func pushChain(t *testing.T, bucket *Bucket) *Store {
	s := openStore(t)
	s.Bucket = bucket
	publishChain(t, s)
	require.NoError(t, s.PushWithRequired(t.Context(), Snapshot, "saved"))
	return s
}

func requireWhole(t *testing.T, bucket *Bucket) {
	t.Helper()
	s := openStore(t)
	s.Bucket = bucket
	a, err := s.FetchWithRequired(t.Context(), Snapshot, "saved")
	require.NoError(t, err)
	require.NoError(t, s.VerifyWithRequired(a))
}

var tomorrow = time.Now().Add(24 * time.Hour)

const week = 7 * 24 * time.Hour

func TestOnlyWhatTheClusterWroteIsCollected(t *testing.T) {
	s3, c := startS3(t), newCluster(t)
	foreign := []string{"images/logo.png", "images/site/logo.png", "images/site/manifest.json", "packs/a b/c"}
	for _, key := range foreign {
		s3.write(t, key)
	}
	bucket := s3.open(c)
	pushChain(t, bucket)
	c.addAndDelete(t, "saved", chainImage, "lower", chainKit)
	require.NoError(t, bucket.Collect(t.Context(), time.Now(), week))
	requireWhole(t, bucket)
	require.NoError(t, bucket.Collect(t.Context(), tomorrow, week))
	assert.ElementsMatch(t, append(foreign, labelObject), s3.keys(t))
}

func TestASecondClusterGetsNothingOfABucket(t *testing.T) {
	s3 := startS3(t)
	first, second := s3.open(newCluster(t)), s3.open(newCluster(t))
	s := pushChain(t, first)
	s.Bucket = second
	assert.ErrorContains(t, s.PushWithRequired(t.Context(), Snapshot, "saved"), first.owner.Cluster)
	assert.ErrorContains(t, second.Collect(t.Context(), tomorrow, 0), first.owner.Cluster)

	require.NoError(t, s3.client.RemoveObject(t.Context(), "test", labelObject, minio.RemoveObjectOptions{}))
	second.owner.Founded = tomorrow
	assert.ErrorContains(t, second.Claim(t.Context()), "an older cluster", "a release wrote no label")
	require.NoError(t, first.Claim(t.Context()))
	requireWhole(t, first)
}

func TestWhatARestoredDatabaseDoesNotNameIsSetAsideWithAllThatItRequires(t *testing.T) {
	s3, c := startS3(t), newCluster(t)
	bucket := s3.open(c)
	pushChain(t, bucket)
	c.SQL(t, `DELETE FROM artifacts`)
	c.addAndDelete(t, chainImage, "lower", chainKit)
	require.NoError(t, bucket.Collect(t.Context(), tomorrow, week))
	requireWhole(t, bucket)

	c.SQL(t, `UPDATE artifacts SET set_aside_at = set_aside_at - interval '8 days'`)
	require.NoError(t, bucket.Collect(t.Context(), tomorrow, week))
	assert.Equal(t, []string{labelObject}, s3.keys(t))
}

func TestAPushDuringTheCollectionLeavesAWholeArtifact(t *testing.T) {
	s3, c := startS3(t), newCluster(t)
	bucket := s3.open(c)
	s := pushChain(t, bucket)
	c.addAndDelete(t, "saved", chainImage, "lower", chainKit)
	pushed := make(chan error, 1)
	pushOnce := sync.OnceFunc(func() {
		go func() { pushed <- s.PushWithRequired(t.Context(), Snapshot, "saved") }()
		time.Sleep(300 * time.Millisecond) // enough for a push that does not wait
	})
	s3.intercept(func(_ http.ResponseWriter, r *http.Request) bool {
		if r.Method == http.MethodDelete {
			pushOnce()
		}
		return false
	})
	require.NoError(t, bucket.Collect(t.Context(), tomorrow, week))
	require.NoError(t, <-pushed)
	requireWhole(t, bucket)
}

func TestTransfersOutlastAStoreThatAsksToSlowDown(t *testing.T) {
	s3 := startS3(t)
	bucket := s3.open(newCluster(t))
	var refused sync.Map
	s3.intercept(func(w http.ResponseWriter, r *http.Request) bool {
		if !strings.Contains(r.URL.Path, "/saved/") {
			return false
		}
		_, again := refused.LoadOrStore(r.Method, true)
		if !again {
			http.Error(w, "<Error><Code>SlowDown</Code></Error>", http.StatusServiceUnavailable)
		}
		return !again
	})
	pushChain(t, bucket)
	requireWhole(t, bucket)
}

func TestASharedDownloadOutlastsItsFirstCaller(t *testing.T) {
	s3 := startS3(t)
	bucket := s3.open(newCluster(t))
	pushChain(t, bucket)
	s := openStore(t)
	s.Bucket = bucket
	impatient, giveUp := context.WithCancel(t.Context())
	second := make(chan error, 1)
	joinOnce := sync.OnceFunc(func() {
		go func() {
			_, err := s.Fetch(t.Context(), Snapshot, "saved")
			second <- err
		}()
		time.Sleep(300 * time.Millisecond)
		giveUp()
	})
	s3.intercept(func(http.ResponseWriter, *http.Request) bool {
		joinOnce()
		return false
	})
	_, _ = s.Fetch(impatient, Snapshot, "saved")
	require.NoError(t, <-second)
}

func TestCollectAbortsOnlyItsOwnOldUploads(t *testing.T) {
	s3, c := startS3(t), newCluster(t)
	core := minio.Core{Client: s3.client}
	const theirs, ours, beside = "images/films/intro.mp4", "snapshots/cut/memory", "z/snapshots/cut/memory"
	for _, key := range []string{theirs, ours, beside} {
		_, err := core.NewMultipartUpload(t.Context(), "test", key, minio.PutObjectOptions{})
		require.NoError(t, err)
	}
	bucket := s3.open(c)
	require.NoError(t, bucket.beginPush(t.Context(), []Ref{{Snapshot, "cut"}}))
	leftAt := func(now time.Time) (keys []string) {
		require.NoError(t, bucket.Collect(t.Context(), now, week))
		for upload := range core.ListIncompleteUploads(t.Context(), "test", "", true) {
			require.NoError(t, upload.Err)
			keys = append(keys, upload.Key)
		}
		return keys
	}
	require.Equal(t, []string{theirs, ours, beside}, leftAt(time.Now()))
	require.Equal(t, []string{theirs, beside}, leftAt(tomorrow))
}
