package disk

import (
	"context"
	"time"

	"github.com/hearth-sandbox/hearth/internal/host/clonefs"
	"github.com/hearth-sandbox/hearth/internal/lib/loop"
)

const (
	headroomInterval = 25 * time.Millisecond
	// absenceFactor is how much more headroom a daemon leaves when it stops, since nobody adds to it meanwhile.
	absenceFactor = 4
)

func measureWith(dataDir string, disks *clonefs.FS) (space, error) {
	s, err := measure(dataDir)
	s.headroom = disks.Headroom()
	s.available += s.headroom
	return s, err
}

// FitHeadroom gives the file system of the disks the free space that it should have.
func FitHeadroom(dataDir string, disks *clonefs.FS) error {
	s, err := measureWith(dataDir, disks)
	if err != nil {
		return err
	}
	return disks.Fit(s.wantedHeadroom())
}

// WidenHeadroom is FitHeadroom for a daemon that stops while sandboxes go on.
func WidenHeadroom(dataDir string, disks *clonefs.FS) error {
	s, err := measureWith(dataDir, disks)
	if err != nil {
		return err
	}
	return disks.Fit(min(absenceFactor*s.wantedHeadroom(), s.available/2))
}

// HeadroomJob keeps the headroom ahead of the fastest writer.
func HeadroomJob(dataDir string, disks *clonefs.FS) loop.Job {
	return loop.Job{
		Name: "keeping room for the sandboxes' disks",
		Step: func(context.Context) error {
			if err := FitHeadroom(dataDir, disks); !IsFull(err) { // another writer may be quicker
				return err
			}
			return nil
		},
		Every: headroomInterval,
		Extra: func() time.Duration { return min(timeToWrite(disks.Headroom()/2), longestRest) },
		Retry: loop.Backoff{First: 250 * time.Millisecond, Max: 5 * time.Second},
	}
}

func timeToWrite(bytes int64) time.Duration {
	return time.Duration(float64(bytes) / fastestWrite * float64(time.Second))
}
