package harness

import (
	"net"
	"net/http/httptest"
	"sync"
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
	server string

	// flow is held for writing while the proxy is frozen.
	flow sync.RWMutex

	mu    sync.Mutex
	isCut bool
	conns map[net.Conn]bool
}

func StartBucket(t *testing.T) *Bucket {
	backend := s3mem.New()
	require.NoError(t, backend.CreateBucket(BucketName))
	server := httptest.NewServer(gofakes3.New(backend).Server())
	t.Cleanup(server.Close)
	listener := Must(net.Listen("tcp", "127.0.0.1:0"))(t)
	t.Cleanup(func() { _ = listener.Close() })

	b := &Bucket{
		URL:    "http://" + listener.Addr().String() + "/" + BucketName,
		server: server.Listener.Addr().String(),
		conns:  map[net.Conn]bool{},
	}
	b.Direct = Must(minio.New(b.server, &minio.Options{Creds: credentials.NewEnvAWS(), Region: BucketRegion}))(t)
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
	b.pump(conn, server)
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

func (b *Bucket) pump(to, from net.Conn) {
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
