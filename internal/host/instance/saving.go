package instance

import (
	"context"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/hearth-sandbox/hearth/internal/host/paged"
	"github.com/hearth-sandbox/hearth/internal/host/vmm"
	"github.com/hearth-sandbox/hearth/internal/lib/sparse"
	"github.com/hearth-sandbox/hearth/snapshot"
)

// Saving is a snapshot that stores only what its parent lacks. The machine need be frozen only for Capture.
type Saving struct {
	// FrozenAt is for whoever freezes the machine to set.
	FrozenAt   time.Time
	IsDiskOnly bool

	in    *Instance
	pages *paged.Writer
	// overParent and overZeros say what the pages that the runtime has not seen change hold, if that is known.
	overParent, overZeros bool
	// draft becomes the snapshot.
	draft *snapshot.Draft
	// captured is where the runtime writes. The large files never leave it, since only their pages are stored.
	captured string
	files    []vmm.PagedFile
	// parent may be nil.
	parent *snapshot.Artifact
	// hasDisk is set if the runtime has the disk in a file of its own, which has then been cloned.
	hasDisk bool
}

// BeginSave does what can be done before the freeze. The result must be closed.
func (in *Instance) BeginSave(ctx context.Context, diskOnly bool) (*Saving, error) {
	if err := in.awaitLoaded(ctx); err != nil {
		return nil, err
	}
	if err := in.writeBackDisk(); err != nil {
		return nil, err
	}
	l := in.launcher
	draft, err := l.Artifacts.NewDraft()
	if err != nil {
		return nil, err
	}
	captured, err := in.makeCaptureFolder()
	if err != nil {
		draft.Discard()
		return nil, err
	}
	s := &Saving{in: in, IsDiskOnly: diskOnly, draft: draft, captured: captured}
	p, known := in.readParent(parentFile)
	onDisk, _ := in.readParent(diskParentFile)
	defer l.Artifacts.Pin(p.Name, onDisk.Name)()
	names := l.Runtime.PagedFiles()
	s.pages = paged.NewWriter(l.Artifacts, l.Runtime.DiskName())
	s.parent = p.find(l.Artifacts)
	s.pages.Inherit(s.parent, names)
	s.pages.Inherit(onDisk.find(l.Artifacts), names)
	s.overZeros = known && p == parent{}
	hasParentsMemory := s.parent != nil && s.pages.InheritedFrom(l.memoryName()) == p.Identity
	s.overParent = hasParentsMemory && l.holesAreExact(captured)
	return s, nil
}

// makeCaptureFolder prefers the disks' file system, since XFS takes a large write in half of ext4's time.
// A VMM writes into its jail, and so on the artifacts' file system.
func (in *Instance) makeCaptureFolder() (string, error) {
	if in.launcher.splitter() == nil {
		return os.MkdirTemp(in.cfg.Dir, capturedPrefix)
	}
	return os.MkdirTemp(in.diskFolder(), capturedPrefix)
}

// holesAreExact asks again after a no, which a full disk may have caused.
func (l *Launcher) holesAreExact(dir string) bool {
	if !l.exactHoles.Load() {
		l.exactHoles.Store(sparse.HolesAreExact(dir))
	}
	return l.exactHoles.Load()
}

// Capture takes the state of a frozen machine. Whatever happens the machine lives, perhaps paused.
func (s *Saving) Capture(ctx context.Context) error {
	done, err := s.in.makeRoomToSave(ctx, s.captured)
	if err != nil {
		return err
	}
	defer done()
	files, err := s.write(ctx)
	if err != nil {
		return err
	}
	for _, file := range files {
		if !file.Live {
			file.OnlyChanges = file.OnlyChanges && s.overParent
			s.files = append(s.files, file)
			continue
		}
		s.hasDisk = true
		if err := s.in.captureClone(file.Path, file.Name); err != nil {
			return err
		}
	}
	return nil
}

func (s *Saving) write(ctx context.Context) ([]vmm.PagedFile, error) {
	if s.IsDiskOnly {
		return s.in.CaptureDisk(ctx, s.captured)
	}
	return s.in.capture(ctx, s.captured, s.overParent || s.overZeros, s.in.launcher.splitter())
}

