// Command runsc is gVisor's runsc, whose gofer has its seccomp filters from cmd/precompute.
package main

import (
	"gvisor.dev/gvisor/runsc/cli/maincli"
	_ "gvisor.dev/gvisor/runsc/coretagprime"
	"gvisor.dev/gvisor/runsc/gofer/fs/filter"

	"github.com/hearth-sandbox/hearth/tools/gvisor/filters"
	"github.com/hearth-sandbox/hearth/tools/gvisor/start"
)

func main() {
	start.PutOffCollection()
	filter.Lookup = precompiledFilter
	start.CheckIfAsked(func() error { return filters.Check(filters.OfGofer(), filter.GetPrecompiled) })
	maincli.Main()
}
