//go:build compat

// Package compat checks that what was released still works with today's code. See docs/compatibility.md.
package compat

import (
	"context"
	"log"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	. "github.com/hearth-sandbox/hearth/test/harness"
)

var (
	today    = version{name: "today", source: RepoDir}
	releases []version

	ctx = context.Background()
)

// version is one build of Hearth.
type version struct {
	name string
	// source is the root of its module.
	source string
}

func (v version) program(name string) string { return filepath.Join(v.source, "bin", name) }

// isFirst is for what the first release lacks: pulled images, webhooks, history, joined hosts, and snapshots that
// are incremental or have only a disk.
func (v version) isFirst() bool { return v.name == "da5636d" }

func TestMain(m *testing.M) {
	sources, _ := filepath.Glob(filepath.Join(BinDir, "releases", "*"))
	if len(sources) == 0 {
		log.Fatalf("there is no release in %s/releases; run these tests with `make test-compat`", BinDir)
	}
	var programs []string
	for _, source := range sources {
		release := version{name: filepath.Base(source), source: source}
		releases = append(releases, release)
		programs = append(programs, release.program("hearth"))
	}
	MainWithoutNode(m, programs...)
}

func forEachRelease(t *testing.T, test func(t *testing.T, release version)) {
	for _, release := range releases {
		t.Run(release.name, func(t *testing.T) { test(t, release) })
	}
}

// parallel lets a test run beside others, which an emulated host has no room for.
func parallel(t *testing.T) {
	if !Emulated {
		t.Parallel()
	}
}

// step runs a subtest that the rest of the test depends on.
func step(t *testing.T, name string, test func(t *testing.T)) {
	if !t.Run(name, test) {
		t.FailNow()
	}
}

// output runs a command that must succeed, and returns its standard output without surrounding space.
func output(t *testing.T, cmd *exec.Cmd) string {
	t.Helper()
	var stderr strings.Builder
	cmd.Stderr = &stderr
	stdout, err := cmd.Output()
	require.NoError(t, err, "%s\n%s%s", cmd, stdout, &stderr)
	return strings.TrimSpace(string(stdout))
}
