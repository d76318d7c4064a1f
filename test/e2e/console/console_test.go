//go:build console

package console

import (
	"flag"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"syscall"
	"testing"
	"time"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/stretchr/testify/require"

	. "github.com/hearth-sandbox/hearth/test/harness"
)

var consoleFilter = flag.String("test.console", "", "run only the browser's tests whose titles match")

// cloneSuspended makes rows like that of the one suspended sandbox with the metadata batch=many.
const cloneSuspended = `
	INSERT INTO sandboxes (id, tenant, state, host, ticket, runtime, source, template, build, vcpus, memory_mib,
		disk_mib, snapshot, env, metadata, on_timeout, options, request_hash, timeout, expires_at, released_at)
	SELECT translate(lpad(n::text, 20, 'x'), '0189', 'abcd'), tenant, state, host, ticket, runtime, source, template,
		build, vcpus, memory_mib, disk_mib, snapshot, env, jsonb_build_object('batch', 'clone', 'n', n::text),
		on_timeout, options, '', timeout, expires_at, released_at
	FROM sandboxes, generate_series(1, %d) n
	WHERE metadata @> '{"batch": "many"}' AND deleted_at IS NULL ORDER BY n`

// serveControls lets the browser's tests do what the API cannot.
func serveControls(t *testing.T) string {
	withBucket := []string{"--object-store", StartBucket(t).URL, "--object-store-region", BucketRegion}
	controls := map[string]func(){
		"/start-with-bucket": func() { require.NoError(t, Shared.Launch(withBucket...)) },
		"/stop":              func() { Shared.Stop(t, syscall.SIGTERM) },
		"/start":             func() { require.NoError(t, Shared.Launch()) },
		"/clone?count=109":   func() { Shared.SQL(t, fmt.Sprintf(cloneSuspended, 109)) },
		"/clone?count=10000": func() { Shared.SQL(t, fmt.Sprintf(cloneSuspended, 10000)) },
		"/remove-clones":     func() { Shared.SQL(t, `DELETE FROM sandboxes WHERE metadata @> '{"batch": "clone"}'`) },
	}
	server := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		controls[r.RequestURI]()
	}))
	t.Cleanup(server.Close)
	return server.URL
}

func TestConsoleOfANode(t *testing.T) {
	StartOrigin(t, OtherIP, OriginCA, func(w http.ResponseWriter, r *http.Request) {
		if r.Method == http.MethodPost {
			w.WriteHeader(http.StatusTeapot)
		}
		fmt.Fprint(w, "from the origin")
	})
	Resolver.Set("*.console.test", "A", OtherIP)
	runSpecs(t, Shared, "node",
		"CONTROLS="+serveControls(t),
		"IMAGE="+StartRegistry(t).Push(t, "console", Image(t, v1.Config{}, Busybox(t))),
	)
}

// The browser's tests run the provider, so the API node has started while that was down.
func TestConsoleOfAFleet(t *testing.T) {
	issuer := "http://" + FreeAddress()
	fleet := StartJoinedFleet(t, Shared)
	fleet.Join()
	fleet.Join()
	withSignIn := fleet.AddAPINode(
		"--oidc-issuer", issuer, "--oidc-client-id=hearth", "--oidc-client-secret=the-secret",
		"--oidc-group=engineers=member@acme", "--oidc-group=leads=admin@acme", "--oidc-group=auditors=viewer@bank",
	)
	runSpecs(t, withSignIn, "fleet", "ISSUER="+issuer, "OTHER_NODE="+fleet.API.URL)
}

// runSpecs runs one of the projects in playwright.config.cjs against a node.
func runSpecs(t *testing.T, n *Node, project string, env ...string) {
	cmd := exec.Command(BinDir+"/browser/node_modules/.bin/playwright", "test", "--project", project)
	if *consoleFilter != "" {
		cmd.Args = append(cmd.Args, "--grep", *consoleFilter, "--pass-with-no-tests")
	}
	cmd.Dir = RepoDir + "/test/console"
	cmd.Env = []string{
		"PATH=" + BinDir + ":" + BinDir + "/browser/bin:" + os.Getenv("PATH"),
		"HOME=" + t.TempDir(),
		"NODE_PATH=" + BinDir + "/browser/node_modules",
		"HEARTH_URL=" + n.URL,
		"HEARTH_API_KEY=" + n.APIKey,
		"OUTPUT=" + BinDir + "/console-test",
		fmt.Sprint("PATIENCE_MS=", min(Patience, 90*time.Second).Milliseconds()),
	}
	cmd.Env = append(cmd.Env, env...)
	cmd.Stdout, cmd.Stderr = t.Output(), t.Output()
	require.NoError(t, cmd.Run())
}
