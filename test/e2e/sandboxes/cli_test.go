package sandboxes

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

	"github.com/hearth-sandbox/hearth/bench/everyday"
	"github.com/hearth-sandbox/hearth/client"
	. "github.com/hearth-sandbox/hearth/test/harness"
)

func TestCLIRun(t *testing.T) {
	cmd := Shared.CLI("run", "-i", "-e", "A=1", "--", "sh", "-c", "cat; echo $A >&2; exit 9")
	cmd.Stdin = strings.NewReader("in\x00put")
	stdout, stderr, code := Capture(t, cmd)
	assert.Equal(t, []any{"in\x00put", "1\n", 9}, []any{stdout, stderr, code})
	_, stderr, code = Capture(t, Shared.CLI("run", "nonesuch"))
	assert.Equal(t, 127, code, stderr)
	_, stderr, code = Capture(t, Shared.CLI("run", "--template", "nope", "true"))
	assert.Equal(t, []any{"hearth: there is no template \"nope\"\n", 125}, []any{stderr, code})
	assert.Equal(t, "[]\n", Shared.RunCLI(t, "ls", "--json"), "run leaves no sandbox")
}

func TestCLIWithASandbox(t *testing.T) {
	id := strings.TrimSpace(Shared.RunCLI(t, "create", "--metadata", "by=cli"))
	assert.Contains(t, Shared.RunCLI(t, "ls", "--metadata", "by=cli"), id)
	assert.Equal(t, "root\n", Shared.RunCLI(t, "exec", id, "-u", "root", "--", "id", "-un"))
	assert.Equal(t, "-u\n", Shared.RunCLI(t, "exec", id, "echo", "-u"))

	from, back := filepath.Join(t.TempDir(), "tree"), t.TempDir()
	require.NoError(t, os.MkdirAll(from+"/sub/empty", 0o755))
	require.NoError(t, os.WriteFile(from+"/sub/run me", []byte("#!/bin/sh\necho ran"), 0o755))
	require.NoError(t, os.Symlink("sub/run me", from+"/link"))
	Shared.RunCLI(t, "cp", from, id+":/tmp")
	assert.Equal(t, "ran\n", Shared.RunCLI(t, "exec", id, "--", "/tmp/tree/link"))
	Shared.RunCLI(t, "cp", id+":/tmp/tree", back)
	assert.Equal(t, "ran\n", string(Must(exec.Command(back+"/tree/link").Output())(t)))
	assert.DirExists(t, back+"/tree/sub/empty")
	assert.Contains(t, Shared.RunCLI(t, "cp", id+":/etc/hostname", "-"), id)

	shell := Shared.CLI("shell", id)
	terminal := Must(pty.StartWithSize(shell, &pty.Winsize{Rows: 33, Cols: 111}))(t)
	defer terminal.Close()
	Must(terminal.WriteString("stty size; exit 4\n"))(t)
	screen, _ := io.ReadAll(terminal) // it ends with EIO
	_ = shell.Wait()
	assert.Contains(t, string(screen), "33 111")
	assert.Equal(t, 4, shell.ProcessState.ExitCode())

	Shared.RunCLI(t, "rm", id)
	Refused(t, "sandbox_not_found", ErrorOf(Shared.Get(ctx, id)))
}

func TestCLIEnvIsAllThatAClientNeeds(t *testing.T) {
	const listHosts = `exec "$0" hosts --json --data-dir /nonexistent`
	script := exec.Command("sh", "-c", Shared.RunCLI(t, "env")+listHosts, filepath.Join(BinDir, "hearth"))
	var hosts []client.Host
	require.NoError(t, json.Unmarshal(Must(script.Output())(t), &hosts))
	assert.Equal(t, Runtime, hosts[0].Runtime)

	_, stderr, _ := Capture(t, Shared.CLI("ls", "--url", "http://"+FreeAddress()))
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
		stdout, stderr, code := Capture(t, Shared.CLI(args...))
		assert.Equal(t, 1, code)
		assert.Contains(t, stdout+stderr, mention)
	}
}

