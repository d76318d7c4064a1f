package harness

import (
	"io"
	"log"
	"net/http"
	"path"
	"strings"
	"sync"
	"testing"

	"github.com/google/go-containerregistry/pkg/registry"
	v1 "github.com/google/go-containerregistry/pkg/v1"

	"github.com/hearth-sandbox/hearth/client"
)

// RegistryHost is where nodes find a testRegistry. The test itself pushes over plain HTTP.
const RegistryHost = "registry.cdn.test"

type Registry struct {
	// Link carries its replies.
	Link
	mu sync.Mutex
	// downloads counts the GETs of each blob.
	downloads map[string]int
	// intercept, if set, may answer a node's request itself.
	intercept func(w http.ResponseWriter, r *http.Request) bool
}

func StartRegistry(t *testing.T) *Registry {
	reg := &Registry{downloads: map[string]int{}}
	blobs := registry.NewDiskBlobHandler(t.TempDir())
	handler := registry.New(registry.Logger(log.New(io.Discard, "", 0)), registry.WithBlobHandler(blobs))
	StartOrigin(t, CDNIP, OriginCA, func(w http.ResponseWriter, r *http.Request) {
		reg.mu.Lock()
		intercept := reg.intercept
		if r.Method == http.MethodGet && strings.Contains(r.URL.Path, "/blobs/") {
			reg.downloads[path.Base(r.URL.Path)]++
		}
		reg.mu.Unlock()
		if r.Host == CDNIP+":80" || intercept == nil || !intercept(w, r) {
			handler.ServeHTTP(throttledReply{w, &reg.Link}, r)
		}
	})
	return reg
}

type throttledReply struct {
	http.ResponseWriter
	link *Link
}

func (w throttledReply) Write(p []byte) (int, error) {
	w.link.Carry(len(p))
	return w.ResponseWriter.Write(p)
}

// Push returns the reference by which a node finds the image.
func (*Registry) Push(t *testing.T, name string, img v1.Image) string {
	PushImage(t, CDNIP+":80/"+name, img)
	return RegistryHost + "/" + name
}

func (reg *Registry) SetIntercept(fn func(w http.ResponseWriter, r *http.Request) bool) {
	reg.mu.Lock()
	defer reg.mu.Unlock()
	reg.intercept = fn
}

func (reg *Registry) FirstLayerDownloads(t *testing.T, img v1.Image) int {
	digest := Must(Must(img.Layers())(t)[0].Digest())(t)
	reg.mu.Lock()
	defer reg.mu.Unlock()
	return reg.downloads[digest.String()]
}

// FromImage makes a tiny sandbox. Its image is deleted when the test ends.
func (n *Node) FromImage(t *testing.T, reference string) Box {
	t.Helper()
	t.Cleanup(func() { _ = n.DeleteImage(ctx, reference) })
	return n.NewBox(t, client.CreateRequest{Image: reference, Size: Tiny, PullWaitSeconds: new(3600)})
}

// TinyBox has only busybox, so that there is little to put in a bucket. It starts a registry.
func (n *Node) TinyBox(t *testing.T) Box {
	t.Helper()
	return n.FromImage(t, StartRegistry(t).Push(t, "tiny", Image(t, v1.Config{}, Busybox(t))))
}
