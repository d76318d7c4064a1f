//go:build bench

// Package bench has the benchmarks that need a registry, a second release or a loaded host.
package bench

import (
	"context"
	"testing"

	. "github.com/hearth-sandbox/hearth/test/harness"
)

var ctx = context.Background()

func TestMain(m *testing.M) {
	BuiltIns = append(BuiltIns, "browser")
	MainWithoutNode(m)
}
