package cli

import (
	"context"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/hearth-sandbox/hearth/client"
)

const (
	completionTimeout = 3 * time.Second
	maxCompletions    = 1000
)

// lister returns the names that an argument may have.
type lister func(context.Context, *client.Client) ([]string, error)

// completions gives each command's arguments, in order. Where the usage ends in "...", the last one repeats.
var completions = map[string][]lister{
	"exec": {sandboxIDs}, "shell": {sandboxIDs}, "rm": {sandboxIDs}, "port-forward": {sandboxIDs, nil},
	"pause": {sandboxIDs}, "suspend": {sandboxIDs}, "resume": {sandboxIDs}, "fork": {sandboxIDs},
	"rollback": {sandboxIDs, snapshotIDs}, "snapshot create": {sandboxIDs}, "snapshot rm": {snapshotIDs},
	"snapshot set": {snapshotIDs}, "egress edit": {sandboxIDs},
	"egress set": {sandboxIDs}, "egress log": {sandboxIDs}, "egress allow": {sandboxIDs, nil}, "ssh": {sandboxIDs},
	"template rm": {templateNames}, "template tag": {templateNames}, "pool set": {templateNames},
	"template logs": {buildIDs}, "template cancel": {buildIDs},
	"volume files": {volumeNames}, "volume put": {volumeNames}, "volume cat": {volumeNames}, "volume rm": {volumeNames},
	"image rm": {imageNames}, "secret rm": {secretNames}, "key revoke": {keyIDs},
	"tenant set": {tenantPaths}, "tenant rm": {tenantPaths}, "host drain": {hostIDs}, "host undrain": {hostIDs},
	"host revoke": {hostIDs}, "logs": {sandboxIDs}, "stats": {sandboxIDs}, "preview": {sandboxIDs, nil},
	"browser": {sandboxIDs, nil}, "screen save": {sandboxIDs, nil}, "screen move": {sandboxIDs, nil},
	"screen click": {sandboxIDs, nil}, "screen drag": {sandboxIDs, nil}, "screen scroll": {sandboxIDs, nil},
	"screen type": {sandboxIDs, nil}, "screen key": {sandboxIDs, nil},
	"host close": {hostIDs}, "diff": {sandboxFolders}, "kit register": {kitNames}, "kit retire": {kitNames},
	"compose ps": {projectIDs}, "compose down": {projectIDs}, "compose exec": {projectIDs, nil},
	"webhook rm": {webhookIDs}, "webhook deliveries": {webhookIDs}, "webhook retry": {webhookIDs, nil},
}

// subcommand finds a command by the words after "hearth", or returns nil.
func subcommand(root *cobra.Command, path string) *cobra.Command {
	cmd, rest, err := root.Find(strings.Fields(path))
	if err != nil || len(rest) > 0 {
		return nil
	}
	return cmd
}

func addCompletions(root *cobra.Command) {
	for path, listers := range completions {
		if cmd := subcommand(root, path); cmd != nil {
			cmd.ValidArgsFunction = completeArgument(listers)
		}
	}
	for _, path := range []string{"run", "create", "shell", "mcp"} {
		_ = subcommand(root, path).RegisterFlagCompletionFunc("template", completeFlag(templateNames))
	}
	_ = root.RegisterFlagCompletionFunc("tenant", completeFlag(tenantPaths))
}

func completeArgument(listers []lister) cobra.CompletionFunc {
	return func(cmd *cobra.Command, args []string, prefix string) ([]string, cobra.ShellCompDirective) {
		position := len(args)
		if strings.HasSuffix(cmd.Use, "...") {
			position = min(position, len(listers)-1)
		}
		if position >= len(listers) || listers[position] == nil {
			return nil, cobra.ShellCompDirectiveNoFileComp
		}
		isTyped := func(name string) bool { return slices.Contains(args, name) }
		return slices.DeleteFunc(complete(cmd, listers[position], prefix), isTyped), cobra.ShellCompDirectiveNoFileComp
	}
}

