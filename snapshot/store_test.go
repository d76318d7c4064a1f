package snapshot

import (
	"os"
	"path/filepath"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
)

func TestDamageIsFoundEvenIfTheFileLooksUnchanged(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, err := Open(t.TempDir())
		require.NoError(t, err)
		draft, err := s.NewDraft()
		require.NoError(t, err)
		require.NoError(t, os.WriteFile(draft.Dir+"/memory", []byte("whole"), 0o600))
		a, err := draft.Publish(Snapshot, "saved", Manifest{})
		require.NoError(t, err)
		require.NoError(t, a.Verify())

		file := filepath.Join(a.Dir, "memory")
		info, err := os.Stat(file)
		require.NoError(t, err)
		require.NoError(t, os.Chmod(file, 0o600))
		rewrite := func(content string, modified time.Time) {
			require.NoError(t, os.WriteFile(file, []byte(content), 0))
			require.NoError(t, os.Chtimes(file, modified, modified))
		}
		rewrite("wrong", info.ModTime().Add(time.Second))
		require.ErrorContains(t, a.Verify(), "does not match its checksum")

		rewrite("rusty", info.ModTime())
		require.NoError(t, a.Verify(), "a recent checksum stands")
		time.Sleep(sumLife)
		require.ErrorContains(t, a.Verify(), "does not match its checksum")

		rewrite("whole", info.ModTime())
		time.Sleep(sumLife)
		require.NoError(t, a.Verify())
		rewrite("rusty", info.ModTime())
		time.Sleep(sumLife)
		require.NoError(t, a.VerifyLater(), "it does not wait")
		synctest.Wait()
		require.ErrorContains(t, a.VerifyLater(), "does not match its checksum")
	})
}
