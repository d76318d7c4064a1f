package volume

import (
	"bytes"
	"os"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/hearth-sandbox/hearth/internal/lib/ident"
)

func age(t *testing.T, file string) {
	long := time.Now().Add(-2 * abandonedAfter)
	require.NoError(t, os.Chtimes(file, long, long))
}

func makeRecountDue(t *testing.T, f Folder) {
	root, err := f.open()
	require.NoError(t, err)
	defer root.Close()
	require.NoError(t, f.account(root, func(u *usage) error {
		u.countedAt = 0
		u.changed = true
		return nil
	}))
}

func sweepNow(t *testing.T, f Folder, heldSince time.Time) {
	require.NoError(t, os.RemoveAll(f.sweepFile()))
	require.NoError(t, f.Sweep(t.Context(), func() (time.Time, error) { return heldSince, nil }))
}

// plant makes a file with requests, as a guest does, and returns where it is on disk.
func plant(t *testing.T, f Folder, name string, size int64) string {
	require.Zero(t, f.Do(Request{Op: Create, Path: name, Parents: true, Size: &size}).Errno)
	return f.filesDir() + "/" + name
}

func TestSweepRemovesPartialFilesThatNobodyRetries(t *testing.T) {
	f := newFolder(t, otherHostLimit)
	startUpload(t, f).kill()
	ofRelease := plant(t, f, "in/"+uploadPrefix+ident.New(), 1000)
	ofAgent := plant(t, f, "in/"+uploadPrefix+"12345", 1000)
	replacing := plant(t, f, "in/"+uploadPrefix+"over-12345", 1000)
	ofUser := plant(t, f, "in/"+uploadPrefix+"notes", 1000)
	beingWritten := plant(t, f, "in/"+uploadPrefix+ident.New(), 1000)
	for _, file := range []string{ofRelease, ofAgent, replacing, ofUser} {
		age(t, file)
	}
	sweepNow(t, f, time.Now())
	assert.ElementsMatch(t, []string{ofUser, beingWritten}, partialFiles(t, f))
	assert.Equal(t, onDisk(t, f), used(t, f))
}

func TestAFullVolumeDropsThePartialFilesOfARelease(t *testing.T) {
	f := newFolder(t, 5<<20)
	age(t, plant(t, f, "in/"+uploadPrefix+ident.New(), 3<<20))
	makeRecountDue(t, f)
	require.NoError(t, upload(f, "in/file", bytes.NewReader(make([]byte, 4<<20))))
	assert.Equal(t, onDisk(t, f), used(t, f))
}

func TestSweepRemovesKeptFilesThatNobodyCanHaveOpen(t *testing.T) {
	f := newFolder(t, 1<<20)
	kept := plant(t, f, KeptPrefix+ident.New(), 1000)
	ofUser := plant(t, f, KeptPrefix+"notes", 1000)
	age(t, kept) // a sandbox may set any time on its file
	sweepNow(t, f, time.Now())
	assert.FileExists(t, kept)
	sweepNow(t, f, time.Now().Add(2*clockSlack))
	assert.NoFileExists(t, kept)
	assert.FileExists(t, ofUser)
	assert.Equal(t, onDisk(t, f), used(t, f))
}

func TestSweepMendsTheRecordOfAReleasedServerThatDied(t *testing.T) {
	f := newFolder(t, 1<<20)
	require.NoError(t, os.Remove(plant(t, f, "file", 100_000)))
	sweepNow(t, f, time.Now())
	assert.Zero(t, used(t, f))
}

func TestSweepWalksOnlyAVolumeThatHasChanged(t *testing.T) {
	f := newFolder(t, 1<<20)
	plant(t, f, "file", 0)
	age(t, f.usageFile())
	sweepNow(t, f, time.Now())
	unnoticed := f.filesDir() + "/" + uploadPrefix + "1"
	require.NoError(t, os.WriteFile(unnoticed, nil, 0o644))
	age(t, unnoticed)
	sweep := func() bool {
		assert.NoError(t, f.Sweep(t.Context(), nil))
		_, err := os.Stat(unnoticed)
		return os.IsNotExist(err)
	}
	assert.False(t, sweep())
	plant(t, f, "other", 0)
	assert.Eventually(t, sweep, 2*time.Minute, 10*time.Millisecond)
}

func TestSweepDoesNotBringAPurgedVolumeBack(t *testing.T) {
	f := Folder{Dir: t.TempDir() + "/purged"}
	require.NoError(t, f.Sweep(t.Context(), nil))
	assert.NoDirExists(t, f.Dir)
}
