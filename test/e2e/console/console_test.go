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

// cloneSuspended makes 10,000 rows like that of the one suspended sandbox with the metadata batch=many.
const cloneSuspended = `
	INSERT INTO sandboxes (id, tenant, state, host, ticket, runtime, source, template, build, vcpus, memory_mib,
		disk_mib, snapshot, env, metadata, on_timeout, options, request_hash, timeout, expires_at, released_at)
	SELECT translate(lpad(n::text, 20, 'x'), '0189', 'abcd'), tenant, state, host, ticket, runtime, source, template,
		build, vcpus, memory_mib, disk_mib, snapshot, env, jsonb_build_object('batch', 'clone', 'n', n::text),
		on_timeout, options, '', timeout, expires_at, released_at
	FROM sandboxes, generate_series(1, 10000) n WHERE metadata @> '{"batch": "many"}' ORDER BY n`

// serveControls lets the browser's tests do what the API cannot.
func serveControls(t *testing.T) string {
	withBucket := []string{"--object-store", StartBucket(t).URL, "--object-store-region", BucketRegion}
	controls := map[string]func(){
		"/start-with-bucket": func() { require.NoError(t, Shared.Launch(withBucket...)) },
		"/stop":              func() { Shared.Stop(t, syscall.SIGTERM) },
		"/start":             func() { require.NoError(t, Shared.Launch()) },
		"/clone":             func() { Shared.SQL(t, cloneSuspended) },
		"/remove-clones":     func() { Shared.SQL(t, `DELETE FROM sandboxes WHERE metadata @> '{"batch": "clone"}'`) },
	}
	server := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		controls[r.URL.Path]()
	}))
	t.Cleanup(server.Close)
	return server.URL
}

func TestConsole(t *testing.T) {
	StartOrigin(t, OtherIP, OriginCA, func(w http.ResponseWriter, r *http.Request) {
		if r.Method == http.MethodPost {
			w.WriteHeader(http.StatusTeapot)
		}
		fmt.Fprint(w, "from the origin")
	})
	Resolver.Set("*.console.test", "A", OtherIP)
	cmd := exec.Command("bash", "-ec", Shared.RunCLI(t, "env")+`exec playwright test --grep "$FILTER"`)
	cmd.Dir = RepoDir + "/test/console"
	cmd.Env = []string{
		"PATH=" + BinDir + ":" + BinDir + "/browser/bin:" + BinDir + "/browser/node_modules/.bin:" + os.Getenv("PATH"),
		"HOME=" + t.TempDir(),
		"NODE_PATH=" + BinDir + "/browser/node_modules",
		"FILTER=" + *consoleFilter,
		"OUTPUT=" + BinDir + "/console-test",
		"CONTROLS=" + serveControls(t),
		"IMAGE=" + StartRegistry(t).Push(t, "console", Image(t, v1.Config{}, Busybox(t))),
		fmt.Sprint("PATIENCE_MS=", min(Patience, 90*time.Second).Milliseconds()),
	}
	cmd.Stdout, cmd.Stderr = t.Output(), t.Output()
	require.NoError(t, cmd.Run())
}
