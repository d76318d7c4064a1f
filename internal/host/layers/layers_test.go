package layers

import (
	"archive/tar"
	"bytes"
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"os/exec"
	"path"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/hearth-sandbox/hearth/internal/guest/layer"
	"github.com/hearth-sandbox/hearth/snapshot"
)

func randomPath(random *rand.Rand) (name string) {
	for range 1 + random.IntN(3) {
		name += "/" + string(rune('a'+random.IntN(3)))
	}
	return name
}

// remove deletes a file and all below it.
func (t tree) remove(name string) {
	maps.DeleteFunc(t, func(other, _ string) bool { return other == name || strings.HasPrefix(other, name+"/") })
}

func (t tree) isDir(name string) bool {
	return name == "/" || strings.HasPrefix(t[name], string(tar.TypeDir))
}

// makeParents reports false, and changes nothing, if a file is in the way.
func (t tree) makeParents(name string) bool {
	parent := path.Dir(name)
	if t[parent] != "" || parent == "/" {
		return t.isDir(parent)
	}
	if !t.makeParents(parent) {
		return false
	}
	t[parent] = describe(tar.TypeDir, 0o755, 0, "")
	return true
}

// randomLayer also applies itself to want, by the OCI's rules. Its whiteouts come first.
func randomLayer(random *rand.Rand, want tree) (entries []entry) {
	for range random.IntN(3) {
		name := randomPath(random)
		if want.isDir(name) && random.IntN(2) == 0 {
			kept := want[name]
			want.remove(name)
			want[name] = kept
			entries = append(entries, file(name+"/"+layer.Opaque, ""))
		} else if want[name] != "" {
			want.remove(name)
			entries = append(entries, file(path.Dir(name)+"/"+layer.Whiteout+path.Base(name), ""))
		}
	}
	for range 1 + random.IntN(5) {
		name, target := randomPath(random), randomPath(random)
		e := file(name, fmt.Sprint(random.Int()))
		e.Uid = random.IntN(3)
		described := describe(tar.TypeReg, e.Mode, e.Uid, e.content)
		switch choice := random.IntN(4); {
		case choice == 0:
			e = dir(name, []int64{0o700, 0o1777, 0o755}[random.IntN(3)])
			e.Uid = random.IntN(3)
			described = describe(tar.TypeDir, e.Mode, e.Uid, "")
		case choice == 1 && want[target] != "" && !want.isDir(target) && !strings.HasPrefix(target, name):
			e = link(tar.TypeLink, name, target)
			described = want[target]
		}
		if !want.makeParents(name) {
			continue
		}
		if !want.isDir(name) || e.Typeflag != tar.TypeDir {
			want.remove(name)
		}
		want[name] = described
		entries = append(entries, e)
	}
	return entries
}

func TestAStackHoldsWhatUnpackingItsLayersWould(t *testing.T) {
	s := newStore(t)
	for seed := range uint64(60) {
		random, want := rand.New(rand.NewPCG(seed, 1)), tree{}
		var layers [][]entry
		var built Stack
		for range 5 {
			entries := randomLayer(random, want)
			layers = append(layers, entries)
			var err error
			built, err = s.Apply(t.Context(), built, archive(t, entries...))
			require.NoError(t, err, seed)
		}
		shared := pulled(t, s, layers...)
		merged, err := s.rewrite(t.Context(), shared[:1], shared[1:], nil)
		require.NoError(t, err)
		for how, stack := range map[string]Stack{"built": built, "pulled": shared, "merged": merged} {
			require.Equal(t, want, viewed(t, s, stack), "seed %d, %s", seed, how)
			if seed < 8 {
				require.Equal(t, want, mounted(t, s, stack), "seed %d, %s, in the kernel", seed, how)
			}
		}
	}
}

