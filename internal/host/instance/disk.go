package instance

import (
	"context"
	"encoding/json"
	"errors"
	"os"
	"path/filepath"

	"github.com/hearth-sandbox/hearth/apitype"
	"github.com/hearth-sandbox/hearth/internal/host/vmm"
	"github.com/hearth-sandbox/hearth/internal/volume"
	"github.com/hearth-sandbox/hearth/snapshot"
)

// diskRatesFile has the limits that the machine is under, if any. They are part of its state, and so of its snapshots.
const diskRatesFile = "disk-rates.json"

// Disk is a snapshot's disk, ready for a boot. It must be closed.
type Disk struct {
	*source
	from *snapshot.Artifact
}

// Close may come as soon as the boot has returned.
func (d *Disk) Close() { d.release() }

// splitter is nil under a runtime that always keeps the disk apart from the memory.
func (l *Launcher) splitter() vmm.Splitter {
	splitter, _ := l.Runtime.(vmm.Splitter)
	return splitter
}

// HasDiskApart reports whether a snapshot's disk can be had without restoring its memory.
func (l *Launcher) HasDiskApart(a *snapshot.Artifact) bool {
	return a.DiskOnly || l.splitter() == nil || l.splitter().IsApart(a.Files)
}

// MemoryFiles names the files of a snapshot that a boot from its disk does without.
func (l *Launcher) MemoryFiles(a *snapshot.Artifact) []string {
	if a.DiskOnly {
		return nil
	}
	return l.Runtime.MemoryFiles()
}

// OpenDisk takes a snapshot that has its disk apart.
func (l *Launcher) OpenDisk(ctx context.Context, from *snapshot.Artifact) (*Disk, error) {
	needed := from.WithoutMemory(l.MemoryFiles(from))
	if err := needed.Verify(); err != nil {
		return nil, err
	}
	opened, err := l.openSource(ctx, needed, l.MemoryFiles(from)...)
	if err != nil {
		return nil, err
	}
	opened.files.Snapshot = from // whose Identity covers all its files
	return &Disk{opened, from}, nil
}

// ExtractDisk is OpenDisk for a snapshot that has the disk inside the memory, which it must therefore restore.
// That machine has no network, and cannot change its volumes.
func (l *Launcher) ExtractDisk(
	ctx context.Context, name string, from *snapshot.Artifact, volumes []volume.Folder,
) (*Disk, error) {
	in, err := l.Restore(ctx, name, from, RestoreOptions{Priority: Urgent, Volumes: volumes, HoldVolumes: true})
	if err != nil {
		return nil, err
	}
	defer in.Destroy() //nolint:errcheck // FreeLeftovers tries again
	draft, err := l.Artifacts.NewDraft()
	if err != nil {
		return nil, err
	}
	if err := in.captureDiskOnLoan(ctx, draft.Dir); err != nil {
		draft.Discard()
		return nil, err
	}
	return &Disk{&source{dir: draft.Dir, release: draft.Discard}, from}, nil
}

func (in *Instance) captureDiskOnLoan(ctx context.Context, dir string) error {
	done, err := in.makeRoomToSave(ctx, dir)
	if err != nil {
		return err
	}
	defer done()
	_, err = in.CaptureDisk(ctx, dir)
	return err
}

// BootFrom is Boot with a disk that has been in use.
func (l *Launcher) BootFrom(ctx context.Context, name string, p Parts, disk *Disk) (*Instance, error) {
	p.CPU = l.Runtime.Platform().CPU
	p.LoadingPacks = disk.loadingPacks
	boot := func(ctx context.Context, cfg vmm.Config) (vmm.Machine, error) {
		setParent(cfg.Dir, nil)
		parentOf(disk.from).write(cfg.Dir, diskParentFile)
		if err := l.giveFiles(ctx, disk.source, &cfg); err != nil {
			return nil, err
		}
		cfg.SavedDisk = disk.dir
		return l.Runtime.Boot(ctx, cfg)
	}
	use, _ := notedUse(disk.dir)
	use.SharedMiB = 0 // a boot loads only the kernel's records of the files
	return l.startLoading(ctx, name, p, RestoreOptions{Priority: Urgent}, use, boot)
}

// SetDiskRates does nothing if the machine is under those limits already.
func (in *Instance) SetDiskRates(ctx context.Context, want apitype.Rates) error {
	want.NetworkMiBPerSecond = 0
	file := filepath.Join(in.cfg.Dir, diskRatesFile)
	var have apitype.Rates
	text, _ := os.ReadFile(file)
	_ = json.Unmarshal(text, &have) // most machines have no limits, and so no file
	if have == want {
		return nil
	}
	if err := in.LimitDisk(ctx, want); err != nil {
		return err
	}
	text, err := json.Marshal(want)
	return errors.Join(err, os.WriteFile(file, text, 0o600))
}
