package paged

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"sync"

	"golang.org/x/sync/errgroup"

	"github.com/hearth-sandbox/hearth/internal/host/lazyfs"
	"github.com/hearth-sandbox/hearth/internal/lib/memo"
	"github.com/hearth-sandbox/hearth/internal/lib/sparse"
	"github.com/hearth-sandbox/hearth/snapshot"
)

// concurrentLoads is how many extents of a file are loaded at a time.
const concurrentLoads = 8

// Files are the large files of one snapshot, whether that is paged or has them whole.
type Files struct {
	Snapshot  *snapshot.Artifact
	artifacts *snapshot.Store
	pages     *pageMap
}

// recentMaps spares the copies of a fork, and the tries of a start that waits for room, from each parsing a map.
// One can take a second, since a page that is repeated has an extent for each of its places.
var recentMaps = memo.Cache[string, func() (*pageMap, error)]{Capacity: 8}

// sharedMap is readMap for a verified snapshot. The result must not be changed.
func sharedMap(a *snapshot.Artifact) (*pageMap, error) {
	read, _ := recentMaps.Get(a.Dir+Identity(a), func() (func() (*pageMap, error), error) {
		return sync.OnceValues(func() (*pageMap, error) { return readMap(a) }), nil
	})
	pages, err := read()
	if err != nil {
		recentMaps.Clear()
	}
	return pages, err
}

// OpenFiles verifies a snapshot that is paged, since its map says how much is written where.
func OpenFiles(artifacts *snapshot.Store, a *snapshot.Artifact) (*Files, error) {
	if !isPaged(a) {
		return &Files{a, artifacts, new(pageMap)}, nil
	}
	if err := a.Verify(); err != nil {
		return nil, err
	}
	pages, err := sharedMap(a)
	return &Files{a, artifacts, pages}, err
}

// Has reports whether the snapshot has a file.
func (f *Files) Has(name string) bool {
	return f.IsPaged(name) || f.Snapshot.Files[name] != ""
}

// IsPaged is false for a file that the snapshot has whole.
func (f *Files) IsPaged(name string) bool { return f.pages.Files[name] != nil }

// Write makes a file whole at a new path.
func (f *Files) Write(ctx context.Context, name, path string) error {
	if !f.IsPaged(name) {
		return sparse.Clone(filepath.Join(f.Snapshot.Dir, name), path, 0o444)
	}
	return f.pages.write(ctx, f.artifacts, name, path)
}

// CheckPacks is for a file that is relied on and not read.
func (f *Files) CheckPacks(name string) error {
	return f.pages.verify(f.artifacts, name, (*snapshot.Artifact).VerifyLater)
}

// LoadingPacks lists those of the snapshot's packs that this host has only in part.
func (f *Files) LoadingPacks() (packs []snapshot.Ref) {
	for _, name := range f.pages.Packs {
		if ref := packRef(name); f.artifacts.IsLoading(ref) {
			packs = append(packs, ref)
		}
	}
	return packs
}

// IsLoading reports whether any of a file's packs is.
func (f *Files) IsLoading(name string) bool {
	return slices.ContainsFunc(f.pages.packsOf(name), func(pack uint32) bool {
		return f.artifacts.IsLoading(packRef(f.pages.Packs[pack]))
	})
}

// Layout describes a paged file to lazyfs.
func (f *Files) Layout(name string) lazyfs.Layout {
	file, packs := f.pages.Files[name], f.pages.packsOf(name)
	layout := lazyfs.Layout{Size: file.Size}
	for _, pack := range packs {
		ref := packRef(f.pages.Packs[pack])
		layout.Sources = append(layout.Sources, lazyfs.Source{Ref: ref, Path: f.artifacts.LargeFile(ref)})
	}
	for _, e := range file.Extents {
		source, _ := slices.BinarySearch(packs, e.Pack)
		layout.Extents = append(layout.Extents,
			lazyfs.Extent{Offset: inBytes(e.Page), Length: inBytes(e.Count), Source: source, At: inBytes(e.At)})
	}
	return layout
}

func inBytes(pages uint32) int64 { return int64(pages) * pageSize }

func packRef(name string) snapshot.Ref { return snapshot.Ref{Kind: snapshot.Pack, Name: name} }

// packsOf returns their numbers in order.
func (m *pageMap) packsOf(name string) (packs []uint32) {
	if m.Files[name] == nil {
		return nil
	}
	for _, e := range m.Files[name].Extents {
		packs = append(packs, e.Pack)
	}
	slices.Sort(packs)
	return slices.Compact(packs)
}

func (m *pageMap) verify(artifacts *snapshot.Store, name string, verify func(*snapshot.Artifact) error) error {
	for _, number := range m.packsOf(name) {
		pack, err := artifacts.Get(snapshot.Pack, m.Packs[number])
		if err != nil {
			return err
		}
		if err := verify(pack); err != nil {
			return err
		}
	}
	return nil
}

func (m *pageMap) write(ctx context.Context, artifacts *snapshot.Store, name, path string) error {
	// Or a damaged copy would outlast the pack's repair.
	if err := m.verify(artifacts, name, (*snapshot.Artifact).Verify); err != nil {
		return err
	}
	packs := map[uint32]*snapshot.File{}
	for _, number := range m.packsOf(name) {
		pack, err := artifacts.OpenFile(ctx, packRef(m.Packs[number]))
		if err != nil {
			return err
		}
		defer pack.Close()
		packs[number] = pack
	}
	file := m.Files[name]
	if err := file.load(packs); err != nil {
		return err
	}
	to, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o444)
	if err != nil {
		return err
	}
	defer to.Close()
	if err := to.Truncate(file.Size); err != nil { // first, or XFS would allocate ahead of each write
		return err
	}
	for _, e := range file.Extents {
		if err := context.Cause(ctx); err != nil {
			return err
		}
		from := packs[e.Pack].Local
		if err := sparse.CopyRange(to, inBytes(e.Page), from, inBytes(e.At), inBytes(e.Count)); err != nil {
			return err
		}
	}
	if err := to.Truncate(file.Size); err != nil { // its last page may be short
		return err
	}
	return errors.Join(to.Chmod(0o444), to.Close())
}

// load begins no more loads once one has failed.
func (f *fileMap) load(packs map[uint32]*snapshot.File) error {
	group, failed := errgroup.WithContext(context.Background())
	group.SetLimit(concurrentLoads)
	for _, e := range f.Extents {
		if pack := packs[e.Pack]; !pack.IsWhole && failed.Err() == nil {
			group.Go(func() error { return pack.Load(inBytes(e.At), inBytes(e.Count)) })
		}
	}
	return group.Wait()
}
