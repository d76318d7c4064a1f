// Package harness runs real hearth processes, Postgres and sandboxes for tests, the same way on both runtimes.
// Each suite that uses it has a network namespace of its own, so that go test can run suites side by side.
package harness

import (
	"cmp"
	"context"
	"flag"
	"fmt"
	"log"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

var (
	// Runtime is gvisor or firecracker.
	Runtime = cmp.Or(os.Getenv("HEARTH_TEST_RUNTIME"), "gvisor")
	// RepoDir is the root of the repository, or of the part of it that an emulated host has.
	RepoDir = findRepo()
	// BinDir has the programs under test.
	BinDir = filepath.Join(RepoDir, "bin")
	// WorkDir holds the suite's data folders and logs.
	WorkDir string
	// Shared is the suite's own node. A test that restarts it leaves it running with its usual flags.
	Shared *Node

	// No call is cancelled by a test's end, since clean-up makes calls too.
	ctx = context.Background()
)

// Main runs a suite whose tests use Shared.
func Main(m *testing.M) {
	runSuite(m, func() int {
		// A space in the path, and parents that only root can enter, are part of the test.
		Shared = NewNode("up", "shared node", "--pool-min=2", "--pool-max=2")
		code := 1
		if err := Shared.Launch(); err != nil {
			log.Print(err)
		} else {
			code = m.Run()
		}
		if err := Shared.TearDown(); err != nil {
			log.Print(err)
			code = 1
		}
		if code != 0 {
			fmt.Printf("--- the end of the shared node's log:\n%s\n", Tail(Shared.LogText(), 6000))
		}
		return code
	})
}

// MainWithoutNode runs a suite whose tests start their own nodes. programs are other builds of hearth that they run.
func MainWithoutNode(m *testing.M, programs ...string) { runSuite(m, m.Run, programs...) }

func runSuite(m *testing.M, run func() (code int), programs ...string) {
	flag.Parse()
	if flag.Lookup("test.list").Value.String() != "" {
		os.Exit(m.Run()) // a list needs no node
	}
	if os.Getenv(isolatedVariable) == "" {
		os.Exit(runIsolated(programs))
	}
	if err := prepare(); err != nil {
		log.Fatal(err)
	}
	code := run()
	_ = os.RemoveAll(WorkDir)
	os.Exit(code)
}

func findRepo() string {
	dir, _ := os.Getwd()
	for ; dir != filepath.Dir(dir); dir = filepath.Dir(dir) {
		if _, err := os.Stat(filepath.Join(dir, "go.mod")); err == nil {
			break
		}
	}
	return dir
}

func prepare() (err error) {
	forgetOwnNode()
	// Without these a client of a Bucket would go on to look for the machine's own credentials.
	for _, name := range []string{"AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"} {
		_ = os.Setenv(name, "only-for-the-tests-bucket")
	}
	measureSpeed()
	WorkDir, err = os.MkdirTemp("/var/tmp", "hearth-e2e") // on a disk, which /tmp may not be
	if err != nil {
		return err
	}
	return startInternet()
}

// forgetOwnNode removes the variables that would point the tests at a developer's own node.
func forgetOwnNode() {
	for _, variable := range os.Environ() {
		name, _, _ := strings.Cut(variable, "=")
		if name == "HEARTH_CACHE_DIR" || name == "HEARTH_RUNSC" {
			continue
		}
		if strings.HasPrefix(name, "HEARTH_") || strings.HasPrefix(name, "E2B_") || name == "DOCKER_HOST" {
			_ = os.Unsetenv(name)
		}
	}
}