func TestTheChangesOfAnOverlayBecomeLayers(t *testing.T) {
	s := newStore(t)
	for seed := range uint64(12) {
		random := rand.New(rand.NewPCG(seed, 2))
		stack := pulled(t, s, []entry{file("c/c/lower", ""), file("a/a/a", "")}, randomLayer(random, tree{}))
		var wanted []tree
		var diffs []*bytes.Buffer
		inOverlay(t, s, stack, func(root, upper string) (err error) {
			state := layer.State{}
			for range 8 {
				changeAtRandom(random, root)
				diffs = append(diffs, new(bytes.Buffer))
				state, err = layer.Diff(upper, state, diffs[len(diffs)-1])
				if err != nil {
					return err
				}
				now, err := onDisk(root)
				if err != nil {
					return err
				}
				wanted = append(wanted, now)
			}
			return nil
		})
		for i, diff := range diffs {
			var err error
			stack, err = s.Apply(t.Context(), stack, diff)
			require.NoError(t, err)
			require.Equal(t, wanted[i], viewed(t, s, stack), "seed %d, step %d", seed, i)
		}
	}
}

// changeAtRandom ignores the changes that the tree does not allow.
func changeAtRandom(random *rand.Rand, root string) {
	for range 6 {
		name, other := root+randomPath(random), root+randomPath(random)
		switch random.IntN(7) {
		case 0:
			_ = os.RemoveAll(name)
		case 1:
			_ = os.RemoveAll(name)
			_ = os.MkdirAll(name, 0o750)
		case 2:
			_ = os.Rename(name, other)
		case 3:
			_ = os.Chmod(name, 0o711)
		case 4:
			_ = os.Link(name, other)
		default:
			_ = os.MkdirAll(path.Dir(name), 0o755)
			_ = os.WriteFile(name, bytes.Repeat([]byte("x"), random.IntN(9000)), 0o644)
		}
	}
}

func TestALayerIsStoredOnceWhateverLiesBelowIt(t *testing.T) {
	s := newStore(t)
	top := []entry{file("tmp/new", "1"), file("etc/"+layer.Opaque, ""), file("etc/own", "2")}
	first := pulled(t, s, []entry{dir("tmp", 0o1777), file("etc/old", "")}, top)
	second := pulled(t, s, []entry{file("other", "")}, top)
	assert.Equal(t, first[1], second[1])
	assert.Equal(t, describe(tar.TypeDir, 0o1777, 0, ""), viewed(t, s, first)["/tmp"])
	assert.NotContains(t, viewed(t, s, first), "/etc/old")
	assert.Equal(t, first, pulled(t, newStore(t), []entry{dir("tmp", 0o1777), file("etc/old", "")}, top), "on any host")
}

func TestALayerWritesThroughALowerLinkAndNeverAboveTheRoot(t *testing.T) {
	s := newStore(t)
	stack := pulled(t, s,
		[]entry{file("usr/bin/sh", ""), link(tar.TypeSymlink, "bin", "usr/bin"), link(tar.TypeSymlink, "up", "../..")},
		[]entry{file("bin/tool", ""), file("bin/.wh.sh", ""), file("up/inside", ""), file("../../dots", "")})
	want := []string{"/bin", "/dots", "/inside", "/up", "/usr", "/usr/bin", "/usr/bin/tool"}
	assert.Equal(t, want, slices.Sorted(maps.Keys(mounted(t, s, stack))))
}

func TestAFlatImageCanBeBuiltOn(t *testing.T) {
	s := newStore(t)
	root := t.TempDir()
	require.NoError(t, os.Mkdir(root+"/home", 0o700))
	require.NoError(t, os.WriteFile(root+"/home/old", []byte("flat"), 0o644))
	packed := t.TempDir() + "/packed"
	require.NoError(t, snapshot.MakeImage(t.Context(), root, packed))
	flat, err := s.Artifacts.AddImage("base", packed)
	require.NoError(t, err)
	stack, err := s.StackOf(t.Context(), flat.Name)
	require.NoError(t, err)
	stack, err = s.Apply(t.Context(), stack, archive(t, link(tar.TypeLink, "home/new", "home/old")))
	require.NoError(t, err)
	linked := describe(tar.TypeReg, 0o644, 0, "flat")
	assert.Equal(t, tree{"/home": describe(tar.TypeDir, 0o700, 0, ""), "/home/old": linked, "/home/new": linked},
		viewed(t, s, stack))
}

