package instance

import (
	"context"
	"crypto/rand"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/hearth-sandbox/hearth/apitype"
	"github.com/hearth-sandbox/hearth/internal/host/lazyfs"
	"github.com/hearth-sandbox/hearth/internal/host/paged"
	"github.com/hearth-sandbox/hearth/internal/host/vmm"
	"github.com/hearth-sandbox/hearth/internal/lib/fault"
	"github.com/hearth-sandbox/hearth/internal/lib/loop"
	"github.com/hearth-sandbox/hearth/snapshot"
)

// source is a snapshot's files, ready for a start.
type source struct {
	// files is nil if all are in dir.
	files *paged.Files
	// dir has all of them but the disk, and the memory if that is apart.
	dir           string
	isMemoryApart bool
	// loadingMemory, if set, is the memory as a file that loads as it is read.
	loadingMemory string
	// loadingPacks are those that the host lacked a part of.
	loadingPacks []snapshot.Ref
	release      func()
}

func (l *Launcher) memoryName() string { return l.Runtime.PagedFiles()[0] }

// savesMemory reports whether the machines of a size map their memory from saved files.
func (l *Launcher) savesMemory(shape apitype.Shape) bool {
	return l.Disks.CanClone && !l.keepsKernelOnHost(shape)
}

// openSource leaves out the files in omit. The result must be released.
func (l *Launcher) openSource(ctx context.Context, from *snapshot.Artifact, omit ...string) (*source, error) {
	files, err := paged.OpenFiles(l.Artifacts, from)
	if err != nil {
		return nil, err
	}
	s := &source{files: files, loadingPacks: files.LoadingPacks()}
	memory := l.memoryName()
	if files.IsPaged(memory) && !l.keepsKernelOnHost(from.Shape) && !slices.Contains(omit, memory) {
		if files.IsLoading(memory) {
			s.loadingMemory, _ = l.Lazy.Path(ctx, files.Layout(memory)) // or else it is loaded whole
		}
		s.isMemoryApart = s.loadingMemory != "" || l.Disks.CanClone
	}
	omit = append(slices.Clone(omit), l.Runtime.DiskName())
	if s.isMemoryApart {
		omit = append(omit, memory)
	}
	s.dir, s.release, err = l.expansions.Expand(ctx, files, omit...)
	return s, err
}

// giveFiles gives a machine that is starting the files that are not in the source's folder.
func (l *Launcher) giveFiles(ctx context.Context, from *source, cfg *vmm.Config) (err error) {
	cfg.MemoryFile = from.loadingMemory
	if from.isMemoryApart && from.loadingMemory == "" {
		cfg.MemoryFile, err = l.ensureBase(ctx, filepath.Dir(cfg.DiskFile), from.files, l.memoryName())
		if err != nil {
			return err
		}
	}
	name := l.Runtime.DiskName()
	if from.files == nil || !from.files.Has(name) {
		return nil
	}
	if from.files.IsLoading(name) {
		cfg.LoadingDisk, err = l.loadingDisk(ctx, from.files.Layout(name), *cfg)
		if !errors.Is(err, lazyfs.ErrNoFUSE) {
			return err
		}
	}
	return l.cloneDisk(ctx, from.files, cfg.DiskFile)
}

func (l *Launcher) loadingDisk(ctx context.Context, layout lazyfs.Layout, cfg vmm.Config) (string, error) {
	if l.Runtime.LoadsOwnDisk() {
		return l.Lazy.Path(ctx, layout)
	}
	layout.Size = int64(cfg.DiskMiB) << 20
	layout.Copy = cfg.DiskFile
	layout.Nonce = rand.Text()
	path, err := l.Lazy.Path(ctx, layout)
	if err != nil {
		return "", err
	}
	if err := os.WriteFile(lazyfs.Marker(cfg.DiskFile), nil, 0o600); err != nil {
		return "", err
	}
	return path, os.WriteFile(cfg.DiskFile, nil, 0o600)
}

func (in *Instance) isFillingDisk() bool {
	_, err := os.Stat(lazyfs.Marker(in.cfg.DiskFile))
	return err == nil
}

// awaitFilledDisk reports false if ctx ends first.
func (in *Instance) awaitFilledDisk(ctx context.Context) bool {
	pause := loop.Backoff{First: 10 * time.Millisecond, Max: 250 * time.Millisecond}
	for in.isFillingDisk() {
		if !pause.Wait(ctx) {
			return false
		}
	}
	return true
}

// useDiskOnceFilled takes FUSE out of the way of a disk that was loading. If it fails, the disk is only slower.
func (in *Instance) useDiskOnceFilled() {
	if in.awaitFilledDisk(in.attached) {
		_ = in.UseDiskFile(in.attached)
	}
}

// awaitLoaded comes before a save, which reads all that the machine has. It fails if the object store is unavailable.
func (in *Instance) awaitLoaded(ctx context.Context) error {
	err := in.launcher.Artifacts.AwaitWhole(ctx, in.Parts.LoadingPacks...)
	// Damage may be to pages that the machine does not need. If not, the runtime cannot save it.
	if err != nil && (fault.Is(err, apitype.CodeUnavailable) || in.isFillingDisk()) {
		return err
	}
	in.awaitFilledDisk(ctx)
	return context.Cause(ctx)
}
