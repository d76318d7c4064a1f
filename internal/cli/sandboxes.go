package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"os"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	"golang.org/x/term"

	"github.com/hearth-sandbox/hearth/apitype"
	"github.com/hearth-sandbox/hearth/client"
)

// createFlags are the options of every command that makes a sandbox.
type createFlags struct {
	req               client.CreateRequest
	flags             *pflag.FlagSet
	timeout, keep     seconds
	idle              time.Duration
	env               envFlags
	metadata, volumes []string
	network           networkFlags
}

func sizeFlags(f *pflag.FlagSet, size *client.Size) {
	f.IntVar(&size.VCPUs, "vcpus", 0, "virtual CPUs (default: the template's)")
	f.IntVar(&size.MemoryMiB, "memory-mib", 0, "memory (default: the template's)")
	f.IntVar(&size.DiskMiB, "disk-mib", 0, "writable disk (default: the template's)")
	addAlias(f, "cpus", "", "vcpus", "number", parseCPUs)
	addAlias(f, "memory", "m", "memory-mib", "size", parseMiB)
	addAlias(f, "disk", "", "disk-mib", "size", parseMiB)
}

func (o *createFlags) register(f *pflag.FlagSet) {
	o.flags = f
	f.StringVar(&o.req.Template, "template", "base", "the template to start from")
	f.StringVar(&o.req.Image, "image", "", "start from this image in a registry, in place of a template")
	f.BoolVar(&o.req.Entrypoint, "entrypoint", false, "start the image's ENTRYPOINT and CMD in the background")
	o.timeout = 300
	f.Var(&o.timeout, "timeout", "a hard lifetime, such as 10m or 600; the default counts from the last use")
	f.Var(&o.keep, "keep-suspended", "delete it once it has been suspended for this long, such as 72h")
	o.env.register(f)
	f.StringArrayVar(&o.metadata, "metadata", nil, "KEY=VALUE; repeatable")
	f.StringVar(&o.req.OnTimeout, "on-timeout", "delete", "delete or suspend")
	f.BoolVar(&o.req.AutoResume, "auto-resume", false, "let a command wake it")
	f.DurationVar(&o.idle, "idle", 0, "suspend it after this long unused, such as 10m")
	f.StringArrayVarP(&o.volumes, "volume", "v", nil, "NAME:PATH; repeatable")
	f.StringVar(&o.req.Runtime, "require-runtime", "", "insist on firecracker or gvisor")
	f.IntVar(&o.req.Rates.DiskMiBPerSecond, "disk-mib-per-second", 0, "limit its disk to this")
	f.IntVar(&o.req.Rates.DiskIOPS, "disk-iops", 0, "limit its disk to this")
	f.IntVar(&o.req.Rates.NetworkMiBPerSecond, "network-mib-per-second", 0, "limit its connections to this")
	diskOnlyFlag(f, &o.req.Memory, "boot a snapshot from its disk alone, at any size")
	sizeFlags(f, &o.req.Size)
	o.network.register(f)
}

func (o *createFlags) request() (client.CreateRequest, error) {
	req := o.req
	var envErr, metadataErr, networkErr error
	req.Network, networkErr = o.network.policy()
	if req.Image != "" && !o.flags.Changed("template") {
		req.Template = ""
	}
	req.IdleSeconds = int(math.Ceil(o.idle.Seconds()))
	req.KeepSuspendedSeconds = o.keep.whole()
	if o.flags.Changed("timeout") {
		req.TimeoutSeconds = new(o.timeout.whole())
	}
	for _, text := range o.volumes {
		name, path, _ := strings.Cut(text, ":")
		req.Volumes = append(req.Volumes, client.Mount{Name: name, Path: path})
	}
	req.Env, envErr = o.env.values()
	req.Metadata, metadataErr = parsePairs("metadata", o.metadata, false)
	return req, errors.Join(envErr, metadataErr, networkErr)
}

// missAdvice explains each value of Sandbox.PoolMiss.
var missAdvice = map[string]string{
	apitype.MissPoolEmpty: "its pool was empty; `hearth pool set --min` makes that larger",
	apitype.MissOtherSize: "its template is kept warm only at other sizes; see `hearth pool ls`",
	apitype.MissNoPool:    "its template has no pool; steady use or `hearth pool set` makes one",
	apitype.MissDiskOnly:  "it was booted from a snapshot's disk",
}

// explainSlowCreate speaks only to a person, since a script may be reading standard error.
func explainSlowCreate(cmd *cobra.Command, sb *client.Sandbox, began time.Time) {
	advice := missAdvice[sb.PoolMiss]
	if advice != "" && term.IsTerminal(int(os.Stderr.Fd())) {
		took := time.Since(began).Round(time.Millisecond)
		fmt.Fprintf(cmd.ErrOrStderr(), "The sandbox was not warm, and took %s: %s.\n", took, advice)
	}
}

