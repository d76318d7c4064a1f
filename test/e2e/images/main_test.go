// Package images tests pulled images, Dockerfiles and templates.
package images

import (
	"context"
	"testing"

	. "github.com/hearth-sandbox/hearth/test/harness"
)

var ctx = context.Background()

func TestMain(m *testing.M) { Main(m) }
