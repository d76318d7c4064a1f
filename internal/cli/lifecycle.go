package cli

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"strings"

	"github.com/spf13/cobra"

	"github.com/hearth-sandbox/hearth/client"
)

func dropResult[T any](fn func(*client.Client, context.Context, string) (T, error)) func(*client.Client, context.Context, string) error {
	return func(c *client.Client, ctx context.Context, id string) error {
		_, err := fn(c, ctx, id)
		return err
	}
}

func lifecycleCommands() []*cobra.Command {
	var count int
	fork := connected("fork ID", "Copy a sandbox, memory and all, and print the new ids", cobra.ExactArgs(1), func(cmd *cobra.Command, c *client.Client, args []string) error {
		list, err := c.Fork(cmd.Context(), args[0], client.ForkRequest{Count: &count})
		for _, sb := range cmp.Or(list, &client.SandboxList{}).Sandboxes {
			fmt.Fprintln(cmd.OutOrStdout(), sb.ID)
		}
		return err
	})
	fork.Flags().IntVarP(&count, "count", "n", 1, "how many copies")
	return []*cobra.Command{
		eachCommand("pause ID...", "Freeze sandboxes in memory", dropResult((*client.Client).Pause)),
		eachCommand("suspend ID...", "Store sandboxes and free their place on the host", dropResult((*client.Client).Suspend)),
		eachCommand("resume ID...", "Wake paused or suspended sandboxes", func(c *client.Client, ctx context.Context, id string) error {
			_, err := c.Resume(ctx, id, client.ResumeRequest{})
			return err
		}),
		fork, snapshotCommand(), volumeCommand(),
	}
}

func snapshotCommand() *cobra.Command {
	return group("snapshot", "Save sandboxes to start others from",
		connected("create ID [NAME]", "Save a sandbox and print the snapshot's id", cobra.RangeArgs(1, 2), func(cmd *cobra.Command, c *client.Client, args []string) error {
			s, err := c.CreateSnapshot(cmd.Context(), args[0], client.SnapshotRequest{Name: strings.Join(args[1:], "")})
			if err == nil {
				fmt.Fprintln(cmd.OutOrStdout(), s.ID)
			}
			return err
		}),
		listing("ls", "List snapshots", cobra.NoArgs, "ID NAMES SANDBOX STORED_MIB CREATED",
			func(s client.Snapshot) []any {
				return []any{s.ID, strings.Join(s.Names, ","), s.Sandbox, s.StoredBytes >> 20, s.CreatedAt}
			},
			func(cmd *cobra.Command, c *client.Client, _ []string) ([]client.Snapshot, error) {
				return allPages(func(cursor string) ([]client.Snapshot, string, error) {
					page, err := c.Snapshots(cmd.Context(), "", cursor)
					page = cmp.Or(page, &client.SnapshotList{})
					return page.Snapshots, page.Next, err
				})
			}),
		eachCommand("rm SNAPSHOT...", "Delete snapshots", (*client.Client).DeleteSnapshot))
}

func volumeCommand() *cobra.Command {
	var req client.VolumeRequest
	create := connected("create NAME", "Create a volume", cobra.ExactArgs(1), func(cmd *cobra.Command, c *client.Client, args []string) error {
		req.Name = args[0]
		_, err := c.CreateVolume(cmd.Context(), req)
		return err
	})
	create.Flags().IntVar(&req.SizeMiB, "size-mib", 10240, "the most that it may hold")
	return group("volume", "Manage folders that outlive sandboxes", create,
		listing("ls", "List volumes", cobra.NoArgs, "NAME SIZE_MIB CREATED",
			func(v client.Volume) []any { return []any{v.Name, v.SizeMiB, v.CreatedAt} },
			func(cmd *cobra.Command, c *client.Client, _ []string) ([]client.Volume, error) {
				list, err := c.Volumes(cmd.Context())
				return cmp.Or(list, &client.VolumeList{}).Volumes, err
			}),
		listing("files NAME [PATH]", "List a volume's files", cobra.RangeArgs(1, 2), "MODE SIZE MODIFIED PATH",
			func(f client.File) []any { return []any{f.Mode, f.Size, f.ModifiedAt, f.Path} },
			func(cmd *cobra.Command, c *client.Client, args []string) ([]client.File, error) {
				list, err := c.ReadVolumeDir(cmd.Context(), args[0], "/"+strings.Join(args[1:], ""), 0)
				return cmp.Or(list, &client.FileList{}).Files, err
			}),
		connected("put NAME PATH", "Write standard input to a file", cobra.ExactArgs(2), func(cmd *cobra.Command, c *client.Client, args []string) error {
			_, err := c.WriteVolumeFile(cmd.Context(), args[0], args[1], cmd.InOrStdin())
			return err
		}),
		connected("cat NAME PATH", "Print a file", cobra.ExactArgs(2), func(cmd *cobra.Command, c *client.Client, args []string) error {
			body, err := c.ReadVolumeFile(cmd.Context(), args[0], args[1])
			if err != nil {
				return err
			}
			defer body.Close()
			_, err = io.Copy(cmd.OutOrStdout(), body)
			return err
		}),
		eachCommand("rm NAME...", "Delete volumes and their files", (*client.Client).DeleteVolume))
}
