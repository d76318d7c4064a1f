package service

import (
	"context"
	"io"
	"slices"
	"unicode/utf8"

	"github.com/hearth-sandbox/hearth/internal/hostrpc"
	"github.com/hearth-sandbox/hearth/internal/model"
	"github.com/hearth-sandbox/hearth/internal/volume"
	"github.com/hearth-sandbox/hearth/store"
)

const (
	actionWriteVolumeFile  = "volumefile.write"
	actionRemoveVolumeFile = "volumefile.remove"
)

// VolumeFiles reads and writes one volume with no sandbox. Each change that succeeds makes one audit entry.
type VolumeFiles struct {
	client volume.Client
	upload func(name string, a volume.Attributes, content io.Reader) (volume.Entry, error)
	audit  func(action, name string)
}

// VolumeFiles opens a volume for as long as ctx lasts.
func (s *Service) VolumeFiles(ctx context.Context, c Caller, ref string) (*VolumeFiles, error) {
	if err := c.Require(Member); err != nil {
		return nil, err
	}
	row, err := s.volumeRow(ctx, c, ref)
	if err != nil {
		return nil, err
	}
	return s.openVolume(ctx, c, row)
}

func (s *Service) openVolume(ctx context.Context, c Caller, v *store.Volume) (*VolumeFiles, error) {
	row, err := s.volumeHost(ctx, v)
	if err != nil {
		return nil, err
	}
	return newVolumeFiles(ctx, s.linkTo(row), v, func(action, name string) {
		s.record(model.Entry{
			Tenant: v.Tenant, Actor: c.actor(), Action: action, Target: v.Name, Outcome: outcomeOK, Detail: name,
		})
	}), nil
}

// volumeHost picks a host that has a volume's files, which may be one that drains.
func (s *Service) volumeHost(ctx context.Context, v *store.Volume) (model.Host, error) {
	folder, err := s.settleVolume(ctx, v)
	if err != nil {
		return model.Host{}, err
	}
	hosts, err := s.store.HostsUncounted(ctx, "")
	if err != nil {
		return model.Host{}, err
	}
	hosts = slices.DeleteFunc(hosts, func(h model.Host) bool {
		return !h.Alive || folder != "" && !slices.Contains(h.VolumeFolders, folder)
	})
	if len(hosts) == 0 {
		return model.Host{}, unavailable("no host that has the files of the volume %q is alive", v.Name)
	}
	return rankHosts(prefer(hosts, func(h model.Host) bool { return !h.Draining }), v.ID), nil
}

// settleVolume returns a volume's folder. A tenant's new volumes get the same one, so that a sandbox can have them all.
func (s *Service) settleVolume(ctx context.Context, v *store.Volume) (string, error) {
	folder, err := s.store.VolumeFolder(ctx, v.ID)
	if folder != "" || err != nil {
		return folder, err
	}
	host, err := s.pickHost(ctx, v.Tenant)
	if err != nil {
		return "", err
	}
	if err := s.store.SettleVolume(ctx, v.ID, host.ID); err != nil {
		return "", err
	}
	return s.store.VolumeFolder(ctx, v.ID)
}

func newVolumeFiles(
	ctx context.Context, host hostrpc.Volumes, v *store.Volume, audit func(action, name string),
) *VolumeFiles {
	return &VolumeFiles{
		client: func(req volume.Request) (volume.Reply, error) {
			return host.CallVolume(ctx, hostrpc.VolumeCall{ID: v.ID, Limit: v.Limit, Request: req})
		},
		upload: func(name string, a volume.Attributes, content io.Reader) (volume.Entry, error) {
			upload := hostrpc.VolumeUpload{ID: v.ID, Limit: v.Limit, Path: name, Attributes: a}
			return host.UploadToVolume(ctx, upload, content)
		},
		audit: audit,
	}
}

// Stat describes a file. Its Name is its whole path.
func (f *VolumeFiles) Stat(name string) (volume.Entry, error) { return f.client.Stat(name) }

// Open fails at once for a file that cannot be read.
func (f *VolumeFiles) Open(name string) (io.ReadCloser, error) { return f.client.Open(name) }

// List returns a page of a folder's content, depth first, and the next cursor. The zero Page asks for all of it.
func (f *VolumeFiles) List(dir string, depth int, page Page) ([]volume.Entry, string, error) {
	if page == (Page{}) {
		entries, err := f.client.Walk(dir, depth)
		return entries, "", err
	}
	limit, err := page.size()
	if err != nil {
		return nil, "", err
	}
	return f.client.WalkPage(dir, depth, page.Cursor, limit)
}

// WriteFile replaces a file only once all of content has arrived, and makes its parents.
func (f *VolumeFiles) WriteFile(name string, a volume.Attributes, content io.Reader) (volume.Entry, error) {
	if !utf8.ValidString(name) { // the link to the host would change it
		return volume.Entry{}, invalid("path is not valid UTF-8")
	}
	entry, err := f.upload(name, a, content)
	if err != nil {
		return volume.Entry{}, err
	}
	f.audit(actionWriteVolumeFile, name)
	return entry, nil
}

// Mkdir makes a folder, and if asked its parents.
func (f *VolumeFiles) Mkdir(name string, a volume.Attributes, parents bool) error {
	if err := f.client.Mkdir(name, a, parents); err != nil {
		return err
	}
	f.audit(actionWriteVolumeFile, name)
	return nil
}

// Change sets those attributes that are not nil.
func (f *VolumeFiles) Change(name string, a volume.Attributes) error {
	req := volume.Request{Op: volume.Change, Path: name, UID: a.UID, GID: a.GID, Mode: a.Mode}
	if _, err := f.client.Do(req); err != nil {
		return err
	}
	f.audit(actionWriteVolumeFile, name)
	return nil
}

// Remove removes a file or a tree.
func (f *VolumeFiles) Remove(name string) error {
	if _, err := f.client.Do(volume.Request{Op: volume.Clear, Path: name}); err != nil {
		return err
	}
	f.audit(actionRemoveVolumeFile, name)
	return nil
}
