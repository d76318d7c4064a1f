package paged

import (
	"slices"

	"github.com/hearth-sandbox/hearth/snapshot"
)

// inheritedFile is a file of a parent, with the writer's numbers for its packs.
type inheritedFile struct {
	extents []extent
	// from is the parent's Identity.
	from string
	// isSound is set if all its packs are.
	isSound bool
}

// Inherit starts from a snapshot's files, which replace those of an earlier one. wholeFiles names the large files
// of a snapshot that is not paged. It must come before any file is added, and takes nil.
// Whatever is missing or damaged is only not shared, so that it cannot harm the new snapshot.
func (w *Writer) Inherit(parent *snapshot.Artifact, wholeFiles []string) {
	if parent == nil {
		return
	}
	if isPaged(parent) {
		w.inheritPaged(parent)
		return
	}
	for _, name := range wholeFiles {
		w.inheritWhole(parent, name)
	}
}

// InheritedFrom returns the Identity of the snapshot whose file AddChanges would start from, or nothing.
func (w *Writer) InheritedFrom(name string) string {
	if file := w.inherited[name]; file.isSound {
		return file.from
	}
	return ""
}

func (w *Writer) inheritPaged(parent *snapshot.Artifact) {
	m, err := readMap(parent)
	if err != nil || parent.Verify() != nil {
		return
	}
	numbers := make([]uint32, len(m.Packs))
	for i, name := range m.Packs {
		numbers[i] = w.inheritPack(name)
	}
	for name, file := range m.Files {
		for i, e := range file.Extents {
			file.Extents[i].Pack = numbers[e.Pack]
		}
		w.inheritFile(parent, name, file.Extents)
	}
}

func (w *Writer) inheritWhole(parent *snapshot.Artifact, name string) {
	w.pin(adoptedName(parent, name))
	pack, err := adopt(w.artifacts, parent, name)
	if err != nil {
		return
	}
	number := w.inheritPack(pack.Name)
	file := new(fileMap)
	err = readIndex(pack, func(at uint32, _ hash) { file.add(extent{Page: at, Count: 1, place: place{number, at}}) })
	if err == nil && w.packs[number].pages > 0 {
		w.inheritFile(parent, name, file.Extents)
	}
}

func (w *Writer) inheritFile(parent *snapshot.Artifact, name string, extents []extent) {
	isUnsound := func(e extent) bool { return w.packs[e.Pack].pages == 0 }
	if earlier, found := w.inherited[name]; found && name != w.disk {
		w.indexPacksOf(earlier) // it is about to be forgotten
	}
	w.inherited[name] = inheritedFile{extents, Identity(parent), !slices.ContainsFunc(extents, isUnsound)}
}

// inheritPack returns the pack's number.
func (w *Writer) inheritPack(name string) uint32 {
	if i := slices.IndexFunc(w.packs, func(pack knownPack) bool { return pack.name == name }); i >= 0 {
		return uint32(i)
	}
	w.pin(name)
	pack := knownPack{name: name}
	if pages, err := countPages(w.artifacts, name); err == nil {
		pack.pages = pages
	}
	w.packs = append(w.packs, pack)
	return uint32(len(w.packs) - 1)
}

// indexInherited makes the parents' pages ones that new pages are looked for among.
// That takes time in proportion to them, which a disk's are not always worth.
func (w *Writer) indexInherited(withDisk bool) {
	for name, file := range w.inherited {
		if withDisk || name != w.disk {
			w.indexPacksOf(file)
		}
	}
}

func (w *Writer) indexPacksOf(file inheritedFile) {
	for _, e := range file.extents {
		known := &w.packs[e.Pack]
		if known.isIndexed || known.pages == 0 {
			continue
		}
		known.isIndexed = true
		if pack, err := w.artifacts.Get(snapshot.Pack, known.name); err == nil {
			_ = readIndex(pack, func(at uint32, h hash) { w.known[h] = place{e.Pack, at} }) // or they are not shared
		}
	}
}
