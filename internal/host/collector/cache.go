package collector

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	"github.com/hearth-sandbox/hearth/internal/host/images"
	"github.com/hearth-sandbox/hearth/internal/model"
	"github.com/hearth-sandbox/hearth/snapshot"
)

// cachedKinds lists each kind before those that it may require.
var cachedKinds = []snapshot.Kind{snapshot.Snapshot, snapshot.Pack, snapshot.Image, snapshot.Layer}

// entry is an artifact, as the cache sees it.
type entry struct {
	ref      snapshot.Ref
	requires []snapshot.Ref
	bytes    int64
	idle     time.Duration
	// replaceable is set if it can be fetched or made again.
	replaceable bool
	pinned      bool
	requiredBy  int
}

// trimCache evicts what has gone unused for longest, until what can be fetched or made again is within the limit.
// While the disk is full, each pass takes a tenth more.
func (s *Service) trimCache(ctx context.Context) error {
	diskSize, err := s.cfg.Disk.Size()
	if err != nil {
		return err
	}
	limit := cmp.Or(int64(s.cfg.CacheMiB)<<20, diskSize/2)
	full := s.cfg.Disk.ClosedReason() != ""
	entries, total := s.listEntries()
	if total <= limit && !full {
		return nil
	}
	if err := s.markReplaceable(ctx, entries); err != nil {
		return err
	}
	if full {
		limit = min(limit, replaceableBytes(entries)*9/10)
	}
	evicted := chooseEvictions(entries, limit)
	if len(evicted[snapshot.Image]) > 0 {
		if err := s.cfg.Control.ForgetImages(ctx, evicted[snapshot.Image]); err != nil {
			return err
		}
	}
	if s.cfg.Artifacts.Bucket == nil { // a forgotten image stays until its row has gone, for a create that is under way
		evicted = map[snapshot.Kind][]string{snapshot.Snapshot: evicted[snapshot.Snapshot]}
	}
	var errs []error
	for _, kind := range cachedKinds {
		errs = append(errs, s.cfg.Artifacts.Collect(kind, func([]*snapshot.Artifact) ([]string, error) {
			for _, name := range evicted[kind] {
				s.cfg.Images.Invalidate(name)
			}
			return evicted[kind], nil
		}))
	}
	return errors.Join(errs...)
}

func (s *Service) listEntries() (entries map[snapshot.Ref]*entry, total int64) {
	artifacts := s.cfg.Artifacts
	entries = map[snapshot.Ref]*entry{}
	for _, kind := range cachedKinds {
		for _, a := range artifacts.List(kind) {
			e := &entry{
				ref:      snapshot.Ref{Kind: kind, Name: a.Name},
				requires: a.Requires,
				bytes:    a.Size(),
				idle:     artifacts.IdleFor(a.Name).Round(time.Second),
				pinned:   artifacts.Pinned(a.Name),
			}
			entries[e.ref] = e
			total += e.bytes
		}
	}
	return entries, total
}

func (s *Service) markReplaceable(ctx context.Context, entries map[snapshot.Ref]*entry) error {
	byName := map[string]*entry{}
	for _, e := range entries {
		byName[e.ref.Name] = e
		e.replaceable = images.IsTemplate(e.ref.Name) && !model.BuiltIn(images.StartPointOf(e.ref.Name))
	}
	names, err := s.cfg.Control.Refetchable(ctx, slices.Collect(maps.Keys(byName)))
	for _, name := range names {
		byName[name].replaceable = true
	}
	return err
}

func replaceableBytes(entries map[snapshot.Ref]*entry) (bytes int64) {
	for _, e := range entries {
		if e.replaceable {
			bytes += e.bytes
		}
	}
	return bytes
}

// chooseEvictions takes a layer only with the last image that has it.
func chooseEvictions(entries map[snapshot.Ref]*entry, limit int64) map[snapshot.Kind][]string {
	cached := replaceableBytes(entries)
	for _, e := range entries {
		for _, ref := range e.requires {
			if required := entries[ref]; required != nil {
				required.requiredBy++
			}
		}
	}
	evicted := map[snapshot.Kind][]string{}
	var evict func(e *entry)
	evict = func(e *entry) {
		if !e.replaceable || e.pinned || e.requiredBy > 0 {
			return
		}
		e.replaceable = false
		cached -= e.bytes
		evicted[e.ref.Kind] = append(evicted[e.ref.Kind], e.ref.Name)
		for _, ref := range e.requires {
			required := entries[ref]
			if required == nil {
				continue
			}
			required.requiredBy--
			if cached > limit && (ref.Kind != snapshot.Image || required.idle >= e.idle) {
				evict(required)
			}
		}
	}
	longestIdleFirst := func(a, b *entry) int { return cmp.Compare(b.idle, a.idle) }
	for _, e := range slices.SortedFunc(maps.Values(entries), longestIdleFirst) {
		if cached <= limit {
			break
		}
		evict(e)
	}
	return evicted
}
