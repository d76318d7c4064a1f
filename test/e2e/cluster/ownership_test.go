package cluster

import (
	"io"
	"net/url"
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/hearth-sandbox/hearth/client"
	"github.com/hearth-sandbox/hearth/internal/node/pgtest"
	. "github.com/hearth-sandbox/hearth/test/harness"
)

var noPool = []string{"--pool-min=0", "--pool-max=0"}

// refusesToStart returns what a node says as it exits.
func refusesToStart(t *testing.T, n *Node, extra ...string) string {
	t.Helper()
	require.NoError(t, os.WriteFile(n.LogPath(), nil, 0o600))
	err := n.Launch(extra...)
	require.ErrorContains(t, err, "exited")
	return err.Error()
}

// remember leaves a value in a sandbox's memory alone.
func remember(b Box, value string) { b.Sh("echo " + value + " > /dev/shm/value") }

func remembered(b Box) string { return b.Sh("cat /dev/shm/value") }

func TestANodeRefusesWhatIsAnotherClusters(t *testing.T) {
	bucket := StartBucket(t)
	database, volumeDir := Shared.NewDatabase(t), t.TempDir()
	ownBucket := []string{"--object-store", bucket.URL, "--object-store-region", BucketRegion}
	n := StartNode(t, "up", slices.Concat(noPool, ownBucket,
		[]string{"--database-url", database, "--volume-dir", volumeDir})...)
	b := n.TinyBox(t)
	remember(b, "kept")
	saved := Must(n.CreateSnapshot(ctx, b.ID, client.SnapshotRequest{}))(t)
	objects := ObjectsIn(t, bucket.URL)
	n.Stop(t, syscall.SIGTERM)

	assert.Contains(t, refusesToStart(t, n, "--database-url="), "give its --database-url")
	assert.NoDirExists(t, n.Dir+"/postgres")
	assert.Regexp(t, `belongs to cluster "\w+", and the database belongs to cluster "\w+"`,
		refusesToStart(t, n, "--database-url", Shared.DatabaseURL(t)))
	empty := Shared.NewDatabase(t)
	assert.Contains(t, refusesToStart(t, n, "--database-url", empty), "the database is empty")
	var tables int
	pgtest.DB{URL: empty}.SQL(t, `SELECT count(*) FROM pg_tables WHERE schemaname = 'public'`, &tables)
	assert.Zero(t, tables)
	assert.Contains(t, refusesToStart(t, n, "--volume-dir="), volumeDir)

	other := NewNode("up", "other-cluster", "--database-url", empty)
	t.Cleanup(func() { require.NoError(t, other.TearDown()) })
	assert.Regexp(t, `the object store hearth belongs to cluster`, refusesToStart(t, other, ownBucket...))
	assert.Regexp(t, `the volume folder \S+ belongs to cluster`, refusesToStart(t, other, "--volume-dir", volumeDir))

	require.NoError(t, n.Launch())
	assert.Equal(t, objects, ObjectsIn(t, bucket.URL))
	assert.Equal(t, "kept", remembered(b))
	assert.Equal(t, "kept", remembered(n.NewBox(t, client.CreateRequest{Template: saved.ID})))
}

// swapDatabases gives each of two databases on the node's server the other's name, and ends their connections.
func swapDatabases(t *testing.T, n *Node, a, b string) {
	for _, statement := range []string{
		"ALTER DATABASE " + a + " ALLOW_CONNECTIONS false",
		"SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE datname = '" + a + "'",
		"ALTER DATABASE " + a + " RENAME TO swapping",
		"ALTER DATABASE " + b + " RENAME TO " + a,
		"ALTER DATABASE swapping RENAME TO " + b,
		"ALTER DATABASE " + b + " ALLOW_CONNECTIONS true",
	} {
		n.SQL(t, statement)
	}
}

