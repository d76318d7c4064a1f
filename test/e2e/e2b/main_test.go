//go:build e2b

// Package e2b runs E2B's own SDKs.
package e2b

import (
	"testing"

	. "github.com/hearth-sandbox/hearth/test/harness"
)

func TestMain(m *testing.M) { Main(m) }
