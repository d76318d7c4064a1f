//go:build bench

package bench

import (
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/hearth-sandbox/hearth/bench"
	. "github.com/hearth-sandbox/hearth/test/harness"
)

// startBenchNode starts a program with default sizes, no pools and no race detector.
func startBenchNode(t *testing.T, name, program string) *Node {
	n := NewNode("up", name, "--pool-min=0", "--pool-max=0", "--default-memory-mib=512")
	n.Program = filepath.Join(BinDir, program)
	n.StartFor(t)
	return n
}

func startNewestRelease(t *testing.T) *Node {
	listed := strings.Fields(string(Must(os.ReadFile(RepoDir + "/test/compat/releases"))(t)))
	return startBenchNode(t, "release", filepath.Join("releases", listed[len(listed)-1][:7], "bin", "hearth"))
}

// judge fails the benchmark if it has missed a target.
func judge(t *testing.T, target bench.Target) {
	t.Helper()
	t.Log(target)
	if !target.Met {
		t.Fail()
	}
}

// storedMiB is the disk that those of a node's folders take.
func storedMiB(n *Node, folders ...string) float64 {
	var blocks int64
	for _, folder := range folders {
		_ = filepath.Walk(filepath.Join(n.Dir, folder), func(_ string, info fs.FileInfo, err error) error {
			if err == nil {
				blocks += info.Sys().(*syscall.Stat_t).Blocks
			}
			return nil
		})
	}
	return float64(blocks) / 2048
}

func milliseconds(fn func()) float64 {
	start := time.Now()
	fn()
	return float64(time.Since(start).Microseconds()) / 1000
}

func median(samples []float64) float64 { return slices.Sorted(slices.Values(samples))[len(samples)/2] }
