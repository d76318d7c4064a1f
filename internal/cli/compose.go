package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"path/filepath"
	"slices"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/hearth-sandbox/hearth/client"
)

// maxComposeRounds is far more than a project takes, and ends the talk with a server that keeps asking.
const maxComposeRounds = 200

type composeFlags struct {
	req           client.ComposeRequest
	files         []string
	root          string
	env           envFlags
	metadata      []string
	timeout, wait seconds
	network       networkFlags
	asJSON        bool
}

func composeCommand() *cobra.Command {
	services := listing("ps PROJECT", "List a project's services", cobra.ExactArgs(1), "SERVICE SANDBOX STATE TEMPLATE",
		func(sb client.Sandbox) []any { return []any{sb.Service, sb.ID, sb.State, sb.Template} },
		func(cmd *cobra.Command, c *client.Client, args []string) ([]client.Sandbox, error) {
			project, err := c.Project(cmd.Context(), args[0])
			if err != nil {
				return nil, err
			}
			byName := func(a, b client.Sandbox) int { return cmp.Compare(a.Service, b.Service) }
			return slices.SortedFunc(maps.Values(project.Services), byName), nil
		})
	return group("compose", "Run a Compose file, with a sandbox for each service",
		composeUpCommand(), composeBuildCommand(), services, composeExecCommand(),
		eachCommand("down PROJECT...", "Delete projects", (*client.Client).DeleteProject))
}

func composeBuildCommand() *cobra.Command {
	o := composeFlags{req: client.ComposeRequest{BuildOnly: true}}
	cmd := connected("build [FOLDER]", "Build and pull what a project lacks", cobra.MaximumNArgs(1), o.run)
	o.register(cmd.Flags())
	return cmd
}

func composeUpCommand() *cobra.Command {
	o := composeFlags{timeout: 300, wait: 300}
	cmd := connected("up [FOLDER]", "Start a project, wait until it is ready, and print its id",
		cobra.MaximumNArgs(1), interruptible(o.run))
	f := cmd.Flags()
	o.register(f)
	o.network.register(f)
	f.Var(&o.timeout, "timeout", "a hard lifetime, such as 10m or 600; the default counts from the last use")
	f.Var(&o.wait, "wait-timeout", "the longest wait for the services to be ready")
	f.StringVar(&o.req.OnTimeout, "on-timeout", "delete", "delete or suspend")
	f.BoolVar(&o.req.AutoResume, "auto-resume", false, "let a command wake it")
	f.StringArrayVar(&o.metadata, "metadata", nil, "KEY=VALUE; repeatable")
	f.BoolVar(&o.asJSON, "json", false, "print the project as JSON")
	return cmd
}

func (o *composeFlags) register(f *pflag.FlagSet) {
	f.StringArrayVarP(&o.files, "file", "f", nil, "a Compose file (default: the folder's own); repeatable")
	f.StringArrayVar(&o.req.Profiles, "profile", nil, "also start the services of this profile; repeatable")
	f.StringVar(&o.root, "root", "", "the folder that all paths must be in (default: the project's)")
	o.env.register(f)
	sizeFlags(f, &o.req.Size)
}

func (o *composeFlags) request(flags *pflag.FlagSet) (client.ComposeRequest, error) {
	req := o.req
	var errs [3]error
	req.Env, errs[0] = o.env.values()
	req.Metadata, errs[1] = parsePairs("metadata", o.metadata, false)
	if !req.BuildOnly {
		req.Network, errs[2] = o.network.policy()
		req.WaitSeconds = new(o.wait.whole())
	}
	if flags.Changed("timeout") {
		req.TimeoutSeconds = new(o.timeout.whole())
	}
	for _, file := range o.files {
		absolute, err := filepath.Abs(file)
		if err != nil {
			return req, err
		}
		req.Files = append(req.Files, filepath.ToSlash(absolute))
	}
	return req, errors.Join(errs[:]...)
}

func (o *composeFlags) run(cmd *cobra.Command, c *client.Client, args []string) error {
	dir := "."
	switch {
	case len(args) > 0:
		dir = args[0]
	case len(o.files) > 0:
		dir = filepath.Dir(o.files[0])
	}
	folder, err := openProjectFolder(dir, o.root)
	if err != nil {
		return err
	}
	req, err := o.request(cmd.Flags())
	if err != nil {
		return err
	}
	project, err := startProject(cmd, c, folder, req)
	switch {
	case project == nil:
		return err
	case o.asJSON:
		return PrintJSON(cmd, project)
	}
	fmt.Fprintln(cmd.OutOrStdout(), project.ID)
	return nil
}

// startProject returns no project if the request only builds. Ctrl-C cancels no build, since others may wait for it.
func startProject(
	cmd *cobra.Command, c *client.Client, f projectFolder, req client.ComposeRequest,
) (*client.Project, error) {
	req.Inputs = map[string]client.ComposeInput{}
	for range maxComposeRounds {
		reply, err := c.CreateProject(cmd.Context(), req)
		if err != nil {
			return nil, err
		}
		if len(reply.Needs) == 0 && len(reply.Builds) == 0 {
			return reply.Project, nil
		}
		for _, need := range reply.Needs {
			req.Inputs[need.Key], err = f.supply(cmd.Context(), c, need)
			if err != nil {
				return nil, err
			}
		}
		for _, id := range reply.Builds {
			if err := followBuild(cmd, c, id, cmd.ErrOrStderr()); err != nil {
				return nil, err
			}
		}
	}
	return nil, fmt.Errorf("the server still wants more after %d requests", maxComposeRounds)
}

// composeExecCommand is exec, with a project and a service in place of the sandbox.
func composeExecCommand() *cobra.Command {
	cmd := execCommand()
	inSandbox := cmd.RunE
	cmd.Use = "exec [flags] PROJECT SERVICE -- COMMAND [ARG...]"
	cmd.Short = "Run a command in a service"
	cmd.Args = cobra.MinimumNArgs(3)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		c, err := Connect(cmd)
		if err != nil {
			return err
		}
		defer c.Close()
		id, err := sandboxOf(cmd.Context(), c, args[0], args[1])
		if err != nil {
			return failed(err)
		}
		return inSandbox(cmd, append([]string{id}, args[2:]...))
	}
	return cmd
}

func sandboxOf(ctx context.Context, c *client.Client, project, service string) (string, error) {
	found, err := c.Project(ctx, project)
	if err != nil {
		return "", err
	}
	sb, ok := found.Services[service]
	if !ok {
		return "", fmt.Errorf("there is no service %q, only %v", service, slices.Sorted(maps.Keys(found.Services)))
	}
	return sb.ID, nil
}

func projectIDs(ctx context.Context, c *client.Client) ([]string, error) {
	page, err := c.List(ctx, client.ListOptions{Limit: maxCompletions})
	if err != nil {
		return nil, err
	}
	ids := map[string]bool{}
	for _, sb := range page.Sandboxes {
		ids[sb.Project] = true
	}
	delete(ids, "")
	return slices.Sorted(maps.Keys(ids)), nil
}
