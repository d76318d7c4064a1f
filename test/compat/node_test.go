//go:build compat

package compat

import (
	"encoding/json"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/hearth-sandbox/hearth/client"
	"github.com/hearth-sandbox/hearth/internal/lib/ident"
	. "github.com/hearth-sandbox/hearth/test/harness"
)

const adminKey = "hearth_00112233445566778899aabbccddeeff00112233"

// node is a data folder and an address, on which one version after another can run with the same flags.
type node struct {
	*Node
	// version is that of the newest process.
	version version
}

// newNode prepares a node, which is removed with its sandboxes when the test ends. role is up, api or host.
func newNode(t *testing.T, role string, flags ...string) *node {
	n := NewBareNode(role, role+"-"+ident.New(), "--default-memory-mib=192", "--default-disk-mib=256",
		"--ack-timeout", Scaled("10s", "1m"), "--start-timeout", Scaled("3m", "20m"))
	if role != "host" {
		// A restart on a busy machine must not count as a host's death.
		n.Args = append(n.Args, "--admin-key", adminKey, "--pool-min=1", "--pool-max=1", "--host-timeout=20m")
	}
	if role != "api" {
		n.Args = append(n.Args, "--runtime", Runtime, "--overcommit=64")
	}
	n.Args = append(n.Args, flags...)
	n.TearDownAfter(t)
	return &node{Node: n}
}

func startNode(t *testing.T, v version, role string, flags ...string) *node {
	t.Helper()
	n := newNode(t, role, flags...)
	n.start(t, v)
	return n
}

// start gives a release the further tries that a supervisor would, because the first release exits if one
// connection to Postgres is slow while it starts. Today's code gets a single try.
func (n *node) start(t *testing.T, v version) {
	t.Helper()
	err := n.tryStart(t, v)
	for range 3 {
		if v == today || err == nil || !strings.Contains(err.Error(), "hearth: the database is unavailable") {
			break
		}
		t.Logf("starting the release again: %v", err)
		err = n.tryStart(t, v)
	}
	require.NoError(t, err)
}

// tryStart returns once the node is ready. If it exits first, the error holds what it printed.
func (n *node) tryStart(t *testing.T, v version) error {
	t.Helper()
	n.launch(t, v)
	probe := n.connect(t, "")
	return n.Await(func() bool { return probe.Ready(ctx) == nil })
}

// startWithoutHosts is for an API node that answers but is not ready, since its cluster may have no open host.
func (n *node) startWithoutHosts(t *testing.T, v version) {
	t.Helper()
	n.launch(t, v)
	probe := n.connect(t, adminKey)
	require.NoError(t, n.Await(func() bool {
		_, err := probe.Hosts(ctx)
		return err == nil
	}))
}

func (n *node) launch(t *testing.T, v version) {
	t.Helper()
	n.version = v
	n.Program = v.program("hearth")
	require.NoError(t, n.Spawn())
}

func (n *node) String() string { return "hearth " + n.Role + " of " + n.version.name }

func (n *node) id(t *testing.T) string {
	var info struct{ ID string }
	require.NoError(t, json.Unmarshal(Must(os.ReadFile(filepath.Join(n.Dir, "node.json")))(t), &info))
	return info.ID
}

// stop ends the process as a supervisor would, which leaves its sandboxes running.
func (n *node) stop(t *testing.T) {
	t.Helper()
	if !n.HasExited() {
		n.Stop(t, syscall.SIGTERM)
	}
}

// command is a version's CLI, pointed at this node's data folder.
func (n *node) command(v version, args ...string) *exec.Cmd {
	return exec.Command(v.program("hearth"), slices.Concat([]string{"--data-dir", n.Dir}, args)...)
}

func (n *node) connect(t *testing.T, key string) api {
	return api{&Node{Client: Must(client.New(n.URL, key))(t), URL: n.URL, APIKey: key}}
}

// page returns what the node serves at a path that needs no key.
func (n *node) page(t *testing.T, path string) string {
	t.Helper()
	return n.connect(t, "").page(t, path)
}

// page returns a reply as the node sent it.
func (c api) page(t *testing.T, path string) string {
	t.Helper()
	status, _, body := c.Raw(t, http.MethodGet, path, "")
	require.Equal(t, http.StatusOK, status, "GET %s", path)
	return strings.TrimSpace(body)
}
