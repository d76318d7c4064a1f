// Package cgroup confines the host processes of one sandbox, under cgroup v2
// or v1. A group is also how those processes are found and ended, by this
// daemon or the next.
package cgroup

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/hearth-sandbox/hearth/internal/lib/osthread"
)

const (
	mountPoint   = "/sys/fs/cgroup"
	periodMicros = 100_000
)

var controllers = []string{"cpu", "memory", "pids"}

// Weights on cgroup v2's scale, where 100 is the default.
const (
	Background = 5
	Normal     = 100
)

// Limits bounds a group.
type Limits struct {
	MilliCPUs int
	MemoryMiB int
	PIDs      int
	// GuardedMiB, if set, is the use at which the group's owner must make it free memory. Nothing here enforces it.
	GuardedMiB int
}

// Group is a cgroup, which need not exist yet.
type Group struct {
	name string
	v2   bool
}

// Top names a group at the top of the hierarchy, outside the daemon's own so that it outlives it.
func Top(name string) (Group, error) {
	var stat unix.Statfs_t
	if err := unix.Statfs(mountPoint, &stat); err != nil {
		return Group{}, fmt.Errorf("no cgroups at %s: %w", mountPoint, err)
	}
	g := Group{name: name, v2: stat.Type == unix.CGROUP2_SUPER_MAGIC}
	available, _ := os.ReadFile(mountPoint + "/cgroup.controllers")
	for _, c := range controllers {
		_, err := os.Stat(filepath.Join(mountPoint, c, "tasks"))
		if err != nil && !slices.Contains(strings.Fields(string(available)), c) {
			return Group{}, fmt.Errorf("the %s cgroup controller is not available under %s", c, mountPoint)
		}
	}
	return g, nil
}

// V2 reports whether the machine uses the unified hierarchy.
func (g Group) V2() bool { return g.v2 }

// Name is the last part of g's path.
func (g Group) Name() string { return filepath.Base(g.name) }

// Child names a group below g.
func (g Group) Child(name string) Group { return Group{name: g.name + "/" + name, v2: g.v2} }

func (g Group) dir(controller string) string {
	if g.v2 {
		controller = ""
	}
	return filepath.Join(mountPoint, controller, g.name)
}

func (g Group) dirs() []string {
	var dirs []string
	for _, c := range controllers {
		dirs = append(dirs, g.dir(c))
	}
	return slices.Compact(dirs)
}

// path locates a control file, whose name begins with its controller's.
func (g Group) path(file string) string {
	controller, _, _ := strings.Cut(file, ".")
	return filepath.Join(g.dir(controller), file)
}

func write(path string, value any) error {
	f, err := os.OpenFile(path, os.O_WRONLY, 0)
	if err != nil {
		return err
	}
	_, err = fmt.Fprint(f, value)
	return errors.Join(err, f.Close())
}

func (g Group) mkdir() error {
	for _, dir := range g.dirs() {
		if err := os.MkdirAll(dir, 0o755); err != nil {
			return err
		}
	}
	return nil
}

func (g Group) rmdir() error {
	for _, dir := range g.dirs() {
		if err := unix.Rmdir(dir); err != nil && err != unix.ENOENT {
			return err
		}
	}
	return nil
}

// CreateParent makes g ready to hold other groups.
func (g Group) CreateParent() error {
	if err := g.mkdir(); err != nil || !g.v2 {
		return err
	}
	enable := "+" + strings.Join(controllers, " +")
	if err := write(mountPoint+"/cgroup.subtree_control", enable); err != nil {
		return err
	}
	return write(g.path("cgroup.subtree_control"), enable)
}

// CreateUnlimited makes g for a process that only has to outlive the daemon.
func (g Group) CreateUnlimited() error { return g.mkdir() }

// CreateSpare makes g for a process that runs no guest yet. Create may follow, with the same CPU limit.
func (g Group) CreateSpare(milliCPUs int) error {
	if err := g.mkdir(); err != nil {
		return err
	}
	if err := g.apply(g.cpuSettings(milliCPUs)); err != nil {
		return err
	}
	return g.SetWeight(Background)
}

// Create makes g with its limits and no swap.
func (g Group) Create(l Limits, weight int) error {
	if err := g.mkdir(); err != nil {
		return err
	}
	if err := g.apply(slices.Concat(g.settings(l), g.memorySettings(l.MemoryMiB))); err != nil {
		return err
	}
	return g.SetWeight(weight)
}

