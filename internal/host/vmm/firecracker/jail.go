package firecracker

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"time"

	sdk "github.com/firecracker-microvm/firecracker-go-sdk"
	"golang.org/x/sys/unix"

	"github.com/hearth-sandbox/hearth/internal/host/vmm"
	"github.com/hearth-sandbox/hearth/internal/lib/osthread"
)

const (
	jailID = "vm"
	// firstUID starts a range that neither distributions nor systemd hand out.
	firstUID = 0x70000000
)

func jailRoot(cfg vmm.Config) string { return filepath.Join(cfg.Dir, "firecracker", jailID, "root") }

// jailUID derives the VMM's user from its network namespace's inode number,
// which the kernel keeps unique across all nodes on the machine.
func jailUID(cfg vmm.Config) (int, error) {
	var stat unix.Stat_t
	err := unix.Stat(cfg.Slot.Path(), &stat)
	return firstUID + int(stat.Ino&0xffffff), err
}

// prepareJail puts a guest's files into the jail of a running VMM, which it starts unless one was started ahead.
func (r *Runtime) prepareJail(ctx context.Context, cfg vmm.Config, shared map[string]string) (_ *machine, err error) {
	root, err := r.arrangeRoot(cfg)
	if err != nil {
		return nil, err
	}
	for _, drive := range root.drives {
		shared[drive.name] = drive.source
	}
	m, ok := cfg.Prestarted.(*machine)
	if !ok {
		m, err = r.startJail(ctx, cfg)
		if err != nil {
			return nil, err
		}
	}
	m.cfg = cfg
	m.root = root
	if err := m.fillJail(shared); err != nil {
		m.Close()
		return nil, err
	}
	return m, nil
}

func (m *machine) fillJail(shared map[string]string) error {
	uid, err := jailUID(m.cfg)
	if err != nil {
		return err
	}
	for name, source := range shared {
		if err := m.putInJail(source, name); err != nil {
			return err
		}
	}
	if err := os.Lchown(m.cfg.DiskFile, uid, uid); err != nil {
		return err
	}
	return m.mountAtNewFile(cmp.Or(m.cfg.LoadingDisk, m.cfg.DiskFile), diskFile)
}

// putInJail lets all VMMs share the file's page cache.
func (m *machine) putInJail(source, name string) error {
	err := os.Link(source, filepath.Join(jailRoot(m.cfg), name))
	if errors.Is(err, unix.EXDEV) || errors.Is(err, unix.EMLINK) {
		return m.mountAtNewFile(source, name)
	}
	return err
}

func (m *machine) mountAtNewFile(source, name string) error {
	if err := unix.Mknod(filepath.Join(jailRoot(m.cfg), name), unix.S_IFREG, 0); err != nil {
		return fmt.Errorf("make %s in the jail: %w", name, err)
	}
	return m.mountInJail(source, name)
}

// mountInJail shows the VMM a file of another file system. The mount is in the VMM's own namespace, and ends with it.
func (m *machine) mountInJail(source, name string) error {
	tree, err := unix.OpenTree(unix.AT_FDCWD, source, unix.OPEN_TREE_CLONE|unix.OPEN_TREE_CLOEXEC)
	if err != nil {
		return &os.PathError{Op: "open_tree", Path: source, Err: err}
	}
	defer unix.Close(tree)
	return osthread.Run(func() error {
		if err := m.EnterMounts(); err != nil {
			return fmt.Errorf("enter the jail: %w", err)
		}
		if err := unix.MoveMount(tree, "", unix.AT_FDCWD, "/"+name, unix.MOVE_MOUNT_F_EMPTY_PATH); err != nil {
			return os.NewSyscallError("move_mount", err)
		}
		// Or a second mount at this name would cover the source on the host too.
		return os.NewSyscallError("mount", unix.Mount("", "/"+name, "", unix.MS_PRIVATE, ""))
	})
}

// startJail starts a VMM in an empty chroot, and waits for its API.
func (r *Runtime) startJail(ctx context.Context, cfg vmm.Config) (*machine, error) {
	uid, err := jailUID(cfg)
	if err != nil {
		return nil, err
	}
	if err := cfg.Slot.GrantTap(uid); err != nil {
		return nil, err
	}

	builder := sdk.NewJailerCommandBuilder().WithID(jailID).WithUID(uid).WithGID(uid).
		WithNumaNode(-1). // any other value pins the VMM to that node, in a cgroup of the jailer's
		WithExecFile(cfg.Kit+"/firecracker").WithChrootBaseDir(cfg.Dir).
		WithFirecrackerArgs("--api-sock", apiSocket, "--level", "Error")
	cmd := exec.Command(cfg.Kit+"/jailer", slices.Concat([]string{"--new-pid-ns"}, builder.Args())...)
	w, err := makeConsole(cfg)
	if err != nil {
		return nil, err
	}
	console := drainConsole(cfg)
	cmd.Stdout, cmd.Stderr = w, w
	err = vmm.Launch(ctx, cmd, cfg.Group, func() error {
		// The jailer inherits the slot, since it cannot see the slot's mount.
		if err := cfg.Slot.Enter(); err != nil {
			return err
		}
		return r.jailerMounts.enter(cfg.Dir, cfg.Kit)
	})
	_ = w.Close()
	if err != nil {
		return nil, fmt.Errorf("jailer: %w: %s", err, console)
	}
	m, err := attach(cfg, console)
	if err != nil {
		return nil, fmt.Errorf("jailer: %w: %s", err, console)
	}
	if err := m.awaitAPI(ctx); err != nil {
		m.Close()
		return nil, m.explain("start", err)
	}
	return m, nil
}

func (m *machine) awaitAPI(ctx context.Context) error {
	for pause := 250 * time.Microsecond; ; pause = min(pause*3/2, 20*time.Millisecond) {
		conn, err := m.dialSocket(ctx, apiSocket)
		if err == nil {
			return conn.Close()
		}
		select {
		case <-m.Done():
			return err
		case <-ctx.Done():
			return context.Cause(ctx)
		case <-time.After(pause):
		}
	}
}
