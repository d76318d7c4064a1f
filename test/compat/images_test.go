//go:build compat

package compat

import (
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/google/go-containerregistry/pkg/registry"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/hearth-sandbox/hearth/client"
	. "github.com/hearth-sandbox/hearth/test/harness"
)

const (
	registryPassword = "stored-by-the-release"
	pulledImage      = originName + "/app:pulled"
	// laterImage is in the registry, and the release never pulls it.
	laterImage = originName + "/app:later"
	// readLayers prints "upper" if the upper layer replaces one file of the lower and hides another.
	readLayers = "cat /replaced; [ ! -e /removed ]"
)

// storedImages is a pulled image, and what a release has made of it.
type storedImages struct {
	tenant    api
	registry  http.Handler
	downloads atomic.Int32

	// source has been saved twice. Only the second snapshot is kept, and it shares most pages with the first.
	source      *counter
	incremental string
	// diskSnapshot and diskSandbox, which is suspended, have no memory.
	diskSnapshot, diskSandbox string
}

func storeImages(t *testing.T, c api, o *origin) *storedImages {
	s := &storedImages{tenant: c, registry: registry.New(registry.Logger(log.New(io.Discard, "", 0)))}
	o.HandleFunc("/v2/", s.serveWithLogin)
	s.push(t, pulledImage, "upper")
	s.push(t, laterImage, "later")
	Must(c.PutRegistry(ctx, originName, client.RegistryRequest{Username: "robot", Password: registryPassword}))(t)
	c.awaitBuild(t, Must(c.Pull(ctx, pulledImage))(t))
	dockerfile := "FROM " + pulledImage + "\nRUN echo step > /step"
	c.build(t, client.BuildRequest{Name: "layered", Dockerfile: dockerfile, Size: Tiny})

	s.source = startCounter(t, c, c.create(t, client.CreateRequest{Image: pulledImage, Size: Tiny}).ID, "/counts")
	first := Must(c.CreateSnapshot(ctx, s.source.sandbox, client.SnapshotRequest{}))(t)
	s.source.requireAlive(t, c)
	second := Must(c.CreateSnapshot(ctx, s.source.sandbox, client.SnapshotRequest{}))(t)
	require.Less(t, second.StoredBytes, first.StoredBytes, "the second snapshot is not incremental")
	require.NoError(t, c.DeleteSnapshot(ctx, first.ID))
	s.incremental = second.ID

	s.diskSandbox = c.create(t, client.CreateRequest{Template: "layered"}).ID
	c.sh(t, s.diskSandbox, "echo in the snapshot > /note")
	s.diskSnapshot = Must(c.CreateSnapshot(ctx, s.diskSandbox, client.SnapshotRequest{Memory: new(false)}))(t).ID
	c.sh(t, s.diskSandbox, "echo at the suspend > /note")
	Must(c.SuspendWith(ctx, s.diskSandbox, client.SuspendRequest{Memory: new(false)}))(t)
	return s
}

func (s *storedImages) serveWithLogin(w http.ResponseWriter, r *http.Request) {
	if _, password, _ := r.BasicAuth(); password != registryPassword {
		w.Header().Set("WWW-Authenticate", `Basic realm="test"`)
		w.WriteHeader(http.StatusUnauthorized)
		return
	}
	if r.Method == http.MethodGet && strings.Contains(r.URL.Path, "/blobs/") {
		s.downloads.Add(1)
	}
	s.registry.ServeHTTP(w, r)
}

// push stores an image of two layers, for which readLayers prints marker.
func (s *storedImages) push(t *testing.T, reference, marker string) {
	lower := append(Busybox(t), TarFile("replaced", "lower", 0o644), TarFile("removed", "", 0o644))
	upper := []TarEntry{TarFile("replaced", marker, 0o644), TarFile(".wh.removed", "", 0o644)}
	server := httptest.NewServer(s.registry)
	defer server.Close()
	onLoopback := strings.Replace(reference, originName, server.Listener.Addr().String(), 1)
	PushImage(t, onLoopback, Image(t, v1.Config{}, lower, upper))
}

func (s *storedImages) checkLayers(t *testing.T) {
	c := s.tenant
	before := s.downloads.Load()
	assert.Equal(t, "upper", c.sh(t, c.create(t, client.CreateRequest{Image: pulledImage, Size: Tiny}).ID, readLayers))
	layered := c.create(t, client.CreateRequest{Template: "layered"}).ID
	assert.Equal(t, "step\nupper", c.sh(t, layered, "cat /step; "+readLayers))
	assert.Equal(t, before, s.downloads.Load())
}

func (s *storedImages) checkLogin(t *testing.T) {
	c := s.tenant
	c.awaitBuild(t, Must(c.Pull(ctx, laterImage))(t))
	assert.Equal(t, "later", c.sh(t, c.create(t, client.CreateRequest{Image: laterImage, Size: Tiny}).ID, readLayers))
}

func (s *storedImages) checkIncremental(t *testing.T) {
	c := s.tenant
	inSnapshot := *s.source
	s.source.requireAlive(t, c)
	Must(c.Rollback(ctx, s.source.sandbox, s.incremental))(t)
	*s.source = inSnapshot
	s.source.requireAlive(t, c)

	// Today's snapshot may share pages with the release's, and must outlive it.
	todays := Must(c.CreateSnapshot(ctx, s.source.sandbox, client.SnapshotRequest{}))(t).ID
	require.NoError(t, c.DeleteSnapshot(ctx, s.incremental))
	clone := c.create(t, client.CreateRequest{Template: todays}).ID
	s.source.in(clone).requireAlive(t, c)
	assert.Equal(t, "1\n2\n3\n4\nupper", c.sh(t, clone, "cat /counts; "+readLayers))
}

func (s *storedImages) checkDisks(t *testing.T) {
	c := s.tenant
	c.resume(t, s.diskSandbox)
	assert.Equal(t, "at the suspend\nupper", c.sh(t, s.diskSandbox, "cat /note; "+readLayers))
	clone := c.create(t, client.CreateRequest{Template: s.diskSnapshot}).ID
	assert.Equal(t, "in the snapshot\nupper", c.sh(t, clone, "cat /note; "+readLayers))
}

func (s *storedImages) deleteAll(t *testing.T) {
	require.NoError(t, s.tenant.DeleteTemplate(ctx, "layered"))
	for _, image := range Must(s.tenant.Images(ctx, ""))(t).Images {
		require.NoError(t, s.tenant.DeleteImage(ctx, image.Image))
	}
}
