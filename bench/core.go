package bench

import (
	"cmp"
	"context"
	"sync"
	"time"

	"github.com/hearth-sandbox/hearth/client"
	"github.com/hearth-sandbox/hearth/internal/lib/loop"
)

// steadyLoad takes the floor and the steady command between the creates, so that all share one machine state.
func (r *run) steadyLoad(ctx context.Context) error {
	floor := r.row("floor")
	create := r.row("create")
	first := r.row("first_command")
	steady := r.row("steady_command")
	lifetime := int(float64(r.Creates)/r.Rate + 2*poolTimeout.Seconds())
	used, err := r.c.Create(ctx, client.CreateRequest{TimeoutSeconds: &lifetime})
	if err != nil {
		return err
	}
	defer r.discard(ctx, used)
	if err := r.echo(ctx, used.ID); err != nil {
		return err
	}
	if err := r.fill(ctx, r.Pool); err != nil {
		return err
	}
	var wg sync.WaitGroup
	if r.metricsBefore == nil {
		r.metricsBefore = r.scrape(ctx)
	}
	start := time.Now()
	r.arrivals(ctx, &wg, start, r.Creates, 0, func(int) {
		var sb *client.Sandbox
		_ = first.time(func() (err error) {
			sb, err = r.create(ctx, create, client.CreateRequest{})
			if err != nil {
				return err
			}
			return r.echo(ctx, sb.ID)
		})
		r.arrived.Add(1)
		if sb != nil && sb.Source == "warm" {
			r.hits.Add(1)
		}
		r.discard(ctx, sb)
	})
	r.arrivals(ctx, &wg, start, r.Creates, 0.65, func(int) {
		sample, err := r.c.Floor(ctx)
		floor.add(time.Duration(cmp.Or(sample, &client.Floor{}).Nanoseconds), err)
	})
	r.arrivals(ctx, &wg, start, r.Creates, 0.8, func(int) {
		_ = steady.time(func() error { return r.echo(ctx, used.ID) })
	})
	wg.Wait()
	r.report.HitRate = float64(r.hits.Load()) / float64(r.arrived.Load())
	after := r.scrape(ctx)
	for _, phase := range createPhases {
		if mean, ok := after.mean(r.metricsBefore, "hearth_create_phase_seconds", phase); ok {
			r.report.Figures["phase_"+phase+"_mean_ms"] = mean.Seconds() * 1000
		}
	}
	return nil
}

// bursts takes the whole pool at once, often enough for five times Samples.
func (r *run) bursts(ctx context.Context) error {
	row := r.row("burst_create")
	for taken := 0; taken < 5*r.Samples; taken += r.Pool {
		if err := r.burst(ctx, row, r.Pool); err != nil {
			return err
		}
	}
	return nil
}

func (r *run) burst(ctx context.Context, into *series, size int) error {
	if err := r.fill(ctx, size); err != nil {
		return err
	}
	// Connections are opened beforehand, as a busy client's would be.
	created := make([]*client.Sandbox, size)
	for _, fn := range []func(i int){
		func(int) { _, _ = r.c.Pools(ctx) },
		func(i int) { created[i], _ = r.create(ctx, into, client.CreateRequest{}) },
		func(i int) { r.discard(ctx, created[i]) },
	} {
		var wg sync.WaitGroup
		for i := range created {
			wg.Go(func() { fn(i) })
		}
		wg.Wait()
	}
	return nil
}

func (r *run) emptyPool(ctx context.Context) error {
	empty := r.row("empty_pool")
	bare := r.row("empty_pool_bare_restore")
	if err := r.fill(ctx, 0); err != nil {
		return err
	}
	for i := 0; i < r.Samples && loop.Sleep(ctx, 200*time.Millisecond); i++ {
		var sb *client.Sandbox
		r.bareRestore(ctx, bare, func() { sb, _ = r.create(ctx, empty, client.CreateRequest{}) })
		r.discard(ctx, sb)
	}
	return nil
}
