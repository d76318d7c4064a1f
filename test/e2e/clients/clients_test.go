//go:build clients

package clients

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/hearth-sandbox/hearth/client"
	"github.com/hearth-sandbox/hearth/internal/lib/testnet"
	. "github.com/hearth-sandbox/hearth/test/harness"
)

// runClient runs a script in the folder that test/clients/install made, with `hearth env` as its configuration.
func runClient(t *testing.T, script string) string {
	t.Helper()
	return runClientOn(t, Shared, script)
}

func runClientOn(t *testing.T, n *Node, script string) string {
	t.Helper()
	proxy := Must(testnet.StartProxy(map[string]string{"hearth.test:80": strings.TrimPrefix(n.URL, "http://")}))(t)
	defer proxy.Close()
	cmd := exec.Command("bash", "-ec", n.RunCLI(t, "env")+script)
	cmd.Dir = Must(filepath.EvalSymlinks(BinDir + "/installed"))(t)
	cmd.Env = []string{
		"PATH=" + BinDir + ":" + BinDir + "/js-linters/bin:" + os.Getenv("PATH"),
		"HOME=" + t.TempDir(),
		"BIN=" + BinDir,
		"PYTHONPATH=python:" + BinDir + "/python-libraries",
		"PYTEST_DISABLE_PLUGIN_AUTOLOAD=1",
		"RELAY_URL=" + startFaultyRelay(t),
		"PROXY_URL=" + proxy.URL.String(),
	}
	out, err := cmd.CombinedOutput()
	require.NoError(t, err, "%s", out)
	t.Log(Tail(string(out), 600))
	return string(out)
}

const runPytest = " python3 -m pytest -q -p no:cacheprovider --tb=short "

// strictPytest also fails a test that leaves a connection or a task behind.
const strictPytest = runPytest + "-W error "

func TestClientsPython(t *testing.T) { runClient(t, strictPytest+"python-tests/test_sync.py") }

func TestClientsPythonAsync(t *testing.T) { runClient(t, strictPytest+"python-tests/test_async.py") }

func TestClientsTypeScript(t *testing.T) { runClient(t, "node --test-reporter=spec node/sdk.test.mjs") }

func TestClientsPythonCancels(t *testing.T) { runClient(t, strictPytest+"python-tests/test_cancel.py") }

func TestClientsTypeScriptCancels(t *testing.T) {
	runClient(t, "node --test-reporter=spec node/cancel.test.mjs")
}

// These calls drain, revoke and retire things, so they get a cluster of their own.
func TestClientsCallEveryRoute(t *testing.T) {
	objectStore := []string{"--object-store", StartBucket(t).URL, "--object-store-region", BucketRegion}
	n := StartNode(t, "up", append([]string{"--pool-min=1", "--pool-max=1"}, objectStore...)...)
	reference := StartRegistry(t).Push(t, "every-route", MarkedImage(t, "pulled"))
	for name, script := range map[string]string{
		"Python":      strictPytest + "python-tests/test_sync_routes.py",
		"PythonAsync": strictPytest + "python-tests/test_async_routes.py",
		"TypeScript":  " node --test-reporter=spec node/routes.test.mjs",
	} {
		t.Run(name, func(t *testing.T) {
			token := Must(n.CreateJoinToken(ctx, client.JoinTokenRequest{}))(t).Token
			spare := NewJoinedHost("spare for "+name, token, n)
			spare.Args = append(spare.Args, objectStore...)
			spare.StartFor(t)
			runClientOn(t, n, "IMAGE="+reference+script)
		})
	}
}

const withFrameworks = "PYTHONPATH=python:$BIN/clients/frameworks" + runPytest +
	"-p pytest_asyncio.plugin --asyncio-mode=auto -o asyncio_default_fixture_loop_scope=function -W ignore "

func TestClientsInspect(t *testing.T) {
	t.Parallel()
	runClient(t, withFrameworks+"python-tests/conformance_inspect.py")
}

func TestClientsLangChain(t *testing.T) {
	t.Parallel()
	runClient(t, withFrameworks+"python-tests/conformance_langchain.py")
}

func TestClientsOpenAIAgents(t *testing.T) {
	t.Parallel()
	runClient(t, withFrameworks+"python-tests/conformance_openai_agents.py")
}

func TestClientsSWEReX(t *testing.T) {
	t.Parallel()
	runClient(t, withFrameworks+"python-tests/conformance_swerex.py")
}

func TestClientsREADME(t *testing.T) {
	readme := string(Must(os.ReadFile(RepoDir + "/README.md"))(t))
	_, rest, _ := strings.Cut(readme, "```python\n")
	program, _, _ := strings.Cut(rest, "```")
	assert.Equal(t, 5, strings.Count(program, "\n"))
	out := runClient(t, "PYTHONPATH=from-git:$BIN/python-libraries python3 -W error <<'END'\n"+program+"END")
	assert.Equal(t, "42\n", out)
}

// make bench-clients runs this, on a machine that is otherwise idle.
func TestOverheadOfClients(t *testing.T) {
	out := runClient(t, "python3 python-tests/overhead.py; node node/overhead.mjs")
	require.Equal(t, 3, strings.Count(out, "\n"))
	for line := range strings.Lines(out) {
		var sdk string
		var addedMilliseconds float64
		Must(fmt.Sscan(line, &sdk, &addedMilliseconds))(t)
		assert.LessOrEqual(t, addedMilliseconds, 1.0, sdk)
	}
}

func TestClientsE2BCommandLine(t *testing.T) {
	b := NewBox(t)
	const e2b = "$BIN/clients/node_modules/.bin/e2b "
	assert.Regexp(t, `Private +base +base`, runClient(t, e2b+"template list"))
	assert.Equal(t, "hi\n", runClient(t, e2b+"sandbox exec "+b.ID+" echo hi"))
	assert.Contains(t, runClient(t, e2b+"sandbox list; "+e2b+"sandbox kill "+b.ID), b.ID)
	logs := runClient(t, e2b+"sandbox logs --format json "+b.ID)
	assert.Regexp(t, `(?s)"sandbox.create".*"echo".*"command.run".*"sandbox.delete"`, logs)
}
