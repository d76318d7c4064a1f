package harness

import (
	"archive/tar"
	"bytes"
	"cmp"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
	"github.com/stretchr/testify/require"

	"github.com/hearth-sandbox/hearth/client"
)

// Tiny is the size of the tests' templates, since a smaller machine is saved sooner.
var Tiny = client.Size{VCPUs: 1, MemoryMiB: 128, DiskMiB: 64}

func Fixture(name string) string {
	return filepath.Join(cmp.Or(os.Getenv("HEARTH_CACHE_DIR"), "/var/cache/hearth"), "tools", "fixtures-1", name)
}

type TarEntry struct {
	tar.Header
	Content string
}

func TarFile(name, content string, mode int64) TarEntry {
	return TarEntry{tar.Header{Name: name, Mode: mode}, content}
}

func TarLink(kind byte, name, target string) TarEntry {
	return TarEntry{Header: tar.Header{Name: name, Typeflag: kind, Linkname: target}}
}

func Tar(t *testing.T, entries ...TarEntry) *bytes.Buffer {
	var buf bytes.Buffer
	w := tar.NewWriter(&buf)
	for _, e := range entries {
		e.Size = int64(len(e.Content))
		require.NoError(t, w.WriteHeader(&e.Header))
		Must(io.WriteString(w, e.Content))(t)
	}
	require.NoError(t, w.Close())
	return &buf
}

// Busybox is a root with neither bash nor a C library.
func Busybox(t *testing.T) []TarEntry {
	all := []TarEntry{
		TarFile("bin/busybox", string(Must(os.ReadFile(Fixture("busybox")))(t)), 0o755),
		TarFile("etc/passwd", "root:x:0:0::/root:\napp:x:1234:1234::/app:\n", 0o644),
	}
	for _, applet := range strings.Fields("sh cat ls stat id httpd wget echo mkdir rm ln find sleep grep chown") {
		all = append(all, TarLink(tar.TypeSymlink, "bin/"+applet, "busybox"))
	}
	return all
}

func Image(t *testing.T, config v1.Config, layers ...[]TarEntry) v1.Image {
	img := empty.Image
	for _, entries := range layers {
		data := Tar(t, entries...).Bytes()
		open := func() (io.ReadCloser, error) { return io.NopCloser(bytes.NewReader(data)), nil }
		layer := Must(tarball.LayerFromOpener(open))(t)
		img = Must(mutate.AppendLayers(img, layer))(t)
	}
	return Must(mutate.Config(img, config))(t)
}

// PushImage stores an image in a registry that the test serves over plain HTTP.
func PushImage(t *testing.T, reference string, img v1.Image) {
	to := Must(name.ParseReference(reference, name.Insecure))(t)
	require.NoError(t, remote.Write(to, img, remote.WithTransport(&http.Transport{})))
}

type built struct {
	*client.Build
	Log string
}

func (n *Node) TryBuild(t *testing.T, req client.BuildRequest) (b built) {
	t.Helper()
	req.Size = cmp.Or(req.Size, Tiny)
	t.Cleanup(func() { _ = n.DeleteTemplate(ctx, strings.Split(req.Name, ":")[0]) })
	started := Must(n.StartBuild(ctx, req))(t)
	b.Build = Must(n.FollowBuild(ctx, started.ID, func(line client.LogLine) { b.Log += line.Text + "\n" }))(t)
	return b
}

func (n *Node) MustBuild(t *testing.T, req client.BuildRequest) built {
	t.Helper()
	b := n.TryBuild(t, req)
	require.Equal(t, "ready", b.Status, b.Error+"\n"+b.Log)
	return b
}

func DockerArchive(t *testing.T, img v1.Image) *bytes.Buffer {
	var saved bytes.Buffer
	require.NoError(t, tarball.Write(name.MustParseReference("saved:1"), img, &saved))
	return &saved
}

// Small is the one other size that the tests use, since each size costs a boot.
var Small = client.Size{VCPUs: 2, MemoryMiB: 192, DiskMiB: 64}

func MarkedImage(t *testing.T, marker string) v1.Image {
	return Image(t, v1.Config{}, Busybox(t), []TarEntry{TarFile("marker", marker, 0o644)})
}
