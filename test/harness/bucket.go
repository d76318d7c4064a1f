package harness

import (
	"io"
	"maps"
	"net"
	"net/http"
	"net/http/httptest"
	"path"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/johannesboyne/gofakes3"
	"github.com/johannesboyne/gofakes3/backend/s3mem"
	"github.com/minio/minio-go/v7"
	"github.com/minio/minio-go/v7/pkg/credentials"
	"github.com/stretchr/testify/require"
)

const (
	BucketName   = "hearth"
	BucketRegion = "us-east-1"
)

// Bucket is an S3 server on loopback, behind a proxy that can be cut and frozen.
type Bucket struct {
	// URL goes through the proxy, and direct does not.
	URL    string
	Direct *minio.Client
	// Link carries what hosts download.
	Link
	server string
	tamper atomic.Pointer[TamperFunc]

	// flow is held for writing while the proxy is frozen.
	flow sync.RWMutex

	mu    sync.Mutex
	isCut bool
	conns map[net.Conn]bool
}

func StartBucket(t *testing.T) *Bucket {
	backend := s3mem.New()
	require.NoError(t, backend.CreateBucket(BucketName))
	b := &Bucket{conns: map[net.Conn]bool{}}
	server := httptest.NewServer(b.tampering(gofakes3.New(backend).Server()))
	t.Cleanup(server.Close)
	listener := Must(net.Listen("tcp", "127.0.0.1:0"))(t)
	t.Cleanup(func() { _ = listener.Close() })

	b.URL = "http://" + listener.Addr().String() + "/" + BucketName
	b.server = server.Listener.Addr().String()
	b.Direct = Must(minio.New(b.server, &minio.Options{Creds: credentials.NewEnvAWS(), Region: BucketRegion}))(t)
	// This server cannot list the uploads of a bucket that has never had one.
	core := minio.Core{Client: b.Direct}
	first := Must(core.NewMultipartUpload(ctx, BucketName, "first", minio.PutObjectOptions{}))(t)
	require.NoError(t, core.AbortMultipartUpload(ctx, BucketName, "first", first))
	go func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			go b.proxy(conn)
		}
	}()
	return b
}

func (b *Bucket) proxy(conn net.Conn) {
	defer conn.Close()
	if !b.admit(conn) {
		return
	}
	defer b.forget(conn)
	server, err := net.Dial("tcp", b.server)
	if err != nil {
		return
	}
	go b.pump(server, conn)
	b.pump(conn, b.Throttled(server))
}

func (b *Bucket) admit(conn net.Conn) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	if !b.isCut {
		b.conns[conn] = true
	}
	return !b.isCut
}

func (b *Bucket) forget(conn net.Conn) {
	b.mu.Lock()
	defer b.mu.Unlock()
	delete(b.conns, conn)
}

func (b *Bucket) pump(to net.Conn, from io.Reader) {
	defer to.Close()
	buffer := make([]byte, 256<<10)
	for {
		n, err := from.Read(buffer)
		if err != nil {
			return
		}
		b.awaitThaw()
		if _, err := to.Write(buffer[:n]); err != nil {
			return
		}
	}
}

func (b *Bucket) awaitThaw() {
	b.flow.RLock()
	defer b.flow.RUnlock()
}

// Freeze holds every byte back, and ends no connection.
func (b *Bucket) Freeze() (thaw func()) {
	b.flow.Lock()
	return b.flow.Unlock
}

// Cut ends every connection, and each new one at once.
func (b *Bucket) Cut() (mend func()) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.isCut = true
	for conn := range b.conns {
		_ = conn.Close()
	}
	return func() {
		b.mu.Lock()
		defer b.mu.Unlock()
		b.isCut = false
	}
}

// TamperFunc may change a reply that has chunks. It reports false to have the store fail instead.
type TamperFunc func(r *http.Request, body []byte) (send bool)

// Tamper takes the place of any earlier one.
func (b *Bucket) Tamper(fn TamperFunc) (mend func()) {
	b.tamper.Store(&fn)
	return func() { b.tamper.Store(nil) }
}

// DamageEachRangeOnce changes a byte of a range of chunks the first time that it is asked for.
func (b *Bucket) DamageEachRangeOnce() (mend func()) {
	var seen sync.Map
	return b.Tamper(func(r *http.Request, body []byte) bool {
		if _, isRepeat := seen.LoadOrStore(r.URL.Path+r.Header.Get("Range"), true); !isRepeat {
			body[len(body)/2]++
		}
		return true
	})
}

func (b *Bucket) tampering(store http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		tamper := b.tamper.Load()
		if tamper == nil || r.Method != http.MethodGet || path.Base(r.URL.Path) != "frames" {
			store.ServeHTTP(w, r)
			return
		}
		reply := httptest.NewRecorder()
		store.ServeHTTP(reply, r)
		if reply.Code == http.StatusPartialContent && !(*tamper)(r, reply.Body.Bytes()) {
			w.WriteHeader(http.StatusBadGateway)
			return
		}
		maps.Copy(w.Header(), reply.Header())
		w.WriteHeader(reply.Code)
		_, _ = reply.Body.WriteTo(w)
	})
}
