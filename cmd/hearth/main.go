// Command hearth is the server and its command-line client.
package main

import (
	"os"

	"github.com/spf13/cobra"

	"github.com/hearth-sandbox/hearth/internal/cli"
	"github.com/hearth-sandbox/hearth/internal/host/lazyfs"
)

func main() { os.Exit(cli.Execute(rootCommand())) }

func rootCommand() *cobra.Command {
	root := cli.Root()
	host := serveCommand("host", "Run a host of a fleet, or manage one", false, true)
	host.AddCommand(cli.HostCommands()...)
	root.AddCommand(
		serveCommand("up", "Run the API, a host and a private Postgres on this machine", true, true),
		serveCommand("api", "Run an API node of a fleet", true, false),
		host, downCommand(), backupCommand(), restoreCommand(),
		doctorCommand(), benchCommand(), prefetchCommand(), loadingCommand(),
	)
	return root
}

// loadingCommand is started by a host's daemon.
func loadingCommand() *cobra.Command {
	return &cobra.Command{
		Use: lazyfs.Command + " DIR", Hidden: true, Args: cobra.ExactArgs(1),
		RunE: func(_ *cobra.Command, args []string) error { return lazyfs.Serve(args[0]) },
	}
}
