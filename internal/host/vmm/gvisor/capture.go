package gvisor

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"regexp"
	"strings"

	"github.com/klauspost/compress/zstd"

	"github.com/hearth-sandbox/hearth/internal/host/vmm"
	"github.com/hearth-sandbox/hearth/internal/lib/sparse"
)

const (
	stateFile = "checkpoint.img"
	// pagesFile holds the memory, the disk or both, according to what was captured.
	pagesFile     = "pages.img"
	pagesMetaFile = "pages_meta.img"
	diskManifest  = "fscheckpoint.pb"
	// diskFile is the disk's own file. Under a kit without the clonedDiskPatch, the disk is in a pagesFile instead.
	diskFile = "disk.img"
	// indexFile is a tar of the disk's names and attributes. It takes about 1.5 KiB for each file, mostly zeros.
	indexFile = "multitar.img"
	// apart is the prefix of the disk's files in a snapshot that also has memory.
	apart      = "fs_"
	compressed = ".zst"
)

// sentryRefusal finds the sentry's own reason in runsc's log. Any other failure may be the host's, and may pass.
var sentryRefusal = regexp.MustCompile(`checkpointing container "` + container + `": (.*)`)

// PagedFiles implements vmm.Runtime.
func (*Runtime) PagedFiles() []string { return []string{pagesFile} }

// DiskName implements vmm.Runtime.
func (*Runtime) DiskName() string { return diskFile }

// LoadsOwnDisk implements vmm.Runtime. The sentry maps its disk, and so could never change to another file.
func (*Runtime) LoadsOwnDisk() bool { return true }

func (*machine) UseDiskFile(context.Context) error { return errors.ErrUnsupported }

// MemoryFiles implements vmm.Runtime.
func (*Runtime) MemoryFiles() []string { return []string{stateFile, pagesFile, pagesMetaFile} }

// IsApart implements vmm.Splitter.
func (*Runtime) IsApart(files map[string]string) bool { return files[apart+diskManifest] != "" }

func pagedFile(dir, name string) vmm.PagedFile {
	return vmm.PagedFile{Name: name, Path: filepath.Join(dir, name)}
}

// capturedDisk takes the name of the file in dir that gVisor itself would write the disk's pages to.
func (m *machine) capturedDisk(dir, name string) vmm.PagedFile {
	if hasPatch(m.cfg.Kit, clonedDiskPatch) {
		return vmm.PagedFile{Name: diskFile, Path: m.cfg.DiskFile, Live: true}
	}
	return pagedFile(dir, name)
}

// Capture always writes everything, and a page's place in the file may differ from one time to the next.
func (m *machine) Capture(ctx context.Context, dir string, _ bool) ([]vmm.PagedFile, error) {
	return []vmm.PagedFile{pagedFile(dir, pagesFile)}, m.checkpoint(ctx, dir)
}

// CaptureApart implements vmm.Splitter.
func (*Runtime) CaptureApart(ctx context.Context, of vmm.Machine, dir string) ([]vmm.PagedFile, error) {
	m := of.(*machine)
	if !hasPatch(m.cfg.Kit, "deleted-files.patch") && m.holdsDeletedFile() {
		return nil, fmt.Errorf("%w, because its gVisor cannot restore a deleted file that is open on a volume",
			vmm.ErrUnsavable)
	}
	if err := m.Pause(ctx); err != nil {
		return nil, err
	}
	files := []vmm.PagedFile{pagedFile(dir, pagesFile), m.capturedDisk(dir, apart+pagesFile)}
	return files, m.checkpoint(ctx, dir, "--fs-checkpoint-paths=all-tmpfs")
}

func (m *machine) checkpoint(ctx context.Context, dir string, flags ...string) error {
	// Without --leave-running, a failed checkpoint would end the sandbox.
	args := append([]string{"checkpoint", "--leave-running", "--compression=none", "--image-path=" + dir}, flags...)
	err := m.control(ctx, args...)
	if err == nil || ctx.Err() != nil {
		return err
	}
	if why := sentryRefusal.FindStringSubmatch(err.Error()); why != nil {
		return fmt.Errorf("%w: %s", vmm.ErrUnsavable, why[1])
	}
	return err
}

