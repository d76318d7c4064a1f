// Package network tests what a sandbox can reach, and the credentials that the gateway adds.
package network

import (
	"context"
	"testing"

	. "github.com/hearth-sandbox/hearth/test/harness"
)

var ctx = context.Background()

func TestMain(m *testing.M) { Main(m) }