func TestAnOlderBackupOfTheDatabaseLeavesTimeToNotice(t *testing.T) {
	database := Shared.NewDatabase(t)
	name := Must(url.Parse(database))(t).Path[1:]
	backup := name + "_backup"
	n := StartNode(t, "up", append([]string{"--database-url", database}, noPool...)...)
	n.Stop(t, syscall.SIGTERM)
	Shared.SQL(t, "CREATE DATABASE "+backup+" TEMPLATE "+name)
	require.NoError(t, n.Launch())
	running, sleeping := n.NewBox(t, client.CreateRequest{}), n.NewBox(t, client.CreateRequest{})
	remember(running, "running")
	remember(sleeping, "sleeping")
	Must(n.Suspend(ctx, sleeping.ID))(t)
	awaitSetAside := func(count float64) {
		t.Helper()
		Eventually(t, "the host has looked at its sandboxes and snapshots", func() bool {
			return n.Metric(t, "hearth_sandboxes_set_aside") == count &&
				n.Metric(t, `hearth_artifacts_set_aside{kind="snapshots"}`) == count && n.Ready(ctx) == nil
		})
	}

	swapDatabases(t, Shared, name, backup)
	awaitSetAside(1)
	n.Stop(t, syscall.SIGTERM)
	require.NoError(t, n.Launch())
	awaitSetAside(1)
	assert.Contains(t, n.LogText(), "is the database an older backup?")

	swapDatabases(t, Shared, name, backup)
	awaitSetAside(0)
	assert.Equal(t, "running", remembered(running))
	Must(n.Resume(ctx, sleeping.ID, client.ResumeRequest{}))(t)
	assert.Equal(t, "sleeping", remembered(sleeping))

	n.Stop(t, syscall.SIGTERM)
	swapDatabases(t, Shared, name, backup)
	require.NoError(t, n.Launch("--set-aside-for=1s"))
	Eventually(t, "what was set aside has gone", func() bool { return len(n.Instances())+len(n.SavedStates()) == 0 })
}

func TestAFailoverLosesNothing(t *testing.T) {
	hostTimeout := Deadline(2*time.Second, 20*time.Second)
	n := StartNode(t, "up", "--pool-min=1", "--pool-max=1", "--host-timeout", hostTimeout.String())
	b := n.NewBox(t, client.CreateRequest{})
	remember(b, "kept")
	const lease = 10 * time.Second
	moveBack := n.PointDatabaseAt(t, n.StartStandby(t))
	for start := time.Now(); time.Since(start) < lease+hostTimeout; time.Sleep(100 * time.Millisecond) {
		Refused(t, "unavailable", ErrorOf(n.Create(ctx, client.CreateRequest{})))
	}
	moveBack()
	require.Eventually(t, func() bool { return ErrorOf(n.Create(ctx, client.CreateRequest{})) == nil },
		Deadline(10*time.Second, time.Minute), 100*time.Millisecond)
	time.Sleep(2 * hostTimeout)
	assert.Equal(t, "running", b.CurrentState())
	assert.Equal(t, "kept", remembered(b))
}

func TestAVolumeHasOneContentOnHostsThatShareNoFolder(t *testing.T) {
	first := StartNode(t, "up", "--pool-min=1", "--pool-max=1")
	other := StartNode(t, "host", "--database-url", first.DatabaseURL(t))
	on := func(name string) client.CreateRequest {
		return client.CreateRequest{Volumes: []client.Mount{{Name: name, Path: "/" + name}}}
	}
	hosts := Must(first.Hosts(ctx))(t).Hosts
	require.Len(t, hosts, 2)
	// Each volume is first used while only one host is open, and so is in that host's folder.
	names := []string{"a", "b"}
	for i, name := range names {
		Must(first.CreateVolume(ctx, client.VolumeRequest{Name: name, SizeMiB: 8}))(t)
		first.SQL(t, "UPDATE hosts SET draining = id <> '"+hosts[i].ID+"'")
		first.NewBox(t, on(name)).Sh("echo " + name + " > /" + name + "/file")
	}
	first.SQL(t, "UPDATE hosts SET draining = false")

	for i, name := range names {
		for range Scaled(3, 1) {
			b := first.NewBox(t, on(name))
			assert.Equal(t, hosts[i].ID, b.Host)
			assert.Equal(t, name, b.Sh("cat /"+name+"/file"))
		}
		body := Must(first.ReadVolumeFile(ctx, name, "/file"))(t)
		assert.Equal(t, name+"\n", string(Must(io.ReadAll(body))(t)))
		require.NoError(t, body.Close())
	}
	both := client.CreateRequest{Volumes: append(on("a").Volumes, on("b").Volumes...)}
	assert.Contains(t, Refused(t, "conflict", ErrorOf(first.Create(ctx, both))), `"a" and "b" are on different hosts`)

	for _, sb := range Must(first.List(ctx, client.ListOptions{}))(t).Sandboxes {
		require.NoError(t, first.Delete(ctx, sb.ID))
	}
	for _, name := range names {
		require.NoError(t, first.DeleteVolume(ctx, name))
	}
	Eventually(t, "each host has removed its volume's files", func() bool {
		left := append(NamesIn(first.Dir+"/volumes"), NamesIn(other.Dir+"/volumes")...)
		return strings.Join(left, " ") == ".label .label"
	})
}
