package bench

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/hearth-sandbox/hearth/client"
)

// A turn lasts a few seconds, which is less than a shared machine takes to change its speed.
const (
	createsPerTurn = 10
	samplesPerTurn = 4
)

// RunBeside measures the core suite's requests on two nodes of one machine. The nodes take short turns, so that
// a change in the machine's speed affects both alike. It needs both operators' keys, and ignores o.Suites.
func RunBeside(
	ctx context.Context, c *client.Client, o Options, otherURL, otherKey string,
) (own, other *Report, err error) {
	ownRun, err := newRun(ctx, c, o)
	if err != nil {
		return nil, nil, err
	}
	o.URL, o.Key = otherURL, otherKey
	otherClient, err := client.New(otherURL, otherKey)
	if err != nil {
		return nil, nil, err
	}
	defer otherClient.Close()
	otherRun, err := newRun(ctx, otherClient, o)
	if err != nil {
		return nil, nil, fmt.Errorf("the node at %s: %w", otherURL, err)
	}
	defer func() { err = errors.Join(err, ownRun.restorePool(ctx), otherRun.restorePool(ctx)) }()

	runs := []*run{otherRun, ownRun}
	for _, part := range []struct {
		step           step
		total, perTurn int
	}{
		{(*run).steadyLoad, o.Creates, createsPerTurn},
		{(*run).bursts, 6 * o.Samples, samplesPerTurn}, // a burst's creates are slow or fast together
		{(*run).emptyPool, o.Samples, samplesPerTurn},
	} {
		for left := part.total; left > 0; left -= part.perTurn {
			for _, r := range runs {
				if err := r.takeTurn(ctx, part.step, min(left, part.perTurn)); err != nil {
					return nil, nil, err
				}
			}
			slices.Reverse(runs)
		}
	}
	return ownRun.finish(), otherRun.finish(), nil
}

// takeTurn returns when the node is quiet again.
func (r *run) takeTurn(ctx context.Context, measure step, size int) error {
	r.Creates, r.Samples = size, size
	if err := errors.Join(measure(r, ctx), ctx.Err()); err != nil {
		return err
	}
	return r.fill(ctx, r.filledTo)
}
