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

	"github.com/hearth-sandbox/hearth/client"
	. "github.com/hearth-sandbox/hearth/test/harness"
)

func TestReleasedClients(t *testing.T) {
	forEachRelease(t, func(t *testing.T, release version) {
		origin := startOrigin(t)
		n := startNode(t, today, "up", origin.hostFlags...)
		cli := releasedCLI{release, n}
		t.Run("CLI sandboxes", cli.checkSandboxes)
		t.Run("CLI templates and volumes", cli.checkTemplatesAndVolumes)
		t.Run("CLI egress", func(t *testing.T) { cli.checkEgress(t, origin) })
		t.Run("CLI tenants and hosts", cli.checkTenantsAndHosts)
		t.Run("Go client", func(t *testing.T) {
			program := exec.Command(today.program("released-client-"+release.name), n.URL, adminKey)
			assert.Equal(t, "ok", output(t, program))
		})
	})
}

// releasedCLI is a release's hearth command on another machine than today's node.
type releasedCLI struct {
	release version
	node    *node
}

func (c releasedCLI) command(args ...string) *exec.Cmd {
	cmd := exec.Command(c.release.program("hearth"), args...)
	cmd.Env = append(os.Environ(), "HEARTH_URL="+c.node.URL, "HEARTH_API_KEY="+adminKey)
	return cmd
}

func (c releasedCLI) run(t *testing.T, args ...string) string {
	t.Helper()
	return output(t, c.command(args...))
}

func (c releasedCLI) runWithInput(t *testing.T, input string, args ...string) string {
	t.Helper()
	cmd := c.command(args...)
	cmd.Stdin = strings.NewReader(input)
	return output(t, cmd)
}

// fail returns all that a command printed, which must exit with that code.
func (c releasedCLI) fail(t *testing.T, code int, args ...string) string {
	t.Helper()
	cmd := c.command(args...)
	said, _ := cmd.CombinedOutput()
	require.Equal(t, code, cmd.ProcessState.ExitCode(), "%s\n%s", cmd, said)
	return string(said)
}

func (c releasedCLI) checkSandboxes(t *testing.T) {
	assert.Equal(t, "in 1", c.runWithInput(t, "in ", "run", "-i", "-e", "A=1", "--", "sh", "-c", "cat; echo $A"))
	assert.Equal(t, "oops\n", c.fail(t, 9, "run", "--", "sh", "-c", "echo oops >&2; exit 9"))
	c.fail(t, 127, "run", "nonesuch")
	assert.Contains(t, c.fail(t, 125, "run", "--template", "nonesuch", "true"), "nonesuch")

	id := c.run(t, "create", "--metadata", "by=cli")
	c.runWithInput(t, "copied", "cp", "-", id+":/tmp/file")
	for _, change := range [][2]string{{"pause", "paused"}, {"suspend", "suspended"}, {"resume", "running"}} {
		c.run(t, change[0], id)
		assert.Contains(t, c.run(t, "ls", "--metadata", "by=cli", "--state", change[1]), id)
	}
	fork := c.run(t, "fork", id)
	assert.Equal(t, "copied", c.run(t, "cp", fork+":/tmp/file", "-"))
	snapshot := c.run(t, "snapshot", "create", id, "saved")
	assert.Contains(t, c.run(t, "snapshot", "ls"), snapshot)
	assert.Equal(t, "copied", c.run(t, "run", "--template", "saved", "--", "cat", "/tmp/file"))
	assert.Equal(t, "root", c.run(t, "exec", id, "-u", "root", "--", "id", "-un"))
	c.run(t, "snapshot", "rm", snapshot)
	c.run(t, "rm", id, fork)
	assert.Equal(t, "[]", c.run(t, "ls", "--json"))
}

func (c releasedCLI) checkTemplatesAndVolumes(t *testing.T) {
	image := filepath.Join(t.TempDir(), "image.tar")
	require.NoError(t, os.WriteFile(image, busyboxImage(t).Bytes(), 0o600))
	context := t.TempDir()
	require.NoError(t, os.WriteFile(context+"/Dockerfile", []byte("FROM busybox\nCOPY greeting /"), 0o600))
	require.NoError(t, os.WriteFile(context+"/greeting", []byte("hello "), 0o644))
	c.run(t, "template", "build", "greeter:v1", context, "--archive", image)
	c.run(t, "template", "tag", "greeter:v1", "greeter")
	assert.Contains(t, c.run(t, "template", "ls"), "greeter")

	c.run(t, "volume", "create", "work", "--size-mib", "16")
	c.runWithInput(t, "world", "volume", "put", "work", "name")
	c.run(t, "run", "--template", "greeter", "-v", "work:/data", "--",
		"sh", "-c", "cat /greeting /data/name > /data/out")
	assert.Equal(t, "hello world", c.run(t, "volume", "cat", "work", "out"))
	assert.Contains(t, c.run(t, "volume", "files", "work"), "out")
	c.run(t, "volume", "rm", "work")
	c.run(t, "template", "rm", "greeter")
}

func (c releasedCLI) checkEgress(t *testing.T, origin *origin) {
	c.runWithInput(t, "from-the-cli", "secret", "set", "TOKEN", "--host", originName)
	assert.Contains(t, c.run(t, "secret", "ls"), "TOKEN")
	policy := filepath.Join(t.TempDir(), "policy.yaml")
	require.NoError(t, os.WriteFile(policy, []byte(`
allow: [origin.test]
credentials: [{host: origin.test, headers: {Authorization: "${secret:TOKEN}"}}]
`), 0o600))

	id := c.run(t, "create", "--deny", originName)
	c.run(t, "egress", "set", id, "--network", policy)
	assert.Equal(t, "from-the-cli", origin.authorizationFrom(t, c.node.connect(t, adminKey), id))
	assert.Contains(t, c.run(t, "egress", "log", id), originName)
	c.run(t, "rm", id)
	c.run(t, "secret", "rm", "TOKEN")
}

func (c releasedCLI) checkTenantsAndHosts(t *testing.T) {
	c.run(t, "tenant", "set", "acme", "--max-sandboxes", "1")
	key := c.run(t, "key", "create", "--tenant", "acme", "--name", "ci")
	id := c.run(t, "create", "--api-key", key)
	assert.Contains(t, c.fail(t, 1, "create", "--api-key", key), "acme")
	assert.Equal(t, client.Use{Sandboxes: 1, VCPUs: 1, MemoryMiB: 192},
		Must(c.node.connect(t, adminKey).Tenant(ctx, "acme"))(t).Use)
	assert.Contains(t, c.run(t, "audit", "--action", "sandbox.create", "--outcome", "ok"), id)
	assert.Contains(t, c.run(t, "usage"), "acme")
	assert.Contains(t, c.run(t, "key", "ls"), "acme")
	c.run(t, "rm", id)
	c.run(t, "tenant", "rm", "acme")

	assert.Contains(t, c.run(t, "hosts"), c.node.id(t))
	c.run(t, "pool", "set", "base", "--min", "1", "--max", "7")
	assert.Contains(t, c.run(t, "pool", "ls", "--json"), `"max": 7`)
}
