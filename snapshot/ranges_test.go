package snapshot

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func randomBytes(size int) []byte {
	data := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{}).Read(data)
	return data
}

func serve(w http.ResponseWriter, r *http.Request, etag string, content []byte) bool {
	w.Header().Set("ETag", `"`+etag+`"`)
	http.ServeContent(w, r, "", time.Unix(1, 0), bytes.NewReader(content))
	return true
}

func readObject(t *testing.T, s3 *testS3) ([]byte, error) {
	object := s3.open(testCluster{}).open(t.Context(), "object")
	defer object.Close()
	return io.ReadAll(object)
}

// cutWriter breaks a reply off after some bytes.
type cutWriter struct {
	http.ResponseWriter
	left int
	sent *atomic.Int64
}

func (w *cutWriter) Write(p []byte) (int, error) {
	n, err := w.ResponseWriter.Write(p[:min(len(p), w.left)])
	w.left -= n
	w.sent.Add(int64(n))
	if n < len(p) {
		return n, io.ErrShortWrite
	}
	return n, err
}

func TestADownloadGoesOnFromWhereItWasCut(t *testing.T) {
	s3 := startS3(t)
	for _, size := range []int{1, rangeBytes - 1, rangeBytes, rangeBytes + 1, 3*rangeBytes + 77} {
		for _, cutAfter := range []int{rangeBytes, rangeBytes - 1, 1_000_003} {
			content := randomBytes(size)
			var sent atomic.Int64
			s3.intercept(func(w http.ResponseWriter, r *http.Request) bool {
				return serve(&cutWriter{w, cutAfter, &sent}, r, "one", content)
			})
			read, err := readObject(t, s3)
			what := fmt.Sprintf("%d bytes, cut after %d", size, cutAfter)
			require.NoError(t, err, what)
			assert.True(t, bytes.Equal(content, read), what)
			assert.LessOrEqual(t, sent.Load(), int64(size), "no byte is sent twice: "+what)
		}
	}
}

func TestRangesAreReadSideBySide(t *testing.T) {
	s3, content := startS3(t), randomBytes((1+rangesAhead)*rangeBytes)
	var requests atomic.Int32
	together, haveMet := context.WithTimeout(t.Context(), 10*time.Second)
	defer haveMet()
	s3.intercept(func(w http.ResponseWriter, r *http.Request) bool {
		switch requests.Add(1) {
		case 1:
		case 1 + rangesAhead:
			haveMet()
		default:
			<-together.Done()
		}
		return serve(w, r, "one", content)
	})
	read, err := readObject(t, s3)
	require.NoError(t, err)
	assert.True(t, bytes.Equal(content, read))
	assert.ErrorIs(t, together.Err(), context.Canceled)
}

func TestADownloadThatCannotBeWholeFails(t *testing.T) {
	s3, content := startS3(t), randomBytes(2*rangeBytes)
	for cause, later := range map[string]func(http.ResponseWriter, *http.Request){
		"pre-conditions": func(w http.ResponseWriter, r *http.Request) { serve(w, r, "replaced", content) },
		"not the range": func(w http.ResponseWriter, r *http.Request) {
			r.Header.Del("Range")
			serve(w, r, "one", content)
		},
		"read from byte": func(w http.ResponseWriter, r *http.Request) {
			serve(&cutWriter{w, 0, new(atomic.Int64)}, r, "one", content)
		},
	} {
		s3.intercept(func(w http.ResponseWriter, r *http.Request) bool {
			if r.Header.Get("If-Match") == "" {
				return serve(w, r, "one", content)
			}
			later(w, r)
			return true
		})
		_, err := readObject(t, s3)
		assert.ErrorContains(t, err, cause)
	}
}

func TestADownloadOutlastsItsCallers(t *testing.T) {
	s3 := startS3(t)
	bucket := s3.open(newCluster(t))
	pushChain(t, bucket)
	s := openStore(t)
	s.Bucket = bucket
	impatient, giveUp := context.WithCancel(t.Context())
	var gone sync.WaitGroup
	gone.Add(1)
	s3.intercept(func(http.ResponseWriter, *http.Request) bool {
		giveUp()
		gone.Wait()
		return false
	})
	_, err := s.Fetch(impatient, Snapshot, "saved")
	require.ErrorIs(t, err, context.Canceled)
	gone.Done()
	assert.Eventually(t, func() bool {
		_, err := s.Get(Snapshot, "saved")
		return err == nil
	}, 10*time.Second, 10*time.Millisecond)
}
