package volumes

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/hearth-sandbox/hearth/client"
	. "github.com/hearth-sandbox/hearth/test/harness"
)

// A mount that is busy, and alone in changing its volume, lets the kernel cache names and attributes.
func TestABusyMountSeesEachChangeAtOnce(t *testing.T) {
	volume := Must(Shared.CreateVolume(ctx, client.VolumeRequest{Name: "busy"}))(t)
	t.Cleanup(func() { _ = Shared.DeleteVolume(ctx, volume.Name) })
	req := client.CreateRequest{Volumes: []client.Mount{{Name: volume.Name, Path: "/data"}}}
	busy, other := Shared.NewBox(t, req), Shared.NewBox(t, req)
	busy.Sh("cd /data; mkdir many dir; touch many/$(seq -s ' many/' 50); echo start >dir/file; echo start >log")
	// It keeps renaming, and holds the folder and a file open, which the kernel is slowest to forget.
	busy.Background(`cd /data/dir; exec 3<../log
		while :; do ls -l ../many; mv ../many ../few; mv ../few ../many; done`)
	awaitLease := func() {
		if Runtime == "gvisor" {
			Eventually(t, "the mount has a lease", func() bool { return hasLease(t, volume.ID) })
		}
		busy.Sh("cd /data; stat log dir dir/* >/dev/null")
	}
	const look = "cd /data; cat dir/*; stat -c '%s %a' log"
	for _, step := range []struct {
		change func()
		want   string
	}{
		{func() { other.Sh("echo more >>/data/log; chmod 600 /data/log") }, "start\n11 600"},
		{func() {
			Must(Shared.WriteVolumeFile(ctx, "busy", "dir/file", strings.NewReader("api\n")))(t)
		}, "api\n11 600"},
		{func() { other.Sh("cd /data; mv dir old; mkdir dir; echo other >dir/second") }, "other\n11 600"},
	} {
		awaitLease()
		step.change()
		assert.Equal(t, step.want, busy.Sh(look))
	}
	awaitLease()
	require.NoError(t, Shared.RemoveVolumeFile(ctx, "busy", "log"))
	busy.Sh("test ! -e /data/log")
}

func hasLease(t *testing.T, volume string) bool {
	inode := HostSh(t, `stat -c %i "$1"/volumes/"$2"/usage`, Shared.Dir, volume)
	for line := range strings.Lines(string(Must(os.ReadFile("/proc/locks"))(t))) {
		if strings.Contains(line, "LEASE  ACTIVE") && strings.Contains(line, fmt.Sprint(":", inode, " ")) {
			return true
		}
	}
	return false
}
