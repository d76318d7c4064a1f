package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"strings"
	"syscall"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/hearth-sandbox/hearth/bench"
	"github.com/hearth-sandbox/hearth/internal/cli"
	"github.com/hearth-sandbox/hearth/internal/debian"
	"github.com/hearth-sandbox/hearth/internal/doctor"
	"github.com/hearth-sandbox/hearth/internal/node"
	"github.com/hearth-sandbox/hearth/internal/vmm/firecracker"
	"github.com/hearth-sandbox/hearth/internal/vmm/gvisor"
	"github.com/hearth-sandbox/hearth/store"
)

func doctorCommand() *cobra.Command {
	var o node.Options
	cmd := &cobra.Command{Use: "doctor", Short: "Say what this machine lacks, and the fix", Args: cobra.NoArgs, GroupID: cli.ServerGroup}
	programFlags(cmd.Flags(), &o)
	asJSON := cmd.Flags().Bool("json", false, "print JSON")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		locatePrograms(&o)
		if _, err := runtimes(o, ""); err != nil {
			return err
		}
		report := doctor.Examine(cli.DataDir(cmd), o.Agent, o.Runtime, map[string]error{
			"firecracker": errors.Join(firecracker.Check(cmd.Context(), o.Firecracker, o.Jailer), firecracker.CheckCPU()),
			"gvisor":      gvisor.Check(o.Runsc),
		})
		if *asJSON {
			_ = cli.PrintJSON(cmd, report)
		} else {
			report.Print(cmd.OutOrStdout())
		}
		return report.Err()
	}
	return cmd
}

func benchCommand() *cobra.Command {
	var o bench.Options
	cmd := &cobra.Command{Use: "bench", Short: "Measure a running node through its API", Args: cobra.NoArgs, GroupID: cli.ServerGroup}
	f := cmd.Flags()
	f.IntVar(&o.Creates, "creates", 300, "creates in the main run")
	f.Float64Var(&o.Rate, "rate", 2, "creates a second")
	f.IntVar(&o.Pool, "pool", 20, "warm sandboxes; the pool is put back as it was afterwards")
	f.IntVar(&o.Samples, "samples", 20, "samples of each of the slow rows")
	f.StringVar(&o.Runsc, "runsc", "", "the runsc program for its baseline (default: beside hearth, or on PATH)")
	f.StringVar(&o.Origin, "origin", "", "a folder from 'bench origin'; adds the egress rows")
	asJSON := f.Bool("json", false, "print JSON instead of the table")
	out := f.String("out", "", "also save the JSON to this file")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		c, err := cli.Connect(cmd)
		if err != nil {
			return err
		}
		ctx, stop := signal.NotifyContext(cmd.Context(), os.Interrupt, syscall.SIGTERM)
		defer stop()
		o.Runsc, o.Runc = locate(o.Runsc, "runsc"), locate("", "runc")
		o.Progress = func(step string) { fmt.Fprintln(cmd.ErrOrStderr(), "bench:", step) }
		report, err := bench.Run(ctx, c, o)
		if err != nil {
			return err
		}
		if *asJSON {
			err = cli.PrintJSON(cmd, report)
		} else {
			report.Print(cmd.OutOrStdout())
		}
		if *out != "" {
			data, _ := json.MarshalIndent(report, "", "  ")
			err = errors.Join(err, os.WriteFile(*out, append(data, '\n'), 0o644))
		}
		return err
	}
	cmd.AddCommand(&cobra.Command{
		Use: "origin FOLDER", Short: "Prepare a loopback origin for the egress rows, and print the flags that the node needs", Args: cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			flags, err := bench.PrepareOrigin(args[0])
			fmt.Fprintln(cmd.OutOrStdout(), strings.Join(flags, "\n"))
			return err
		},
	})
	return cmd
}

func prefetchCommand() *cobra.Command {
	cache := debian.Cache{Log: logger}
	cmd := &cobra.Command{
		Use: "prefetch [TEMPLATE]", Short: "Fetch the guest kernel and build the base image, or another built-in one, now; print their paths",
		Args: cobra.MatchAll(cobra.MaximumNArgs(1), cobra.OnlyValidArgs), ValidArgs: []string{store.BaseBuild, store.InterpreterBuild}, GroupID: cli.ServerGroup,
		RunE: func(cmd *cobra.Command, args []string) error {
			image := func(ctx context.Context) (string, error) { return cache.Image(ctx, append(args, store.BaseBuild)[0]) }
			for _, fetch := range []func(context.Context) (string, error){image, cache.Kernel} {
				path, err := fetch(cmd.Context())
				if err != nil {
					return err
				}
				fmt.Fprintln(cmd.OutOrStdout(), path)
			}
			return nil
		},
	}
	cacheFlag(cmd.Flags(), &cache.Dir)
	return cmd
}

func cacheFlag(f *pflag.FlagSet, dir *string) {
	f.StringVar(dir, "cache-dir", "/var/cache/hearth", "downloads that all nodes on this machine share")
}
