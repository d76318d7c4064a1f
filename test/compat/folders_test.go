//go:build compat

package compat

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/hearth-sandbox/hearth/apitype"
	"github.com/hearth-sandbox/hearth/client"
	. "github.com/hearth-sandbox/hearth/test/harness"
)

func (u *upgrade) checkFolders(t *testing.T) {
	c, sandbox, dir := u.tenant, u.running.sandbox, t.TempDir()
	cp := func(args ...string) {
		cmd := exec.Command(filepath.Join(BinDir, "hearth"), append([]string{"cp"}, args...)...)
		cmd.Env = append(os.Environ(), "HEARTH_URL="+c.URL, "HEARTH_API_KEY="+c.APIKey)
		output(t, cmd)
	}
	HostSh(t, strings.ReplaceAll(MakeTree, "chmod 555 read-only", ":"), dir+"/tree")
	cp(dir+"/tree", sandbox+":")
	c.sh(t, sandbox, "mkfifo tree/fifo; touch tree/left.out")
	cp("--exclude=*.out", sandbox+":tree", dir+"/back")
	const describe = `cd "$1"; find . -type f -printf '%p %m ' -exec cksum {} \; -o -printf '%p %y %l\n' | sort`
	assert.Equal(t, HostSh(t, describe, dir+"/tree"), HostSh(t, describe, dir+"/back"))

	saved := Must(c.CreateSnapshot(ctx, sandbox, client.SnapshotRequest{}))(t)
	_, err := c.FileChanges(ctx, client.FileRef{Sandbox: sandbox, Path: "tree"}, client.FolderOptions{Since: saved.ID})
	Refused(t, apitype.CodeAgentTooOld, err)
	require.NoError(t, c.DeleteSnapshot(ctx, saved.ID))
}
