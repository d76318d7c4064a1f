package main

import (
	"errors"
	_ "unsafe" // for go:linkname

	_ "gvisor.dev/gvisor/pkg/sentry/fsimpl/tmpfs"
)

// hostWriteThreshold is the size below which gVisor writes to a sandbox's disk through a mapping. That saves a system
// call, which is costly only on its KVM platform. On systrap the page faults cost several times more.
//
//go:linkname hostWriteThreshold gvisor.dev/gvisor/pkg/sentry/fsimpl/tmpfs.hostWriteThreshold
var hostWriteThreshold uint64

func alwaysWriteWithASystemCall() { hostWriteThreshold = 1 }

// checkThreshold is needed because a linkname to a variable that has gone still compiles.
func checkThreshold() error {
	if hostWriteThreshold == 0 {
		return errors.New("this gVisor has no tmpfs.hostWriteThreshold")
	}
	return nil
}
