package cli

import (
	"archive/tar"
	"bytes"
	"io"
	"io/fs"
	"math/rand/v2"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"github.com/moby/patternmatcher"
	"github.com/stretchr/testify/require"
)

func TestAContextLeavesOutWhatDockerWould(t *testing.T) {
	dir := t.TempDir()
	for _, name := range []string{"a/a/a", "a/a/b", "a/b/a", "b/a/b", "b/b"} {
		require.NoError(t, os.MkdirAll(filepath.Join(dir, name), 0o755))
	}
	rnd := rand.New(rand.NewPCG(1, 2))
	choices := []string{"a", "b", "*", "a/a", "a/b", "*/a", "**/b", "a/**", "a/a/b", "b/*/b"}
	for range 300 {
		var patterns []string
		for range rnd.IntN(5) {
			patterns = append(patterns, strings.Repeat("!", rnd.IntN(2))+choices[rnd.IntN(len(choices))])
		}
		require.NoError(t, os.WriteFile(dir+"/.dockerignore", []byte(strings.Join(patterns, "\n")), 0o644))
		var want, got []string
		require.NoError(t, fs.WalkDir(os.DirFS(dir), ".", func(name string, _ fs.DirEntry, _ error) error {
			ignored, err := patternmatcher.MatchesOrParentMatches(name, patterns)
			if !ignored && name != "." {
				want = append(want, name)
			}
			return err
		}))
		var packed bytes.Buffer
		require.NoError(t, archiveContext(dir, dir+"/.dockerignore", &packed))
		r := tar.NewReader(&packed)
		for h, err := r.Next(); err != io.EOF; h, err = r.Next() {
			require.NoError(t, err)
			got = append(got, h.Name)
		}
		require.Equal(t, want, got, patterns)
	}
}

// Allocations stand for work, since a busy machine does not change their number.
func TestCostOfADeepContext(t *testing.T) {
	work := func(depth int) float64 {
		dir := t.TempDir()
		require.NoError(t, os.MkdirAll(dir+strings.Repeat("/d", depth), 0o755))
		require.NoError(t, os.WriteFile(dir+"/.dockerignore", []byte("one\ntwo\nthree\n"), 0o644))
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		require.NoError(t, archiveContext(dir, dir+"/.dockerignore", io.Discard))
		runtime.ReadMemStats(&after)
		return float64(after.Mallocs - before.Mallocs)
	}
	require.Less(t, work(400)/work(40), 20.0) // a long name needs a larger header
}
