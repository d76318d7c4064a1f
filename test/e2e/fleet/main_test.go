//go:build fleet

// Package fleet runs several API nodes and hosts under faults, and checks the deployments.
package fleet

import (
	"context"
	"testing"

	. "github.com/hearth-sandbox/hearth/test/harness"
)

var ctx = context.Background()

func TestMain(m *testing.M) { MainWithoutNode(m) }
