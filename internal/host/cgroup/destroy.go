package cgroup

import (
	"context"
	"fmt"
	"time"

	"golang.org/x/sys/unix"

	"github.com/hearth-sandbox/hearth/internal/lib/loop"
	"github.com/hearth-sandbox/hearth/internal/lib/pidfd"
)

const (
	killTimeout = 30 * time.Second
	// killAgain is for a process that was forked during a kill, and that another may be waiting for.
	killAgain = 100 * time.Millisecond
)

// Kill sends SIGKILL to every process in g.
func (g Group) Kill() { g.kill(g.PIDs()) }

func (g Group) kill(pids []int) {
	if g.v2 && write(g.path("cgroup.kill"), 1) == nil {
		return
	}
	for _, pid := range pids {
		_ = unix.Kill(pid, unix.SIGKILL)
	}
}

// Destroy kills every process in g and removes it. A group that does not exist is no error.
func (g Group) Destroy() error {
	deadline := time.Now().Add(killTimeout)
	retry := loop.Backoff{First: time.Millisecond, Max: 50 * time.Millisecond}
	for {
		pids := g.PIDs()
		g.kill(pids)
		awaitExits(pids)
		err := g.rmdir()
		if err == nil {
			return nil
		}
		if err != unix.EBUSY || time.Now().After(deadline) {
			return fmt.Errorf("remove cgroup %s: %w", g.name, err)
		}
		time.Sleep(retry.Next())
	}
}

func awaitExits(pids []int) {
	ctx, cancel := context.WithTimeout(context.Background(), killAgain)
	defer cancel()
	for _, pid := range pids {
		pidfd.AwaitExit(ctx, pid)
	}
}
