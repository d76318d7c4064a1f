//go:build clients

// Package clients tests both SDKs, their adapters, MCP and SSH.
package clients

import (
	"context"
	"testing"

	. "github.com/hearth-sandbox/hearth/test/harness"
)

var ctx = context.Background()

func TestMain(m *testing.M) { Main(m) }
