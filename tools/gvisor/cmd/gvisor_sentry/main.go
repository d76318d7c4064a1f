// Command gvisor_sentry is gVisor's sentry, with the work that is the same at every start done by cmd/precompute.
package main

import (
	"errors"
	"fmt"

	"gvisor.dev/gvisor/runsc/boot/filter"
	"gvisor.dev/gvisor/runsc/cli/sentrycli"
	"gvisor.dev/gvisor/runsc/gvisorbinaries"

	"github.com/hearth-sandbox/hearth/tools/gvisor/filters"
	"github.com/hearth-sandbox/hearth/tools/gvisor/start"
)

func main() {
	start.PutOffCollection()
	start.SlowMonitor()
	filter.Lookup = precompiledFilter
	start.CheckIfAsked(check)
	start.SetFingerprint(fingerprint)
	alwaysWriteWithASystemCall()
	sentrycli.Main(&gvisorbinaries.GvisorSentry)
}

func check() error {
	if actual := start.Fingerprint(); actual != fingerprint {
		return fmt.Errorf("the types have the fingerprint %#x, and not %#x", actual, uint64(fingerprint))
	}
	return errors.Join(checkThreshold(), filters.Check(filters.OfSentry(), filter.GetPrecompiled))
}
