// Package snapshots tests suspends, snapshots, forks, rollbacks and timeouts.
package snapshots

import (
	"context"
	"testing"

	. "github.com/hearth-sandbox/hearth/test/harness"
)

var ctx = context.Background()

func TestMain(m *testing.M) { Main(m) }
