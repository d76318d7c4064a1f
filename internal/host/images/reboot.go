package images

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/hearth-sandbox/hearth/apitype"
	"github.com/hearth-sandbox/hearth/internal/host/instance"
	"github.com/hearth-sandbox/hearth/internal/lib/fault"
	"github.com/hearth-sandbox/hearth/internal/lib/ident"
	"github.com/hearth-sandbox/hearth/internal/model"
	"github.com/hearth-sandbox/hearth/internal/volume"
	"github.com/hearth-sandbox/hearth/snapshot"
)

// Reboot boots a machine from a snapshot's disk, under this host's kit. The machine's Image is the snapshot's.
// volumes are those that the snapshot had mounted, and the new machine has none of them.
func (s *Service) Reboot(
	ctx context.Context, id string, m Machine, volumes []volume.Folder,
) (*instance.Instance, error) {
	defer s.daemon.ObserveSince("boot", time.Now())
	inst, err := s.BootDisk(ctx, id, m, volumes)
	if err != nil {
		return nil, err
	}
	if err := inst.PrepareRebooted(ctx, m.Hostname); err != nil {
		return nil, errors.Join(err, inst.Destroy())
	}
	if err := s.allowContainers(ctx, inst); err != nil {
		return nil, errors.Join(err, inst.Destroy())
	}
	return inst, nil
}

// BootDisk is the first part of Reboot. It leaves the disk as the snapshot has it, and starts no program but the agent.
func (s *Service) BootDisk(
	ctx context.Context, id string, m Machine, volumes []volume.Folder,
) (*instance.Instance, error) {
	from, err := s.artifacts.Fetch(ctx, snapshot.Snapshot, id)
	if err != nil {
		return nil, unusable(id, err)
	}
	disk, err := s.openDisk(ctx, from, volumes)
	if err != nil {
		return nil, unusable(id, err)
	}
	defer disk.Close()
	parts := instance.Parts{Kit: s.cfg.Kit, Image: from.Image, Shape: m.Shape}
	inst, err := s.cfg.Launcher.BootFrom(ctx, m.Name, parts, disk)
	if err != nil {
		return nil, fmt.Errorf("boot the snapshot's disk: %w", err)
	}
	return inst, nil
}

func (s *Service) openDisk(
	ctx context.Context, from *snapshot.Artifact, volumes []volume.Folder,
) (*instance.Disk, error) {
	if !s.cfg.Launcher.HasDiskApart(from) {
		return s.extractDisk(ctx, from, volumes)
	}
	needed := from.WithoutMemory(s.cfg.Launcher.MemoryFiles(from))
	if err := s.checkCompatible(needed); err != nil {
		return nil, err
	}
	// A pack that is gone may have held only memory. If not, opening the disk names it.
	if err := s.artifacts.FetchRequired(ctx, needed); fault.Is(err, apitype.CodeUnavailable) {
		return nil, err
	}
	if _, err := s.artifacts.FetchWithRequired(ctx, snapshot.Image, from.Image); err != nil {
		return nil, err
	}
	return s.cfg.Launcher.OpenDisk(ctx, from)
}

func (s *Service) extractDisk(
	ctx context.Context, from *snapshot.Artifact, volumes []volume.Folder,
) (*instance.Disk, error) {
	if _, err := s.fetchCompatible(ctx, from.Name); err != nil {
		return nil, fmt.Errorf("an earlier release stored its disk inside its memory, and %w", err)
	}
	if err := s.artifacts.VerifyWithRequired(from); err != nil {
		return nil, err
	}
	return s.cfg.Launcher.ExtractDisk(ctx, "boot-"+ident.New(), from, volumes)
}

// RestartServers starts, on a rebooted machine, what its template has running.
// Its owner may have changed the disk in any way and must still get the files, so a failure is only logged.
func (s *Service) RestartServers(ctx context.Context, inst *instance.Instance, setup model.Setup) {
	ctx, cancel := context.WithTimeout(ctx, s.daemon.StartTimeout/2)
	defer cancel()
	daemonsErr := startDaemons(ctx, inst, setup)
	serversErr := startServers(ctx, inst, setup, nil)
	if err := errors.Join(daemonsErr, serversErr); err != nil {
		s.daemon.Log.Warn("a rebooted sandbox's servers did not start", "instance", inst.Name, "error", err)
	}
}
