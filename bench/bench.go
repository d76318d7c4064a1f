// Package bench measures a Hearth through its public API. docs/benchmarks.md gives the method.
//
// Its Go names are promised to nobody, and may change in any commit.
package bench

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"runtime"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hearth-sandbox/hearth/client"
	"github.com/hearth-sandbox/hearth/internal/lib/loop"
)

const (
	template    = "base"
	poolTimeout = 10 * time.Minute
)

// Options describes a run.
type Options struct {
	Creates int
	Rate    float64
	Pool    int
	// Samples is the size of the rows that take long.
	Samples int
	// Runc and Runsc are local programs, for the cold-start baselines.
	Runc, Runsc string
	// Suites names what to measure; see Suites.
	Suites []string
	// Burst is how many creates arrive at once in the burst suite, and how many sandboxes sit in the idle one.
	Burst int
	Soak  time.Duration
	// URL and Key are for the requests that the client does not make: E2B's, and /metrics.
	URL, Key string
	// Origin, if set, is a folder from PrepareOrigin, and adds the egress rows.
	Origin string
	// Seed, Scale and Only are the everyday suite's. A Seed of zero picks one.
	Seed  uint64
	Scale float64
	Only  string
	// Progress, if set, is told of each step.
	Progress func(step string)
}

type run struct {
	Options
	c      *client.Client
	report Report
	series []*series

	poolBefore                 client.PoolRequest
	filledTo                   int
	wantedBefore, stolenBefore float64
	// The steady load adds to these, since it may be measured in several turns.
	arrived, hits atomic.Int64
	metricsBefore scraped
}

// row returns the series of that name, which it adds if there is none.
func (r *run) row(name string) *series {
	for _, s := range r.series {
		if s.row.Name == name {
			return s
		}
	}
	s := &series{row: Row{Name: name}}
	r.series = append(r.series, s)
	return s
}

type step = func(*run, context.Context) error

var suites = []struct {
	name  string
	steps []step
}{
	{"core", []step{(*run).steadyLoad, (*run).bursts, (*run).emptyPool, (*run).baselines}},
	{"policy", []step{(*run).withPolicy}},
	{"tenants", []step{(*run).underTenants}},
	{"e2b", []step{(*run).throughE2B}},
	{"programs", []step{(*run).programs}},
	{"egress", []step{(*run).egress}},
	{"everyday", []step{(*run).everyday}},
	{"lifecycle", []step{(*run).lifecycle}},
	{"burst", []step{(*run).largeBurst}},
	{"idle", []step{(*run).idle}},
	{"sweep", []step{(*run).sweep}},
	{"soak", []step{(*run).soak}},
}

// Suites lists what can be measured. "all" stands for all but soak.
func Suites() (names []string) {
	for _, s := range suites {
		names = append(names, s.name)
	}
	return names
}

// Run needs the operator's key. It resizes the base pool, and puts it back afterwards.
func Run(ctx context.Context, c *client.Client, o Options) (_ *Report, err error) {
	r, err := newRun(ctx, c, o)
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, r.restorePool(ctx)) }()
	for _, s := range suites {
		if !slices.Contains(o.Suites, s.name) && (!slices.Contains(o.Suites, "all") || s.name == "soak") {
			continue
		}
		if o.Progress != nil {
			o.Progress(s.name)
		}
		for _, step := range s.steps {
			if err := errors.Join(step(r, ctx), ctx.Err()); err != nil {
				return nil, fmt.Errorf("%s: %w", s.name, err)
			}
		}
	}
	return r.finish(), nil
}

