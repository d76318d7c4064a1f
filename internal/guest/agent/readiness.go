package agent

import (
	"context"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/hearth-sandbox/hearth/apitype"
	"github.com/hearth-sandbox/hearth/internal/guest/guestnet"
	"github.com/hearth-sandbox/hearth/internal/guest/wire"
	"github.com/hearth-sandbox/hearth/internal/lib/fault"
	"github.com/hearth-sandbox/hearth/internal/lib/loop"
)

const (
	lookInterval = 10 * time.Millisecond
	// quietLooks is how often in a row all of an entrypoint's threads must be asleep for it to count as started.
	quietLooks = 3
	// longestStart is how long an entrypoint that stays busy, and does not listen, holds the others up.
	longestStart = 5 * time.Second
	// longestInterval bounds a health check's own interval, as Docker's start_interval does.
	longestInterval = 5 * time.Second
)

func (a *agent) awaitService(ctx context.Context, req *wire.Request) error {
	deadline := time.Now().Add(req.Await.Limit)
	switch req.Await.Until {
	case wire.Healthy:
		return a.awaitHealth(ctx, req, deadline)
	case wire.Completed:
		return a.awaitCompletion(ctx, deadline)
	default:
		return a.awaitStart(ctx)
	}
}

func notReady(what string, p *process) error {
	if output := p.output.tail(); output != "" {
		what += ": " + output
	}
	return fault.New(apitype.CodeCannotStart, "%s", what)
}

// failure is nil for a run that has exited with 0.
func failure(p *process) error {
	if code := p.state().Exit.Code; code != 0 {
		return notReady(fmt.Sprint("its command exited with ", code), p)
	}
	return nil
}

// awaitStart gives a server the head start that it has under Docker, where the next step takes a while to come.
// Many Compose files have no health check and rely on that.
func (a *agent) awaitStart(ctx context.Context) error {
	deadline := time.Now().Add(longestStart)
	for quiet := 0; quiet < quietLooks && time.Now().Before(deadline); {
		p, finished := a.entrypoint.state()
		switch {
		case finished:
			return failure(p)
		case p == nil, servesPeers():
			return nil
		case p.isAsleep():
			quiet++
		default:
			quiet = 0
		}
		if !loop.Sleep(ctx, lookInterval) {
			return ctx.Err()
		}
	}
	return nil
}

func (a *agent) awaitCompletion(ctx context.Context, deadline time.Time) error {
	for {
		p, finished := a.entrypoint.state()
		switch {
		case p == nil:
			return nil
		case finished:
			return failure(p)
		case time.Now().After(deadline):
			return notReady("its command did not end in time", p)
		case !loop.Sleep(ctx, lookInterval):
			return ctx.Err()
		}
	}
}

// awaitHealth checks ahead of the interval only while the service listens for its peers. The images of databases first
// run a private server that would pass the check, and that Docker's first check usually comes too late to see.
func (a *agent) awaitHealth(ctx context.Context, req *wire.Request, deadline time.Time) error {
	interval := min(req.Await.Interval, longestInterval)
	due := time.Now().Add(interval)
	early := loop.Backoff{First: 2 * lookInterval, Max: time.Second}
	var earlyDue time.Time
	for {
		if p, finished := a.entrypoint.state(); finished {
			return notReady(fmt.Sprint("its command exited with ", p.state().Exit.Code, " before it was healthy"), p)
		}
		now := time.Now()
		isLast := now.After(deadline)
		if isLast || now.After(due) || now.After(earlyDue) && servesPeers() {
			check, err := a.runCheck(ctx, req)
			if err != nil || check.state().Exit.Code == 0 {
				return err
			}
			if isLast {
				return notReady(fmt.Sprint("its health check still exits with ", check.state().Exit.Code), check)
			}
			due = time.Now().Add(interval)
			earlyDue = time.Now().Add(early.Next())
		}
		if !loop.Sleep(ctx, lookInterval) {
			return ctx.Err()
		}
	}
}

func (a *agent) runCheck(ctx context.Context, req *wire.Request) (*process, error) {
	req.Exec.Background = true
	req.Exec.Unlisted = true
	p, _, err := a.commands.begin(req.User, req.Exec)
	if err != nil {
		return nil, fault.New(apitype.CodeCannotStart, "its health check cannot run: %v", err)
	}
	select {
	case <-p.ended:
		return p, nil
	case <-ctx.Done():
		p.killTree()
		return nil, ctx.Err()
	}
}

// servesPeers reports whether a program listens on a TCP port that another sandbox could reach.
func servesPeers() bool {
	return slices.ContainsFunc(listeners(), func(l listener) bool {
		return !l.ip.IsLoopback() && l.port != guestnet.AgentPort
	})
}

// isAsleep reports whether the command runs, and none of its threads wants the CPU or waits for the disk.
func (p *process) isAsleep() bool {
	p.mu.Lock()
	group, exited := p.group, p.info.Exit != nil
	p.mu.Unlock()
	if exited {
		return false
	}
	for pid := range strings.FieldsSeq(readOrEmpty(group.path + "/cgroup.procs")) {
		threads, _ := filepath.Glob("/proc/" + pid + "/task/*/stat")
		for _, thread := range threads {
			stat := readOrEmpty(thread)
			afterName := stat[strings.LastIndexByte(stat, ')')+1:]
			if strings.HasPrefix(afterName, " R") || strings.HasPrefix(afterName, " D") {
				return false
			}
		}
	}
	return true
}
