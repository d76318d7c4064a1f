package debian

import (
	"context"
	"crypto/sha256"
	"embed"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"slices"
	"strings"
	"syscall"

	"github.com/hearth-sandbox/hearth/snapshot"
)

const (
	suite = "bookworm"
	// mergedUsr, in mmdebstrap 1.0 and later, gives the same tree without unpacking Perl twice.
	mergedUsr = "/usr/share/mmdebstrap/hooks/merged-usr"
)

// hookFiles has a folder of mmdebstrap's hooks for each template, with the files that they install.
//
//go:embed recipes
var hookFiles embed.FS

// recipe is how one entry of the cache is made.
type recipe struct {
	name    string
	options []string
	// hooks names folders of hookFiles.
	hooks []string
	// finish makes work/out from work/tree. A change to what it makes needs a new revision.
	finish   func(ctx context.Context, work string) error
	revision string
}

var baseOptions = []string{
	"--variant=minbase",
	"--include=bash,python3,python-is-python3,python3-pip,python3-venv,nodejs,npm,node-util-deprecate," +
		"git,curl,ca-certificates,sudo,procps,iproute2,gcc,libc6-dev,make,jq,ripgrep,unzip,wget,openssh-client",
	// The tree is synced once, when it is packed, and a sandbox's disk never outlives its memory.
	"--dpkgopt=force-unsafe-io",
}

const interpreterPackages = "--include=python3-ipykernel,python3-jupyter-client," +
	"python3-matplotlib,python3-matplotlib-inline,python3-numpy,python3-pandas"

const browserPackages = "--include=chromium,fonts-liberation,fonts-noto-color-emoji,fonts-wqy-zenhei," +
	"xvfb,openbox,xterm,xdotool,python3-xlib,python3-pil"

var (
	images = []recipe{
		{name: "base", options: baseOptions, hooks: []string{"base"}, finish: makeImage},
		{
			name:    "code-interpreter-v1",
			options: append(slices.Clone(baseOptions), interpreterPackages),
			hooks:   []string{"base", "code-interpreter-v1"},
			finish:  makeImage,
		},
		{
			name:    "browser",
			options: append(slices.Clone(baseOptions), browserPackages),
			hooks:   []string{"base", "browser"},
			finish:  makeImage,
		},
	}
	// layers lie on base.
	layers = []recipe{
		{name: "docker", options: []string{"--variant=extract"}, hooks: []string{"docker"}, finish: makeLayer},
	}
	kernel = recipe{
		name:    "kernel",
		options: []string{"--variant=extract", "--include=linux-image-cloud-amd64"},
		finish:  takeKernel,
	}
)

// entry is the recipe's name in the cache, which changes with any part of it.
func (r recipe) entry(files fs.FS) (string, error) {
	hash := sha256.New()
	fmt.Fprint(hash, suite+strings.Join(r.options, "\n")+r.revision)
	for _, folder := range r.hooks {
		names, err := fs.Glob(files, "recipes/"+folder+"/*")
		if err != nil {
			return "", err
		}
		for _, name := range names {
			content, err := fs.ReadFile(files, name)
			if err != nil {
				return "", err
			}
			fmt.Fprintf(hash, "\n%q %q", name, content)
		}
	}
	return fmt.Sprintf("%s-%.6x", r.name, hash.Sum(nil)), nil
}

// arguments writes the hooks into work, and returns what has mmdebstrap make work/tree.
func (r recipe) arguments(work string) ([]string, error) {
	if err := os.CopyFS(work, hookFiles); err != nil {
		return nil, err
	}
	keyring := work + "/keyring.gpg"
	if err := writeKeyring(keyring, hostKeyring); err != nil {
		return nil, err
	}
	args := append(slices.Clone(r.options), "--keyring="+keyring)
	if _, err := os.Stat(mergedUsr); err == nil && slices.Contains(r.hooks, "base") {
		args = append(args, "--hook-dir="+mergedUsr)
	}
	for _, folder := range r.hooks {
		scripts, err := fs.Glob(hookFiles, "recipes/"+folder+"/*.sh")
		if err != nil {
			return nil, err
		}
		for _, script := range scripts {
			if err := os.Chmod(work+"/"+script, 0o755); err != nil {
				return nil, err
			}
		}
		args = append(args, "--hook-dir="+work+"/recipes/"+folder)
	}
	return append(args, "--mode=root", suite, work+"/tree"), nil
}

func makeImage(ctx context.Context, work string) error {
	// mmdebstrap copies these from the host, which is none of a guest's business.
	_ = os.Remove(work + "/tree/etc/hostname")
	_ = os.Remove(work + "/tree/etc/resolv.conf")
	return snapshot.MakeImage(ctx, work+"/tree", work+"/out")
}

func makeLayer(ctx context.Context, work string) error {
	tar := exec.CommandContext(ctx, "tar", "--create", "--file", work+"/out", "--directory", work+"/layer", ".")
	if out, err := tar.CombinedOutput(); err != nil {
		return fmt.Errorf("tar: %w: %s", err, out)
	}
	return nil
}

func takeKernel(_ context.Context, work string) error {
	if err := os.MkdirAll(work+"/out/lib", 0o755); err != nil {
		return err
	}
	for _, part := range []string{"/boot", "/lib/modules"} {
		if err := os.Rename(work+"/tree"+part, work+"/out"+part); err != nil {
			return err
		}
	}
	syscall.Sync()
	return nil
}
