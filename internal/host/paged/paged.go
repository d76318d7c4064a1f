// Package paged stores the large files of a snapshot page by page, so that it costs what has changed since its parent.
//
// Pages lie in packs, which any number of snapshots share. A snapshot has a map of its files' pages and requires the
// packs that the map names, and never another snapshot. So any snapshot can be deleted, and a chain has no depth.
package paged

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"

	"github.com/hearth-sandbox/hearth/snapshot"
)

const (
	pageSize = 4096
	mapFile  = "pages.json"
)

// pageMap is what mapFile holds.
type pageMap struct {
	Packs []string            `json:"packs"`
	Files map[string]*fileMap `json:"files"`
}

type fileMap struct {
	Size int64 `json:"size"`
	// Extents are in order. The pages that they leave out are zeros.
	Extents []extent `json:"extents"`
}

// extent is a run of a file's pages that is also a run in one pack.
type extent struct {
	Page  uint32 `json:"p"`
	Count uint32 `json:"n"`
	place
}

// place is a page of a pack.
type place struct {
	Pack uint32 `json:"k"`
	At   uint32 `json:"at"`
}

func (e extent) end() uint32 { return e.Page + e.Count }

// next is the place of the page that would continue the extent.
func (e extent) next() place { return place{e.Pack, e.At + e.Count} }

// add takes extents in order, and joins those that continue each other.
func (f *fileMap) add(e extent) {
	if last := len(f.Extents) - 1; last >= 0 && f.Extents[last].end() == e.Page && f.Extents[last].next() == e.place {
		f.Extents[last].Count += e.Count
		return
	}
	f.Extents = append(f.Extents, e)
}

// isPaged is false for a snapshot that has its files whole: a template's, or one of the first release.
func isPaged(a *snapshot.Artifact) bool { return a.Files[mapFile] != "" }

func readMap(a *snapshot.Artifact) (*pageMap, error) {
	text, err := os.ReadFile(filepath.Join(a.Dir, mapFile))
	if err != nil {
		return nil, err
	}
	m := new(pageMap)
	if err := json.Unmarshal(text, m); err != nil {
		return nil, fmt.Errorf("%s is corrupt: its file %s cannot be read: %w", a.Name, mapFile, err)
	}
	for name, file := range m.Files {
		if filepath.Base(name) != name || file == nil || !file.isValid(len(m.Packs)) {
			return nil, fmt.Errorf("%s is corrupt: its map of %q is not valid", a.Name, name)
		}
	}
	return m, nil
}

func (f *fileMap) isValid(packs int) bool {
	var end uint32
	for _, e := range f.Extents {
		if int(e.Pack) >= packs || e.Page < end || e.end() <= e.Page {
			return false
		}
		end = e.end()
	}
	return f.Size >= 0 && f.Size <= maxFileSize
}

// Identity tells a snapshot from one that has had its name before, as a template's may have.
func Identity(a *snapshot.Artifact) string {
	return fmt.Sprintf("%.16x", sha256.Sum256(fmt.Append(nil, a.Name, a.Files)))
}
