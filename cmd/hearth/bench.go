package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"github.com/hearth-sandbox/hearth/bench"
	"github.com/hearth-sandbox/hearth/client"
	"github.com/hearth-sandbox/hearth/internal/cli"
)

const compareKey = "HEARTH_COMPARE_API_KEY"

func benchCommand() *cobra.Command {
	var o bench.Options
	cmd := &cobra.Command{
		Use: "bench", Short: "Measure a running node through its API", Args: cobra.NoArgs, GroupID: cli.ServerGroup,
	}
	f := cmd.Flags()
	f.IntVar(&o.Creates, "creates", 300, "creates in the main run")
	f.Float64Var(&o.Rate, "rate", 2, "creates a second")
	f.IntVar(&o.Pool, "pool", 20, "warm sandboxes; the pool is put back as it was afterwards")
	f.IntVar(&o.Samples, "samples", 20, "samples of each of the slow rows")
	f.StringVar(&o.Runsc, "runsc", "", "the runsc program for its baseline (default: beside hearth, or on PATH)")
	f.StringVar(&o.Origin, "origin", "", "a folder from 'bench origin'; adds the egress rows")
	asJSON := f.Bool("json", false, "print JSON instead of the table")
	out := f.String("out", "", "also save the JSON to this file")
	f.StringSliceVar(&o.Suites, "suites", []string{"core"}, "all, or some of: "+strings.Join(bench.Suites(), ", "))
	f.IntVar(&o.Burst, "burst", 100, "sandboxes in the burst and idle suites")
	f.DurationVar(&o.Soak, "soak", 15*time.Minute, "length of the soak suite")
	f.Uint64Var(&o.Seed, "seed", 0, "what the everyday suite makes its inputs from (default: a new one)")
	f.Float64Var(&o.Scale, "scale", 1, "multiplies the everyday suite's large inputs, of 256 MiB and 1,900 files")
	f.StringVar(&o.Only, "only", "", "an expression that chooses the everyday suite's rows, such as 'upload.*/cli'")
	html := f.String("html", "", "also save a report with charts to this file")
	chart := f.String("chart", "", "also save its first chart to this SVG file")
	compare := f.String("compare", "",
		"fail if a row has regressed from this saved JSON, or from the node at this URL, whose key is in "+compareKey)
	tolerance := f.Float64("tolerance", 0.25, "the growth of a p50 or a p90 that --compare lets pass")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		c, err := cli.Connect(cmd)
		if err != nil {
			return err
		}
		ctx, stop := signal.NotifyContext(cmd.Context(), os.Interrupt, syscall.SIGTERM)
		defer stop()
		o.URL, o.Key, _ = cli.Endpoint(cmd)
		o.Runsc = locate(o.Runsc, "runsc")
		o.Runc = locate("", "runc")
		o.Progress = func(step string) { fmt.Fprintln(cmd.ErrOrStderr(), "bench:", step) }
		report, saved, err := measure(ctx, cmd, c, o, *compare)
		if err != nil {
			return err
		}
		if *asJSON {
			err = cli.PrintJSON(cmd, report)
		} else {
			report.Print(cmd.OutOrStdout())
		}
		data, _ := json.MarshalIndent(report, "", "  ")
		// One output that fails must not cost the others, after so long a run.
		files := map[*string][]byte{out: append(data, '\n'), html: report.HTML(), chart: report.Chart()}
		for file, content := range files {
			if *file != "" {
				err = errors.Join(err, os.WriteFile(*file, content, 0o644))
			}
		}
		if *compare != "" {
			err = errors.Join(err, report.Regressions(saved, *tolerance))
		}
		return err
	}
	cmd.AddCommand(&cobra.Command{
		Use:   "origin FOLDER",
		Short: "Prepare a loopback origin for the egress rows, and print the flags that the node needs",
		Args:  cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			flags, err := bench.PrepareOrigin(args[0])
			fmt.Fprintln(cmd.OutOrStdout(), strings.Join(flags, "\n"))
			return err
		},
	})
	return cmd
}

// measure also returns the JSON of the run that compare names, if it names one.
func measure(
	ctx context.Context, cmd *cobra.Command, c *client.Client, o bench.Options, compare string,
) (report *bench.Report, saved []byte, err error) {
	if strings.Contains(compare, "://") {
		return measureBeside(ctx, cmd, c, o, compare)
	}
	if compare != "" {
		saved, err = os.ReadFile(compare)
		if err != nil {
			return nil, nil, err
		}
	}
	report, err = bench.Run(ctx, c, o)
	return report, saved, err
}

func measureBeside(
	ctx context.Context, cmd *cobra.Command, c *client.Client, o bench.Options, url string,
) (*bench.Report, []byte, error) {
	key := os.Getenv(compareKey)
	if key == "" {
		return nil, nil, fmt.Errorf("set %s to the operator's key of %s", compareKey, url)
	}
	if !slices.Equal(o.Suites, []string{"core"}) {
		return nil, nil, errors.New("only the core suite can be compared with another node")
	}
	report, other, err := bench.RunBeside(ctx, c, o, url, key)
	if err != nil {
		return nil, nil, err
	}
	fmt.Fprintln(cmd.ErrOrStderr(), "The node at", url)
	other.Print(cmd.ErrOrStderr())
	fmt.Fprintln(cmd.ErrOrStderr(), "\nThe node at", o.URL)
	saved, err := json.Marshal(other)
	return report, saved, err
}
