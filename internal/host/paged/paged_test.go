package paged

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/hearth-sandbox/hearth/internal/lib/ident"
	"github.com/hearth-sandbox/hearth/internal/lib/sparse"
	"github.com/hearth-sandbox/hearth/snapshot"
)

const memory, disk = "memory", "disk"

type fixture struct {
	t      *testing.T
	store  *snapshot.Store
	random *rand.Rand
}

// saved is a snapshot, and the bytes that it must restore to.
type saved struct {
	*snapshot.Artifact
	content []byte
}

func newFixture(t *testing.T, seed uint64) fixture {
	store, err := snapshot.Open(t.TempDir())
	require.NoError(t, err)
	return fixture{t, store, rand.New(rand.NewPCG(seed, 1))}
}

func (f fixture) randomPages(count int) []byte {
	data := make([]byte, count*pageSize)
	_, _ = rand.NewChaCha8([32]byte(fmt.Appendf(nil, "%032d", f.random.Uint64()))).Read(data)
	return data
}

func (f fixture) draft() *snapshot.Draft {
	draft, err := f.store.NewDraft()
	require.NoError(f.t, err)
	f.t.Cleanup(draft.Discard)
	return draft
}

// whole is a snapshot as a template has it, and as the first release made all.
func (f fixture) whole(content []byte) saved {
	draft := f.draft()
	require.NoError(f.t, os.WriteFile(filepath.Join(draft.Dir, memory), content, 0o600))
	a, err := draft.Publish(snapshot.Snapshot, ident.New(), snapshot.Manifest{})
	require.NoError(f.t, err)
	return saved{a, content}
}

// save writes only the pages that differ if asChanges is set and the parent allows it, as Firecracker does.
func (f fixture) save(parent saved, content []byte, asChanges bool) saved {
	w := NewWriter(f.store, disk)
	w.Inherit(parent.Artifact, []string{memory})
	defer w.Close()
	file, err := os.CreateTemp(f.t.TempDir(), "")
	require.NoError(f.t, err)
	defer file.Close()
	asChanges = asChanges && w.InheritedFrom(memory) != "" && len(content) == len(parent.content)
	require.NoError(f.t, file.Truncate(int64(len(content))))
	for at := 0; at < len(content); at += pageSize {
		page := content[at:min(at+pageSize, len(content))]
		if !asChanges || !bytes.Equal(page, parent.content[at:at+len(page)]) {
			_, err := file.WriteAt(page, int64(at))
			require.NoError(f.t, err)
		}
	}
	if asChanges {
		changes, err := sparse.DataOf(file.Name())
		require.NoError(f.t, err)
		require.NoError(f.t, w.AddChanges(f.t.Context(), memory, file.Name(), changes))
	} else {
		require.NoError(f.t, w.Add(f.t.Context(), memory, file.Name()))
	}
	draft := f.draft()
	packs, err := w.Finish(f.t.Context(), draft.Dir)
	require.NoError(f.t, err)
	a, err := draft.Publish(snapshot.Snapshot, ident.New(), snapshot.Manifest{Requires: packs})
	require.NoError(f.t, err)
	return saved{a, content}
}

func (f fixture) restore(s saved) error {
	var x Expansions
	require.NoError(f.t, x.Reset(f.store, f.t.TempDir()))
	files, err := OpenFiles(f.store, s.Artifact)
	if err != nil {
		return err
	}
	dir, release, err := x.Expand(f.t.Context(), files)
	if err != nil {
		return err
	}
	defer release()
	content, err := os.ReadFile(filepath.Join(dir, memory))
	require.NoError(f.t, err)
	require.True(f.t, bytes.Equal(s.content, content), "it restores to other bytes")
	return nil
}

// remove deletes a snapshot, and then every pack that no other requires.
func (f fixture) remove(s saved) {
	require.NoError(f.t, f.store.Remove(snapshot.Snapshot, s.Name))
	require.NoError(f.t, f.store.Collect(snapshot.Pack, func(all []*snapshot.Artifact) (names []string, _ error) {
		for _, a := range all {
			names = append(names, a.Name)
		}
		return names, nil
	}))
}

