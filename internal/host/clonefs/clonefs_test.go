package clonefs

import (
	"bytes"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/hearth-sandbox/hearth/internal/lib/sparse"
)

const mib = 1 << 20

// fixture is a data folder on an ext4 of its own.
type fixture struct {
	*FS
	t               *testing.T
	dataDir, runDir string
}

func newFixture(t *testing.T, size string) *fixture {
	dir, err := os.MkdirTemp("/var/tmp", "hearth-test")
	require.NoError(t, err)
	shell := func(script string) {
		out, err := exec.Command("sh", "-ec", script, "sh", dir).CombinedOutput()
		require.NoError(t, err, string(out))
	}
	shell(`cd "$1"; truncate -s ` + size + ` img; mke2fs -q -t ext4 -m 0 -O ^has_journal img
		mount --mkdir -o loop,noinit_itable img data`)
	f := &fixture{t: t, dataDir: dir + "/data", runDir: dir + "/run"}
	t.Cleanup(func() { shell(`umount -l "$1/data"; rm -r "$1"`) })
	f.open()
	t.Cleanup(func() { assert.NoError(t, f.Remove()) })
	return f
}

func (f *fixture) open() {
	var err error
	f.FS, err = Open(f.dataDir, f.runDir)
	require.NoError(f.t, err)
	require.NoError(f.t, f.WhyNot)
	require.True(f.t, f.IsInFile())
}

func (f *fixture) outside() int64 {
	free, err := available(f.dataDir)
	require.NoError(f.t, err)
	return free
}

// fillOutside takes every free block of the data folder.
func (f *fixture) fillOutside() (undo func()) {
	filler, err := os.Create(f.dataDir + "/filler")
	require.NoError(f.t, err)
	defer filler.Close()
	for size, step := int64(0), int64(1<<30); step >= blockSize; step /= 4 {
		for unix.Fallocate(int(filler.Fd()), 0, size, step) == nil {
			size += step
		}
	}
	return func() { require.NoError(f.t, os.Remove(filler.Name())) }
}

// readFromDevice does without what the cache has.
func readFromDevice(t *testing.T, f *os.File) []byte {
	require.NoError(t, f.Sync())
	require.NoError(t, unix.Fadvise(int(f.Fd()), 0, 0, unix.FADV_DONTNEED))
	content, err := os.ReadFile(f.Name())
	require.NoError(t, err)
	return content
}

func TestAWriteThatWasAcceptedSurvivesAFullDisk(t *testing.T) {
	f := newFixture(t, "512M")
	random := rand.New(rand.NewPCG(1, 1))
	block := make([]byte, mib)
	_, _ = rand.NewChaCha8([32]byte{}).Read(block)
	for round := range 6 {
		headroom := int64(4+random.IntN(28)) * mib
		require.NoError(t, f.Fit(headroom))
		require.InDelta(t, headroom, f.Headroom(), float64(max(headroom/8, mib)))
		undo := f.fillOutside()
		file, err := os.CreateTemp(f.Dir, "")
		require.NoError(t, err)
		var written []byte
		for err == nil {
			var n int
			n, err = file.Write(block)
			written = append(written, block[:n]...)
		}
		require.ErrorIs(t, err, syscall.ENOSPC)
		require.Greater(t, int64(len(written)), headroom/2)
		require.ErrorIs(t, f.Fit(64*mib), syscall.ENOSPC)
		require.True(t, bytes.Equal(written, readFromDevice(t, file)), "round %d", round)
		require.NoError(t, file.Truncate(int64(random.IntN(len(written)))))
		require.NoError(t, file.Close())
		undo()
		f.open() // as the next daemon does
	}
}

func TestItGrowsAndShrinksWithItsContent(t *testing.T) {
	f := newFixture(t, "8G")
	require.NoError(t, f.Fit(64*mib))
	empty := f.outside()
	const size = firstSize + 512*mib
	require.NoError(t, f.Fit(size+64*mib))
	large, err := os.Create(f.Dir + "/large")
	require.NoError(t, err)
	require.NoError(t, unix.Fallocate(int(large.Fd()), 0, 0, size))
	assert.InDelta(t, empty-size, f.outside(), 32*mib)
	require.NoError(t, large.Truncate(0))
	require.NoError(t, large.Close())
	require.NoError(t, f.Fit(64*mib))
	assert.InDelta(t, empty, f.outside(), 32*mib)
}