func (g Group) apply(settings []setting) error {
	for _, s := range settings {
		err := write(g.path(s.file), s.value)
		if s.optional && errors.Is(err, fs.ErrNotExist) {
			continue
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// setting is a value for a control file. An optional file is one that some kernels lack.
type setting struct {
	file     string
	value    any
	optional bool
}

func (g Group) settings(l Limits) []setting {
	pids := setting{file: "pids.max", value: l.PIDs}
	if g.v2 {
		return append(g.cpuSettings(l.MilliCPUs), pids,
			setting{file: "memory.swap.max", value: 0, optional: true},
			setting{file: "memory.oom.group", value: 1})
	}
	return append([]setting{pids, {file: "cpu.cfs_period_us", value: periodMicros}}, g.cpuSettings(l.MilliCPUs)...)
}

// cpuSettings has the quota and then the burst, which lets a guest
// that has been idle spend one period's savings, so that short commands are never throttled.
func (g Group) cpuSettings(milliCPUs int) []setting {
	quota := milliCPUs * periodMicros / 1000
	if g.v2 {
		return []setting{
			{file: "cpu.max", value: fmt.Sprint(quota, periodMicros)},
			{file: "cpu.max.burst", value: quota, optional: true},
		}
	}
	return []setting{
		{file: "cpu.cfs_quota_us", value: quota},
		{file: "cpu.cfs_burst_us", value: quota, optional: true},
	}
}

// SetCPU changes the CPU limit of a group that has been created. The kernel takes no less than 10.
func (g Group) SetCPU(milliCPUs int) error {
	settings := g.cpuSettings(milliCPUs)
	noBurst := settings[1] // the kernel refuses a quota below the burst
	noBurst.value = 0
	return g.apply(slices.Insert(settings, 0, noBurst))
}

// SetWeight sets g's share of a contended CPU.
func (g Group) SetWeight(weight int) error {
	if g.v2 {
		return write(g.path("cpu.weight"), weight)
	}
	return write(g.path("cpu.shares"), weight*1024/Normal)
}

// Start starts cmd inside g, so that it never runs unconfined and is never
// migrated, which would stall every fork on the host. enter, if set, runs first on the forking thread.
func (g Group) Start(cmd *exec.Cmd, enter func() error) error {
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	return osthread.Run(func() error {
		if enter != nil {
			if err := enter(); err != nil {
				return err
			}
		}
		if g.v2 {
			dir, err := os.Open(g.dir(""))
			if err != nil {
				return err
			}
			defer dir.Close()
			cmd.SysProcAttr.UseCgroupFD, cmd.SysProcAttr.CgroupFD = true, int(dir.Fd())
			return cmd.Start()
		}
		for _, dir := range g.dirs() {
			if err := write(dir+"/tasks", 0); err != nil {
				return err
			}
		}
		return cmd.Start()
	})
}

// StartServer starts cmd inside g, and returns what it has said by the time it closes its output. The server runs on,
// unless ctx ends before that.
func (g Group) StartServer(ctx context.Context, cmd *exec.Cmd) (said string, _ error) {
	out, err := cmd.StdoutPipe()
	if err != nil {
		return "", err
	}
	if err := g.Start(cmd, nil); err != nil {
		return "", err
	}
	defer context.AfterFunc(ctx, func() { _ = cmd.Process.Kill() })()
	text, err := io.ReadAll(out)
	go cmd.Wait() //nolint:errcheck // it is only reaped
	return string(text), err
}

// PIDs lists g's processes.
func (g Group) PIDs() []int {
	data, _ := os.ReadFile(g.dir("pids") + "/cgroup.procs")
	var pids []int
	for _, field := range strings.Fields(string(data)) {
		// Under v1 the thread that ran Start can show up here while it exits.
		if pid, err := strconv.Atoi(field); err == nil && pid > 0 && pid != os.Getpid() {
			pids = append(pids, pid)
		}
	}
	return pids
}

// Children lists the names of the groups below g.
func (g Group) Children() []string {
	var names []string
	for _, dir := range g.dirs() {
		entries, _ := os.ReadDir(dir)
		for _, e := range entries {
			if e.IsDir() && !slices.Contains(names, e.Name()) {
				names = append(names, e.Name())
			}
		}
	}
	return names
}