func TestAFullStackIsMerged(t *testing.T) {
	s := newStore(t)
	stack := pulled(t, s, []entry{file("gone", ""), file("kept", "")}, []entry{file("filler", "")})
	for len(stack) < maxLayers {
		stack = append(stack, stack[1])
	}
	stack, err := s.Apply(t.Context(), stack, archive(t, file(".wh.gone", "")))
	require.NoError(t, err)
	assert.Len(t, stack, maxLayers/2+1)
	assert.Equal(t, []string{"/filler", "/kept"}, slices.Sorted(maps.Keys(viewed(t, s, stack))))
}

func TestLargeFoldersAndLongNamesPassTheKernelAndFsck(t *testing.T) {
	s := newStore(t)
	entries := []entry{link(tar.TypeSymlink, "long", strings.Repeat("x/", 2040)), file("-first", ""), file("\xff", "")}
	for i := range 3000 {
		entries = append(entries, file(fmt.Sprint("many/", strings.Repeat("n", i%250), i), fmt.Sprint(i)))
	}
	stack := pulled(t, s, entries)
	out, err := exec.Command("fsck.erofs", "--extract", s.Artifacts.LargeFile(stack[0])).CombinedOutput()
	require.NoError(t, err, string(out))
	found := mounted(t, s, stack)
	assert.Len(t, found, len(entries)+1)
	assert.Equal(t, found, viewed(t, s, stack))
}

func TestABadArchiveIsRefusedAndLeavesNothing(t *testing.T) {
	s := newStore(t)
	cut := archive(t, file("large", strings.Repeat("x", 5000)))
	cut.Truncate(3000)
	for mention, bad := range map[string]*bytes.Buffer{
		"unexpected EOF":      cut,
		"read the archive":    bytes.NewBufferString(strings.Repeat("not a tar", 100)),
		"not a file's name":   archive(t, file(".wh...", "")),
		"a name may have 255": archive(t, file(strings.Repeat("n", 256), "")),
		"not a directory":     archive(t, file("a", ""), file("a/b", "")),
		"too many levels":     archive(t, link(tar.TypeSymlink, "a", "a"), file("a/b", "")),
		"which is not a file": archive(t, link(tar.TypeLink, "a", "absent")),
	} {
		_, err := s.Apply(t.Context(), nil, bad)
		assert.ErrorContains(t, err, mention)
	}
	s.Admit = func() error { return assert.AnError }
	_, err := s.Apply(t.Context(), nil, archive(t, file("large", strings.Repeat("x", 2*admitEvery))))
	assert.ErrorIs(t, err, assert.AnError)
	assert.Zero(t, s.Artifacts.Count())
}

func TestFileCapabilitiesAreKeptUntilTheFileIsReplaced(t *testing.T) {
	s := newStore(t)
	var lower []entry
	for _, name := range []string{"kept", "replaced", "deleted"} {
		e := file(name, "")
		e.PAXRecords = map[string]string{layer.CapabilityRecord: "\x01\x00\x00\x02\xff"}
		lower = append(lower, e)
	}
	view, err := s.Open(pulled(t, s, lower, []entry{file("replaced", ""), file(".wh.deleted", "")}))
	require.NoError(t, err)
	defer view.Close()
	assert.Equal(t, []string{"/kept"}, view.WithCapabilities())
	kept, err := view.Stat("/kept")
	require.NoError(t, err)
	assert.Equal(t, lower[0].PAXRecords, kept.PAXRecords)
}
