package snapshot

import (
	"context"
	"encoding/json"
	"slices"
	"sync"

	"golang.org/x/sync/errgroup"
)

const (
	// replayObject lists the chunks of an image that sandboxes asked for while a host was loading it.
	// It is only a hint, so any host that loads the image may write it.
	replayObject = "replay"
	maxReplayed  = 1024
	replayAhead  = 16
)

// readOrder is the chunks that have been asked for, each once.
type readOrder struct {
	mu     sync.Mutex
	chunks []int
}

func (r *readOrder) note(first, end int) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for chunk := first; chunk < end && len(r.chunks) < maxReplayed; chunk++ {
		if !slices.Contains(r.chunks, chunk) {
			r.chunks = append(r.chunks, chunk)
		}
	}
}

func (r *readOrder) list() []int {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Clone(r.chunks)
}

// replay fetches what an earlier start has read. It reports false if there has been none.
func (l *load) replay(ctx context.Context) (found bool) {
	bucket := l.frames.bucket
	text, _, err := bucket.get(ctx, bucket.key(l.ref.Kind, l.ref.Name, replayObject))
	var order []int
	if err != nil || json.Unmarshal(text, &order) != nil {
		return false
	}
	var group errgroup.Group
	group.SetLimit(replayAhead)
	for _, chunk := range order[:min(len(order), maxReplayed)] {
		if chunk >= 0 && chunk < len(l.states) {
			group.Go(func() error { return l.ensure(ctx, chunk, chunk+1, wanted) })
		}
	}
	_ = group.Wait() // whoever needs a chunk gets the error
	return true
}

// recordReplay may fail, and the next host then records one.
func (l *load) recordReplay(ctx context.Context) {
	order := l.reads.list()
	if len(order) == 0 {
		return
	}
	text, _ := json.Marshal(order)
	bucket := l.frames.bucket
	_ = bucket.put(ctx, bucket.key(l.ref.Kind, l.ref.Name, replayObject), text)
}
