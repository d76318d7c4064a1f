//go:build unix

package archive

import (
	"archive/tar"
	"bytes"
	"io/fs"
	"math/rand/v2"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func tarOf(t *testing.T, headers ...tar.Header) []byte {
	var out bytes.Buffer
	w := tar.NewWriter(&out)
	for _, h := range headers {
		require.NoError(t, w.WriteHeader(&h))
		_, err := w.Write(bytes.Repeat([]byte("x"), int(h.Size)))
		require.NoError(t, err)
	}
	require.NoError(t, w.Close())
	return out.Bytes()
}

// describe has all that can be changed of what is in dir, apart from the folder except.
func describe(t *testing.T, dir, except string) (all []any) {
	require.NoError(t, Walk(dir, nil, func(f File) error {
		if f.Name == except {
			return fs.SkipDir
		}
		all = append(all, f.Name, f.Info.Mode(), f.Info.Size(), f.Info.ModTime(), attributesOf(f.Info))
		return nil
	}))
	return all
}

func TestNoArchiveChangesAnythingOutsideItsFolder(t *testing.T) {
	top := t.TempDir()
	require.NoError(t, os.MkdirAll(top+"/outside/a", 0o755))
	require.NoError(t, os.WriteFile(top+"/outside/b", []byte("kept"), 0o600))
	before := describe(t, top, "into")
	names := []string{".", "a", "b", "a/a", "a/b", "b/a", "a/a/b", "/a", "../outside/b", "a/../../outside/c"}
	targets := append([]string{"..", "../outside", "../../outside", top + "/outside", top + "/outside/b"}, names...)
	kinds := []byte{tar.TypeDir, tar.TypeReg, tar.TypeSymlink, tar.TypeSymlink, tar.TypeLink, tar.TypeFifo}
	random := rand.New(rand.NewPCG(1, 2))
	succeeded := 0
	for round := range 1500 {
		if round%3 == 0 { // the others meet what an earlier archive has left
			require.NoError(t, os.RemoveAll(top+"/into"))
		}
		var headers []tar.Header
		for range 1 + random.IntN(4) {
			h := tar.Header{Name: names[random.IntN(len(names))], Mode: 0o6777}
			h.Typeflag = kinds[random.IntN(len(kinds))]
			switch h.Typeflag {
			case tar.TypeReg:
				h.Size = 1
			case tar.TypeSymlink, tar.TypeLink:
				h.Linkname = targets[random.IntN(len(targets))]
			}
			headers = append(headers, h)
		}
		if Extract(bytes.NewReader(tarOf(t, headers...)), Destination{Dir: top + "/into"}) == nil {
			succeeded++
		}
		require.Equal(t, before, describe(t, top, "into"), "%+v", headers)
		require.NoError(t, Walk(top, nil, func(f File) error {
			assert.Zero(t, f.Info.Mode()&(fs.ModeSetuid|fs.ModeSetgid), f.Name)
			return nil
		}))
	}
	assert.Greater(t, succeeded, 100)
}

func TestAnArchiveThatIsCutAnywhereIsAnErrorAndLeavesNoPartOfAFile(t *testing.T) {
	whole := tarOf(t, tar.Header{Name: "new", Size: 600, Mode: 0o644}, tar.Header{Name: "old", Size: 512, Mode: 0o644})
	for size := 0; size <= len(whole); size += 128 {
		dir := t.TempDir()
		require.NoError(t, os.WriteFile(dir+"/old", []byte("old"), 0o644))
		err := Extract(bytes.NewReader(whole[:size]), Destination{Dir: dir, PartialPrefix: ".partial"})
		if size < len(whole) {
			require.ErrorContains(t, err, "cut short", "at %d", size)
		} else {
			require.NoError(t, err)
		}
		require.NoError(t, Walk(dir, nil, func(f File) error {
			assert.Contains(t, map[string][]int64{"new": {600}, "old": {3, 512}}[f.Name], f.Info.Size(), "at %d", size)
			return nil
		}))
	}
}

func TestAFolderIsNeverReplaced(t *testing.T) {
	dir := t.TempDir()
	require.NoError(t, os.MkdirAll(dir+"/work/kept", 0o700))
	err := Extract(bytes.NewReader(tarOf(t, tar.Header{Name: "work"})), Destination{Dir: dir})
	require.ErrorContains(t, err, "work is a folder")
	assert.DirExists(t, dir+"/work/kept")
}

func TestPatternsWithNoSlashMatchAtAnyDepth(t *testing.T) {
	filter, err := Excluding([]string{"node_modules/", "*.pyc", "/build", "docs/*.md", "!keep.pyc"})
	require.NoError(t, err)
	ignored := strings.Fields("node_modules a/node_modules/b/c x.pyc a/b/x.pyc build build/x docs/a.md")
	wanted := strings.Fields("my_node_modules a a/build a/docs/a.md docs x.py a/keep.pyc")
	all := slices.Concat(ignored, wanted)
	random := rand.New(rand.NewPCG(1, 2))
	for range 200 { // an archive's names come in any order
		i := random.IntN(len(all))
		got, err := filter.Ignores(all[i])
		require.NoError(t, err)
		assert.Equal(t, i < len(ignored), got, all[i])
	}
	for _, bad := range []string{"", "/", "!", "[a"} {
		_, err := Excluding([]string{bad})
		assert.ErrorContains(t, err, "is not a pattern", bad)
	}
}
