package cli

import (
	"cmp"
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/hearth-sandbox/hearth/client"
)

func snapshotCommand() *cobra.Command {
	return group("snapshot", "Save sandboxes to start others from",
		createSnapshotCommand(), listSnapshotsCommand(), setSnapshotCommand(), removeSnapshotsCommand())
}

func createSnapshotCommand() *cobra.Command {
	var req client.SnapshotRequest
	var metadata []string
	var life seconds
	cmd := connected("create ID [NAME]", "Save a sandbox and print the snapshot's id", cobra.RangeArgs(1, 2),
		interruptible(func(cmd *cobra.Command, c *client.Client, args []string) error {
			pairs, err := parsePairs("metadata", metadata, false)
			if err != nil {
				return err
			}
			if len(pairs) > 0 {
				req.Metadata = &pairs
			}
			req.Name = strings.Join(args[1:], "")
			req.ExpiresSeconds = life.whole()
			s, err := c.CreateSnapshot(cmd.Context(), args[0], req)
			if err != nil {
				return err
			}
			fmt.Fprintln(cmd.OutOrStdout(), s.ID)
			return nil
		}))
	diskOnlyFlag(cmd.Flags(), &req.Memory, "keep only the files, which boot at any size")
	cmd.Flags().StringArrayVar(&metadata, "metadata", nil, "KEY=VALUE; repeatable")
	cmd.Flags().Var(&life, "expires-in", "such as 72h (default: its tenant's retention, or never)")
	return cmd
}

func setSnapshotCommand() *cobra.Command {
	var metadata []string
	var life seconds
	cmd := connected("set SNAPSHOT", "Change a snapshot's metadata or expiry", cobra.ExactArgs(1),
		func(cmd *cobra.Command, c *client.Client, args []string) (err error) {
			var req client.SnapshotUpdate
			if cmd.Flags().Changed("expires-in") {
				req.ExpiresSeconds = new(life.whole())
			}
			if len(metadata) > 0 {
				req.Metadata, err = parsePairs("metadata", metadata, false)
			}
			if err != nil {
				return err
			}
			_, err = c.UpdateSnapshot(cmd.Context(), args[0], req)
			return err
		})
	cmd.Flags().StringArrayVar(&metadata, "metadata", nil, "KEY=VALUE, in place of all that it has; repeatable")
	cmd.Flags().Var(&life, "expires-in", "from now, such as 72h; 0 is its tenant's retention, or never")
	cmd.MarkFlagsOneRequired("metadata", "expires-in")
	return cmd
}

// snapshotFilterFlags returns a function that reads them.
func snapshotFilterFlags(f *pflag.FlagSet) func() (client.SnapshotFilter, error) {
	metadata := f.StringArray("metadata", nil, "those with this KEY=VALUE; repeatable")
	owner := f.String("owner", "", "those of this owner, or of \"me\"")
	sandbox := f.String("sandbox", "", "those of this sandbox")
	return func() (client.SnapshotFilter, error) {
		pairs, err := parsePairs("metadata", *metadata, false)
		return client.SnapshotFilter{Metadata: pairs, Owner: *owner, Sandbox: *sandbox}, err
	}
}

func listSnapshotsCommand() *cobra.Command {
	var readFilter func() (client.SnapshotFilter, error)
	cmd := listing("ls", "List snapshots", cobra.NoArgs, "ID NAMES SANDBOX STORED_MIB CREATED EXPIRES OWNER",
		func(s client.Snapshot) []any {
			return []any{
				s.ID, strings.Join(s.Names, ","), s.Sandbox, s.StoredBytes >> 20, s.CreatedAt,
				orNever(s.ExpiresAt), s.Owner,
			}
		},
		func(cmd *cobra.Command, c *client.Client, _ []string) ([]client.Snapshot, error) {
			filter, err := readFilter()
			if err != nil {
				return nil, err
			}
			return allPages(func(cursor string) ([]client.Snapshot, string, error) {
				page, err := c.SnapshotsMatching(cmd.Context(), filter, cursor)
				page = cmp.Or(page, &client.SnapshotList{})
				return page.Snapshots, page.Next, err
			})
		})
	readFilter = snapshotFilterFlags(cmd.Flags())
	return cmd
}

func removeSnapshotsCommand() *cobra.Command {
	var readFilter func() (client.SnapshotFilter, error)
	cmd := connected("rm SNAPSHOT...", "Delete snapshots, by id or name or by a filter", cobra.ArbitraryArgs,
		func(cmd *cobra.Command, c *client.Client, ids []string) error {
			filter, err := readFilter()
			if err != nil {
				return err
			}
			hasFilter := len(filter.Metadata) > 0 || filter.Owner != "" || filter.Sandbox != ""
			if hasFilter == (len(ids) > 0) {
				return errors.New("name either snapshots, or --metadata, --owner or --sandbox")
			}
			if !hasFilter {
				return forEach(cmd, c, ids, (*client.Client).DeleteSnapshot)
			}
			done, err := c.DeleteSnapshots(cmd.Context(), filter)
			if err != nil {
				return err
			}
			fmt.Fprintf(cmd.OutOrStdout(), "Deleted %d snapshots.\n", done.Deleted)
			return nil
		})
	readFilter = snapshotFilterFlags(cmd.Flags())
	return cmd
}