func TestOnlyAFileSystemThatIsInUseIsTakenOver(t *testing.T) {
	f := newFixture(t, "512M")
	require.NoError(t, f.Fit(8*mib))
	disk, err := os.Create(f.Dir + "/disk")
	require.NoError(t, err)
	f.image.unmount() // as the end of a container does
	f.open()
	assert.FileExists(t, disk.Name())
	require.NoError(t, disk.Close())

	stored, err := os.ReadFile("clonefs_test.go")
	require.NoError(t, err)
	require.NoError(t, f.Remove())
	assert.False(t, HasFile(f.dataDir))
	require.NoError(t, os.WriteFile(f.image.path, stored, 0o600)) // a loss of power may leave anything
	f.open()
	assert.NoFileExists(t, disk.Name())
}

func TestAFileSystemThatMayBeInUseIsNotDeleted(t *testing.T) {
	f := newFixture(t, "512M")
	require.NoError(t, os.WriteFile(f.Dir+"/disk", nil, 0o600))
	path := os.Getenv("PATH")
	t.Setenv("PATH", t.TempDir())
	_, err := Open(f.dataDir, f.runDir)
	assert.ErrorContains(t, err, "losetup")
	t.Setenv("PATH", path)
	f.open()
	assert.FileExists(t, f.Dir+"/disk")
}

func TestWithoutXFSFilesAreCopied(t *testing.T) {
	f := newFixture(t, "512M")
	require.NoError(t, f.Remove())
	t.Setenv("PATH", t.TempDir())
	plain, err := Open(f.dataDir, f.runDir)
	require.NoError(t, err)
	assert.False(t, plain.CanClone)
	assert.ErrorContains(t, plain.WhyNot, "mkfs.xfs")
	assert.ErrorContains(t, Check(f.dataDir), "mkfs.xfs")
	assert.False(t, HasFile(f.dataDir))
}

func TestTwoClonesShowExactlyWhatHasChanged(t *testing.T) {
	f := newFixture(t, "512M")
	require.NoError(t, f.Fit(64*mib))
	random := rand.New(rand.NewPCG(2, 2))
	live, err := os.Create(f.Dir + "/live")
	require.NoError(t, err)
	defer live.Close()
	const pages = 1024
	require.NoError(t, live.Truncate(pages*blockSize))
	before := filepath.Join(f.Dir, "before")
	require.NoError(t, sparse.Clone(live.Name(), before, 0o444))
	for round := range 20 {
		for range random.IntN(400) {
			at, length := int64(random.IntN(pages-4))*blockSize, int64(1+random.IntN(4))*blockSize
			if mode := random.IntN(4); mode < 2 {
				punch := uint32(mode * unix.FALLOC_FL_PUNCH_HOLE)
				require.NoError(t, unix.Fallocate(int(live.Fd()), punch|unix.FALLOC_FL_KEEP_SIZE, at, length))
				continue
			}
			_, err := live.WriteAt(bytes.Repeat([]byte{byte(round + 1)}, int(length)), at)
			require.NoError(t, err)
		}
		after := filepath.Join(f.Dir, "after")
		require.NoError(t, sparse.Clone(live.Name(), after, 0o444))
		changes, err := sparse.Changes(before, after)
		require.NoError(t, err)
		patched, _ := os.ReadFile(before)
		want, _ := os.ReadFile(after)
		for _, span := range changes {
			copy(patched[span.Start:span.End], want[span.Start:])
		}
		require.True(t, bytes.Equal(want, patched), "round %d", round)
		require.NoError(t, os.Rename(after, before))
	}
	_, err = live.WriteAt([]byte("x"), 5*blockSize+7)
	require.NoError(t, err)
	require.NoError(t, sparse.Clone(live.Name(), f.Dir+"/last", 0o444))
	changes, err := sparse.Changes(before, f.Dir+"/last")
	require.NoError(t, err)
	assert.Equal(t, []sparse.Span{{Start: 5 * blockSize, End: 6 * blockSize}}, changes)
}

func TestACheckLeavesNothing(t *testing.T) {
	f := newFixture(t, "512M")
	require.NoError(t, f.Remove())
	require.NoError(t, Check(f.dataDir))
	left, err := filepath.Glob(f.dataDir + "/*")
	require.NoError(t, err)
	assert.Equal(t, []string{f.dataDir + "/lost+found"}, left)
}
