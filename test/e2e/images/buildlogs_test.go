package images

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/hearth-sandbox/hearth/client"
	. "github.com/hearth-sandbox/hearth/test/harness"
)

func TestAFailedBuildsLogHasItsStartAndItsEnd(t *testing.T) {
	failure := func(script string) string {
		return failure(t, Shared, client.BuildRequest{Dockerfile: "FROM base\nRUN " + script + "; ls /no/such 2>&1"})
	}
	const end = "\nls: cannot access '/no/such': No such file or directory\n"
	for script, parts := range map[string][]string{
		"seq 18000": {"\n1\n2\n", "\n17000\n", "\n18000" + end},
		"seq 50000": {"\n1\n2\n", "\nLines left out here: 28003.\n48002\n", "\n50000" + end},
	} {
		log := failure(script)
		for _, part := range parts {
			assert.True(t, strings.Contains(log, part), "%s: %q is not in %s", script, part, Tail(log, 200))
		}
	}
}
