package snapshot

import (
	"encoding/json"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"slices"

	"github.com/hearth-sandbox/hearth/internal/lib/durable"
	"github.com/hearth-sandbox/hearth/internal/lib/sparse"
)

// Draft is an artifact being written.
type Draft struct {
	Dir   string
	store *Store
}

// NewDraft returns an empty folder to fill. The caller must Discard it, published or not.
func (s *Store) NewDraft() (*Draft, error) {
	dir, err := os.MkdirTemp(s.scratch(), "")
	return &Draft{Dir: dir, store: s}, err
}

// Discard removes the draft unless it was published.
func (d *Draft) Discard() { _ = os.RemoveAll(d.Dir) }

// Publish makes the draft durable under name.
func (d *Draft) Publish(kind Kind, name string, m Manifest) (*Artifact, error) {
	m.Format = firstFormat
	hasPacks := slices.ContainsFunc(m.Requires, func(ref Ref) bool { return ref.Kind == Pack })
	if len(m.Layers) > 0 || hasPacks || m.DiskOnly {
		m.Format = sharingFormat
	}
	m.Platform.Architecture = runtime.GOARCH
	m.requireParts()
	m.Files = map[string]string{}
	err := eachFile(d.Dir, func(file string) (err error) {
		m.Files[file], err = d.finishFile(kind, filepath.Join(d.Dir, file))
		return err
	})
	if err != nil {
		return nil, err
	}
	if m.hasChunks() {
		m.Format = chunkedFormat
	}
	data, err := json.MarshalIndent(m, "", "  ")
	if err != nil {
		return nil, err
	}
	if err := durable.WriteFile(filepath.Join(d.Dir, manifestFile), data); err != nil {
		return nil, err
	}
	if err := durable.Rename(d.Dir, d.store.Path(kind, name)); err != nil {
		return nil, err
	}
	return d.store.Get(kind, name)
}

// finishFile makes one file durable and returns its checksum.
func (d *Draft) finishFile(kind Kind, path string) (string, error) {
	checksum := sparse.Sum
	if kind == Snapshot {
		checksum = sparse.SumAndPunchHoles
	}
	sum, err := d.store.sums.take(path, checksum)
	if err != nil {
		return "", err
	}
	if kind != Kit { // a jailed VMM reads these as its own user, through a link
		if err := os.Chmod(path, 0o444); err != nil {
			return "", err
		}
	}
	return sum, syncWithParent(path)
}

func syncWithParent(path string) error {
	if err := durable.Sync(path); err != nil {
		return err
	}
	return durable.Sync(filepath.Dir(path))
}

// eachFile calls fn with the path of every file below dir, relative to it, in name order.
func eachFile(dir string, fn func(name string) error) error {
	return fs.WalkDir(os.DirFS(dir), ".", func(name string, d fs.DirEntry, err error) error {
		if err != nil || d.IsDir() {
			return err
		}
		return fn(name)
	})
}
