package layout

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// A test that was renamed would otherwise leave `make test-firecracker-short` without a word.
func TestTheShortSetNamesTestsThatExist(t *testing.T) {
	var sources strings.Builder
	paths, err := filepath.Glob("../e2e/*/*_test.go")
	require.NoError(t, err)
	for _, path := range paths {
		source, err := os.ReadFile(path)
		require.NoError(t, err)
		sources.Write(source)
	}
	short, err := os.ReadFile("../firecracker/short.txt")
	require.NoError(t, err)
	require.NotEmpty(t, short)
	for name := range strings.FieldsSeq(string(short)) {
		assert.True(t, strings.Contains(sources.String(), "\nfunc "+name+"("), "no suite has %s", name)
	}
}
