package images

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"strings"
	"time"

	"github.com/hearth-sandbox/hearth/apitype"
	"github.com/hearth-sandbox/hearth/internal/guest/wire"
	"github.com/hearth-sandbox/hearth/internal/lib/fault"
	"github.com/hearth-sandbox/hearth/internal/lib/ident"
	"github.com/hearth-sandbox/hearth/internal/model"
	"github.com/hearth-sandbox/hearth/snapshot"
)

const (
	// templatePrefix starts the name of a template's snapshot at one size.
	// Its start point's id and a hash of all else follow.
	templatePrefix = "template."
	// sizeIdle is how long such a snapshot is kept unused. Making it again costs one boot.
	sizeIdle = 24 * time.Hour
)

// Template is the snapshot that a template's sandboxes of one size are restored from.
type Template struct {
	Snapshot *snapshot.Artifact
	// Booted is set if the caller had to wait for it to be made.
	Booted bool
}

// Template returns a template's snapshot at one size, booting once to make it if need be.
func (s *Service) Template(ctx context.Context, b *model.StartPoint, shape apitype.Shape) (Template, error) {
	name := s.snapshotName(b, shape)
	defer s.artifacts.Pin(name)()
	if known, ok := s.verified.Load(name); ok {
		return Template{Snapshot: known.(*snapshot.Artifact)}, nil
	}
	return shared(ctx, s, name, func() (Template, error) {
		template, err := s.openOrMakeTemplate(b, shape)
		if err != nil {
			return Template{}, err
		}
		s.verified.Store(name, template.Snapshot)
		return template, nil
	})
}

// IsFirstUse reports, once, that no sandbox of a pulled image has been started at that size. Many images are
// used only once, and a boot alone takes less time than a boot, a snapshot and a restore, and stores nothing.
func (s *Service) IsFirstUse(b *model.StartPoint, shape apitype.Shape) bool {
	// What a Compose project has built has no digest. It may have a built-in template's daemons, which a boot lacks.
	if b.Kind != model.KindTemplate || b.Setup.Digest == "" {
		return false
	}
	name := s.snapshotName(b, shape)
	first := false
	_, _ = s.used.Get(name, func() (struct{}, error) {
		_, err := s.artifacts.Get(snapshot.Snapshot, name)
		first = err != nil
		return struct{}{}, nil
	})
	return first
}

func (s *Service) openOrMakeTemplate(b *model.StartPoint, shape apitype.Shape) (Template, error) {
	found, err := s.openVerified(s.snapshotName(b, shape))
	if err == nil {
		return Template{Snapshot: found}, nil
	}
	if !errors.Is(err, fs.ErrNotExist) {
		s.daemon.Log.Warn("remaking a template's snapshot", "cause", err) // it holds nothing of a user's
	}
	made, err := s.MakeTemplate(b, shape, nil)
	return Template{Snapshot: made, Booted: true}, err
}

func (s *Service) openVerified(name string) (*snapshot.Artifact, error) {
	a, err := s.artifacts.Get(snapshot.Snapshot, name)
	if err != nil {
		return nil, err
	}
	if err := s.checkCompatible(a); err != nil {
		return nil, err
	}
	return a, a.Verify()
}

// MakeTemplate boots a template and takes its snapshot. out, if set, gets what its start command prints meanwhile.
func (s *Service) MakeTemplate(b *model.StartPoint, shape apitype.Shape, out func([]byte)) (*snapshot.Artifact, error) {
	ctx, cancel := s.daemon.WithStartTimeout(s.daemon.Context())
	defer cancel()
	name := s.snapshotName(b, shape)
	defer s.artifacts.Pin(name)()
	if err := s.artifacts.Remove(snapshot.Snapshot, name); err != nil {
		return nil, err
	}
	s.daemon.Log.Info("booting a template to take its snapshot",
		"build", b.ID, "vcpus", shape.VCPUs, "memory_mib", shape.MemoryMiB)
	machine := Machine{Name: "boot-" + ident.New(), Hostname: "template", Image: b.Setup.Image, Shape: shape}
	inst, err := s.Boot(ctx, machine)
	if err != nil {
		return nil, err
	}
	defer inst.Destroy() //nolint:errcheck // FreeLeftovers tries again
	s.cfg.Network.Connect(inst.Link, &model.Sandbox{ID: b.ID, Tenant: b.Tenant, Network: b.Setup.Network})
	// What this reads stays in the guest's page cache, and so is shared by every clone.
	_, err = inst.Run(ctx, b.Setup.User, wire.Exec{Shell: "/bin/echo; python3 -c 1; node -v"}, nil)
	if fault.Is(err, apitype.CodeUnknownUser) {
		return nil, err
	}
	if err := startDaemons(ctx, inst, b.Setup); err != nil {
		return nil, err
	}
	if err := startServers(ctx, inst, b.Setup, out); err != nil {
		return nil, err
	}
	inst.Guest.Close(errors.New("taking a snapshot"))
	return inst.SaveWhole(ctx, name)
}

func (s *Service) snapshotName(b *model.StartPoint, shape apitype.Shape) string {
	l := s.cfg.Launcher
	cpu := l.Runtime.Platform().CPU
	hash := sha256.Sum256(fmt.Appendln(nil, s.cfg.Kit, b.Setup.Image, shape, l.Gateway.CA(), cpu))
	return fmt.Sprintf("%s%s.%.8x", templatePrefix, b.ID, hash)
}

// IsVerifiedTemplate reports whether a snapshot is a template's, and will be restored without being read whole again.
func (s *Service) IsVerifiedTemplate(name string) bool {
	_, ok := s.verified.Load(name)
	return ok
}

// Invalidate has the next use of a template's snapshot look for it and verify it again.
func (s *Service) Invalidate(name string) { s.verified.Delete(name) }

// IsTemplate reports whether a snapshot is a template's, which one boot makes again.
func IsTemplate(snapshotName string) bool { return strings.HasPrefix(snapshotName, templatePrefix) }

// Stale reports whether a snapshot is a template's that is no longer worth keeping, even though its start point may be.
func (s *Service) Stale(a *snapshot.Artifact) bool {
	if !IsTemplate(a.Name) {
		return false
	}
	if a.Kit != s.cfg.Kit || s.artifacts.IdleFor(a.Name) > sizeIdle {
		return true
	}
	current, ok := s.builtIn.Load(StartPointOf(a.Name))
	return ok && a.Image != current.(*model.StartPoint).Setup.Image
}

// StartPointOf returns the id of the start point that a snapshot belongs to.
func StartPointOf(snapshotName string) string {
	build, _, _ := strings.Cut(strings.TrimPrefix(snapshotName, templatePrefix), ".")
	return build
}
