package snapshot

import (
	"context"
	"crypto/sha256"
	"fmt"
	"io"
	"maps"
	"os"
	"path/filepath"
	"slices"
)

// The files of a kit whose runtime boots a kernel.
const (
	KernelFile = "vmlinux"
	InitrdFile = "initramfs"
	// ContainerModulesFile is a tar of the modules for containers, in the order of loading.
	ContainerModulesFile = "container-modules.tar"
)

// AgentImageFile is an EROFS image with the agent, in a kit whose gVisor runs without a gofer.
const AgentImageFile = "agent.erofs"

// GuestFiles are those of a kit that no host runs.
var GuestFiles = []string{KernelFile, InitrdFile, ContainerModulesFile, AgentImageFile}

// HashFiles is the SHA-256 of files that are given as their names in a kit and their paths. A kit is named by it.
func HashFiles(ctx context.Context, paths map[string]string) (string, error) {
	hash := sha256.New()
	for _, name := range slices.Sorted(maps.Keys(paths)) {
		_, _ = io.WriteString(hash, name+"\x00")
		if err := copyFile(ctx, hash, paths[name]); err != nil {
			return "", err
		}
	}
	return fmt.Sprintf("%x", hash.Sum(nil)), nil
}

func copyFile(ctx context.Context, to io.Writer, path string) error {
	f, err := os.Open(path)
	if err != nil {
		return err
	}
	defer f.Close()
	_, err = io.Copy(to, contextReader{ctx, f})
	return err
}

// paths maps each of an artifact's files to where it is.
func (a *Artifact) paths() map[string]string {
	paths := map[string]string{}
	for name := range a.Files {
		paths[name] = filepath.Join(a.Dir, name)
	}
	return paths
}

// Programs is the HashFiles of those files of a kit that a host runs as root. It leaves out what only a guest runs,
// since hosts of one release get different kernels, and whoever made a snapshot chose its guest's memory anyway.
func (a *Artifact) Programs(ctx context.Context) (string, error) {
	paths := a.paths()
	for _, name := range GuestFiles {
		delete(paths, name)
	}
	if len(paths) == len(a.Files) {
		return a.Name, nil
	}
	return HashFiles(ctx, paths)
}

// admitKit says why this host must not run a kit that it has downloaded, if it must not.
func (s *Store) admitKit(ctx context.Context, kit *Artifact) error {
	programs, err := kit.Programs(ctx)
	if err != nil {
		return err
	}
	allowed, err := s.Bucket.owner.Trust.MayRunKit(ctx, kit.Name, programs)
	if allowed || err != nil {
		return err
	}
	return fmt.Errorf("its kit has programs that no trusted node has registered; "+
		"an operator who trusts them can run `hearth kit register %s`", kit.Name)
}
