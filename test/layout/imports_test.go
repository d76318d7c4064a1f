// Package layout checks the rules that docs/architecture.md states about imports.
package layout

import (
	"bytes"
	"encoding/json"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const module = "github.com/hearth-sandbox/hearth/"

// ban forbids some packages to import others. A pattern names a package, or with /... all below it too.
// Our own packages are written without the module's path.
type ban struct {
	from, except string
	to, allowed  string
	// direct limits the ban to a package's own imports. Otherwise it follows them to the end.
	direct bool
	reason string
}

const (
	ours = `apitype bench/... client cmd/... egress examples/... internal/... migrations netns
		placement pool snapshot store`
	// testHelpers are imported only by tests, and may wire anything together.
	testHelpers = `internal/node/pgtest internal/node/hosttest internal/control/controltest`
	postgres    = `github.com/jackc/pgx/...`
	dialects    = `internal/control/rest internal/control/e2b internal/control/mcp internal/control/ports`
	runtimes    = `internal/host/vmm/firecracker internal/host/vmm/gvisor`
)

var bans = []ban{
	{
		from: `apitype`, to: ours,
		reason: "the server and every client share these types, so they must bring nothing with them",
	},
	{
		from: `internal/lib/...`, to: ours, allowed: `internal/lib/... apitype`,
		reason: "a helper knows nothing of Hearth's parts, so that any of them may use it",
	},
	{
		from: `client`, to: ours, allowed: `apitype internal/lib/bulk internal/lib/httpproxy internal/lib/netconn`,
		reason: "users compile the client into their own programs, on any system",
	},
	{
		from: `internal/cli/... cmd/hearth-cli`, to: ours + ` ` + postgres,
		allowed: `apitype client internal/cli/... internal/lib/... internal/node/datadir`,
		reason:  "the client commands must build for macOS and Windows, which server code does not",
	},
	{
		from: `egress internal/control/... internal/host/... internal/hostrpc/... placement pool store`, to: `client`,
		reason: "the server takes its types from apitype, so that the client can change freely",
	},
	{
		from: `internal/lifecycle internal/platform`, to: ours, allowed: `apitype`,
		reason: "these are rules that the store, the control plane and the hosts all read",
	},
	{
		from: `internal/guest/... internal/volume/... cmd/hearth-guest`, to: ours,
		allowed: `apitype internal/guest/... internal/volume/... internal/lib/...`,
		reason:  "the agent is frozen into snapshots and runs beside untrusted code, so it stays small",
	},
	{
		from: ours, except: `cmd/hearth-guest`, to: `internal/guest/agent`,
		reason: "PID 1 changes the mounts and signals of the process that it is in",
	},
	{
		from: `internal/control/... internal/hostrpc/... placement store`, to: `internal/host/... snapshot pool`,
		reason: "the control plane reaches a host only through hostrpc, since the host may be on another machine",
	},
	{
		from:   `internal/host/... internal/hostrpc/... internal/model egress netns pool snapshot`,
		to:     `internal/control/... placement store ` + postgres,
		reason: "a host reaches the control plane only through hostrpc, so that it needs no database of its own",
	},
	{
		from: `egress netns pool snapshot`, to: `internal/host/...`,
		reason: "a host's services are built on these packages, and not the other way round",
	},
	{
		from: `internal/control/... internal/hostrpc/...`, to: `internal/guest/...`,
		allowed: `internal/guest/wire internal/guest/guestnet`,
		reason:  "of a guest, the control plane knows only its protocol and its addresses",
	},
	{
		from: dialects, to: dialects,
		reason: "a dialect only translates; what two of them share belongs in the service or the pipeline",
	},
	{
		from: dialects, to: `store placement internal/hostrpc internal/lifecycle`, direct: true,
		reason: "only the service checks roles and scope, so a dialect must not go round it",
	},
	{
		from: `internal/control/service`, to: dialects + ` internal/control/pipeline github.com/valyala/fasthttp/...`,
		reason: "the service serves every dialect, so it knows none of them and nothing of HTTP",
	},
	{
		from: ours, except: `store`, to: postgres, direct: true,
		reason: "all SQL is in the store, where its locks and guards can be read together",
	},
	{
		from: ours, except: `cmd/hearth`, to: runtimes,
		reason: "everything above vmm is the same code on both runtimes",
	},
	{
		from: ours, except: `cmd/...`, to: `internal/node`,
		reason: "node wires the parts together, and no part may depend on its wiring",
	},
	{
		from: ours, to: testHelpers + ` github.com/stretchr/testify/...`,
		reason: "test code must not reach a released binary",
	},
}

func matches(patterns, pkg string) bool {
	return slices.ContainsFunc(strings.Fields(patterns), func(pattern string) bool {
		root, tree := strings.CutSuffix(pattern, "/...")
		return pkg == root || tree && strings.HasPrefix(pkg, root+"/")
	})
}

// graph maps each package to those that it imports.
type graph map[string][]string

func goCommand(goos string, args ...string) *exec.Cmd {
	cmd := exec.Command("go", args...)
	cmd.Dir = "../.."
	cmd.Env = append(os.Environ(), "GOOS="+goos, "CGO_ENABLED=0")
	return cmd
}

func load(t *testing.T, goos string, patterns ...string) graph {
	cmd := goCommand(goos, append([]string{"list", "-deps", "-json=ImportPath,Imports"}, patterns...)...)
	cmd.Stderr = t.Output()
	out, err := cmd.Output()
	require.NoError(t, err)
	imports := graph{}
	for decoder := json.NewDecoder(bytes.NewReader(out)); decoder.More(); {
		var pkg struct {
			ImportPath string
			Imports    []string
		}
		require.NoError(t, decoder.Decode(&pkg))
		for i, path := range pkg.Imports {
			pkg.Imports[i] = strings.TrimPrefix(path, module)
		}
		// The standard library has an internal folder too.
		if name, own := strings.CutPrefix(pkg.ImportPath, module); own || strings.Contains(name, ".") {
			imports[name] = pkg.Imports
		}
	}
	return imports
}

// violation returns the shortest chain of imports by which pkg breaks the ban, or nil.
func (g graph) violation(pkg string, b ban) []string {
	if !matches(b.from, pkg) || matches(b.except+" "+testHelpers, pkg) {
		return nil
	}
	seen := map[string]bool{pkg: true}
	for queue := [][]string{{pkg}}; len(queue) > 0; queue = queue[1:] {
		for _, next := range g[queue[0][len(queue[0])-1]] {
			if _, known := g[next]; !known || seen[next] {
				continue
			}
			seen[next] = true
			chain := append(slices.Clone(queue[0]), next)
			if matches(b.to, next) && !matches(b.allowed, next) {
				return chain
			}
			if !b.direct {
				queue = append(queue, chain)
			}
		}
	}
	return nil
}

// portable are the packages that must compile for every system.
var portable = []string{"./apitype", "./client", "./internal/cli"}

func TestNoImportBreaksABan(t *testing.T) {
	for goos, patterns := range map[string][]string{"linux": {"./..."}, "darwin": portable, "windows": portable} {
		imports := load(t, goos, patterns...)
		for _, b := range bans {
			covered := 0
			for pkg := range imports {
				if matches(b.from, pkg) {
					covered++
				}
				if chain := imports.violation(pkg, b); chain != nil {
					t.Errorf("on %s: %s\n\tis banned: %s", goos, strings.Join(chain, " → "), b.reason)
				}
			}
			assert.True(t, covered > 0 || goos != "linux", "no package is under the ban on %s", b.from)
		}
	}
}

func TestABanFollowsImportsToTheirEnd(t *testing.T) {
	imports := graph{"a": {"b"}, "b": {"c/d"}, "c/d": nil}
	assert.Equal(t, []string{"a", "b", "c/d"}, imports.violation("a", ban{from: "a", to: "c/..."}))
	assert.Nil(t, imports.violation("a", ban{from: "a", to: "c/...", direct: true}))
	assert.Nil(t, imports.violation("a", ban{from: "a", to: "c/...", allowed: "c/d"}))
}

func TestTheClientAndTheCLICompileForOtherSystems(t *testing.T) {
	for _, goos := range []string{"darwin", "windows"} {
		out, err := goCommand(goos, append([]string{"build", "-trimpath"}, portable...)...).CombinedOutput()
		assert.NoError(t, err, "%s: %s", goos, out)
	}
}
