package sandboxes

import (
	"testing"

	"github.com/stretchr/testify/assert"

	. "github.com/hearth-sandbox/hearth/test/harness"
)

func TestACommandFindsThatNobodyReadsItsOutput(t *testing.T) {
	b := NewBox(t)
	for _, script := range append(EndlessWriters, "(yes x >&2); touch went-on") {
		assert.Equal(t, 141, ReadFirstLine(t, Shared.CLI("exec", b.ID, "--", "bash", "-c", script)))
		Eventually(t, script+" goes on", func() bool { return b.Sh("rm -fv went-on") != "" })
	}
	assert.Equal(t, 141, ReadFirstLine(t, Shared.CLI("exec", "-t", b.ID, "--", "yes", "x")))
	Eventually(t, "the terminal is hung up", func() bool { return b.Sh("pgrep -x yes || true") == "" })
	assert.Equal(t, 141, ReadFirstLine(t, Shared.CLI("run", "--", "yes", "x")))
}
