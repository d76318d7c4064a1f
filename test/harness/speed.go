package harness

import (
	"math/rand/v2"
	"os"
	"slices"
	"testing"
	"time"
)

var (
	// Emulated is a host some twenty times slower, where counts and sizes are smaller.
	Emulated = os.Getenv("HEARTH_TEST_EMULATED") != "" && Runtime == "firecracker"
	// Slowdown is how many times slower this machine is than the one that the deadlines were written for.
	Slowdown = 1.0
	// Patience is how long to wait for something that must happen.
	Patience time.Duration
	// runSlow asks an emulated host for the tests that take many minutes there.
	runSlow = os.Getenv("HEARTH_TEST_SLOW") != ""
)

// Scaled chooses a count, a size or a pause. A deadline must be stretched too.
func Scaled[T any](normal, underEmulation T) T {
	if Emulated {
		return underEmulation
	}
	return normal
}

// Stretched lengthens a deadline on a slow or busy machine.
func Stretched(d time.Duration) time.Duration {
	return time.Duration(float64(d) * Slowdown).Round(time.Millisecond)
}

// Deadline is a time limit that suits this machine.
func Deadline(normal, underEmulation time.Duration) time.Duration {
	return Stretched(Scaled(normal, underEmulation))
}

// measureSpeed times a fixed piece of work by the wall clock, so that a busy machine counts as a slow one.
func measureSpeed() {
	// The cap keeps one stall during the measurement from hiding a hang for hours.
	const maxSlowdown = 8
	reference := Scaled(40*time.Millisecond, 400*time.Millisecond)
	start := time.Now()
	slices.Sort(rand.New(rand.NewPCG(1, 1)).Perm(400_000))
	Slowdown = min(max(1, float64(time.Since(start))/float64(reference)), maxSlowdown)
	Patience = Deadline(time.Minute, 5*time.Minute)
}

// Slow marks a test that takes many minutes in the emulated host.
func Slow(t *testing.T) {
	if Emulated && !runSlow {
		t.Skip("NOT RUN: this takes many minutes under emulation; set HEARTH_TEST_SLOW to run it")
	}
}
