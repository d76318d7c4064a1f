package harness

import (
	"bufio"
	"bytes"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/hearth-sandbox/hearth/client"
)

// CLI is the CLI, pointed at this node.
func (n *Node) CLI(args ...string) *exec.Cmd {
	cmd := exec.Command(filepath.Join(BinDir, "hearth"), args...)
	cmd.Env = append(os.Environ(), "HEARTH_DATA_DIR="+n.Dir)
	return cmd
}

// RunCLI runs a command that must succeed, and returns its standard output.
func (n *Node) RunCLI(t *testing.T, args ...string) string {
	t.Helper()
	stdout, stderr, code := Capture(t, n.CLI(args...))
	require.Zero(t, code, "hearth %v: %s", args, stderr)
	return stdout
}

func Capture(t *testing.T, cmd *exec.Cmd) (stdout, stderr string, code int) {
	t.Helper()
	var out, errOut bytes.Buffer
	cmd.Stdout, cmd.Stderr = &out, &errOut
	if err := cmd.Run(); cmd.ProcessState == nil {
		t.Fatal(err)
	}
	return out.String(), errOut.String(), cmd.ProcessState.ExitCode()
}

// Raw makes a request that the client would not. headers are name, value pairs.
func (n *Node) Raw(t *testing.T, method, path, body string, headers ...string) (int, http.Header, string) {
	t.Helper()
	req, err := http.NewRequest(method, n.URL+path, strings.NewReader(body))
	require.NoError(t, err)
	req.Close = true
	if n.APIKey != "" {
		req.Header.Set("Authorization", "Bearer "+n.APIKey)
	}
	for i := 0; i < len(headers); i += 2 {
		req.Header.Set(headers[i], headers[i+1])
	}
	resp, err := http.DefaultClient.Do(req)
	require.NoError(t, err)
	defer resp.Body.Close()
	text, err := io.ReadAll(resp.Body)
	require.NoError(t, err)
	return resp.StatusCode, resp.Header, string(text)
}

// Metric sums the series whose lines start with prefix.
func (n *Node) Metric(t *testing.T, prefix string) (sum float64) {
	t.Helper()
	_, _, text := n.Raw(t, "GET", "/metrics", "")
	for line := range strings.Lines(text) {
		if fields := strings.Fields(line); strings.HasPrefix(line, prefix) {
			value, _ := strconv.ParseFloat(fields[len(fields)-1], 64)
			sum += value
		}
	}
	return sum
}

// ResizePool resizes the base pool for the rest of the test, and waits for its minimum.
func (n *Node) ResizePool(t *testing.T, least, most int) {
	t.Helper()
	before := Must(n.Pool(ctx, "base", client.Size{}))(t)
	t.Cleanup(func() { Must(n.SetPool(ctx, "base", client.PoolRequest{Min: before.Min, Max: &before.Max}))(t) })
	Must(n.SetPool(ctx, "base", client.PoolRequest{Min: least, Max: &most}))(t)
	n.AwaitPool(t, least)
}

func (n *Node) AwaitPool(t *testing.T, size int) {
	t.Helper()
	Eventually(t, fmt.Sprint("the pool holds ", size), func() bool {
		return Must(n.Pool(ctx, "base", client.Size{}))(t).Ready == size
	})
}

// EndlessWriters go on to their next step once nobody reads them. Python ignores SIGPIPE, and waits for EPIPE.
var EndlessWriters = []string{
	"(while echo x; do sleep 0.2; done); touch went-on",
	`python3 -Suc 'while True: print("x")' 2>/dev/null; touch went-on`,
}

// ReadFirstLine reads cmd as `cmd 2>&1 | head -1` does, and returns its exit code.
func ReadFirstLine(t *testing.T, cmd *exec.Cmd) int {
	out := Must(cmd.StdoutPipe())(t)
	cmd.Stderr = cmd.Stdout
	require.NoError(t, cmd.Start())
	giveUp := time.AfterFunc(Patience, func() { _ = cmd.Process.Kill() })
	assert.Regexp(t, "^x\r?\n", Must(bufio.NewReader(out).ReadString('\n'))(t))
	require.NoError(t, out.Close())
	_ = cmd.Wait()
	require.True(t, giveUp.Stop(), "%v did not end", cmd.Args)
	return cmd.ProcessState.ExitCode()
}

// As returns the node as a key with that role in a tenant sees it.
func (n *Node) As(t *testing.T, tenant, role string) *Node {
	t.Helper()
	if _, err := Shared.Tenant(ctx, tenant); err != nil {
		Must(Shared.PutTenant(ctx, tenant, client.TenantRequest{}))(t)
	}
	return n.Using(t, Must(Shared.CreateKey(ctx, client.KeyRequest{Tenant: &tenant, Role: role}))(t).Key)
}

func (n *Node) Using(t *testing.T, key string) *Node {
	view := *n
	view.APIKey = key
	view.Client = Must(client.New(n.URL, key))(t)
	Eventually(t, "the node knows the key", func() bool { return ErrorOf(view.Pools(ctx)) == nil })
	return &view
}

func (n *Node) ReadVolume(t *testing.T, volume, path string) string {
	t.Helper()
	body := Must(n.ReadVolumeFile(ctx, volume, path))(t)
	defer body.Close()
	return string(Must(io.ReadAll(body))(t))
}
