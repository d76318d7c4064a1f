// Package tenants tests keys, roles, quotas and usage.
package tenants

import (
	"context"
	"testing"

	. "github.com/hearth-sandbox/hearth/test/harness"
)

var ctx = context.Background()

func TestMain(m *testing.M) { Main(m) }
