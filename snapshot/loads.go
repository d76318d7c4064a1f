package snapshot

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"maps"
	"os"
	"slices"
	"sync"
	"time"

	"github.com/hearth-sandbox/hearth/internal/lib/loop"
)

const (
	// fillDelay leaves the link to the start that has asked for an artifact.
	fillDelay = time.Second
	// concurrentFills is how many files are filled in at a time, each with several requests.
	concurrentFills = 2
	// leaseInterval is well within bucketGrace.
	leaseInterval = time.Hour
)

// loads are a store's artifacts that are loading.
type loads struct {
	mu    sync.Mutex
	byRef map[Ref]*load
	// begun is raised for each new one.
	begun loop.Kick
}

// Load makes sure that this host has a range of an artifact's large file. The error is unavailable if waiting may help.
func (s *Store) Load(ctx context.Context, ref Ref, offset, length int64) error {
	l, err := s.loadOf(ref)
	if l == nil {
		return err
	}
	first, end := l.chunksIn(offset, length)
	l.reads.note(first, end)
	return l.ensureInParallel(ctx, first, end, wanted)
}

// AwaitWhole loads whatever the artifacts still lack.
func (s *Store) AwaitWhole(ctx context.Context, refs ...Ref) error {
	return concurrently(concurrentTransfers, refs, func(ref Ref) error {
		l, err := s.loadOf(ref)
		if l == nil {
			return err
		}
		return l.complete(ctx)
	})
}

// MissingBytes is how much is still to be loaded.
func (s *Store) MissingBytes() (bytes int64) {
	for _, l := range s.loads.all() {
		bytes += l.missingBytes()
	}
	return bytes
}

func (all *loads) all() []*load {
	all.mu.Lock()
	defer all.mu.Unlock()
	return slices.Collect(maps.Values(all.byRef))
}

// loadOf returns nil if the artifact is whole. It takes up one that an earlier daemon has left.
func (s *Store) loadOf(ref Ref) (*load, error) {
	s.loads.mu.Lock()
	defer s.loads.mu.Unlock()
	if l := s.loads.byRef[ref]; l != nil {
		return l, nil
	}
	if !s.IsLoading(ref) {
		_, err := os.Stat(s.LargeFile(ref))
		return nil, err
	}
	if s.Bucket == nil {
		return nil, fmt.Errorf("this host has only a part of %s, and has lost its object store", ref.Name)
	}
	l, err := openLoad(s.Bucket, ref, s.Path(ref.Kind, ref.Name))
	if err != nil {
		return nil, err
	}
	l.isResumed = true
	s.loads.addLocked(l)
	return l, nil
}

func (all *loads) addLocked(l *load) {
	l.dropped, l.drop = context.WithCancel(context.Background())
	all.byRef[l.ref] = l
	all.begun.Raise()
}

// publishLoading is the rename that publishes a draft whose large file is loading.
func (s *Store) publishLoading(draft *Draft, l *load) error {
	s.loads.mu.Lock()
	defer s.loads.mu.Unlock()
	if err := os.Rename(draft.Dir, s.Path(l.ref.Kind, l.ref.Name)); err != nil {
		return err
	}
	l.path = s.LargeFile(l.ref)
	s.loads.addLocked(l)
	return nil
}

// dropLocked forgets a load that has finished or whose artifact is being removed. It takes nil.
func (all *loads) dropLocked(l *load) {
	if l == nil || all.byRef[l.ref] != l {
		return
	}
	delete(all.byRef, l.ref)
	l.drop()
	l.close()
}

// RunLoads fills in the artifacts that are loading, and keeps them in the bucket meanwhile, until ctx ends.
func (s *Store) RunLoads(ctx context.Context, log *slog.Logger) {
	for _, kind := range []Kind{Pack, Image, Layer} {
		for _, a := range s.List(kind) {
			if _, err := s.loadOf(Ref{kind, a.Name}); err != nil && !errors.Is(err, fs.ErrNotExist) {
				log.Error("cannot go on loading an artifact", "error", err)
			}
		}
	}
	var fills sync.WaitGroup
	defer fills.Wait()
	turns := make(chan struct{}, concurrentFills)
	loop.Job{
		Every: leaseInterval,
		Retry: loop.Backoff{First: time.Second, Max: time.Minute},
		Kick:  s.loads.begun,
		Step: func(ctx context.Context) error {
			var names []string
			for _, l := range s.loads.all() {
				names = append(names, l.ref.Name)
				l.fillOnce.Do(func() { fills.Go(func() { s.fill(ctx, l, turns, log) }) })
			}
			return s.keepInBucket(ctx, names)
		},
	}.Run(ctx)
}

// keepInBucket is needed because a snapshot can be deleted while a sandbox is still loading it.
func (s *Store) keepInBucket(ctx context.Context, names []string) error {
	if len(names) == 0 {
		return nil
	}
	_, err := s.Bucket.owner.Records.BeginPush(ctx, names)
	return err
}

// fill goes on through outages, and after damage, which an operator may mend.
func (s *Store) fill(ctx context.Context, l *load, turns chan struct{}, log *slog.Logger) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(l.dropped, cancel)()
	// A sandbox reads a pack's pages from first to last, which would be nothing to replay.
	needsReplay := l.ref.Kind != Pack && !l.replay(ctx)
	retry := loop.Backoff{First: time.Second, Max: 30 * time.Second}
	for pause := fillDelay; ; pause = retry.Next() {
		if !loop.Sleep(ctx, pause) {
			return
		}
		err := l.completeInTurn(ctx, turns)
		if err == nil {
			break
		}
		if ctx.Err() == nil {
			log.Warn("cannot load an artifact yet", "artifact", l.ref.Name, "error", err)
		}
	}
	if needsReplay {
		l.recordReplay(ctx)
	}
	s.loads.mu.Lock()
	defer s.loads.mu.Unlock()
	s.loads.dropLocked(l)
}

func (l *load) completeInTurn(ctx context.Context, turns chan struct{}) error {
	select {
	case turns <- struct{}{}:
		defer func() { <-turns }()
		return l.complete(ctx)
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}