func completeFlag(list lister) cobra.CompletionFunc {
	return func(cmd *cobra.Command, _ []string, prefix string) ([]string, cobra.ShellCompDirective) {
		return complete(cmd, list, prefix), cobra.ShellCompDirectiveNoFileComp
	}
}

// complete offers nothing if the server cannot be asked, since a shell has nowhere to show why.
func complete(cmd *cobra.Command, list lister, prefix string) []string {
	_ = applyEnvironment(cmd.Flags()) // cobra runs no hook of the command that it completes
	c, err := Connect(cmd)
	if err != nil {
		return nil
	}
	defer c.Close()
	ctx, cancel := context.WithTimeout(cmd.Root().Context(), completionTimeout)
	defer cancel()
	names, _ := list(ctx, c)
	return slices.DeleteFunc(slices.Compact(names), func(name string) bool {
		return name == "" || !strings.HasPrefix(name, prefix)
	})
}

func namesOf[T any](items []T, name func(T) string) []string {
	names := make([]string, len(items))
	for i, item := range items {
		names[i] = name(item)
	}
	return names
}

func sandboxIDs(ctx context.Context, c *client.Client) ([]string, error) {
	list, err := c.List(ctx, client.ListOptions{Limit: maxCompletions})
	if err != nil {
		return nil, err
	}
	return namesOf(list.Sandboxes, func(s client.Sandbox) string { return s.ID }), nil
}

func snapshotIDs(ctx context.Context, c *client.Client) ([]string, error) {
	list, err := c.Snapshots(ctx, "", "")
	if err != nil {
		return nil, err
	}
	return namesOf(list.Snapshots, func(s client.Snapshot) string { return s.ID }), nil
}

func templateNames(ctx context.Context, c *client.Client) ([]string, error) {
	list, err := c.Templates(ctx)
	if err != nil {
		return nil, err
	}
	return namesOf(list.Templates, func(t client.Template) string { return t.Name }), nil
}

func buildIDs(ctx context.Context, c *client.Client) ([]string, error) {
	list, err := c.Builds(ctx, "", "")
	if err != nil {
		return nil, err
	}
	return namesOf(list.Builds, func(b client.Build) string { return b.ID }), nil
}

func volumeNames(ctx context.Context, c *client.Client) ([]string, error) {
	list, err := c.Volumes(ctx)
	if err != nil {
		return nil, err
	}
	return namesOf(list.Volumes, func(v client.Volume) string { return v.Name }), nil
}

func imageNames(ctx context.Context, c *client.Client) ([]string, error) {
	list, err := c.Images(ctx, "")
	if err != nil {
		return nil, err
	}
	return namesOf(list.Images, func(i client.Image) string { return i.Image }), nil
}

func secretNames(ctx context.Context, c *client.Client) ([]string, error) {
	list, err := c.Secrets(ctx)
	if err != nil {
		return nil, err
	}
	return namesOf(list.Secrets, func(s client.Secret) string { return s.Name }), nil
}

func keyIDs(ctx context.Context, c *client.Client) ([]string, error) {
	list, err := c.Keys(ctx)
	if err != nil {
		return nil, err
	}
	return namesOf(list.Keys, func(k client.Key) string { return k.ID }), nil
}

func tenantPaths(ctx context.Context, c *client.Client) ([]string, error) {
	list, err := c.Tenants(ctx, "")
	if err != nil {
		return nil, err
	}
	return namesOf(list.Tenants, func(t client.Tenant) string { return t.Path }), nil
}

func hostIDs(ctx context.Context, c *client.Client) ([]string, error) {
	list, err := c.Hosts(ctx)
	if err != nil {
		return nil, err
	}
	return namesOf(list.Hosts, func(h client.Host) string { return h.ID }), nil
}

// sandboxFolders offers each sandbox's home.
func sandboxFolders(ctx context.Context, c *client.Client) ([]string, error) {
	ids, err := sandboxIDs(ctx, c)
	for i := range ids {
		ids[i] += ":"
	}
	return ids, err
}
