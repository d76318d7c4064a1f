package cli

import (
	"cmp"
	"errors"
	"fmt"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/hearth-sandbox/hearth/apitype"
	"github.com/hearth-sandbox/hearth/client"
)

type networkFlags struct {
	file        string
	allow, deny []string
}

func (o *networkFlags) register(f *pflag.FlagSet) {
	f.StringVar(&o.file, "network", "", "a file with the egress policy, in JSON or YAML")
	f.StringSliceVar(&o.allow, "allow", nil,
		"allow this name, wildcard, address or CIDR, and deny what is not allowed; repeatable")
	f.StringSliceVar(&o.deny, "deny", nil, "deny this name, wildcard, address or CIDR; repeatable")
}

func (o *networkFlags) policy() (*client.Network, error) {
	if o.file == "" && o.allow == nil && o.deny == nil {
		return nil, nil
	}
	n := new(client.Network)
	if o.file != "" {
		text, err := readTextFile(o.file)
		if err != nil {
			return nil, fmt.Errorf("--network %s: %w", o.file, err)
		}
		n, err = parsePolicy(text)
		if err != nil {
			return nil, fmt.Errorf("--network %s: %w", o.file, err)
		}
	}
	n.Allow = append(n.Allow, o.allow...)
	n.Deny = append(n.Deny, o.deny...)
	if n.Allow == nil {
		n.Allow = o.allow // --allow "" allows nothing
	}
	return n, nil
}

func editEgressCommand() *cobra.Command {
	var edit client.NetworkEdit
	cmd := connected("edit ID", "Replace what a sandbox's policy allows and denies, and keep its credentials",
		cobra.ExactArgs(1), func(cmd *cobra.Command, c *client.Client, args []string) error {
			_, err := c.EditNetwork(cmd.Context(), args[0], edit)
			return err
		})
	cmd.Flags().StringVar(&edit.Default, "default", "", "allow or deny (default: deny if there is an --allow)")
	cmd.Flags().StringSliceVar(&edit.Allow, "allow", nil, "a name, wildcard, address or CIDR; repeatable")
	cmd.Flags().StringSliceVar(&edit.Deny, "deny", nil, "likewise; it wins over --allow")
	cmd.MarkFlagsOneRequired("default", "allow", "deny")
	return cmd
}

func egressCommand() *cobra.Command {
	var o networkFlags
	set := connected("set ID", "Replace a sandbox's policy", cobra.ExactArgs(1),
		func(cmd *cobra.Command, c *client.Client, args []string) error {
			n, err := o.policy()
			if n == nil {
				return cmp.Or(err, errors.New("give --network, --allow or --deny"))
			}
			_, err = c.SetNetwork(cmd.Context(), args[0], *n)
			return err
		})
	o.register(set.Flags())
	return group("egress", "Set a sandbox's network policy and see its decisions", set, editEgressCommand(),
		allowCommand(), refusalsCommand(), identityCommand(),
		listing("log ID", "Show the gateway's newest decisions", cobra.ExactArgs(1), "TIME KIND VERDICT TARGET RULE",
			func(d client.Decision) []any {
				verdict := "denied"
				if d.Allowed {
					verdict = "allowed"
				}
				return []any{d.Time, d.Kind, verdict, d.Target, d.Rule}
			},
			func(cmd *cobra.Command, c *client.Client, args []string) ([]client.Decision, error) {
				list, err := c.EgressLog(cmd.Context(), args[0])
				return cmp.Or(list, &client.DecisionList{}).Decisions, err
			}))
}

func allowCommand() *cobra.Command {
	return connected("allow ID HOST", "Open one host in a sandbox's policy, and keep the rest", cobra.ExactArgs(2),
		func(cmd *cobra.Command, c *client.Client, args []string) error {
			_, err := c.AllowHost(cmd.Context(), args[0], args[1])
			return err
		})
}

func refusalsCommand() *cobra.Command {
	return listing("refusals", "Show the last 100 refusals of all sandboxes", cobra.NoArgs,
		"SANDBOX TIME KIND TARGET RULE",
		func(r apitype.Refusal) []any { return []any{r.Sandbox, r.Time, r.Kind, r.Target, r.Rule} },
		func(cmd *cobra.Command, c *client.Client, _ []string) ([]apitype.Refusal, error) {
			list, err := c.Refusals(cmd.Context(), "", "")
			return cmp.Or(list, &apitype.RefusalList{}).Refusals, err
		})
}

func identityCommand() *cobra.Command {
	var req apitype.RotateIdentityRequest
	rotate := connected("rotate", "Sign with the next key", cobra.NoArgs,
		func(cmd *cobra.Command, c *client.Client, _ []string) error {
			_, err := c.RotateWorkloadIdentity(cmd.Context(), req)
			return err
		})
	rotate.Flags().BoolVar(&req.Revoke, "revoke", false, "replace all keys at once, so that no earlier token is valid")
	return group("identity", "Manage the issuer of sandboxes' identity tokens", rotate,
		connected("issuer", "Print the issuer's URL", cobra.NoArgs,
			func(cmd *cobra.Command, c *client.Client, _ []string) error {
				identity, err := c.WorkloadIdentity(cmd.Context())
				if err != nil {
					return err
				}
				fmt.Fprintln(cmd.OutOrStdout(), identity.Issuer)
				return nil
			}),
		listing("keys", "List the keys that it publishes", cobra.NoArgs, "ID STATE CREATED",
			func(k apitype.IdentityKey) []any { return []any{k.ID, k.State, k.CreatedAt} },
			func(cmd *cobra.Command, c *client.Client, _ []string) ([]apitype.IdentityKey, error) {
				identity, err := c.WorkloadIdentity(cmd.Context())
				return cmp.Or(identity, &apitype.WorkloadIdentity{}).Keys, err
			}))
}
