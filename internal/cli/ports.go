package cli

import "github.com/spf13/cobra"

func portForwardCommand() *cobra.Command {
	return group("port-forward", "Forward local ports to a sandbox")
}
