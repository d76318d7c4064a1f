package layers

import (
	"context"
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestAMirrorIsAskedFirstAndGetsNoCredentials(t *testing.T) {
	l := layerOf(t, file("a", "content"))
	origin, mirror := startRegistry(t, l), startRegistry(t, l)
	p := newPuller(t)
	var err error
	p.Mirrors, err = ParseMirrors([]string{origin.Listener.Addr().String() + "=" + mirror.URL})
	require.NoError(t, err)
	var log []string
	access := Access{
		Transport: origin.Client().Transport,
		Login: func(context.Context, string) (*authn.Basic, error) {
			return &authn.Basic{Username: "robot", Password: "secret"}, nil
		},
		Logf: func(format string, args ...any) { log = append(log, fmt.Sprintf(format, args...)) },
	}
	isBroken := false
	mirror.onLayer = func(w http.ResponseWriter, r *http.Request) bool {
		assert.Empty(t, r.Header.Get("Authorization"))
		if isBroken {
			w.WriteHeader(http.StatusNotFound)
		}
		return isBroken
	}
	pulled, err := p.Pull(t.Context(), newStore(t), access, origin.image)
	require.NoError(t, err)
	assert.EqualValues(t, 1, mirror.downloads.Load())
	assert.Zero(t, origin.downloads.Load())

	isBroken = true
	_, err = p.Pull(t.Context(), newStore(t), access, origin.image+"@"+pulled.Digest)
	require.NoError(t, err)
	assert.EqualValues(t, 1, origin.downloads.Load())
	assert.Contains(t, strings.Join(log, "\n"), "The mirror has failed")

	origin.Close()
	digest, err := p.Resolve(t.Context(), access, origin.image)
	require.NoError(t, err)
	assert.Equal(t, pulled.Digest, digest)
}

func TestALookupGoesOnWithoutItsMirror(t *testing.T) {
	p, origin := newPuller(t), startRegistry(t, layerOf(t, file("a", "")))
	var err error
	p.Mirrors, err = ParseMirrors([]string{origin.Listener.Addr().String() + "=" + origin.URL + "/empty"})
	require.NoError(t, err)
	digest, err := p.Resolve(t.Context(), anonymous(origin.Client().Transport), origin.image)
	require.NoError(t, err)
	assert.Contains(t, digest, "sha256:")
}

func TestImagesGetTheirNamesAtAMirror(t *testing.T) {
	mirrors, err := ParseMirrors([]string{"docker.io=https://cache.test/hub/", "ghcr.io=http://cache.test:5000"})
	require.NoError(t, err)
	digest := "@sha256:" + strings.Repeat("0", 64)
	for image, want := range map[string]string{
		"python":                      "https://cache.test/hub/library/python:latest",
		"docker.io/acme/app:1":        "https://cache.test/hub/acme/app:1",
		"ghcr.io/acme/app:1" + digest: "http://cache.test:5000/acme/app" + digest,
	} {
		ref := mirrors.connect(anonymous(http.DefaultTransport), image).ref
		assert.Equal(t, want, ref.Context().Scheme()+"://"+ref.Name())
	}
	assert.Nil(t, mirrors.connect(anonymous(http.DefaultTransport), "quay.io/acme/app"))

	for _, bad := range []string{
		"docker.io", "=https://cache.test", "docker.io=cache.test", "docker.io=https://", "https://cache.test",
		"docker.io=https://robot:secret@cache.test", "https://robot:secret@cache.test",
	} {
		_, err := ParseMirrors([]string{bad})
		require.ErrorContains(t, err, "HOST=http(s)://", bad)
		assert.NotContains(t, err.Error(), "secret")
	}
	_, err = ParseMirrors([]string{"docker.io=https://a.test", "index.docker.io=https://b.test"})
	assert.ErrorContains(t, err, "more than one")
}
