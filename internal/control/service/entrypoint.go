package service

import (
	"cmp"
	"context"

	"github.com/hearth-sandbox/hearth/apitype"
	"github.com/hearth-sandbox/hearth/internal/guest/wire"
	"github.com/hearth-sandbox/hearth/internal/lifecycle"
	"github.com/hearth-sandbox/hearth/internal/model"
)

// entrypointOf returns the command that a create is to start, which is none if it is running already.
func entrypointOf(b *model.StartPoint, req apitype.CreateRequest) (*wire.Exec, error) {
	switch {
	case !req.Entrypoint, len(b.Setup.StartArgv) > 0:
		return nil, nil
	case b.Kind != model.KindTemplate && !b.Setup.DiskOnly:
		return nil, invalid("a snapshot has its processes already; with entrypoint, set memory to false (--disk-only)")
	case len(b.Setup.Docker.Argv()) == 0:
		return nil, invalid("entrypoint is set, and the image has neither ENTRYPOINT nor CMD")
	}
	return &wire.Exec{Argv: b.Setup.Docker.Argv(), Cwd: dockerWorkdir(b), MakeCwd: true}, nil
}

// dockerWorkdir is where Docker runs an image's commands. Without a WORKDIR that is the root, and not a home folder.
func dockerWorkdir(image *model.StartPoint) string {
	if model.BuiltIn(image.ID) {
		return ""
	}
	return cmp.Or(image.Setup.Workdir, "/")
}

func (s *Service) startEntrypoint(
	ctx context.Context, c Caller, id string, e wire.Exec, restart wire.Entrypoint,
) error {
	e.Background = true
	e.Entrypoint = &restart
	return s.Do(ctx, c, id, &wire.Request{Op: wire.OpExec, Exec: &e}, nil)
}

// startEntrypointOrUndo leaves no sandbox whose command has not started.
func (s *Service) startEntrypointOrUndo(ctx context.Context, c Caller, id string, e wire.Exec) error {
	err := s.startEntrypoint(ctx, c, id, e, wire.Entrypoint{})
	if err == nil {
		return nil
	}
	_, undoErr := s.store.Apply(context.WithoutCancel(ctx), c.actor(), lifecycle.Undo(id, c.Tenant))
	if undoErr != nil {
		s.cfg.Log.Warn("a failed create's sandbox lasts until its timeout", "sandbox", id, "error", undoErr)
	}
	return err
}
