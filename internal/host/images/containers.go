package images

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/hearth-sandbox/hearth/apitype"
	"github.com/hearth-sandbox/hearth/internal/guest/wire"
	"github.com/hearth-sandbox/hearth/internal/host/instance"
	"github.com/hearth-sandbox/hearth/internal/lib/fault"
	"github.com/hearth-sandbox/hearth/snapshot"
)

// dockerDaemons are where Docker's packages, Debian's, and Docker's own images put the daemon.
var dockerDaemons = []string{"/usr/bin/dockerd", "/usr/sbin/dockerd", "/usr/local/bin/dockerd"}

// hasFile reports whether the guest has any of the paths. A guest that does not answer fails its next call too.
func hasFile(ctx context.Context, inst *instance.Instance, paths ...string) bool {
	for _, path := range paths {
		if inst.Guest.Do(ctx, &wire.Request{Op: wire.OpStat, User: "root", Path: path}, nil) == nil {
			return true
		}
	}
	return false
}

// allowContainers gives an image that has Docker the kernel modules and the storage that it needs.
func (s *Service) allowContainers(ctx context.Context, inst *instance.Instance) error {
	if !hasFile(ctx, inst, dockerDaemons...) {
		return nil
	}
	modules, err := os.Open(filepath.Join(s.artifacts.Path(snapshot.Kit, s.cfg.Kit), snapshot.ContainerModulesFile))
	if errors.Is(err, fs.ErrNotExist) { // this runtime's kernel has none
		return sendModules(ctx, inst, io.MultiReader())
	}
	if err != nil {
		return err
	}
	defer modules.Close()
	return sendModules(ctx, inst, modules)
}

func sendModules(ctx context.Context, inst *instance.Instance, modules io.Reader) error {
	call, err := inst.Guest.Open(ctx, &wire.Request{Op: wire.OpContainers})
	if fault.Is(err, apitype.CodeAgentTooOld) { // a host with a full disk runs its last kit
		return nil
	}
	if err != nil {
		return err
	}
	if err := call.Upload(modules, nil); err != nil {
		return fmt.Errorf("prepare the guest for containers: %w", err)
	}
	return nil
}
