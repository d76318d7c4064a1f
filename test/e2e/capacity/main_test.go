// Package capacity tests pools, the limits of a sandbox, and hosts that are full.
package capacity

import (
	"context"
	"testing"

	. "github.com/hearth-sandbox/hearth/test/harness"
)

var ctx = context.Background()

func TestMain(m *testing.M) { Main(m) }