func TestBenchReportsEveryRow(t *testing.T) {
	var report map[string]json.RawMessage
	out := Shared.RunCLI(t, "bench", "--json", "--creates=3", "--samples=1",
		"--rate", Scaled("2", "0.2"), "--pool", Scaled("5", "3"))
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
		if Emulated && strings.HasSuffix(name, "_run") { // that host has neither program, which must show as errors
			assert.Equal(t, []int{0, 1}, []int{row.N, row.Errors})
			continue
		}
		assert.True(t, row.P50 > 0 && row.N > 0 && row.Errors == 0, "%s: %s", name, report[name])
	}
	assert.Equal(t, 2, Must(Shared.Pool(ctx, "base", client.Size{}))(t).Min, "the pool is put back")
}

func TestBenchTimesEverydayWork(t *testing.T) {
	var report struct{ Everyday everyday.Report }
	out := Shared.RunCLI(t, "bench", "--json", "--suites=everyday", "--samples=1", "--scale=0.005",
		"--only", "^(run|exec|upload|download|std|port|list|untar|grep).*/small/|^(changes/small|upload_dir/large)/cli"+
			"|^(credentials|entrypoint)/small/cli")
	require.NoError(t, json.Unmarshal([]byte(out), &report))
	rows := report.Everyday.Rows
	assert.Greater(t, len(rows), 30)
	for i, row := range rows {
		assert.Empty(t, row.Error, row.Name())
		assert.Positive(t, row.Gap, row.Name())
		assert.LessOrEqual(t, row.Gap, rows[max(i-1, 0)].Gap)
	}
	assert.Contains(t, report.Everyday.NotRun, "docker")
	assert.Empty(t, Must(Shared.Volumes(ctx))(t).Volumes)
}

func TestBenchReportsTheWholeSizeOfASnapshot(t *testing.T) {
	var report struct {
		Figures map[string]float64
	}
	out := Shared.RunCLI(t, "bench", "--json", "--suites=lifecycle", "--samples=1")
	require.NoError(t, json.Unmarshal([]byte(out), &report))
	assert.Greater(t, report.Figures["stored_with_32_dirty_mib"], 32.0)
	assert.Greater(t, report.Figures["stored_with_320_dirty_mib"], 320.0)
}

func TestBenchComparesTwoNodes(t *testing.T) {
	other := StartNode(t, "up", "--pool-min=2")
	bench := func(key string, flags ...string) (stdout, stderr string, code int) {
		cmd := Shared.CLI(append([]string{
			"bench", "--json", "--compare", other.URL, "--creates=2", "--samples=1", "--pool=2",
			"--rate", Scaled("2", "0.2"),
		}, flags...)...)
		cmd.Env = append(cmd.Env, "HEARTH_COMPARE_API_KEY="+key)
		return Capture(t, cmd)
	}
	_, stderr, _ := bench("")
	assert.Contains(t, stderr, "set HEARTH_COMPARE_API_KEY")
	_, stderr, _ = bench(Shared.APIKey)
	assert.Contains(t, stderr, "the node at "+other.URL)
	_, stderr, _ = bench(other.APIKey, "--suites=burst")
	assert.Contains(t, stderr, "only the core suite")

	const creates = "hearth_creates_total"
	before := other.Metric(t, creates)
	stdout, stderr, code := bench(other.APIKey, "--tolerance=1000")
	require.Zero(t, code, stderr)
	var report struct{ Create struct{ N, Errors int } }
	require.NoError(t, json.Unmarshal([]byte(stdout), &report))
	assert.Equal(t, []int{2, 0}, []int{report.Create.N, report.Create.Errors})
	assert.Greater(t, other.Metric(t, creates), before+2, "the other node has had its turns")
	for _, n := range []*Node{Shared, other} {
		assert.Equal(t, 2, Must(n.Pool(ctx, "base", client.Size{}))(t).Min, "the pool is put back")
	}
}
