package instance

import (
	"context"
	"os"
	"path/filepath"

	"github.com/hearth-sandbox/hearth/internal/host/vmm"
	"github.com/hearth-sandbox/hearth/internal/lib/sparse"
	"github.com/hearth-sandbox/hearth/snapshot"
)

// capture has the runtime write the machine's state, and adds the host's. splitter may be nil.
func (in *Instance) capture(
	ctx context.Context, dir string, onlyChanges bool, splitter vmm.Splitter,
) (files []vmm.PagedFile, err error) {
	// Whatever becomes of this, the runtime may have begun to track changes anew.
	if err := os.RemoveAll(filepath.Join(in.cfg.Dir, parentFile)); err != nil {
		return nil, err
	}
	if splitter != nil {
		files, err = splitter.CaptureApart(ctx, in.Machine, dir)
	} else {
		files, err = in.Capture(ctx, dir, onlyChanges && in.Parts.TracksChanges)
	}
	if err != nil {
		return nil, err
	}
	return files, copyHostState(in.cfg.Dir, dir)
}

func (in *Instance) diskManifest() snapshot.Manifest {
	return snapshot.Manifest{
		Runtime: in.launcher.Runtime.Name(), Image: in.Parts.Image, Shape: in.Parts.Shape, DiskOnly: true,
	}
}

func (in *Instance) manifest() snapshot.Manifest {
	return snapshot.Manifest{
		Runtime:  in.launcher.Runtime.Name(),
		Kit:      in.Parts.Kit,
		Image:    in.Parts.Image,
		Shape:    in.Parts.Shape,
		Platform: in.launcher.Runtime.Platform().ForMemory(in.Parts.CPU),
		Agent:    snapshot.Agent(in.Guest.Agent()),
	}
}

// SaveWhole stores a machine that has just booted, in files that a runtime reads as they are.
// Whatever happens the machine lives, perhaps paused.
func (in *Instance) SaveWhole(ctx context.Context, name string) (*snapshot.Artifact, error) {
	draft, err := in.launcher.Artifacts.NewDraft()
	if err != nil {
		return nil, err
	}
	defer draft.Discard()
	done, err := in.makeRoomToSave(ctx, draft.Dir)
	if err != nil {
		return nil, err
	}
	defer done()
	p, known := in.readParent(parentFile)
	files, err := in.capture(ctx, draft.Dir, known && p == parent{}, nil) // what has not changed since a boot is zeros
	if err != nil {
		return nil, err
	}
	for _, file := range files {
		if !file.Live {
			continue
		}
		if err := sparse.Clone(file.Path, filepath.Join(draft.Dir, file.Name), 0o600); err != nil {
			return nil, err
		}
	}
	return draft.Publish(snapshot.Snapshot, name, in.manifest())
}

// CollectExpanded removes the whole files of the snapshots that are no longer being restored.
func (l *Launcher) CollectExpanded(ctx context.Context) error {
	return l.expansions.Collect(ctx, l.Artifacts)
}

// copyHostState copies, into or out of a snapshot, what the host keeps that must match the guest's memory.
func copyHostState(from, to string) error {
	for _, name := range []string{namesFile, vmm.JournalFile, diskRatesFile} {
		err := sparse.Clone(filepath.Join(from, name), filepath.Join(to, name), 0o600)
		if err != nil && !os.IsNotExist(err) {
			return err
		}
	}
	return nil
}
