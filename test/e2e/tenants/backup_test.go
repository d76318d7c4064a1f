package tenants

import (
	"bytes"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/hearth-sandbox/hearth/client"
	. "github.com/hearth-sandbox/hearth/test/harness"
)

// writeInOrder keeps b at most one step behind a.
const writeInOrder = `cd /data; for ((i = 1; ; i++)); do
	for f in a b; do echo $i >new; mv new $f; done; sleep 0.01; done`

func TestABackupOfARunningNodeIsRestoredElsewhere(t *testing.T) {
	const site = "origin.backup.test"
	Resolver.Set(site, "A", OtherIP)
	origin := StartOrigin(t, OtherIP, OriginCA, EchoAuthorization)
	keyFile := filepath.Join(t.TempDir(), "master.key")
	old := NewNode("up", "before the backup", "--pool-min=1", "--pool-max=1", "--master-key-file", keyFile)
	require.NoError(t, old.Launch())
	t.Cleanup(func() { _ = old.TearDown() }) // if the test has not got that far
	Must(old.PutSecret(ctx, "TOKEN", client.SecretRequest{Value: "sealed"}))(t)
	Must(old.CreateVolume(ctx, client.VolumeRequest{Name: "data", SizeMiB: 64}))(t)
	key := Must(old.CreateKey(ctx, client.KeyRequest{Role: "member", Name: "ci"}))(t).Key
	image := StartRegistry(t).Push(t, "backed-up", Image(t, v1.Config{}, Busybox(t)))
	old.MustBuild(t, client.BuildRequest{Name: "app", Dockerfile: "FROM " + image + "\nRUN echo built >/said"})
	create := func(req client.CreateRequest) Box {
		req.TimeoutSeconds = new(3600)
		return Box{Sandbox: Must(old.Create(ctx, req))(t), T: t, Node: old}
	}
	running := create(client.CreateRequest{
		Volumes: []client.Mount{{Name: "data", Path: "/data"}},
		Network: &client.Network{Credentials: []client.Credential{WithToken(site, "")}},
	})
	running.StartCounter()
	running.Sh("echo early >said; ln -s said /data/link; truncate -s 32M /data/holes")
	saved := running.TakeSnapshot()
	running.Sh("echo late >said")
	running.Background(writeInOrder)
	running.Sh("until [ -e /data/b ]; do sleep 0.1; done")
	asleep := create(client.CreateRequest{Template: "app"})
	asleep.Suspend()
	Must(old.PutTenant(ctx, "", client.TenantRequest{Limits: client.Limits{StorageMiB: new(int64(1))}}))(t)

	file := filepath.Join(t.TempDir(), "node.backup")
	old.RunCLI(t, "backup", file)
	assert.Equal(t, os.FileMode(0o600), Must(os.Stat(file))(t).Mode())
	assert.Equal(t, 2, running.Count(), "it has gone on")
	assert.NoDirExists(t, old.Dir+"/artifacts/backup")
	require.NoError(t, old.TearDown())
	require.NoError(t, os.Remove(keyFile))

	fresh := NewNode("up", "after the restore", "--pool-min=0", "--pool-max=0", "--master-key-file=")
	refusesDamage(t, fresh, file)
	assert.Contains(t, fresh.RunCLI(t, "restore", file), "The 1 sandboxes that were running are suspended")
	_, said, _ := Capture(t, fresh.CLI("restore", file))
	assert.Contains(t, said, "is not empty")
	fresh.RunCLI(t, "backup", file) // of a node that is down
	fresh.StartFor(t)
	Must(fresh.PutTenant(ctx, "", client.TenantRequest{}))(t)

	number := func(name string) int {
		return Must(strconv.Atoi(strings.TrimSpace(fresh.ReadVolume(t, "data", name))))(t)
	}
	assert.Contains(t, []int{0, 1}, number("a")-number("b"), "a volume is copied as of one moment")
	running.Node, asleep.Node = fresh, fresh
	running.Resume()
	assert.Equal(t, 2, running.Count())
	assert.Equal(t, "late said", running.Sh("echo $(cat said) $(readlink /data/link)"))
	running.Curl("https://" + site)
	assert.Equal(t, "Bearer sealed", origin.Drain()[0].Header.Get("Authorization"))
	running.RollBack(saved)
	assert.Equal(t, "early", running.Sh("cat said"))
	asleep.Resume()
	assert.Equal(t, "built", asleep.Sh("cat /said"))
	assert.Equal(t, "built", fresh.Using(t, key).NewBox(t, client.CreateRequest{Template: "app"}).Sh("cat /said"))
	fresh.RequireCountedUseIsReal(t)
}

func refusesDamage(t *testing.T, n *Node, file string) {
	f := Must(os.Open(file))(t)
	defer f.Close()
	start := make([]byte, 1<<20)
	Must(f.Read(start))(t)
	for _, content := range [][]byte{start, []byte("not a backup"), nil} {
		cmd := n.CLI("restore", "-")
		cmd.Stdin = bytes.NewReader(content)
		_, said, _ := Capture(t, cmd)
		assert.Regexp(t, "not a (whole )?backup", said)
		assert.Equal(t, []string{"lock"}, NamesIn(n.Dir))
	}
}
