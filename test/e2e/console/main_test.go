//go:build console

// Package console drives the console in a browser.
package console

import (
	"testing"

	. "github.com/hearth-sandbox/hearth/test/harness"
)

func TestMain(m *testing.M) {
	BuiltIns = []string{"browser"}
	Main(m)
}
