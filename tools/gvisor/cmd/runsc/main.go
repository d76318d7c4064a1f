// Command runsc is gVisor's runsc with two more commands. Its gofer has its seccomp filters from cmd/precompute.
package main

import (
	_ "unsafe" // for go:linkname

	"github.com/google/subcommands"
	"gvisor.dev/gvisor/runsc/cli"
	_ "gvisor.dev/gvisor/runsc/cli/maincli"
	"gvisor.dev/gvisor/runsc/cmd/util"
	_ "gvisor.dev/gvisor/runsc/coretagprime"
	"gvisor.dev/gvisor/runsc/gofer/fs/filter"

	"github.com/hearth-sandbox/hearth/tools/gvisor/filters"
	"github.com/hearth-sandbox/hearth/tools/gvisor/start"
)

//go:linkname stockCommands gvisor.dev/gvisor/runsc/cli/maincli.commands
func stockCommands() (groups map[util.SubCommand]string, helpTopics []subcommands.Command)

func main() {
	start.PutOffCollection()
	start.SlowMonitor()
	filter.Lookup = precompiledFilter
	start.CheckIfAsked(func() error { return filters.Check(filters.OfGofer(), filter.GetPrecompiled) })
	groups, helpTopics := stockCommands()
	groups[prestart] = "Hearth"
	groups[mountFolder] = "Hearth"
	cli.Run(nil, groups, helpTopics)
}