// addSmallFiles gives the draft all that was captured but the large files.
func (s *Saving) addSmallFiles() error {
	entries, err := os.ReadDir(s.captured)
	if err != nil {
		return err
	}
	for _, entry := range entries {
		name := entry.Name()
		if slices.ContainsFunc(s.files, func(large vmm.PagedFile) bool { return large.Name == name }) {
			continue
		}
		if err := sparse.Share(filepath.Join(s.captured, name), filepath.Join(s.draft.Dir, name)); err != nil {
			return err
		}
	}
	return nil
}

// Publish makes the snapshot durable, and the parent of the machine's next one.
func (s *Saving) Publish(ctx context.Context, name string) (*snapshot.Artifact, error) {
	if splitter := s.in.launcher.splitter(); splitter != nil {
		if err := splitter.FinishCapture(s.captured); err != nil {
			return nil, err
		}
	}
	if err := s.addSmallFiles(); err != nil {
		return nil, err
	}
	for _, file := range s.files {
		if err := s.addFile(ctx, file); err != nil {
			return nil, err
		}
	}
	if err := s.addDisk(ctx); err != nil {
		return nil, err
	}
	packs, err := s.pages.Finish(ctx, s.draft.Dir)
	if err != nil {
		return nil, err
	}
	manifest := s.in.manifest()
	if s.IsDiskOnly {
		manifest = s.in.diskManifest()
	}
	manifest.Requires = packs
	a, err := s.draft.Publish(snapshot.Snapshot, name, manifest)
	if err != nil {
		return nil, err
	}
	setParent(s.in.cfg.Dir, a)
	s.rebase(ctx, a)
	return a, nil
}

// rebase spares a restore of the snapshot from copying the disk or a microVM's memory.
func (s *Saving) rebase(ctx context.Context, published *snapshot.Artifact) {
	l := s.in.launcher
	if s.hasDisk {
		s.in.rebase(published, l.Runtime.DiskName())
	}
	if !l.savesMemory(s.in.Parts.Shape) {
		return
	}
	for _, memory := range s.files {
		if s.captureMemory(ctx, published, memory) == nil { // or that restore makes it
			s.in.rebase(published, memory.Name)
		}
	}
}

func (s *Saving) captureMemory(ctx context.Context, published *snapshot.Artifact, memory vmm.PagedFile) error {
	if memory.OnlyChanges {
		return s.in.captureOver(ctx, s.parent, memory.Name, memory.Path)
	}
	files, err := paged.OpenFiles(s.in.launcher.Artifacts, published)
	if err != nil {
		return err
	}
	return files.Write(ctx, memory.Name, s.in.capturedPath(memory.Name)) // from the packs, which leave out its zeros
}

func (s *Saving) addFile(ctx context.Context, file vmm.PagedFile) error {
	if !file.OnlyChanges {
		return s.pages.Add(ctx, file.Name, file.Path)
	}
	changes, err := sparse.DataOf(file.Path)
	if err != nil {
		return err
	}
	return s.pages.AddChanges(ctx, file.Name, file.Path, changes)
}

func (s *Saving) addDisk(ctx context.Context) error {
	if !s.hasDisk {
		return nil
	}
	name := s.in.launcher.Runtime.DiskName()
	captured := s.in.capturedPath(name)
	if changes, known := s.in.diskChanges(s.pages.InheritedFrom(name)); known {
		return s.pages.AddChanges(ctx, name, captured, changes)
	}
	return s.pages.Add(ctx, name, captured)
}

// KeepForRestore keeps the files that were captured whole for a little while.
func (s *Saving) KeepForRestore(published *snapshot.Artifact) {
	l := s.in.launcher
	for _, file := range s.files {
		if !file.OnlyChanges && !l.savesMemory(s.in.Parts.Shape) {
			l.expansions.Offer(l.Artifacts, published, file.Name, file.Path)
		}
	}
}

// Close does not wait for the large files to be deleted.
func (s *Saving) Close() {
	s.pages.Close()
	s.draft.Discard()
	for _, file := range []string{s.in.launcher.Runtime.DiskName(), s.in.launcher.memoryName()} {
		_ = os.Remove(s.in.capturedPath(file)) // unless it has become a base
	}
	go os.RemoveAll(s.captured) // if that fails, it goes with the machine
}
