// Package cli is the client side of the hearth command.
package cli

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/hearth-sandbox/hearth/apitype"
	"github.com/hearth-sandbox/hearth/client"
	"github.com/hearth-sandbox/hearth/internal/node/datadir"
)

// ServerGroup is the heading for commands that act on this machine.
const ServerGroup = "server"

const clientGroup = "client"

// Root returns the command with all client subcommands, to which the caller adds the server's.
func Root() *cobra.Command { return newRoot(&cobra.Group{ID: ServerGroup, Title: "Server:"}) }

// ClientRoot returns the whole command of a program that has no server in it.
func ClientRoot() *cobra.Command {
	root := newRoot()
	host := group("host", "Manage a fleet's hosts", HostCommands()...)
	host.GroupID = clientGroup
	root.AddCommand(host)
	return root
}

func newRoot(groups ...*cobra.Group) *cobra.Command {
	root := &cobra.Command{
		Use: "hearth", Short: "Linux sandboxes for AI agents, ready in milliseconds",
		Long: "Linux sandboxes for AI agents, ready in milliseconds.\n\n" +
			"Every flag is also a variable: --data-dir is HEARTH_DATA_DIR.",
		SilenceUsage: true, SilenceErrors: true,
		PersistentPreRunE: func(cmd *cobra.Command, _ []string) error { return applyEnvironment(cmd.Flags()) },
	}
	root.PersistentFlags().String("data-dir", "/var/lib/hearth", "the node's data folder")
	root.PersistentFlags().String("url", "", "the API's URL (default: from hearth login, or --data-dir)")
	root.PersistentFlags().String("api-key", "", "an API key (default: from hearth login, or --data-dir)")
	root.PersistentFlags().String("tenant", "", "act as this tenant, which must be the key's or below it")
	root.AddGroup(append(groups, &cobra.Group{ID: clientGroup, Title: "Client:"})...)
	for _, cmd := range slices.Concat([]*cobra.Command{
		envCommand(), runCommand(), createCommand(), execCommand(), shellCommand(), copyCommand(), diffCommand(),
		listCommand(), composeCommand(),
		removeCommand(), egressCommand(), secretCommand(), poolCommand(), hostsCommand(), templateCommand(),
		imageCommand(), registryCommand(), portForwardCommand(), versionCommand(), loginCommand(), logoutCommand(),
		logsCommand(), statsCommand(), previewCommand(), webhookCommand(), mcpCommand(), sshCommand(),
		consoleCommand(), overviewCommand(), whoamiCommand(), kitCommand(), browserCommand(), screenCommand(),
	}, lifecycleCommands(), tenantCommands()) {
		cmd.GroupID = clientGroup
		root.AddCommand(cmd)
	}
	return root
}

func applyEnvironment(flags *pflag.FlagSet) (err error) {
	flags.VisitAll(func(f *pflag.Flag) {
		name := "HEARTH_" + strings.ToUpper(strings.ReplaceAll(f.Name, "-", "_"))
		if value := strings.TrimSpace(os.Getenv(name)); value != "" && !wasGiven(f) {
			if setErr := flags.Set(f.Name, value); setErr != nil {
				err = errors.Join(err, fmt.Errorf("%s: %w", name, setErr))
			}
		}
	})
	return err
}

// exitStatus ends the program with a sandboxed command's code, or with Docker's for a failure to run one.
type exitStatus struct {
	code  int
	cause error
}

func (e exitStatus) Error() string { return fmt.Sprint(e.cause) }

// Execute runs the command line and returns the exit code.
func Execute(root *cobra.Command) int {
	addCompletions(root)
	addProgress(root)
	err := root.Execute()
	if err == nil {
		return 0
	}
	status, ok := errors.AsType[exitStatus](err)
	if !ok {
		status = exitStatus{code: 1, cause: err}
	}
	if status.cause != nil {
		fmt.Fprintln(root.ErrOrStderr(), "hearth:", status.cause)
	}
	return status.code
}

func stringFlag(cmd *cobra.Command, name string) string {
	value, _ := cmd.Flags().GetString(name)
	return value
}

// DataDir is the value of --data-dir.
func DataDir(cmd *cobra.Command) string { return stringFlag(cmd, "data-dir") }

// Connect returns a client for Endpoint.
func Connect(cmd *cobra.Command) (*client.Client, error) {
	url, key, err := Endpoint(cmd)
	if err != nil {
		return nil, err
	}
	c, err := client.New(url, key)
	if err != nil {
		return nil, err
	}
	c.ActAs = stringFlag(cmd, "tenant")
	return c, nil
}

// action is what a command does once it has a client.
type action func(cmd *cobra.Command, c *client.Client, args []string) error

// connected builds a command that talks to the API.
func connected(use, summary string, args cobra.PositionalArgs, run action) *cobra.Command {
	return &cobra.Command{Use: use, Short: summary, Args: args, RunE: func(cmd *cobra.Command, args []string) error {
		c, err := Connect(cmd)
		if err != nil {
			return err
		}
		defer c.Close()
		return withAdvice(cmd, run(cmd, c, args))
	}}
}

// withAdvice tells an operator whose node refuses its own key how to get another.
func withAdvice(cmd *cobra.Command, err error) error {
	if !client.IsCode(err, apitype.CodeUnauthorized) {
		return err
	}
	_, used, _ := Endpoint(cmd)
	if own, _ := datadir.ReadAdminKey(DataDir(cmd)); own == used {
		return fmt.Errorf("%w. It is the node's admin key; %s", err, datadir.AdminKeyAdvice)
	}
	return err
}

func group(use, summary string, commands ...*cobra.Command) *cobra.Command {
	cmd := &cobra.Command{Use: use, Short: summary, Args: cobra.NoArgs}
	cmd.RunE = func(cmd *cobra.Command, _ []string) error { return cmd.Help() }
	cmd.AddCommand(commands...)
	return cmd
}

// parsePairs reads KEY=VALUE arguments. With fromEnv, a bare KEY takes this process's value.
func parsePairs(flag string, args []string, fromEnv bool) (map[string]string, error) {
	pairs := map[string]string{}
	for _, arg := range args {
		key, value, ok := strings.Cut(arg, "=")
		if !ok && fromEnv {
			value, ok = os.LookupEnv(key)
		}
		if !ok {
			return nil, fmt.Errorf("--%s %q must be KEY=VALUE", flag, arg)
		}
		pairs[key] = value
	}
	return pairs, nil
}

// eachCommand builds a command that applies fn to every argument, and reports every failure.
func eachCommand(use, summary string, fn idAction) *cobra.Command {
	run := func(cmd *cobra.Command, c *client.Client, args []string) error { return forEach(cmd, c, args, fn) }
	return connected(use, summary, cobra.MinimumNArgs(1), run)
}

// forEach goes on after a failure.
func forEach(cmd *cobra.Command, c *client.Client, ids []string, fn idAction) error {
	var errs []error
	for _, id := range ids {
		errs = append(errs, fn(c, cmd.Context(), id))
	}
	return errors.Join(errs...)
}
