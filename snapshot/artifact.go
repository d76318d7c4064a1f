package snapshot

import (
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"sync/atomic"
	"syscall"

	"golang.org/x/sync/errgroup"
)

// Artifact is a published, immutable folder.
type Artifact struct {
	Manifest
	Name string
	Dir  string

	sums       *recentSums
	workingSet atomic.Pointer[WorkingSet]
}

// Size is the space that the artifact takes on disk.
func (a *Artifact) Size() (bytes int64) {
	for name := range a.Files {
		var stat syscall.Stat_t
		path := filepath.Join(a.Dir, name)
		if syscall.Stat(path, &stat) == nil || syscall.Stat(path+partSuffix, &stat) == nil {
			bytes += stat.Blocks * 512
		}
	}
	return bytes
}

// WithoutMemory is a snapshot as if it had been taken of the disk alone. It still requires all the packs.
func (a *Artifact) WithoutMemory(memoryFiles []string) *Artifact {
	m := a.Manifest
	m.DiskOnly = true
	m.Kit = ""
	m.Platform = m.Platform.ForDisk()
	m.Requires = slices.DeleteFunc(slices.Clone(m.Requires), func(ref Ref) bool { return ref.Kind == Kit })
	m.Files = maps.Clone(m.Files)
	for _, name := range memoryFiles {
		delete(m.Files, name)
	}
	return &Artifact{Manifest: m, Name: a.Name, Dir: a.Dir, sums: a.sums}
}

// Verify compares every file with the manifest. One that is loading is verified chunk by chunk instead.
func (a *Artifact) Verify() error { return a.verifyAllBut(a.isLoading, a.sums.of) }

// VerifyLater is Verify for an artifact that is relied on and not read. It does not wait for a file to be read again
// that has been right and looks unchanged, so a later call is the first to see such a file's decay.
func (a *Artifact) VerifyLater() error { return a.verifyAllBut(a.isLoading, a.sums.lastOf) }

func (a *Artifact) isLoading(file string) bool {
	return a.isChunked(file) && isLoading(filepath.Join(a.Dir, file))
}

func (a *Artifact) verifyAllBut(isLeftOut func(name string) bool, sumOf func(path string) (string, error)) error {
	var group errgroup.Group
	for name, want := range a.Files {
		if isLeftOut(name) {
			continue
		}
		group.Go(func() error {
			got, err := sumOf(filepath.Join(a.Dir, name))
			if err != nil {
				return fmt.Errorf("%s is corrupt: its file %s cannot be read: %w", a.Name, name, err)
			}
			if got != want {
				return fmt.Errorf("%s is corrupt: its file %s does not match its checksum", a.Name, name)
			}
			return nil
		})
	}
	return group.Wait()
}