func newRun(ctx context.Context, c *client.Client, o Options) (*run, error) {
	if o.Creates < 1 || o.Rate <= 0 || o.Pool < 1 || o.Samples < 1 || o.Burst < 1 {
		return nil, errors.New("creates, rate, pool, samples and burst must all be positive")
	}
	for _, name := range o.Suites {
		if name != "all" && !slices.Contains(Suites(), name) {
			return nil, fmt.Errorf("there is no suite %q; choose from all, %s", name, strings.Join(Suites(), ", "))
		}
	}
	pool, err := c.Pool(ctx, template, client.Size{})
	if err != nil {
		return nil, err
	}
	hosts, err := c.Hosts(ctx)
	if err != nil || len(hosts.Hosts) == 0 {
		return nil, cmp.Or(err, errors.New("there is no host"))
	}
	r := &run{Options: o, c: c, poolBefore: client.PoolRequest{Min: pool.Min, Max: &pool.Max}, report: Report{
		Runtime: hosts.Hosts[0].Runtime, CPUs: runtime.NumCPU(), Rate: o.Rate, PoolSize: o.Pool,
		Figures: map[string]float64{},
	}}
	r.wantedBefore, r.stolenBefore = machineTicks()
	return r, nil
}

func (r *run) restorePool(ctx context.Context) error {
	_, err := r.c.SetPool(context.WithoutCancel(ctx), template, r.poolBefore)
	return err
}

func (r *run) finish() *Report {
	if wanted, stolen := machineTicks(); wanted > r.wantedBefore {
		r.report.Figures["cpu_stolen_percent"] = 100 * (stolen - r.stolenBefore) / (wanted - r.wantedBefore)
	}
	for _, s := range r.series {
		r.report.Rows = append(r.report.Rows, s.summary())
	}
	r.report.Targets = r.report.judge()
	return &r.report
}

// fill returns once the pool holds at least size sandboxes, or none if size is zero.
func (r *run) fill(ctx context.Context, size int) error {
	ctx, cancel := context.WithTimeout(ctx, poolTimeout)
	defer cancel()
	r.filledTo = size
	pool, err := r.c.SetPool(ctx, template, client.PoolRequest{Min: size})
	for err == nil && (pool.Ready < size || size == 0 && pool.Ready > 0) {
		if !loop.Sleep(ctx, 100*time.Millisecond) {
			return fmt.Errorf("the pool holds %d of %d sandboxes: %w", pool.Ready, size, ctx.Err())
		}
		pool, err = r.c.Pool(ctx, template, client.Size{})
	}
	loop.Sleep(ctx, 300*time.Millisecond) // until the last restore or teardown has died down
	return err
}

// expect runs a command that must succeed and print something that begins with want.
func (r *run) expect(ctx context.Context, id, want string, argv ...string) error {
	result, err := r.c.Run(ctx, id, client.CommandRequest{Argv: argv})
	if err != nil {
		return err
	}
	if *result.ExitCode != 0 || !strings.HasPrefix(result.Stdout, want) {
		return fmt.Errorf("%s exited with %d and printed %q", argv[0], *result.ExitCode, result.Stdout+result.Stderr)
	}
	return nil
}

func (r *run) echo(ctx context.Context, id string) error {
	return r.expect(ctx, id, "hello\n", "/bin/echo", "hello")
}

func (r *run) create(ctx context.Context, into *series, req client.CreateRequest) (sb *client.Sandbox, err error) {
	err = into.time(func() error {
		sb, err = r.c.Create(ctx, req)
		return err
	})
	return sb, err
}

func (r *run) discard(ctx context.Context, sb *client.Sandbox) {
	if sb != nil {
		_ = r.c.Delete(context.WithoutCancel(ctx), sb.ID) // its timeout is the fallback
	}
}

// arrivals calls fn on a fixed schedule, each time in its own goroutine, so a slow reply delays no later sample.
func (r *run) arrivals(
	ctx context.Context, wg *sync.WaitGroup, start time.Time, count int, offset float64, fn func(i int),
) {
	wg.Go(func() {
		for i := range count {
			due := start.Add(time.Duration((float64(i) + offset) / r.Rate * float64(time.Second)))
			if !loop.Sleep(ctx, time.Until(due)) {
				return
			}
			wg.Go(func() { fn(i) })
		}
	})
}
