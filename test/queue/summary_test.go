// Package queue tests the scripts that share the end-to-end suite between hosts.
package queue

import (
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const (
	passA = "=== RUN   TestA\n=== RUN   TestA/part\n--- PASS: TestA (1.00s)\n    --- PASS: TestA/part (1.00s)\n"
	skipB = "=== RUN   TestB\n    b_test.go:7: NOT RUN: it needs Go\n--- SKIP: TestB (0.00s)\n"
	failB = "=== RUN   TestB\n--- FAIL: TestB (2.00s)\n"
	passB = "=== RUN   TestB\n--- PASS: TestB (2.00s)\n"
	clean = "runner: the tests exited with 0\n"
)

func TestSummaryFailsUnlessEveryTestRan(t *testing.T) {
	for name, c := range map[string]struct {
		console, mention, lastLine string
		code                       int
	}{
		"skipped":       {passA + skipB + clean, "TestB: it needs Go", "1 passed, 0 failed, 1 skipped", 0},
		"failed":        {passA + failB, "Failed:\n  TestB", "1 passed, 1 failed, 0 skipped", 1},
		"failed once":   {passA + failB + passB, "Failed:\n  TestB", "1 passed, 1 failed, 0 skipped", 1},
		"cut off":       {passA + "=== RUN   TestB\n", "Cut off:\n  TestB", "1 passed, 1 failed, 0 skipped", 1},
		"never started": {passA + clean, "Never started:\n  TestB", "1 passed, 1 failed, 0 skipped", 1},
		"unclean end":   {passA + passB, "did not end cleanly", "2 passed, 1 failed, 0 skipped", 1},
	} {
		t.Run(name, func(t *testing.T) {
			expected := t.TempDir() + "/expected"
			require.NoError(t, os.WriteFile(expected, []byte("TestA\nTestB\n"), 0o600))
			cmd := exec.Command("awk", "-v", "hosts=1", "-f", "summary.awk", expected, "-")
			cmd.Stdin = strings.NewReader(c.console)
			out, _ := cmd.CombinedOutput()
			assert.Equal(t, c.code, cmd.ProcessState.ExitCode())
			assert.Contains(t, string(out), c.mention)
			assert.True(t, strings.HasSuffix(string(out), "\n"+c.lastLine+"\n"), "%s", out)
		})
	}
}