func (m *machine) CaptureDisk(ctx context.Context, dir string) ([]vmm.PagedFile, error) {
	if err := m.Pause(ctx); err != nil {
		return nil, err
	}
	err := m.control(ctx, "fscheckpoint", "--leave-running", "--path=all-tmpfs", "--image-path="+dir)
	return []vmm.PagedFile{m.capturedDisk(dir, pagesFile)}, err
}

// SavesContainers implements vmm.ContainerSaver.
func (m *machine) SavesContainers() bool { return hasPatch(m.cfg.Kit, "network-namespaces.patch") }

// holdsDeletedFile looks at the sentry, which has a descriptor for each file that the guest uses on a volume.
func (m *machine) holdsDeletedFile() bool {
	descriptors, _ := filepath.Glob(fmt.Sprintf("/proc/%d/fd/*", m.PID()))
	for _, descriptor := range descriptors {
		target, _ := os.Readlink(descriptor)
		if strings.Contains(target, guestVolumes+"/") && strings.HasSuffix(target, " (deleted)") {
			return true
		}
	}
	return false
}

// FinishCapture implements vmm.Splitter. It compresses the index, and leaves an empty one,
// because a restore of the memory opens that file and has no use for it.
func (*Runtime) FinishCapture(dir string) error {
	path := findIndex(dir, "")
	index, err := os.OpenFile(path, os.O_RDWR, 0)
	if err != nil {
		return err
	}
	defer index.Close()
	out, err := os.Create(path + compressed)
	if err != nil {
		return err
	}
	defer out.Close()
	encoder, err := zstd.NewWriter(out,
		zstd.WithEncoderLevel(zstd.SpeedFastest), zstd.WithEncoderConcurrency(1), zstd.WithWindowSize(1<<18))
	if err != nil {
		return err
	}
	_, err = io.Copy(encoder, index)
	return errors.Join(err, encoder.Close(), out.Close(), index.Truncate(0))
}

// findIndex returns "" if dir has no index whose name has that suffix.
func findIndex(dir, suffix string) string {
	for _, prefix := range []string{"", apart} {
		path := filepath.Join(dir, prefix+indexFile+suffix)
		if _, err := os.Stat(path); err == nil {
			return path
		}
	}
	return ""
}

// bootFromDisk gives runsc a folder with the disk's files, in which the index is whole again.
func (r *Runtime) bootFromDisk(ctx context.Context, cfg vmm.Config) (vmm.Machine, error) {
	if hasSavedFile(cfg) && !hasPatch(cfg.Kit, clonedDiskPatch) {
		return nil, errors.New("this disk was saved by Hearth's own gVisor, and a stock one cannot open it")
	}
	saved := findIndex(cfg.SavedDisk, compressed)
	if saved == "" { // it has just been captured, or by an earlier release
		return r.start(ctx, cfg, origin{SavedDisk: cfg.SavedDisk})
	}
	dir := cfg.DiskFile + ".saved" // where its files can be linked
	if err := os.Mkdir(dir, 0o700); err != nil {
		return nil, err
	}
	defer os.RemoveAll(dir)
	prefix := strings.TrimSuffix(saved, indexFile+compressed)
	for _, name := range []string{diskManifest, pagesFile, pagesMetaFile} {
		if err := sparse.Share(prefix+name, filepath.Join(dir, name)); err != nil {
			return nil, err
		}
	}
	index, err := os.Create(filepath.Join(dir, indexFile))
	if err != nil {
		return nil, err
	}
	defer index.Close()
	defer index.Truncate(0) //nolint:errcheck // the sentry keeps it open, and this only frees the space sooner
	if err := decompress(index, saved); err != nil {
		return nil, fmt.Errorf("decompress the disk's index: %w", err)
	}
	return r.start(ctx, cfg, origin{SavedDisk: dir})
}

// hasSavedFile reports whether a start has been given a snapshot's diskFile.
func hasSavedFile(cfg vmm.Config) bool {
	_, err := os.Stat(cfg.DiskFile)
	return err == nil || cfg.LoadingDisk != ""
}

func decompress(to io.Writer, path string) error {
	from, err := os.Open(path)
	if err != nil {
		return err
	}
	defer from.Close()
	decoder, err := zstd.NewReader(from, zstd.WithDecoderConcurrency(1))
	if err != nil {
		return err
	}
	defer decoder.Close()
	_, err = io.Copy(to, decoder)
	return err
}
