package hostrpc

import (
	"context"
	"time"

	"github.com/hearth-sandbox/hearth/internal/lib/loop"
)

// Chore is work that one host does for the whole cluster.
type Chore string

// The chores.
const (
	PurgeVolumes  Chore = "purge volumes"
	SweepVolumes  Chore = "sweep volumes"
	CollectBucket Chore = "collect the object store"
)

// ChorePeriods says how often each chore is due.
var ChorePeriods = map[Chore]time.Duration{
	PurgeVolumes:  5 * time.Second,
	SweepVolumes:  30 * time.Second,
	CollectBucket: time.Hour,
}

// Spacing is the least time between two turns at a chore. A lone node's timer may fire early, and must find it due.
func (c Chore) Spacing() time.Duration { return ChorePeriods[c] / 2 }

// ChoreControl hands chores out.
type ChoreControl interface {
	// TakeChore reports whether a chore is due, and is this host's to do.
	TakeChore(ctx context.Context, chore Chore) (bool, error)
}

// Job returns a job that takes step whenever this host is given the chore.
func (c Chore) Job(control ChoreControl, step func(context.Context) error) loop.Job {
	ifGiven := func(ctx context.Context) error {
		given, err := control.TakeChore(ctx, c)
		if !given {
			return err
		}
		return step(ctx)
	}
	period := ChorePeriods[c]
	return loop.Job{Name: string(c), Step: ifGiven, Every: period, Retry: loop.Backoff{First: period / 4, Max: period}}
}
