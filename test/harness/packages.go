package harness

import (
	"archive/tar"
	"archive/zip"
	"bytes"
	"compress/gzip"
	"crypto/rand"
	"crypto/sha256"
	"crypto/sha512"
	"encoding/base64"
	"fmt"
	"io"
	"net/http"
	"path"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

// Packages answers as PyPI and npm do, under any name. Each has one package, tiny, which prints "installed".
type Packages struct {
	// Link carries its replies.
	Link
	files map[string][]byte
}

// NewPackages pads each package with that many random bytes. Its indexes link to filesURL and npmURL.
func NewPackages(t *testing.T, padding int, filesURL, npmURL string) *Packages {
	pad := make([]byte, padding)
	Must(rand.Read(pad))(t)
	wheel, tarball := makeWheel(t, pad), makeTarball(t, pad)
	hash := fmt.Sprintf("%x", sha256.Sum256(wheel))
	wheelPath := path.Join("/packages", hash[:2], hash[2:4], hash[4:], "tiny-1-py3-none-any.whl")
	integrity := sha512.Sum512(tarball)
	return &Packages{files: map[string][]byte{
		"/simple/tiny/": []byte(`<!DOCTYPE html><a href="` + filesURL + wheelPath + "#sha256=" + hash + `">tiny</a>`),
		wheelPath:       wheel,
		"/tiny": fmt.Appendf(nil, `{"name":"tiny","dist-tags":{"latest":"1.0.0"},"versions":{"1.0.0":
			{"name":"tiny","version":"1.0.0","dist":{"tarball":"%s/tiny/-/tiny-1.0.0.tgz","integrity":"sha512-%s"}}}}`,
			npmURL, base64.StdEncoding.EncodeToString(integrity[:])),
		"/tiny/-/tiny-1.0.0.tgz": tarball,
	}}
}

func (p *Packages) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	content, ok := p.files[r.URL.Path]
	if !ok {
		http.NotFound(w, r)
		return
	}
	http.ServeContent(throttledReply{w, &p.Link}, r, "", time.Time{}, bytes.NewReader(content))
}

// PipInstall is a script that installs tiny from an index, in a new folder and with no cache of their own, and runs it.
func PipInstall(index string) string {
	return `cd "$(mktemp -d)" && pip install -q --disable-pip-version-check --no-cache-dir --target . ` +
		"--index-url " + index + "/simple tiny && python -m tiny"
}

func NpmInstall(registry string) string {
	return `cd "$(mktemp -d)" && npm install --loglevel=error --no-audit --no-update-notifier ` +
		"--cache .cache --prefix . --registry " + registry + ` tiny >/dev/null && node -e 'require("tiny")'`
}

func makeWheel(t *testing.T, pad []byte) []byte {
	var wheel bytes.Buffer
	z := zip.NewWriter(&wheel)
	for name, text := range map[string]string{
		"tiny.py":                   "print('installed')",
		"tiny.dat":                  string(pad),
		"tiny-1.dist-info/METADATA": "Metadata-Version: 2.1\nName: tiny\nVersion: 1\n",
		"tiny-1.dist-info/WHEEL":    "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
		"tiny-1.dist-info/RECORD":   "",
	} {
		Must(io.WriteString(Must(z.CreateHeader(&zip.FileHeader{Name: name}))(t), text))(t)
	}
	require.NoError(t, z.Close())
	return wheel.Bytes()
}

func makeTarball(t *testing.T, pad []byte) []byte {
	var tarball bytes.Buffer
	z := Must(gzip.NewWriterLevel(&tarball, gzip.NoCompression))(t)
	w := tar.NewWriter(z)
	for name, text := range map[string]string{
		"package/package.json": `{"name":"tiny","version":"1.0.0"}`,
		"package/index.js":     "console.log('installed')",
		"package/tiny.dat":     string(pad),
	} {
		require.NoError(t, w.WriteHeader(&tar.Header{Name: name, Mode: 0o644, Size: int64(len(text))}))
		Must(io.WriteString(w, text))(t)
	}
	require.NoError(t, w.Close())
	require.NoError(t, z.Close())
	return tarball.Bytes()
}
