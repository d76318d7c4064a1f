package cli

import (
	"cmp"
	"context"
	"fmt"
	"strconv"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/hearth-sandbox/hearth/client"
)

// idAction is what a command does with each of its arguments.
type idAction func(c *client.Client, ctx context.Context, id string) error

func dropResult[T any](fn func(*client.Client, context.Context, string) (T, error)) idAction {
	return func(c *client.Client, ctx context.Context, id string) error {
		_, err := fn(c, ctx, id)
		return err
	}
}

func lifecycleCommands() []*cobra.Command {
	var count int
	fork := connected("fork ID", "Copy a sandbox, memory and all, and print the new ids", cobra.ExactArgs(1),
		interruptible(func(cmd *cobra.Command, c *client.Client, args []string) error {
			list, err := c.Fork(cmd.Context(), args[0], client.ForkRequest{Count: &count})
			for _, sb := range cmp.Or(list, &client.SandboxList{}).Sandboxes {
				fmt.Fprintln(cmd.OutOrStdout(), sb.ID)
			}
			return err
		}))
	fork.Flags().IntVarP(&count, "count", "n", 1, "how many copies")
	return []*cobra.Command{
		eachCommand("pause ID...", "Freeze sandboxes in memory", dropResult((*client.Client).Pause)),
		suspendCommand(), resumeCommand(),
		connected("rollback ID SNAPSHOT", "Put a sandbox back to one of its snapshots", cobra.ExactArgs(2),
			func(cmd *cobra.Command, c *client.Client, args []string) error {
				_, err := c.Rollback(cmd.Context(), args[0], args[1])
				return err
			}),
		fork, snapshotCommand(), volumeCommand(),
	}
}

// diskOnlyFlag sets a request's memory only if it is given, since a released server knows no such field.
func diskOnlyFlag(f *pflag.FlagSet, memory **bool, usage string) {
	f.BoolFunc("disk-only", usage, func(text string) error {
		diskOnly, err := strconv.ParseBool(text)
		*memory = new(!diskOnly)
		return err
	})
}

func suspendCommand() *cobra.Command {
	var req client.SuspendRequest
	cmd := eachCommand("suspend ID...", "Store sandboxes and free their place on the host",
		func(c *client.Client, ctx context.Context, id string) error {
			_, err := c.SuspendWith(ctx, id, req)
			return err
		})
	diskOnlyFlag(cmd.Flags(), &req.Memory, "keep only the files, after which a resume boots at any size")
	return cmd
}

func resumeCommand() *cobra.Command {
	var req client.ResumeRequest
	cmd := eachCommand("resume ID...", "Wake paused or suspended sandboxes",
		func(c *client.Client, ctx context.Context, id string) error {
			_, err := c.Resume(ctx, id, req)
			return err
		})
	diskOnlyFlag(cmd.Flags(), &req.Memory, "boot from the files, and leave out the memory")
	sizeFlags(cmd.Flags(), &req.Size)
	return cmd
}
