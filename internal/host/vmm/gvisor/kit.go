package gvisor

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"github.com/hearth-sandbox/hearth/internal/host/vmm"
	"github.com/hearth-sandbox/hearth/internal/lib/erofs"
	"github.com/hearth-sandbox/hearth/snapshot"
)

const (
	agentFile = "hearth-guest"
	// patchesFile lists the patches from tools/gvisor that a kit's gVisor was built with. A stock one has none.
	patchesFile = "gvisor-bin/hearth-patches"
	// lateRootPatch lets a sandbox be started before its root is known, and with no gofer.
	lateRootPatch = "late-root.patch"
	// clonedDiskPatch leaves the disk's pages out of a checkpoint.
	clonedDiskPatch = "cloned-disk.patch"
)

// Check says why runsc cannot be used, if it cannot.
func Check(runsc string) error {
	_, err := findHelpers(runsc)
	return err
}

func findHelpers(runsc string) ([]string, error) {
	real, err := filepath.EvalSymlinks(runsc)
	if err != nil {
		return nil, fmt.Errorf("%s is not installed; run `make setup`", runsc)
	}
	helpers, _ := filepath.Glob(filepath.Join(filepath.Dir(real), "gvisor-bin", "*"))
	if len(helpers) == 0 {
		return nil, fmt.Errorf(
			"%s has no gvisor-bin folder beside it, so it is too old or incomplete; run `make setup`", real)
	}
	return helpers, nil
}

// Programs implements vmm.Runtime. The agent is among them, because it also serves volumes on the host.
func (r *Runtime) Programs() (map[string]string, error) {
	helpers, err := findHelpers(r.Runsc)
	if err != nil {
		return nil, err
	}
	programs := map[string]string{"runsc": r.Runsc, agentFile: r.Agent}
	for _, helper := range helpers {
		programs["gvisor-bin/"+filepath.Base(helper)] = helper
	}
	return programs, nil
}

// Kit implements vmm.Runtime.
func (r *Runtime) Kit(_ context.Context, dir string) error {
	if err := vmm.CopyPrograms(r, dir); err != nil {
		return err
	}
	if !hasPatch(dir, lateRootPatch) {
		return nil
	}
	if err := writeAgentImage(dir); err != nil {
		return fmt.Errorf("make the agent's image: %w", err)
	}
	return nil
}

func hasPatch(kit, patch string) bool {
	list, _ := os.ReadFile(filepath.Join(kit, patchesFile))
	return slices.Contains(strings.Fields(string(list)), patch)
}

func agentImage(kit string) string { return filepath.Join(kit, snapshot.AgentImageFile) }

// writeAgentImage is needed because only a gofer could show the guest a plain file of the host.
func writeAgentImage(kit string) error {
	agent, err := os.ReadFile(filepath.Join(kit, agentFile))
	if err != nil {
		return err
	}
	image, err := os.OpenFile(agentImage(kit), os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o444)
	if err != nil {
		return err
	}
	defer image.Close()
	w := erofs.NewWriter(image)
	data, err := w.WriteData(bytes.NewReader(agent), int64(len(agent)))
	if err != nil {
		return err
	}
	files := map[string]*erofs.Node{agentFile: {Mode: syscall.S_IFREG | 0o555, Data: data}}
	err = w.Finish(&erofs.Node{Mode: syscall.S_IFDIR | 0o555, Children: files})
	return errors.Join(err, image.Close())
}
