// Package spool writes records in batches, off the request path. When the
// writer falls behind, records are dropped and counted rather than waited for.
package spool

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/hearth-sandbox/hearth/internal/lib/loop"
)

const (
	defaultCapacity = 16384
	// maxBatch keeps a batch of long records within what one call from a joined host may hold.
	maxBatch = 500
)

// Interval is how long a record waits for its batch.
const Interval = 250 * time.Millisecond

// Spool holds records until Write has taken them.
type Spool[T any] struct {
	Write   func(context.Context, []T) error
	Dropped prometheus.Counter
	// Capacity, if set, is how many records may wait.
	Capacity int

	added   loop.Signal
	writing sync.Mutex
	mu      sync.Mutex
	queue   []T
}

// Add never blocks.
func (s *Spool[T]) Add(record T) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(s.queue) >= cmp.Or(s.Capacity, defaultCapacity) {
		s.Dropped.Inc()
		return
	}
	s.queue = append(s.queue, record)
	s.added.Raise()
}

// awaitRecord returns once a record waits, or ctx has ended.
func (s *Spool[T]) awaitRecord(ctx context.Context) {
	s.mu.Lock()
	added, waiting := s.added.Next(), len(s.queue)
	s.mu.Unlock()
	if waiting > 0 {
		return
	}
	select {
	case <-added:
	case <-ctx.Done():
	}
}

// Flush writes all that has been added. What fails stays for the next try.
func (s *Spool[T]) Flush(ctx context.Context) error {
	s.writing.Lock()
	defer s.writing.Unlock()
	s.mu.Lock()
	waiting := s.queue
	s.mu.Unlock()
	for batch := range slices.Chunk(waiting, maxBatch) {
		if err := s.Write(ctx, batch); err != nil {
			return err
		}
		s.remove(len(batch))
	}
	return nil
}

func (s *Spool[T]) remove(count int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.queue = s.queue[count:]
	if len(s.queue) == 0 {
		s.queue = nil
	}
}

// Run flushes until ctx ends, and once more then.
func (s *Spool[T]) Run(ctx context.Context) {
	for ctx.Err() == nil {
		s.awaitRecord(ctx)
		if loop.Sleep(ctx, Interval) {
			_ = s.Flush(ctx)
		}
	}
	last, cancel := context.WithTimeout(context.WithoutCancel(ctx), time.Second)
	defer cancel()
	_ = s.Flush(last)
}
