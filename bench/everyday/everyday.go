// Package everyday times what agents do all day, through each interface that offers it, beside the same work on the
// host and under Docker. docs/benchmarks.md gives the method.
package everyday

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"regexp"
	"slices"
	"time"

	"github.com/hearth-sandbox/hearth/client"
)

// Options describes a run.
type Options struct {
	Samples int
	// Seed makes the inputs, and Scale multiplies the large ones.
	Seed  uint64
	Scale float64
	// Only is an expression. A row is timed if that matches its name, or if it is such a row's baseline.
	Only string
	// URL and Key are for the interfaces that the client is not.
	URL, Key string
}

// Row is one feature, on one input, through one interface.
type Row struct {
	Feature string `json:"feature"`
	Size    string `json:"size"`
	Way     string `json:"way"`
	// Milliseconds is the median, and Gap that as a multiple of the Baseline's.
	Milliseconds float64 `json:"ms"`
	Baseline     string  `json:"baseline"`
	Gap          float64 `json:"gap"`
	Error        string  `json:"error,omitempty"`

	samples []time.Duration
}

// Name is the row's, as in upload/large/cli.
func (r *Row) Name() string { return r.Feature + "/" + r.Size + "/" + r.Way }

// Report has the rows with the widest gap first.
type Report struct {
	Seed uint64 `json:"seed"`
	Rows []*Row `json:"rows"`
	// NotRun says why an interface is missing.
	NotRun map[string]string `json:"not_run,omitempty"`
}

type run struct {
	Options
	ctx  context.Context
	c    *client.Client
	only *regexp.Regexp
	// dir holds the inputs, and what is downloaded.
	dir         string
	sandbox     *client.Sandbox
	desktopID   string
	hasTemplate bool
	ways        []*way
	report      Report
	// jobs counts them, since each has paths of its own.
	jobs int
	// undo has what must be stopped or deleted at the end.
	undo []func()
}

// Run times the rows. Those that are compared take their samples in turn.
func Run(ctx context.Context, c *client.Client, o Options) (_ *Report, err error) {
	if o.Scale <= 0 {
		return nil, errors.New("scale must be positive")
	}
	r := &run{Options: o, ctx: ctx, c: c, report: Report{Seed: o.Seed, NotRun: map[string]string{}}}
	defer r.finish()
	r.only, err = regexp.Compile(o.Only)
	if err != nil {
		return nil, err
	}
	r.dir, err = os.MkdirTemp("", "hearth-everyday")
	if err != nil {
		return nil, err
	}
	r.later(func() { _ = os.RemoveAll(r.dir) })
	if err := r.startSandbox(); err != nil {
		return nil, err
	}
	r.findWays()
	for _, size := range sizes {
		if err := r.timeSize(size); err != nil {
			return nil, err
		}
	}
	slices.SortStableFunc(r.report.Rows, func(a, b *Row) int { return cmp.Compare(b.Gap, a.Gap) })
	return &r.report, nil
}

func (r *run) later(undo func()) { r.undo = append(r.undo, undo) }

func (r *run) finish() {
	r.ctx = context.WithoutCancel(r.ctx)
	for _, undo := range slices.Backward(r.undo) {
		undo()
	}
}

func (r *run) timeSize(size size) error {
	in, err := r.makeInput(size)
	if err != nil {
		return fmt.Errorf("make the %s input: %w", size.name, err)
	}
	for _, f := range features {
		if f.hasSizes || size.name == Small {
			r.timeFeature(f, in)
		}
	}
	return r.ctx.Err()
}

// timeFeature takes the first way that offers the feature for its baseline.
func (r *run) timeFeature(f feature, in *input) {
	var ways []*way
	var rows []*Row
	wanted := false
	for _, w := range r.ways {
		row := &Row{Feature: f.name, Size: in.name, Way: w.name}
		matches := r.only.MatchString(row.Name())
		if w.offers(f.name, in.name) && (matches || len(rows) == 0) {
			ways, rows = append(ways, w), append(rows, row)
			wanted = wanted || matches
		}
	}
	if !wanted {
		return
	}
	for range r.Samples {
		for i, row := range rows {
			if row.Error == "" {
				r.sample(row, f, in, ways[i])
			}
		}
	}
	for _, row := range rows {
		row.summarize(rows[0])
	}
	r.report.Rows = append(r.report.Rows, rows...)
}

// sample checks the result of each row's first.
func (r *run) sample(row *Row, f feature, in *input, w *way) {
	j, err := r.prepare(f, in, w)
	if err == nil {
		start := time.Now()
		err = w.do(j)
		row.samples = append(row.samples, time.Since(start))
	}
	if err == nil && len(row.samples) == 1 {
		err = f.check(j)
	}
	if err := errors.Join(err, r.cleanUp(f, j)); err != nil {
		row.Error = err.Error()
	}
}

func (r *Row) summarize(baseline *Row) {
	r.Baseline = baseline.Way
	if r.Error != "" {
		return
	}
	slices.Sort(r.samples)
	r.Milliseconds = float64(r.samples[(len(r.samples)-1)/2].Microseconds()) / 1000
	if baseline.Milliseconds > 0 {
		r.Gap = r.Milliseconds / baseline.Milliseconds
	}
}