func createCommand() *cobra.Command {
	var o createFlags
	var asJSON bool
	var count int
	cmd := connected("create", "Create a sandbox and print its id", cobra.NoArgs,
		interruptible(func(cmd *cobra.Command, c *client.Client, _ []string) error {
			req, err := o.request()
			if err != nil {
				return err
			}
			if cmd.Flags().Changed("count") {
				return createBatch(cmd, c, client.BatchRequest{Count: count, Sandbox: req}, asJSON)
			}
			began := time.Now()
			sb, err := showingPull(cmd.Context(), c, cmd.ErrOrStderr(), req, c.Create)
			if err != nil {
				return err
			}
			explainSlowCreate(cmd, sb, began)
			if asJSON {
				return PrintJSON(cmd, sb)
			}
			fmt.Fprintln(cmd.OutOrStdout(), sb.ID)
			return nil
		}))
	o.register(cmd.Flags())
	cmd.Flags().BoolVar(&asJSON, "json", false, "print the sandbox as JSON, or with --count a list")
	cmd.Flags().IntVar(&count, "count", 1, "create this many, all or none")
	return cmd
}

func createBatch(cmd *cobra.Command, c *client.Client, batch client.BatchRequest, asJSON bool) error {
	create := func(ctx context.Context, req client.CreateRequest) (*client.SandboxList, error) {
		return c.CreateBatch(ctx, client.BatchRequest{Count: batch.Count, Sandbox: req})
	}
	list, err := showingPull(cmd.Context(), c, cmd.ErrOrStderr(), batch.Sandbox, create)
	if err != nil {
		return err
	}
	if asJSON {
		return PrintJSON(cmd, list.Sandboxes)
	}
	for _, sb := range list.Sandboxes {
		fmt.Fprintln(cmd.OutOrStdout(), sb.ID)
	}
	return nil
}

func listCommand() *cobra.Command {
	var o client.ListOptions
	var most int
	var metadata []string
	cmd := listing("ls", "List sandboxes", cobra.NoArgs,
		"ID STATE TEMPLATE RUNTIME VCPUS MEMORY_MIB CREATED EXPIRES OWNER",
		func(s client.Sandbox) []any {
			state := strings.TrimSuffix(s.State+": "+s.Reason, ": ")
			if s.EndedBy != "" {
				state += " (by " + s.EndedBy + ")"
			}
			end := cmp.Or(s.EndedAt, s.KeptUntil, &s.ExpiresAt)
			return []any{s.ID, state, s.Template, s.Runtime, s.VCPUs, s.MemoryMiB, s.CreatedAt, *end, s.Owner}
		},
		func(cmd *cobra.Command, c *client.Client, _ []string) (_ []client.Sandbox, err error) {
			o.Metadata, err = parsePairs("metadata", metadata, false)
			if err != nil {
				return nil, err
			}
			if most == 0 && strings.Contains(o.State, apitype.StateEnded) {
				most = endedListed
			}
			return listNewest(cmd, c, o, cmp.Or(most, math.MaxInt))
		})
	cmd.Flags().StringVar(&o.State, "state", "", "only these states, separated by commas; ended is lost or deleted")
	cmd.Flags().StringVar(&o.Owner, "owner", "", "only those of this owner, or of \"me\"")
	cmd.Flags().StringVar(&o.ID, "id", "", "only the one with this id")
	cmd.Flags().IntVar(&most, "limit", 0, "only the newest so many (default: all, or 1,000 if ended ones are listed)")
	cmd.Flags().StringArrayVar(&metadata, "metadata", nil, "only with this KEY=VALUE; repeatable")
	return cmd
}

// endedListed is a default, since a cluster may have millions.
const endedListed = 1000

func listNewest(cmd *cobra.Command, c *client.Client, o client.ListOptions, most int) ([]client.Sandbox, error) {
	const largestPage = 1000
	left := most
	return allPages(func(cursor string) ([]client.Sandbox, string, error) {
		o.Cursor = cursor
		o.Limit = min(left, largestPage)
		page, err := c.List(cmd.Context(), o)
		if err != nil {
			return nil, "", err
		}
		left -= len(page.Sandboxes)
		if left == 0 && page.Next != "" {
			fmt.Fprintf(cmd.ErrOrStderr(), "These are the newest %d; --limit shows more.\n", most)
			page.Next = ""
		}
		return page.Sandboxes, page.Next, nil
	})
}

func removeCommand() *cobra.Command {
	var metadata []string
	cmd := connected("rm ID...", "Delete sandboxes, by id or by metadata", cobra.ArbitraryArgs,
		func(cmd *cobra.Command, c *client.Client, ids []string) error {
			if (len(ids) == 0) == (len(metadata) == 0) {
				return errors.New("name either sandboxes or --metadata")
			}
			if len(ids) > 0 {
				return forEach(cmd, c, ids, (*client.Client).Delete)
			}
			filter, err := parsePairs("metadata", metadata, false)
			if err != nil {
				return err
			}
			done, err := c.DeleteMatching(cmd.Context(), filter)
			if err != nil {
				return err
			}
			fmt.Fprintf(cmd.OutOrStdout(), "Deleted %d sandboxes.\n", done.Deleted)
			return nil
		})
	cmd.Flags().StringArrayVar(&metadata, "metadata", nil, "all with this KEY=VALUE; repeatable")
	return cmd
}
