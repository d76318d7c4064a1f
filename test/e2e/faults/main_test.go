// Package faults does random work while it injects faults, and checks the outcome against a model.
package faults

import (
	"context"
	"testing"

	. "github.com/hearth-sandbox/hearth/test/harness"
)

var ctx = context.Background()

func TestMain(m *testing.M) { MainWithoutNode(m) }
