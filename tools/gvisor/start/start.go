// Package start makes the start of a gVisor process cheaper.
package start

import (
	"fmt"
	"os"
	"runtime"
	"runtime/debug"
	"sync/atomic"
	"time"
	_ "unsafe" // for go:linkname

	_ "gvisor.dev/gvisor/pkg/state"
)

const (
	// startPercent puts the first collection off until the heap has 32 MiB, which an ordinary start never reaches.
	startPercent = 800
	usualPercent = 100
	// settled is when a process that is still there gives the garbage of its start back.
	settled = 1700 * time.Millisecond
)

// PutOffCollection lasts until the first collection, so a large restore needs no more memory than it did.
func PutOffCollection() {
	debug.SetGCPercent(startPercent)
	runtime.AddCleanup(new([64]byte), func(percent int) { debug.SetGCPercent(percent) }, usualPercent)
	time.AfterFunc(settled, debug.FreeOSMemory)
}

// Fingerprint walks every type that a checkpoint can hold, unless SetFingerprint has been called.
//
//go:linkname Fingerprint gvisor.dev/gvisor/pkg/state.schemaFingerprint
func Fingerprint() uint64

//go:linkname cachedFingerprint gvisor.dev/gvisor/pkg/state.fingerprint
var cachedFingerprint atomic.Uint64

// SetFingerprint takes what Fingerprint gave when the program was built.
func SetFingerprint(fingerprint uint64) { cachedFingerprint.Store(fingerprint) }

// CheckIfAsked ends the program with the result of check, if its one argument is check-precomputed.
func CheckIfAsked(check func() error) {
	if len(os.Args) != 2 || os.Args[1] != "check-precomputed" {
		return
	}
	if err := check(); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
	os.Exit(0)
}
