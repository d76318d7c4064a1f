package paged

import (
	"context"
	"encoding/json"
	"math"
	"os"
	"path/filepath"

	"golang.org/x/sync/errgroup"

	"github.com/hearth-sandbox/hearth/internal/lib/sparse"
	"github.com/hearth-sandbox/hearth/snapshot"
)

const (
	// concurrentPacks is how many packs are synced at a time, while further pages are read.
	concurrentPacks = 4
	// indexedPerChange is how many pages can be indexed in about the time that it takes to store one.
	indexedPerChange = 32
	// maxFileSize is what a page's number can reach.
	maxFileSize = math.MaxUint32 * pageSize
)

// Writer stores one snapshot's pages. It must be closed, and until then keeps all the packs that it knows.
type Writer struct {
	artifacts *snapshot.Store
	unpins    []func()
	// packs are the parent's, and then its own.
	packs  []knownPack
	known  map[hash]place
	stored comparer
	// disk names the file that may be far larger than what has changed in it.
	disk      string
	inherited map[string]inheritedFile
	files     map[string]*fileMap

	open       *openPack
	publishing errgroup.Group
	turns      chan struct{}
}

type knownPack struct {
	name string
	// pages is how many it holds. It is zero for a pack that is this writer's own, or is not sound.
	pages int
	// isIndexed is set once its pages are among those that are known.
	isIndexed bool
	// dropped is set once its pages are to be stored anew.
	dropped bool
	// data is for reading. It is opened when the pack is made, or when a page is first compared with it.
	data *os.File
}

// NewWriter takes the name of the file that is the machine's disk.
func NewWriter(artifacts *snapshot.Store, disk string) *Writer {
	return &Writer{
		artifacts: artifacts,
		known:     map[hash]place{},
		disk:      disk,
		inherited: map[string]inheritedFile{},
		files:     map[string]*fileMap{},
		turns:     make(chan struct{}, concurrentPacks),
	}
}

func (w *Writer) pin(name string) { w.unpins = append(w.unpins, w.artifacts.Pin(name)) }

// Add stores a whole file under name.
func (w *Writer) Add(ctx context.Context, name, path string) error {
	w.indexInherited(name == w.disk)
	return w.add(ctx, name, path, []sparse.Span{{End: maxFileSize}})
}

// AddChanges stores a file that differs from the inherited one of that name only in those parts, which are whole pages.
func (w *Writer) AddChanges(ctx context.Context, name, path string, changes []sparse.Span) error {
	var changed, inherited int64
	for _, span := range changes {
		changed += (span.End - span.Start) / pageSize
	}
	for _, e := range w.inherited[w.disk].extents {
		inherited += int64(e.Count)
	}
	w.indexInherited(name == w.disk && changed*indexedPerChange >= inherited)
	return w.add(ctx, name, path, changes)
}

func (w *Writer) add(ctx context.Context, name, path string, changes []sparse.Span) error {
	from, err := openPages(path)
	if err != nil {
		return err
	}
	defer from.Close()
	file := &fileMap{Size: from.size}
	w.files[name] = file
	rest := &remainder{extents: w.inherited[name].extents}
	for _, span := range changes {
		rest.copyBelow(pageAfter(min(span.Start, from.size)), file)
		rest.from = pageAfter(span.End)
		err := from.each(span, func(number uint32, page []byte) error {
			if err := ctx.Err(); err != nil {
				return context.Cause(ctx)
			}
			return w.addPage(file, number, page)
		})
		if err != nil {
			return err
		}
	}
	rest.copyBelow(pageAfter(from.size), file)
	return nil
}

// remainder is the part of a parent's file from one page on.
type remainder struct {
	extents []extent
	from    uint32
}