func (f fixture) packedPages() (pages int) {
	for _, pack := range f.store.List(snapshot.Pack) {
		require.NoError(f.t, readIndex(pack, func(uint32, hash) { pages++ }))
	}
	return pages
}

func (f fixture) changed(content []byte) []byte {
	content = slices.Clone(content)
	for range 1 + f.random.IntN(4) {
		pages := len(content) / pageSize
		rest := content[f.random.IntN(pages)*pageSize:]
		span := rest[:min(len(rest), f.random.IntN(200)*pageSize)]
		switch f.random.IntN(5) {
		case 0:
			clear(span)
		case 1:
			copy(span, content[f.random.IntN(pages)*pageSize:])
		case 2:
			content = append(f.randomPages(2), content[:len(content)-f.random.IntN(pageSize)]...)
		default:
			copy(span, f.randomPages(len(span)/pageSize))
		}
	}
	return content
}

func TestEverySurvivorOfARandomTreeRestores(t *testing.T) {
	for seed := range uint64(4) {
		f := newFixture(t, seed)
		all := []saved{f.whole(f.randomPages(400))}
		for range 30 {
			i := f.random.IntN(len(all))
			if len(all) > 2 && f.random.IntN(3) == 0 {
				f.remove(all[i])
				all = slices.Delete(all, i, i+1)
			} else {
				all = append(all, f.save(all[i], f.changed(all[i].content), f.random.IntN(2) == 0))
			}
		}
		for _, s := range all {
			require.NoError(t, f.restore(s), "seed %d", seed)
			f.remove(s)
		}
		assert.Zero(t, f.store.Count(), "seed %d", seed)
	}
}

func TestAStepStoresOnlyItsNewPagesEvenIfTheRestHasMoved(t *testing.T) {
	f := newFixture(t, 1)
	first := f.whole(f.randomPages(1000))
	f.save(first, append(f.randomPages(10), first.content...), false)
	assert.Equal(t, 1010, f.packedPages())
}

func TestALongChainStaysBounded(t *testing.T) {
	f := newFixture(t, 1)
	last := f.save(saved{}, f.randomPages(400), false)
	for step := range maxSmallPacks + 10 {
		content := slices.Clone(last.content)
		copy(content[step*2*pageSize:], f.randomPages(2))
		next := f.save(last, content, true)
		require.NoError(t, f.store.Remove(snapshot.Snapshot, last.Name))
		last = next
	}
	assert.LessOrEqual(t, len(last.Requires), maxSmallPacks)
	require.NoError(t, f.restore(last))

	emptied := make([]byte, len(last.content))
	copy(emptied[399*pageSize:], last.content[399*pageSize:])
	small := f.save(last, emptied, true)
	f.remove(last)
	assert.Equal(t, 1, f.packedPages(), "one page does not keep a large pack")
	require.NoError(t, f.restore(small))
}

func TestADamagedPackIsNamedAndHarmsOnlyTheSnapshotsThatNeedIt(t *testing.T) {
	for how, damage := range map[string]func(dir string) error{
		"changed": func(dir string) error { return os.WriteFile(filepath.Join(dir, dataFile), []byte("x"), 0o600) },
		"missing": os.RemoveAll,
	} {
		f := newFixture(t, 1)
		parent := f.save(saved{}, f.randomPages(10), false)
		child := f.save(parent, append(f.randomPages(1), parent.content[pageSize:]...), true)
		own := child.Requires[0] // that of its first page
		require.NoError(t, damage(f.store.Path(own.Kind, own.Name)))
		assert.ErrorContains(t, f.restore(child), own.Name, how)
		assert.NoError(t, f.restore(parent), how)
		assert.NoError(t, f.restore(f.save(child, child.content, true)), "a later snapshot stores those pages again")
	}
}
