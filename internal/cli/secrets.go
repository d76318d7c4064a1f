package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/hearth-sandbox/hearth/client"
	"github.com/hearth-sandbox/hearth/internal/lib/seal"
	"github.com/hearth-sandbox/hearth/internal/node/datadir"
)

// readSecret takes no argument for the value, since other users can see a command line.
func readSecret(cmd *cobra.Command, prompt string) (string, error) {
	if term.IsTerminal(stdinFD) {
		fmt.Fprint(cmd.ErrOrStderr(), prompt+": ")
		defer fmt.Fprintln(cmd.ErrOrStderr())
		value, err := term.ReadPassword(stdinFD)
		return string(value), err
	}
	value, err := readText(cmd.InOrStdin())
	return strings.TrimSpace(string(value)), err
}

func addMasterKey(dataDir string) error {
	var info datadir.Info
	if err := datadir.ReadInfo(dataDir, &info); err != nil {
		return err
	}
	if info.Options.DatabaseURL != "" {
		return errors.New("other nodes may share this database; " +
			"put a new first line in every node's master key file, then run `hearth secret reseal`")
	}
	keys := seal.Keyring{Path: datadir.MasterKeyPath(info.Options.DataDir, info.Options.MasterKeyFile)}
	return keys.Add()
}

func secretCommand() *cobra.Command {
	var req client.SecretRequest
	var owner string
	set := connected("set NAME", "Store a secret, read from standard input", cobra.ExactArgs(1),
		func(cmd *cobra.Command, c *client.Client, args []string) (err error) {
			req.Value, err = readSecret(cmd, "Value")
			if err != nil {
				return err
			}
			_, err = c.PutSecretOf(cmd.Context(), owner, args[0], req)
			return err
		})
	set.Flags().StringSliceVar(&req.Hosts, "host", nil, "bind it to this name or wildcard; repeatable")
	remove := eachCommand("rm NAME...", "Delete secrets",
		func(c *client.Client, ctx context.Context, name string) error {
			return c.DeleteSecretOf(ctx, owner, name)
		})
	for _, cmd := range []*cobra.Command{set, remove} {
		cmd.Flags().StringVar(&owner, "owner", "",
			"only for this owner's sandboxes, or for \"me\" (a member's default)")
	}
	reseal := func(cmd *cobra.Command, c *client.Client, _ []string) error {
		done, err := c.Reseal(cmd.Context())
		if err != nil {
			return err
		}
		fmt.Fprintf(cmd.OutOrStdout(),
			"Resealed %d values under the first key. Older keys now open only older backups.\n", done.Count)
		return nil
	}
	rotate := connected("rotate-key", "On a single node: add a master key and reseal", cobra.NoArgs,
		func(cmd *cobra.Command, c *client.Client, args []string) error {
			if err := addMasterKey(DataDir(cmd)); err != nil {
				return err
			}
			return reseal(cmd, c, args)
		})
	// The key is added to this machine's node, so a saved login must not send the reseal elsewhere.
	rotate.PreRunE = func(cmd *cobra.Command, _ []string) error { return cmd.Flags().Set("data-dir", DataDir(cmd)) }
	return group("secret", "Manage the secrets that the gateway injects", set,
		listing("ls", "List secrets", cobra.NoArgs, "NAME TENANT HOSTS VERSION UPDATED OWNER",
			func(s client.Secret) []any {
				return []any{s.Name, s.Tenant, strings.Join(s.Hosts, ","), s.Version, s.UpdatedAt, s.Owner}
			},
			func(cmd *cobra.Command, c *client.Client, _ []string) ([]client.Secret, error) {
				list, err := c.Secrets(cmd.Context())
				return cmp.Or(list, &client.SecretList{}).Secrets, err
			}),
		remove,
		connected("reseal", "Encrypt all secrets again under the first key of the master key file",
			cobra.NoArgs, reseal),
		rotate)
}
