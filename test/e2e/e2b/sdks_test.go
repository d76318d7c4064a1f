//go:build e2b

package e2b

import (
	"fmt"
	"io"
	"log"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-containerregistry/pkg/registry"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	. "github.com/hearth-sandbox/hearth/test/harness"
)

// withSDKs sets up what the SDK suites expect, and returns a way to run a script with `hearth env` as its only
// configuration.
func withSDKs(t *testing.T) func(script string) string {
	PutToken(t)
	images := registry.New(registry.Logger(log.New(io.Discard, "", 0)))
	StartOrigin(t, OtherIP, OriginCA, nil)
	StartOrigin(t, CDNIP, OriginCA, func(w http.ResponseWriter, r *http.Request) {
		if strings.HasPrefix(r.URL.Path, "/v2") {
			images.ServeHTTP(w, r)
		} else {
			EchoAuthorization(w, r)
		}
	})
	img := Image(t, v1.Config{}, append(Busybox(t), TarFile("bin/bash", "#!/bin/sh\nexec /bin/sh \"$@\"\n", 0o755)))
	PushImage(t, CDNIP+":80/busybox:1", img)
	return func(script string) string {
		cmd := exec.Command("bash", "-ec", Shared.RunCLI(t, "env")+script)
		cmd.Dir = filepath.Join(RepoDir, "test/e2b")
		cmd.Env = []string{
			"PATH=" + BinDir + "/sdks/bin:" + os.Getenv("PATH"),
			"HOME=" + os.Getenv("HOME"),
			"SDKS=" + BinDir + "/sdks",
			"PYTHONDONTWRITEBYTECODE=1",
			// Every HTTP client that Python makes parses its roots, and the usual bundle has over a hundred.
			"SSL_CERT_FILE=" + OriginsFile(),
			"E2E_EMULATED=" + Scaled("", "1"),
			fmt.Sprint("E2E_SLOWDOWN=", Slowdown),
			"E2B_MAX_CONNECTIONS=2000",
			"GOFLAGS=-buildvcs=false -trimpath",
			"GOTOOLCHAIN=" + os.Getenv("GOTOOLCHAIN"),
			"CGO_ENABLED=0",
		}
		out, err := cmd.CombinedOutput()
		require.NoError(t, err, "%s", out)
		t.Log(Tail(string(out), 1000))
		return string(out)
	}
}

const pytest = " python3 -m pytest -q -p no:cacheprovider --tb=short --durations=10 -x "

func TestSDKOldPython(t *testing.T) {
	script := "PYTHONPATH=$SDKS/old" + pytest
	if testing.Short() {
		script += "-k 'not async and (results_and_failures or folders_and_links)'"
	}
	withSDKs(t)(script)
}

func TestSDKNewPython(t *testing.T) {
	Slow(t)
	withSDKs(t)("PYTHONPATH=$SDKS/new" + pytest)
}

func TestSDKInterpreter(t *testing.T) {
	Slow(t)
	withSDKs(t)("PYTHONPATH=$SDKS/new" + pytest + "interpreter.py")
}

const runJS = "(cd $SDKS; node --input-type=module) < "

func TestSDKJavaScript(t *testing.T) {
	Slow(t)
	withSDKs(t)(runJS + "sdk.test.js")
}

func TestSDKExamples(t *testing.T) {
	if Emulated {
		t.Skip("NOT RUN: the emulated host has neither Go nor curl")
	}
	run := withSDKs(t)
	for _, example := range []string{
		runJS + RepoDir + "/examples/e2b_js.mjs",
		"PYTHONPATH=$SDKS/new python3 ../../examples/e2b_python.py",
		"sh ../../examples/curl.sh",
		"go run ../../examples/go",
		"go run ../../examples/go-rollback",
	} {
		assert.Equal(t, "42\n", run(example))
	}
}
