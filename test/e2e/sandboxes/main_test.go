// Package sandboxes tests commands, files, ports and the CLI.
package sandboxes

import (
	"context"
	"testing"

	. "github.com/hearth-sandbox/hearth/test/harness"
)

var ctx = context.Background()

func TestMain(m *testing.M) { Main(m) }
