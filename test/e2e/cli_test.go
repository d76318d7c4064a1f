package e2e

import (
	"encoding/json"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/creack/pty"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/hearth-sandbox/hearth/client"
)

func TestCLIRun(t *testing.T) {
	cmd := shared.command("run", "-i", "-e", "A=1", "--", "sh", "-c", "cat; echo $A >&2; exit 9")
	cmd.Stdin = strings.NewReader("in\x00put")
	stdout, stderr, code := capture(t, cmd)
	assert.Equal(t, []any{"in\x00put", "1\n", 9}, []any{stdout, stderr, code})
	_, stderr, code = capture(t, shared.command("run", "nonesuch"))
	assert.Equal(t, 127, code, stderr)
	_, stderr, code = capture(t, shared.command("run", "--template", "nope", "true"))
	assert.Equal(t, []any{"hearth: there is no template \"nope\"\n", 125}, []any{stderr, code})
	assert.Equal(t, "[]\n", shared.cli(t, "ls", "--json"), "run leaves no sandbox")
}

func TestCLIWithASandbox(t *testing.T) {
	id := strings.TrimSpace(shared.cli(t, "create", "--metadata", "by=cli"))
	assert.Contains(t, shared.cli(t, "ls", "--metadata", "by=cli"), id)
	assert.Equal(t, "root\n", shared.cli(t, "exec", id, "-u", "root", "--", "id", "-un"))
	assert.Equal(t, "-u\n", shared.cli(t, "exec", id, "echo", "-u"))

	from, back := filepath.Join(t.TempDir(), "tree"), t.TempDir()
	require.NoError(t, os.MkdirAll(from+"/sub/empty", 0o755))
	require.NoError(t, os.WriteFile(from+"/sub/run me", []byte("#!/bin/sh\necho ran"), 0o755))
	require.NoError(t, os.Symlink("sub/run me", from+"/link"))
	shared.cli(t, "cp", from, id+":/tmp")
	assert.Equal(t, "ran\n", shared.cli(t, "exec", id, "--", "/tmp/tree/link"))
	shared.cli(t, "cp", id+":/tmp/tree", back)
	assert.Equal(t, "ran\n", string(must(exec.Command(back+"/tree/link").Output())(t)))
	assert.DirExists(t, back+"/tree/sub/empty")
	assert.Contains(t, shared.cli(t, "cp", id+":/etc/hostname", "-"), id)

	shell := shared.command("shell", id)
	terminal := must(pty.StartWithSize(shell, &pty.Winsize{Rows: 33, Cols: 111}))(t)
	defer terminal.Close()
	must(terminal.WriteString("stty size; exit 4\n"))(t)
	screen, _ := io.ReadAll(terminal) // it ends with EIO
	_ = shell.Wait()
	assert.Contains(t, string(screen), "33 111")
	assert.Equal(t, 4, shell.ProcessState.ExitCode())

	shared.cli(t, "rm", id)
	refused(t, "sandbox_not_found", second(shared.Get(ctx, id)))
}

func TestCLIEnvIsAllThatAClientNeeds(t *testing.T) {
	const listHosts = `exec "$0" hosts --json --data-dir /nonexistent`
	script := exec.Command("sh", "-c", shared.cli(t, "env")+listHosts, filepath.Join(binDir, "hearth"))
	var hosts []client.Host
	require.NoError(t, json.Unmarshal(must(script.Output())(t), &hosts))
	assert.Equal(t, runtimeName, hosts[0].Runtime)

	_, stderr, _ := capture(t, shared.command("ls", "--url", "http://"+freeAddress()))
	assert.Contains(t, stderr, "needs --api-key", "the admin key must not go to another server")
}

func TestCLIRefusesWhatCannotWork(t *testing.T) {
	for mention, args := range map[string][]string{
		"locked by another process":  {"up"},
		"must be auto":               {"up", "--runtime", "docker"},
		"--database-url is required": {"api"},
		"0 ≤ min ≤ max":              {"up", "--pool-min", "5", "--pool-max", "1"},
		"no node has run":            {"ls", "--data-dir", t.TempDir()},
		"is not installed":           {"doctor", "--runtime", "gvisor", "--runsc", "/nonexistent/runsc"},
	} {
		stdout, stderr, code := capture(t, shared.command(args...))
		assert.Equal(t, 1, code)
		assert.Contains(t, stdout+stderr, mention)
	}
}

func TestBenchReportsEveryRow(t *testing.T) {
	var report map[string]json.RawMessage
	out := shared.cli(t, "bench", "--json", "--creates=3", "--samples=1",
		"--rate", scaled("2", "0.2"), "--pool", scaled("5", "3"))
	require.NoError(t, json.Unmarshal([]byte(out), &report))
	assert.JSONEq(t, "1", string(report["hit_rate"]))
	for _, name := range []string{
		"floor", "create", "first_command", "steady_command", "burst_create", "empty_pool", "runc_run", "runsc_run",
	} {
		var row struct {
			P50       float64 `json:"p50_ms"`
			N, Errors int
		}
		require.NoError(t, json.Unmarshal(report[name], &row), name)
		if emulated && strings.HasSuffix(name, "_run") { // that host has neither program, which must show as errors
			assert.Equal(t, []int{0, 1}, []int{row.N, row.Errors})
			continue
		}
		assert.True(t, row.P50 > 0 && row.N > 0 && row.Errors == 0, "%s: %s", name, report[name])
	}
	assert.Equal(t, 2, must(shared.Pool(ctx, "base", client.Size{}))(t).Min, "the pool is put back")
}

func TestBenchReportsTheWholeSizeOfASnapshot(t *testing.T) {
	var report struct {
		Figures map[string]float64
	}
	out := shared.cli(t, "bench", "--json", "--suites=lifecycle", "--samples=1")
	require.NoError(t, json.Unmarshal([]byte(out), &report))
	assert.Greater(t, report.Figures["stored_with_32_dirty_mib"], 32.0)
	assert.Greater(t, report.Figures["stored_with_320_dirty_mib"], 320.0)
}

func TestBenchComparesTwoNodes(t *testing.T) {
	other := startNode(t, "up", "--pool-min=2")
	bench := func(key string, flags ...string) (stdout, stderr string, code int) {
		cmd := shared.command(append([]string{
			"bench", "--json", "--compare", other.url, "--creates=2", "--samples=1", "--pool=2",
			"--rate", scaled("2", "0.2"),
		}, flags...)...)
		cmd.Env = append(cmd.Env, "HEARTH_COMPARE_API_KEY="+key)
		return capture(t, cmd)
	}
	_, stderr, _ := bench("")
	assert.Contains(t, stderr, "set HEARTH_COMPARE_API_KEY")
	_, stderr, _ = bench(shared.key)
	assert.Contains(t, stderr, "the node at "+other.url)
	_, stderr, _ = bench(other.key, "--suites=burst")
	assert.Contains(t, stderr, "only the core suite")

	const creates = "hearth_creates_total"
	before := other.metric(t, creates)
	stdout, stderr, code := bench(other.key, "--tolerance=1000")
	require.Zero(t, code, stderr)
	var report struct{ Create struct{ N, Errors int } }
	require.NoError(t, json.Unmarshal([]byte(stdout), &report))
	assert.Equal(t, []int{2, 0}, []int{report.Create.N, report.Create.Errors})
	assert.Greater(t, other.metric(t, creates), before+2, "the other node has had its turns")
	for _, n := range []*node{shared, other} {
		assert.Equal(t, 2, must(n.Pool(ctx, "base", client.Size{}))(t).Min, "the pool is put back")
	}
}
