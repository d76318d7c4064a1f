package cli

import "github.com/spf13/cobra"

func templateCommand() *cobra.Command { return group("template", "Build and manage templates") }
