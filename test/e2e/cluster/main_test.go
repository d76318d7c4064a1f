// Package cluster tests restarts, failovers, and nodes that work together.
package cluster

import (
	"context"
	"testing"

	. "github.com/hearth-sandbox/hearth/test/harness"
)

var ctx = context.Background()

func TestMain(m *testing.M) { Main(m) }
