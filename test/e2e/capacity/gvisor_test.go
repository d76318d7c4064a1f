//go:build !firecracker

package capacity

import (
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	. "github.com/hearth-sandbox/hearth/test/harness"
)

func TestGVisorsPrecompiledFiltersAreThoseThatItWouldCompile(t *testing.T) {
	runsc := Must(filepath.EvalSymlinks(BinDir + "/runsc"))(t)
	for _, program := range []string{runsc, filepath.Dir(runsc) + "/gvisor-bin/gvisor_sentry"} {
		said, err := exec.Command(program, "check-precomputed").CombinedOutput()
		require.NoError(t, err, "%s", said)
		assert.Equal(t, 4, strings.Count(string(said), "instructions are equal"), "%s", said)
	}
}
