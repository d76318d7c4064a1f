package main

import (
	"context"
	"fmt"

	"github.com/google/subcommands"
	specs "github.com/opencontainers/runtime-spec/specs-go"
	"gvisor.dev/gvisor/runsc/cmd/util"
	"gvisor.dev/gvisor/runsc/config"
	"gvisor.dev/gvisor/runsc/flag"
)

// command is a util.SubCommand that has no flags.
type command struct {
	name, synopsis string
	// arguments names them, for the help.
	arguments []string
	run       func(conf *config.Config, args []string) error
}

func (c *command) Name() string         { return c.name }
func (c *command) Synopsis() string     { return c.synopsis }
func (c *command) Usage() string        { return fmt.Sprintln(c.name, c.arguments) }
func (*command) SetFlags(*flag.FlagSet) {}

func (*command) FetchSpec(*config.Config, *flag.FlagSet) (string, *specs.Spec, error) {
	return "", nil, nil
}

func (c *command) Execute(_ context.Context, flags *flag.FlagSet, args ...any) subcommands.ExitStatus {
	if flags.NArg() != len(c.arguments) {
		flags.Usage()
		return subcommands.ExitUsageError
	}
	if err := c.run(args[0].(*config.Config), flags.Args()); err != nil {
		return util.Errorf("%v", err)
	}
	return subcommands.ExitSuccess
}
