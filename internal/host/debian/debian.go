// Package debian builds the built-in templates and fetches the guest kernel from
// Debian's signed packages, into a cache that all nodes on a machine share.
package debian

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"log/slog"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/hearth-sandbox/hearth/internal/lib/durable"
	"github.com/hearth-sandbox/hearth/internal/lib/osthread"
	"github.com/hearth-sandbox/hearth/internal/lib/tail"
	"github.com/hearth-sandbox/hearth/internal/model"
)

// Cache is the shared folder.
type Cache struct {
	Dir string
	Log *slog.Logger
	// Refresh has what is asked for built again, from today's packages.
	Refresh bool
	// AllowOutdated lets the result of an earlier recipe stand in for one that cannot be built.
	AllowOutdated bool
}

// IsLayer reports whether a built-in template is a layer on base, rather than an image of its own.
func IsLayer(template string) bool {
	return slices.ContainsFunc(layers, func(r recipe) bool { return r.name == template })
}

// Image returns a built-in template's root image, or the archive of its layer. It builds that the first time.
func (c Cache) Image(ctx context.Context, template string) (string, error) {
	if template == model.DesktopBuild { // it differs only in its variables
		template = model.BrowserBuild
	}
	for _, r := range slices.Concat(images, layers) {
		if r.name == template {
			return c.ensure(ctx, r)
		}
	}
	return "", fmt.Errorf("there is no built-in template %q", template)
}

// Kernel returns a folder with Debian's cloud kernel in boot and its modules in lib.
func (c Cache) Kernel(ctx context.Context) (string, error) { return c.ensure(ctx, kernel) }

func (c Cache) ensure(ctx context.Context, r recipe) (string, error) {
	entry, err := r.entry(hookFiles)
	if err != nil {
		return "", err
	}
	path, err := filepath.Abs(filepath.Join(c.Dir, entry)) // hooks change their working directory
	if err != nil {
		return "", err
	}
	if c.serves(path) {
		return path, nil
	}
	err = c.build(ctx, r, path)
	if err == nil || ctx.Err() != nil || !c.AllowOutdated {
		return path, err
	}
	outdated := c.newest(r.name)
	if outdated == "" {
		return "", err
	}
	c.Log.Warn("using the result of an earlier recipe", "what", r.name, "path", outdated, "cause", err)
	return outdated, nil
}

func (c Cache) serves(path string) bool {
	_, err := os.Stat(path)
	return err == nil && !c.Refresh
}

// newest returns the last that any recipe of that name has made, or nothing.
func (c Cache) newest(name string) (path string) {
	finished := regexp.MustCompile("^" + regexp.QuoteMeta(name) + "-[0-9a-f]{12}$")
	entries, _ := os.ReadDir(c.Dir)
	var latest time.Time
	for _, entry := range entries {
		info, err := entry.Info()
		if err == nil && finished.MatchString(entry.Name()) && info.ModTime().After(latest) {
			latest = info.ModTime()
			path = filepath.Join(c.Dir, entry.Name())
		}
	}
	return path
}

func (c Cache) build(ctx context.Context, r recipe, path string) error {
	c.Log.Info("building from Debian packages; this happens once and takes about a minute",
		"what", r.name, "cache", c.Dir)
	if err := os.MkdirAll(c.Dir, 0o755); err != nil {
		return err
	}
	lock, err := durable.Lock(ctx, path+".lock")
	if err != nil {
		return err
	}
	defer lock.Close()
	if c.serves(path) { // another node built it meanwhile
		return nil
	}
	work := path + ".work"
	if err := os.RemoveAll(work); err != nil {
		return err
	}
	if err := os.Mkdir(work, 0o755); err != nil {
		return err
	}
	defer os.RemoveAll(work)
	args, err := r.arguments(work)
	if err != nil {
		return err
	}
	if err := c.bootstrap(ctx, r.name, args); err != nil {
		return err
	}
	if err := r.finish(ctx, work); err != nil {
		return err
	}
	return replace(work+"/out", path)
}

// replace leaves no moment at which path is missing, even if it is a folder.
func replace(made, path string) error {
	info, err := os.Stat(path)
	if errors.Is(err, fs.ErrNotExist) || err == nil && !info.IsDir() {
		return durable.Rename(made, path)
	}
	if err := unix.Renameat2(unix.AT_FDCWD, made, unix.AT_FDCWD, path, unix.RENAME_EXCHANGE); err != nil {
		return fmt.Errorf("replace %s: %w", path, err)
	}
	return nil
}

func (c Cache) bootstrap(ctx context.Context, name string, args []string) error {
	cmd := exec.CommandContext(ctx, "mmdebstrap", args...)
	// Its mounts and its children stay in namespaces that end with it, however it ends.
	cmd.SysProcAttr = &syscall.SysProcAttr{
		Unshareflags: syscall.CLONE_NEWNS, Cloneflags: syscall.CLONE_NEWPID, Pdeathsig: syscall.SIGKILL,
	}
	// The death signal is tied to the forking thread, which therefore has to stay.
	return osthread.Run(func() error {
		progress, err := cmd.StderrPipe()
		if err != nil {
			return err
		}
		if err := cmd.Start(); err != nil {
			return fmt.Errorf("building %s needs mmdebstrap (see `hearth doctor`): %w", name, err)
		}
		var output tail.Buffer
		for lines := bufio.NewScanner(io.TeeReader(progress, &output)); lines.Scan(); {
			if step, ok := strings.CutPrefix(lines.Text(), "I: "); ok && strings.HasSuffix(step, "...") {
				c.Log.Info(name + ": " + strings.TrimSuffix(step, "..."))
			}
		}
		if err := cmd.Wait(); err != nil {
			return fmt.Errorf("mmdebstrap: %w: %s", err, &output)
		}
		return nil
	})
}
