package faults

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/hearth-sandbox/hearth/internal/lib/failpoint"
	. "github.com/hearth-sandbox/hearth/test/harness"
)

// faultCluster is `hearth up` on a small disk of its own, a second API node, and an object store.
type faultCluster struct {
	host, api *Node
	bucket    *Bucket
	// disk is the mount point of the file system that holds the host's data folder, and so also Postgres.
	disk string
	// layouts has an entry for each file that the host has lately loaded on demand.
	layouts     string
	failpoints  failpoint.Dir
	hostTimeout time.Duration
}

func startFaultCluster(t *testing.T) *faultCluster {
	c := &faultCluster{
		bucket:      StartBucket(t),
		disk:        mountSmallDisk(t, "faults-disk"),
		failpoints:  failpoint.Dir(t.TempDir()),
		hostTimeout: Deadline(15*time.Second, 3*time.Minute),
	}
	t.Setenv(failpoint.DirVariable, string(c.failpoints))
	flags := []string{"--pool-min=0", "--pool-max=0", "--host-timeout", c.hostTimeout.String()}
	c.host = NewNode("up", "faults-disk/faults-up", flags...)
	c.host.Args = append(c.host.Args, "--object-store", c.bucket.URL, "--object-store-region", BucketRegion)
	c.host.Args = append(c.host.Args, fmt.Sprint("--host-memory-mib=", faultHostMiB))
	// The host keeps nothing that it can get again, so that starts load from the object store.
	c.host.Args = append(c.host.Args, "--image-cache-mib=1")
	c.host.Program = ProgramWithFailpoints(t)
	c.host.StartFor(t)
	c.layouts = "/run/" + c.host.MachineName(t) + "/loading/layouts"
	c.api = NewNode("api", "faults-api", flags...)
	c.api.Args = append(c.api.Args, "--database-url", c.host.DatabaseURL(t), "--admin-key", c.host.APIKey)
	c.api.Program = c.host.Program
	c.api.StartFor(t)
	return c
}

// mountSmallDisk returns a folder with an ext4 file system that lasts as long as the test.
func mountSmallDisk(t *testing.T, name string) string {
	mountPoint := filepath.Join(WorkDir, name)
	run := func(script string) {
		out, err := exec.Command("sh", "-ec", script, "sh", mountPoint+".img", mountPoint).CombinedOutput()
		require.NoError(t, err, string(out))
	}
	run(`truncate -s 6G "$1"; mkfs.ext4 -q -m 0 -E lazy_journal_init=1 "$1"; mkdir "$2"
		mount -o loop,noinit_itable "$1" "$2"`)
	t.Cleanup(func() {
		run(`umount -l "$2"; rm "$1"`)
		require.NoError(t, os.Remove(mountPoint))
	})
	return mountPoint
}

func (c *faultCluster) nodes() []*Node { return []*Node{c.host, c.api} }
