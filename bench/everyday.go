package bench

import (
	"cmp"
	"context"
	"fmt"
	"math/rand/v2"

	"github.com/hearth-sandbox/hearth/bench/everyday"
)

func (r *run) everyday(ctx context.Context) (err error) {
	if err := r.fill(ctx, 2); err != nil {
		return err
	}
	r.report.Everyday, err = everyday.Run(ctx, r.c, everyday.Options{
		Samples: max(1, r.Samples/4), Seed: cmp.Or(r.Seed, rand.Uint64N(1e6)), Scale: r.Scale, Only: r.Only,
		URL: r.URL, Key: r.Key,
	})
	return err
}

// everydayTargets are all for the large inputs.
func everydayTargets(report *everyday.Report) []Target {
	if report == nil {
		return nil
	}
	ratio := func(limit float64, feature, way, baseline string) Target {
		took := report.Milliseconds(feature, everyday.Large, way)
		return AtMost(limit, fmt.Sprintf("%s: %s / %s", feature, way, baseline),
			took/report.Milliseconds(feature, everyday.Large, baseline))
	}
	targets := []Target{
		ratio(10, "upload", everyday.SSH, everyday.Host),
		ratio(10, "download", everyday.SSH, everyday.Host),
		ratio(4, "port", everyday.Curl, everyday.Host),
		ratio(5, "untar", everyday.Volume, everyday.Disk),
		ratio(3, "grep", everyday.Volume, everyday.Disk),
	}
	for _, transfer := range []struct {
		feature string
		limit   float64
	}{{"upload", 3}, {"download", 2.5}, {"stdout", 3}, {"stdin", 3}, {"upload_dir", 5}, {"download_dir", 5}} {
		feature := transfer.feature
		growth := report.Milliseconds(feature, everyday.Large, everyday.CLI) /
			report.Milliseconds(feature, everyday.Tenth, everyday.CLI)
		targets = append(targets,
			ratio(transfer.limit, feature, everyday.CLI, everyday.Host),
			ratio(1, feature, everyday.CLI, everyday.DockerGVisor),
			AtMost(11, feature+": large / a tenth of it", growth))
		for _, sdk := range everyday.SDKs {
			targets = append(targets, ratio(1.5, feature, sdk, everyday.CLI))
		}
	}
	return targets
}