// copyBelow adds to file all of the remainder that lies before page.
func (r *remainder) copyBelow(page uint32, file *fileMap) {
	for len(r.extents) > 0 {
		e := r.extents[0]
		start, end := max(e.Page, r.from), min(e.end(), page)
		if start < end {
			file.add(extent{Page: start, Count: end - start, place: place{e.Pack, e.At + start - e.Page}})
		}
		if e.end() > page {
			return
		}
		r.extents = r.extents[1:]
	}
}

func (w *Writer) addPage(file *fileMap, number uint32, page []byte) error {
	if isZero(page) {
		return nil
	}
	h := hashOf(page)
	at, known := w.known[h]
	if !known || !w.holds(at, page) {
		var err error
		at, err = w.store(page, h)
		if err != nil {
			return err
		}
		w.known[h] = at
	}
	file.add(extent{Page: number, Count: 1, place: at})
	return nil
}

// holds reports whether the page is at that place, in a pack that is being kept.
func (w *Writer) holds(at place, page []byte) bool {
	pack := &w.packs[at.Pack]
	if pack.dropped {
		return false
	}
	if w.open != nil && w.open.name == pack.name && w.open.flushThrough(at.At) != nil {
		return false
	}
	if pack.data == nil {
		data, err := os.Open(filepath.Join(w.artifacts.Path(snapshot.Pack, pack.name), dataFile))
		if err != nil {
			return false
		}
		pack.data = data
	}
	return w.stored.equal(pack.data, at, page)
}

func (w *Writer) store(page []byte, h hash) (_ place, err error) {
	if w.open != nil && w.open.pages() == maxPackPages {
		w.closePack()
	}
	if w.open == nil {
		w.open, err = newPack(w.artifacts)
		if err != nil {
			return place{}, err
		}
		w.pin(w.open.name)
		data, err := os.Open(w.open.file.Name()) // now, since its path changes when it is published
		if err != nil {
			return place{}, err
		}
		w.packs = append(w.packs, knownPack{name: w.open.name, data: data})
	}
	at := place{uint32(len(w.packs) - 1), w.open.pages()}
	return at, w.open.add(page, h)
}

// closePack does not wait for the disk.
func (w *Writer) closePack() {
	full := w.open
	w.open = nil
	_ = full.out.Flush() // so that its last pages can be compared; publish reports a failure
	w.publishing.Go(func() error {
		w.turns <- struct{}{}
		defer func() { <-w.turns }()
		return full.publish()
	})
}

// Finish writes the map into a snapshot's draft, and returns the packs that it requires. They are durable by then.
func (w *Writer) Finish(ctx context.Context, dir string) ([]snapshot.Ref, error) {
	if err := w.compact(ctx); err != nil {
		return nil, err
	}
	if w.open != nil {
		w.closePack()
	}
	m := w.usedMap()
	text, err := json.Marshal(m)
	if err != nil {
		return nil, err
	}
	if err := os.WriteFile(filepath.Join(dir, mapFile), text, 0o600); err != nil {
		return nil, err
	}
	var packs []snapshot.Ref
	for _, name := range m.Packs {
		packs = append(packs, snapshot.Ref{Kind: snapshot.Pack, Name: name})
	}
	return packs, w.publishing.Wait()
}

// usedMap leaves out the packs that no page is in.
func (w *Writer) usedMap() *pageMap {
	m := &pageMap{Files: w.files}
	numbers := map[uint32]uint32{}
	for _, file := range w.files {
		for i, e := range file.Extents {
			if _, seen := numbers[e.Pack]; !seen {
				numbers[e.Pack] = uint32(len(m.Packs))
				m.Packs = append(m.Packs, w.packs[e.Pack].name)
			}
			file.Extents[i].Pack = numbers[e.Pack]
		}
	}
	return m
}

// Close leaves the packs that no snapshot requires to be collected.
func (w *Writer) Close() {
	if w.open != nil {
		w.open.discard()
	}
	_ = w.publishing.Wait()
	for _, pack := range w.packs {
		if pack.data != nil {
			_ = pack.data.Close()
		}
	}
	for _, unpin := range w.unpins {
		unpin()
	}
}
