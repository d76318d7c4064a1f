package paged

import (
	"bytes"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/hearth-sandbox/hearth/internal/lib/ident"
	"github.com/hearth-sandbox/hearth/snapshot"
)

// collidingPages differ and have one hash. Where four bytes equal XXH3's constants, the next four are only summed.
func (f fixture) collidingPages() (a, b []byte) {
	a = f.randomPages(1)
	copy(a, "\xb8\xfe\x6c\x39\x01")
	copy(a[64:], "\x7c\x01\x81\x2c\x00")
	b = bytes.Clone(a)
	b[4], b[68] = 0, 1
	require.Equal(f.t, hashOf(a), hashOf(b))
	return a, b
}

func TestPagesWithOneHashAreToldApart(t *testing.T) {
	f := newFixture(t, 1)
	a, b := f.collidingPages()
	for name, parent := range map[string]saved{"none": {}, "whole": f.whole(a), "paged": f.save(saved{}, a, false)} {
		assert.NoError(t, f.restore(f.save(parent, b, false)), name)
		assert.NoError(t, f.restore(f.save(parent, slices.Concat(a, b, b, a), false)), name)
	}
}

func TestAPageThatRepeatsIsStoredOnce(t *testing.T) {
	f := newFixture(t, 1)
	pages := f.randomPages(300) // more than a pack's buffer holds
	require.NoError(t, f.restore(f.save(saved{}, slices.Concat(pages[:pageSize], pages, pages), false)))
	assert.Equal(t, 300, f.packedPages())
}

// BenchmarkSave stores 256 MiB that are new, that the parent has in the same order, and that it has in another.
func BenchmarkSave(b *testing.B) {
	const size = 256 << 20
	store, err := snapshot.Open(b.TempDir())
	require.NoError(b, err)
	save := func(b *testing.B, parent *snapshot.Artifact, path string) *snapshot.Artifact {
		w := NewWriter(store, disk)
		w.Inherit(parent, nil)
		defer w.Close()
		require.NoError(b, w.Add(b.Context(), memory, path))
		draft, err := store.NewDraft()
		require.NoError(b, err)
		packs, err := w.Finish(b.Context(), draft.Dir)
		require.NoError(b, err)
		a, err := draft.Publish(snapshot.Snapshot, ident.New(), snapshot.Manifest{Requires: packs})
		require.NoError(b, err)
		return a
	}
	content := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{}).Read(content)
	pages := slices.Collect(slices.Chunk(content, pageSize))
	rand.New(rand.NewPCG(1, 1)).Shuffle(len(pages), func(i, j int) { pages[i], pages[j] = pages[j], pages[i] })
	same, moved := filepath.Join(b.TempDir(), "same"), filepath.Join(b.TempDir(), "moved")
	require.NoError(b, os.WriteFile(same, content, 0o600))
	require.NoError(b, os.WriteFile(moved, slices.Concat(pages...), 0o600))
	first := save(b, nil, same)
	run := func(name string, parent *snapshot.Artifact, path string) {
		b.Run(name, func(b *testing.B) {
			b.SetBytes(size)
			for b.Loop() {
				save(b, parent, path)
			}
		})
	}
	run("same", first, same)
	run("moved", first, moved)
	run("new", nil, same)
}
