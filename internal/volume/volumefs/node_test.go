package volumefs

import (
	"os"
	"syscall"
	"testing"

	"github.com/hanwen/go-fuse/v2/fs"
	"github.com/hanwen/go-fuse/v2/fuse"
	"github.com/stretchr/testify/require"

	"github.com/hearth-sandbox/hearth/internal/volume"
)

func TestAReadThatFailsIsNotTheEndOfTheFile(t *testing.T) {
	folder, target := volume.Folder{Dir: t.TempDir(), Limit: 1 << 20}, t.TempDir()
	failingReads := func(req volume.Request) volume.Reply {
		if req.Op == volume.Read {
			return volume.Reply{Errno: syscall.EIO}
		}
		return folder.Do(req)
	}
	options := &fs.Options{MountOptions: fuse.MountOptions{DirectMountStrict: true}}
	server, err := fs.Mount(target, &node{ask: failingReads}, options)
	require.NoError(t, err)
	defer func() { require.NoError(t, server.Unmount()) }()
	require.NoError(t, os.WriteFile(target+"/file", []byte("content"), 0o644))
	_, err = os.ReadFile(target + "/file")
	require.ErrorIs(t, err, syscall.EIO)
}
