package service

import (
	"cmp"
	"context"
	"path"
	"slices"
	"strings"

	"github.com/hearth-sandbox/hearth/apitype"
	"github.com/hearth-sandbox/hearth/internal/lib/fault"
	"github.com/hearth-sandbox/hearth/internal/lib/ident"
	"github.com/hearth-sandbox/hearth/internal/model"
	"github.com/hearth-sandbox/hearth/internal/volume"
	"github.com/hearth-sandbox/hearth/store"
)

const (
	defaultVolumeMiB = 10 << 10
	maxVolumeMiB     = 16 << 20
)

var volumeName = lazyPattern(`^[A-Za-z0-9][A-Za-z0-9._-]{0,127}$`)

func viewVolume(v *store.Volume) apitype.Volume {
	return apitype.Volume{
		ID: v.ID, Name: v.Name, Tenant: v.Tenant, SizeMiB: int(v.Limit >> 20), CreatedAt: v.CreatedAt.UTC(),
		Owner: v.Owner,
	}
}

// CreateVolume makes an empty volume. Its whole size counts as the tenant's storage.
func (s *Service) CreateVolume(ctx context.Context, c Caller, req apitype.VolumeRequest) (*apitype.Volume, error) {
	if err := c.Require(Member); err != nil {
		return nil, err
	}
	if !volumeName().MatchString(req.Name) {
		return nil, invalid("%.200q is not a volume's name: up to 128 letters, digits, . _ and -", req.Name)
	}
	size := cmp.Or(req.SizeMiB, defaultVolumeMiB)
	if err := checkRange("size_mib", size, 1, maxVolumeMiB); err != nil {
		return nil, err
	}
	want := store.Volume{
		ID: newID(c, req.IdempotencyKey, req), Tenant: c.Tenant, Name: req.Name, Limit: int64(size) << 20,
		Owner: c.Owner,
	}
	if err := s.store.AddVolume(ctx, c.actor(), want); err != nil {
		return nil, err
	}
	row, err := s.volumeRow(ctx, c, want.ID)
	if err != nil {
		return nil, err
	}
	return new(viewVolume(row)), nil
}

// volumeRow finds the caller's own volume by name, or any in its scope by id.
func (s *Service) volumeRow(ctx context.Context, c Caller, ref string) (*store.Volume, error) {
	missing := fault.New(apitype.CodeNotFound, "there is no volume %.200q", ref)
	if !volumeName().MatchString(ref) {
		return nil, missing
	}
	row, err := s.volumes.Get(scopedName{c.Tenant, ref}, func() (*store.Volume, error) {
		if ident.Valid(ref) {
			v, err := s.store.Volume(ctx, ref)
			if err != nil {
				return nil, err
			}
			if v != nil && model.Within(v.Tenant, c.Tenant) {
				return v, nil
			}
		}
		rows, err := s.store.Volumes(ctx, c.Tenant, ref)
		if err != nil {
			return nil, err
		}
		if len(rows) == 0 {
			return nil, missing
		}
		return &rows[0], nil
	})
	if err == nil && !c.scope().Covers(row.Tenant, row.Owner) {
		return nil, missing
	}
	return row, err
}

// Volume describes a volume, with how much it holds.
func (s *Service) Volume(ctx context.Context, c Caller, ref string) (*apitype.Volume, error) {
	if err := c.Require(Viewer); err != nil {
		return nil, err
	}
	row, err := s.volumeRow(ctx, c, ref)
	if err != nil {
		return nil, err
	}
	files, err := s.openVolume(ctx, c, row)
	if err != nil {
		return nil, err
	}
	reply, err := files.client.Do(volume.Request{Op: volume.Capacity})
	if err != nil {
		return nil, err
	}
	view := viewVolume(row)
	view.UsedBytes = &reply.Used
	return &view, nil
}

// VolumeWithToken describes a volume without asking a host, and returns the token that opens its files.
func (s *Service) VolumeWithToken(ctx context.Context, c Caller, ref string) (*apitype.Volume, string, error) {
	if err := c.Require(Member); err != nil {
		return nil, "", err
	}
	row, err := s.volumeRow(ctx, c, ref)
	if err != nil {
		return nil, "", err
	}
	return new(viewVolume(row)), s.signToken(VolumeToken, row.ID), nil
}

// Volumes lists the caller's own volumes.
func (s *Service) Volumes(ctx context.Context, c Caller) (*apitype.VolumeList, error) {
	if err := c.Require(Viewer); err != nil {
		return nil, err
	}
	rows, err := s.store.Volumes(ctx, c.Tenant, "")
	if err != nil {
		return nil, err
	}
	rows = slices.DeleteFunc(rows, func(v store.Volume) bool { return !c.scope().Covers(v.Tenant, v.Owner) })
	return &apitype.VolumeList{Volumes: convert(rows, viewVolume)}, nil
}

// DeleteVolume removes a volume that no sandbox has.
func (s *Service) DeleteVolume(ctx context.Context, c Caller, ref string) error {
	if err := c.Require(Member); err != nil {
		return err
	}
	row, err := s.volumeRow(ctx, c, ref)
	if err != nil {
		return err
	}
	defer s.volumes.Clear()
	return s.store.DeleteVolume(ctx, c.actor(), row)
}

// inheritedMounts returns a snapshot's mounts. Only a boot can do without a volume that has been deleted.
func (s *Service) inheritedMounts(ctx context.Context, c Caller, setup model.Setup) ([]model.Mount, error) {
	var kept []model.Mount
	for _, m := range setup.Volumes {
		_, err := s.volumeRow(ctx, c, m.ID)
		switch {
		case err == nil:
			kept = append(kept, m)
		case !fault.Is(err, apitype.CodeNotFound):
			return nil, err
		case !setup.DiskOnly:
			return nil, fault.New(apitype.CodeConflict,
				"the snapshot has the volume %q mounted, which has been deleted; "+
					"set memory to false, or pass --disk-only, to boot from its disk without that volume", m.Name)
		}
	}
	return kept, nil
}

// resolveMounts adds the volumes that a create asks for to those that its snapshot has.
func (s *Service) resolveMounts(
	ctx context.Context, c Caller, inherited []model.Mount, wanted []apitype.Mount,
) ([]model.Mount, error) {
	if len(inherited)+len(wanted) > apitype.MaxVolumes {
		return nil, invalid("a sandbox may have %d volumes", apitype.MaxVolumes)
	}
	all := slices.Clone(inherited)
	for i, m := range wanted {
		at := path.Clean(m.Path)
		if !isMountPoint(at) {
			return nil, invalid("volumes[%d].path is %.200q; "+
				"it must be an absolute path other than /, and outside /proc, /sys and /dev", i, m.Path)
		}
		if slices.ContainsFunc(all, func(other model.Mount) bool { return overlap(at, other.Path) }) {
			return nil, invalid("volumes[%d].path %q overlaps another volume's", i, m.Path)
		}
		v, err := s.volumeRow(ctx, c, m.Name)
		if err != nil {
			return nil, err
		}
		all = append(all, model.Mount{ID: v.ID, Name: v.Name, Path: at, Limit: v.Limit})
	}
	return all, nil
}

func isMountPoint(at string) bool {
	if checkText("", at, maxPathBytes) != nil || !path.IsAbs(at) || at == "/" {
		return false
	}
	return !overlap(at, "/proc") && !overlap(at, "/sys") && !overlap(at, "/dev")
}

// overlap reports whether one clean path is, or is below, the other.
func overlap(a, b string) bool { return strings.HasPrefix(a+"/", b+"/") || strings.HasPrefix(b, a+"/") }
