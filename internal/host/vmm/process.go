package vmm

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/hearth-sandbox/hearth/internal/host/cgroup"
	"github.com/hearth-sandbox/hearth/internal/lib/pidfd"
)

// Process watches a machine's main process, which is not the daemon's child and so outlives it.
type Process struct {
	pid   int
	pidfd pidfd.Process
	done  chan struct{}
}

// Watch follows the process named in pidFile, which must be in group: a stale number may be anyone's by now.
func Watch(pidFile string, group cgroup.Group) (*Process, error) {
	text, err := os.ReadFile(pidFile)
	if err != nil {
		return nil, err
	}
	pid, _ := strconv.Atoi(strings.TrimSpace(string(text)))
	process, err := pidfd.Open(pid)
	if err != nil {
		return nil, fmt.Errorf("the machine's process has exited: %w", err)
	}
	p := &Process{pid: pid, pidfd: process, done: make(chan struct{})}
	if !slices.Contains(group.PIDs(), pid) {
		p.Close()
		return nil, errors.New("the machine's process has exited")
	}
	go func() {
		if process.Wait() == nil {
			close(p.done)
		}
	}()
	return p, nil
}

// PID may be another process's once Done is closed.
func (p *Process) PID() int { return p.pid }

// Done is closed when the process has exited.
func (p *Process) Done() <-chan struct{} { return p.done }

// EnterMounts moves the calling thread to the root of the process's mount namespace. It needs osthread.Run.
func (p *Process) EnterMounts() error {
	if err := unix.Unshare(unix.CLONE_FS); err != nil {
		return err
	}
	return p.pidfd.Enter(unix.CLONE_NEWNS)
}

// Close stops watching.
func (p *Process) Close() { _ = p.pidfd.Close() }

// Launch runs a launcher to its end inside group; what it leaves behind is the machine.
func Launch(ctx context.Context, cmd *exec.Cmd, group cgroup.Group, enter func() error) error {
	if err := group.Start(cmd, enter); err != nil {
		return err
	}
	defer context.AfterFunc(ctx, func() { _ = cmd.Process.Kill() })()
	if err := cmd.Wait(); err != nil {
		return errors.Join(context.Cause(ctx), err)
	}
	return nil
}
