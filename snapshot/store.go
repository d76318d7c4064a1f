// Package snapshot keeps the files that sandboxes start from. An artifact is
// built in a scratch folder, checksummed, synced and published by one rename,
// so it is either whole or absent, and it never changes afterwards.
//
// Its Go names are promised to nobody, and may change in any commit.
package snapshot

import (
	"context"
	"crypto/rand"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"time"

	"golang.org/x/sync/singleflight"

	"github.com/hearth-sandbox/hearth/internal/lib/loop"
	"github.com/hearth-sandbox/hearth/internal/lib/memo"
	"github.com/hearth-sandbox/hearth/internal/lib/sparse"
)

// Kind is a class of artifact, and the name of its folder.
type Kind string

// The kinds of artifact.
const (
	// Kit is a runtime's programs and the guest agent, named by their SHA-256.
	Kit Kind = "kits"
	// Image is a read-only root file system: a flat one in RootFile, or the Layers that its manifest lists.
	Image Kind = "images"
	// Layer is one layer of any number of images, in RootFile. It is named by its SHA-256.
	Layer Kind = "layers"
	// Snapshot is a machine's memory and private disk: whole, or as a map of pages in packs.
	Snapshot Kind = "snapshots"
	// Pack holds pages that any number of snapshots share.
	Pack Kind = "packs"
)

// kinds lists each kind before those that it may require, which is the order to collect them in.
var kinds = []Kind{Snapshot, Pack, Image, Layer, Kit}

// RootFile is the one file of a Layer or a flat Image.
const RootFile = "root.erofs"

const erofsUUIDOffset = 1024 + 48

// Store is one host's artifacts.
type Store struct {
	// Bucket, if set, shares them with other hosts.
	Bucket *Bucket

	dir      string
	opened   time.Time
	pins     pins
	sums     recentSums
	digests  memo.Cache[publication, string]
	fetching singleflight.Group
	loads    loads
}

// Open prepares dir and drops what an interrupted build left there.
func Open(dir string) (*Store, error) {
	s := &Store{dir: dir, opened: time.Now()}
	s.pins.held = map[string]int{}
	s.pins.released = map[string]time.Time{}
	s.sums.taken = map[version]takenSum{}
	s.loads.byRef = map[Ref]*load{}
	s.loads.begun = loop.NewKick()
	if err := os.RemoveAll(s.scratch()); err != nil {
		return s, err
	}
	for _, kind := range kinds {
		if err := os.MkdirAll(filepath.Join(dir, string(kind)), 0o700); err != nil {
			return s, err
		}
	}
	return s, os.MkdirAll(s.scratch(), 0o700)
}

func (s *Store) scratch() string { return filepath.Join(s.dir, "scratch") }

// Path is where an artifact is, if it exists.
func (s *Store) Path(kind Kind, name string) string {
	return filepath.Join(s.dir, string(kind), filepath.Base(name))
}

// Get reads an artifact's manifest. The error for an absent one is fs.ErrNotExist.
func (s *Store) Get(kind Kind, name string) (*Artifact, error) {
	dir := s.Path(kind, name)
	m, err := readManifest(dir)
	if err != nil {
		return nil, fmt.Errorf("cannot open %s: %w", name, err)
	}
	return &Artifact{Manifest: m, Name: name, Dir: dir, sums: &s.sums}, nil
}

// AddKit stores what fill writes, unless the same kit is there and intact.
func (s *Store) AddKit(fill func(dir string) error) (*Artifact, error) {
	draft, err := s.NewDraft()
	if err != nil {
		return nil, err
	}
	defer draft.Discard()
	if err := fill(draft.Dir); err != nil {
		return nil, err
	}
	paths := map[string]string{}
	err = eachFile(draft.Dir, func(name string) error {
		paths[name] = filepath.Join(draft.Dir, name)
		return nil
	})
	if err != nil {
		return nil, err
	}
	name, err := HashFiles(context.Background(), paths)
	if err != nil {
		return nil, err
	}
	if kit, err := s.Get(Kit, name); err == nil && kit.Verify() == nil {
		return kit, nil
	}
	if err := s.Remove(Kit, name); err != nil {
		return nil, err
	}
	return draft.Publish(Kit, name, Manifest{})
}

// AddImage stores a packed root that will never change, unless the store has it. Its name is
// label and the file system's UUID, since two hosts that follow one recipe still get different images.
// The hash of its index follows, if it has one.
func (s *Store) AddImage(label, file string) (*Artifact, error) {
	f, err := os.Open(file)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	uuid := make([]byte, 16)
	if _, err := f.ReadAt(uuid, erofsUUIDOffset); err != nil {
		return nil, fmt.Errorf("%s is not an image: %w", file, err)
	}
	name := fmt.Sprintf("%s-%x", label, uuid)
	if found := s.findImage(name); found != "" {
		return s.Get(Image, found)
	}
	draft, err := s.NewDraft()
	if err != nil {
		return nil, err
	}
	defer draft.Discard()
	if err := sparse.Share(file, filepath.Join(draft.Dir, RootFile)); err != nil {
		return nil, err
	}
	hash, err := draft.IndexIfShared(Image)
	if err != nil {
		return nil, err
	}
	if hash != "" {
		name += hashSeparator + hash
	}
	return draft.Publish(Image, name, Manifest{})
}

// findImage returns the name that AddImage has given an image with that label and UUID, or nothing.
func (s *Store) findImage(name string) string {
	for _, image := range s.List(Image) {
		base, _, isIndexed := strings.Cut(image.Name, hashSeparator)
		if base == name && isIndexed == (s.Bucket != nil) {
			return image.Name
		}
	}
	return ""
}

// LabelOf returns the label of an image that AddImage has named.
func LabelOf(image string) string { return image[:max(strings.LastIndex(image, "-"), 0)] }

// Remove deletes an artifact, by a rename first so that no half of one is ever seen.
func (s *Store) Remove(kind Kind, name string) error {
	trash, err := s.moveToTrash(kind, name)
	if err != nil {
		return err
	}
	return os.RemoveAll(trash)
}

// moveToTrash returns the folder that is left to delete. An absent artifact is no error.
func (s *Store) moveToTrash(kind Kind, name string) (string, error) {
	s.loads.mu.Lock()
	defer s.loads.mu.Unlock()
	s.loads.dropLocked(s.loads.byRef[Ref{kind, name}])
	trash := filepath.Join(s.scratch(), "removed-"+rand.Text())
	if err := os.Rename(s.Path(kind, name), trash); err != nil && !os.IsNotExist(err) {
		return "", err
	}
	return trash, nil
}

// MakeImage makes the image of a root file system. Both runtimes read EROFS, and
// gVisor can map its files straight from the image if none is stored inline.
// It cannot open a file that has extended attributes.
func MakeImage(ctx context.Context, tree, file string) error {
	mkfs := exec.CommandContext(ctx, "mkfs.erofs", "--quiet", "-Enoinline_data", "-x-1", file, tree)
	if out, err := mkfs.CombinedOutput(); err != nil {
		return fmt.Errorf("mkfs.erofs: %w: %s", err, out)
	}
	return nil
}
