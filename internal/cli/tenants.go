package cli

import (
	"cmp"
	"encoding/json"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/hearth-sandbox/hearth/client"
	"github.com/hearth-sandbox/hearth/internal/lib/strictjson"
)

func tenantCommands() []*cobra.Command {
	var after string
	events := connected("events", "Print lifecycle events as JSON Lines, as they happen", cobra.NoArgs,
		func(cmd *cobra.Command, c *client.Client, _ []string) error {
			encoder := json.NewEncoder(cmd.OutOrStdout())
			return c.Events(cmd.Context(), after, func(e client.Event) error { return encoder.Encode(e) })
		})
	events.Flags().StringVar(&after, "after", "", "start after the event with this id")
	return []*cobra.Command{tenantCommand(), keyCommand(), retentionCommand(), auditCommand(), usageCommand(), events}
}

func ofLimit(used int64, limit *int64) string {
	if limit == nil {
		return fmt.Sprint(used)
	}
	return fmt.Sprint(used, "/", *limit)
}

var limitNames = []string{"sandboxes", "vcpus", "memory_mib", "storage_mib", "creates_per_second", "lifetime_seconds"}

// applyLimits changes the limits whose flags were given. changes is keyed by their names in JSON.
func applyLimits(limits *client.Limits, changes map[string]*string) error {
	present, err := json.Marshal(limits)
	if err != nil {
		return err
	}
	var fields map[string]json.RawMessage
	if err := json.Unmarshal(present, &fields); err != nil {
		return err
	}
	for name, text := range changes {
		_, parseErr := strconv.ParseFloat(*text, 64)
		switch {
		case *text == "":
		case *text == "none":
			delete(fields, name)
		case parseErr != nil:
			return fmt.Errorf("the limit on %s is %q; it must be a number, or none", name, *text)
		default:
			fields[name] = []byte(*text)
		}
	}
	changed, err := json.Marshal(fields)
	if err != nil {
		return err
	}
	*limits = client.Limits{}
	return strictjson.Decode(changed, limits)
}

func tenantCommand() *cobra.Command {
	var network networkFlags
	var noNetwork, hideCommands, packageCache bool
	changes := map[string]*string{}
	set := connected("set PATH", "Create a tenant, or change the limits that are given", cobra.ExactArgs(1),
		func(cmd *cobra.Command, c *client.Client, args []string) error {
			old, err := c.Tenant(cmd.Context(), args[0])
			if err != nil && !client.IsCode(err, "not_found") {
				return err
			}
			old = cmp.Or(old, &client.Tenant{})
			req := old.TenantRequest
			req.IfVersion = &old.Version // or this would undo another's change
			if err := applyLimits(&req.Limits, changes); err != nil {
				return err
			}
			if cmd.Flags().Changed("hide-commands") {
				req.HideCommands = &hideCommands
			}
			if cmd.Flags().Changed("package-cache") {
				req.PackageCache = &packageCache
			}
			policy, err := network.policy()
			if err != nil {
				return err
			}
			if policy != nil || noNetwork {
				req.Network = policy
			}
			_, err = c.PutTenant(cmd.Context(), args[0], req)
			return err
		})
	for _, name := range limitNames {
		changes[name] = set.Flags().String("max-"+strings.ReplaceAll(name, "_", "-"), "", "a number, or none")
	}
	set.Flags().BoolVar(&hideCommands, "hide-commands", false, "keep command lines out of sandboxes' histories")
	set.Flags().BoolVar(&packageCache, "package-cache", false, "keep the packages that its sandboxes download")
	network.register(set.Flags())
	set.Flags().BoolVar(&noNetwork, "no-network-ceiling", false, "remove the tenant's policy")
	return group("tenant", "Manage the tree of tenants and their limits", set,
		listing("ls", "List tenants, with use and limits", cobra.NoArgs, "PATH SANDBOXES VCPUS MEMORY_MIB STORAGE_MIB",
			func(t client.Tenant) []any {
				l, u := t.Limits, t.Use
				return []any{
					cmp.Or(t.Path, "(root)"),
					ofLimit(u.Sandboxes, l.Sandboxes),
					ofLimit(u.VCPUs, l.VCPUs),
					ofLimit(u.MemoryMiB, l.MemoryMiB),
					ofLimit(u.StorageMiB, l.StorageMiB),
				}
			},
			func(cmd *cobra.Command, c *client.Client, _ []string) ([]client.Tenant, error) {
				return allPages(func(cursor string) ([]client.Tenant, string, error) {
					page, err := c.Tenants(cmd.Context(), cursor)
					page = cmp.Or(page, &client.TenantList{})
					return page.Tenants, page.Next, err
				})
			}),
		eachCommand("rm PATH...", "Delete empty tenants", (*client.Client).DeleteTenant))
}

func keyCommand() *cobra.Command {
	var req client.KeyRequest
	var life time.Duration
	create := connected("create", "Make an API key for --tenant and print it", cobra.NoArgs,
		interruptible(func(cmd *cobra.Command, c *client.Client, _ []string) error {
			if life != 0 {
				req.ExpiresAt = new(time.Now().Add(life))
			}
			key, err := c.CreateKey(cmd.Context(), req)
			if err != nil {
				return err
			}
			fmt.Fprintln(cmd.OutOrStdout(), key.Key)
			return nil
		}))
	create.Flags().StringVar(&req.Role, "role", "user", "admin, user, member or viewer")
	create.Flags().StringVar(&req.Owner, "owner", "", "who owns what it makes, such as an address (default: the key)")
	create.Flags().StringVar(&req.Name, "name", "", "what it is for")
	create.Flags().DurationVar(&life, "expires-in", 0, "such as 720h (default: never)")
	return group("key", "Manage API keys", create,
		listing("ls", "List keys", cobra.NoArgs, "ID TENANT ROLE NAME EXPIRES OWNER",
			func(k client.Key) []any {
				return []any{k.ID, k.Tenant, k.Role, k.Name, orNever(k.ExpiresAt), k.Owner}
			},
			func(cmd *cobra.Command, c *client.Client, _ []string) ([]client.Key, error) {
				list, err := c.Keys(cmd.Context())
				return cmp.Or(list, &client.KeyList{}).Keys, err
			}),
		eachCommand("revoke ID...", "Revoke keys and end their streams", (*client.Client).RevokeKey))
}

func retentionCommand() *cobra.Command {
	var snapshots, suspended seconds
	cmd := connected("retention", "Set how long --tenant keeps what it stores from now on", cobra.NoArgs,
		func(cmd *cobra.Command, c *client.Client, _ []string) error {
			var req client.Retention
			if cmd.Flags().Changed("snapshots") {
				req.SnapshotSeconds = new(snapshots.whole())
			}
			if cmd.Flags().Changed("suspended") {
				req.SuspendedSeconds = new(suspended.whole())
			}
			_, err := c.SetRetention(cmd.Context(), req)
			return err
		})
	cmd.Flags().Var(&snapshots, "snapshots", "such as 720h; 0 is for ever")
	cmd.Flags().Var(&suspended, "suspended", "the same for suspended sandboxes")
	cmd.MarkFlagsOneRequired("snapshots", "suspended")
	return cmd
}
