package agent

import (
	"context"
	"io"
	"slices"
	"strconv"
	"sync"
	"syscall"
	"time"

	"github.com/hearth-sandbox/hearth/apitype"
	"github.com/hearth-sandbox/hearth/internal/guest/wire"
	"github.com/hearth-sandbox/hearth/internal/lib/fault"
	"github.com/hearth-sandbox/hearth/internal/lib/runes"
)

// Ended commands are kept for reattaching until there are too many, or their output is too large.
const (
	maxEnded       = 128
	maxEndedOutput = maxOutput + maxOutput/4
	// maxListedArg keeps a list of commands within one frame.
	maxListedArg = 4096
)

// commands is the sandbox's one process table.
type commands struct {
	groups *cgroups
	reaper *reaper

	mu     sync.Mutex
	lastID int
	listed []*process
	ended  []*process
}

func newCommands(groups *cgroups) *commands { return &commands{groups: groups, reaper: newReaper()} }

func (c *commands) exec(ctx context.Context, conn *wire.Conn, req *wire.Request) (any, error) {
	p, r, err := c.begin(req.User, req.Exec)
	if err != nil {
		return nil, err
	}
	if req.Exec.Background {
		return p.state(), nil
	}
	return p.stream(ctx, conn, r, false)
}

// begin starts a command and sees it to its end. It returns a reader of its output, unless it is in the background.
func (c *commands) begin(user string, e *wire.Exec) (*process, *reader, error) {
	p, exited, err := c.start(user, e)
	if err != nil {
		return nil, nil, err
	}
	var r *reader
	if !e.Background {
		r, _ = p.output.attach(nil) // before any output exists, so none is missed
	}
	p.feed(e)
	if !e.Unlisted {
		c.mu.Lock()
		c.lastID++
		p.info.ID = strconv.Itoa(c.lastID)
		c.listed = append(c.listed, p)
		c.mu.Unlock()
	}
	go func() {
		p.supervise(e, exited)
		close(p.ended)
		if !e.Unlisted {
			c.retire(p)
		}
	}()
	return p, r, nil
}

func (c *commands) start(user string, e *wire.Exec) (*process, <-chan syscall.WaitStatus, error) {
	l, err := planLaunch(user, e)
	if err != nil {
		return nil, nil, err
	}
	s, err := openStdio(e, l.user)
	if err != nil {
		return nil, nil, err
	}
	defer s.closeChild()
	group, err := c.groups.get()
	if err != nil {
		s.closeParent()
		return nil, nil, err
	}
	oomKills := c.groups.oomKills()
	pid, exited, err := c.reaper.start(l.path, l.execArgv, l.attr(s, e.Terminal != nil, group))
	if err != nil {
		s.closeParent()
		c.groups.put(group)
		if err == syscall.EAGAIN {
			return nil, nil, fault.New(apitype.CodeGuestBusy,
				"the sandbox has reached its process limit; kill a command first")
		}
		return nil, nil, fault.New(apitype.CodeCannotStart,
			"cannot start %q as %s in %s: %v", l.argv[0], l.user.name, l.cwd, err)
	}
	info := wire.Command{
		PID: pid, Argv: truncateArgs(l.argv), Env: e.Env, Cwd: l.cwd, User: l.user.name,
		Terminal: e.Terminal != nil, Background: e.Background, StartedAt: time.Now().UTC(),
	}
	p := &process{
		groups: c.groups, group: group, stdio: s, output: newOutput(), info: info, oomKillsBefore: oomKills,
		ended: make(chan struct{}),
	}
	return p, exited, nil
}

func truncateArgs(argv []string) []string {
	var kept []string
	room := maxListedArg
	for _, arg := range argv {
		if len(arg) >= room {
			return append(kept, runes.Prefix(arg, room)+"…")
		}
		kept = append(kept, arg)
		room -= len(arg) + 1
	}
	return kept
}

func (c *commands) retire(p *process) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.ended = append(c.ended, p)
	size := 0
	for _, e := range c.ended {
		size += e.output.size()
	}
	for len(c.ended) > maxEnded || size > maxEndedOutput {
		oldest := c.ended[0]
		size -= oldest.output.size()
		c.ended = slices.Delete(c.ended, 0, 1)
		c.listed = slices.DeleteFunc(c.listed, func(p *process) bool { return p == oldest })
	}
}

func (c *commands) list() []wire.Command {
	c.mu.Lock()
	defer c.mu.Unlock()
	all := make([]wire.Command, len(c.listed))
	for i, p := range c.listed {
		all[i] = p.state()
	}
	return all
}

func (c *commands) find(id string, pid int) (*process, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, p := range c.listed {
		if info := p.state(); info.ID == id || id == "" && info.PID == pid && info.Exit == nil {
			return p, nil
		}
	}
	if id == "" {
		return nil, fault.New(apitype.CodeCommandNotFound, "process with pid %d not found", pid)
	}
	return nil, fault.New(apitype.CodeCommandNotFound, "the sandbox has no command %q", id)
}

// control serves the operations on a command that was started earlier.
func (c *commands) control(ctx context.Context, conn *wire.Conn, req *wire.Request, body io.Reader) (any, error) {
	p, err := c.find(req.Command, req.PID)
	if err != nil {
		return nil, err
	}
	switch req.Op {
	case wire.OpInput:
		return nil, p.input(body, req.Close)
	case wire.OpSignal:
		return nil, p.signal(syscall.Signal(req.Signal))
	case wire.OpResize:
		if info := p.state(); !info.Terminal || info.Exit != nil {
			return nil, fault.New(apitype.CodeConflict, "command %s has no open terminal", info.ID)
		}
		return nil, resize(p.stdio.in, req.Terminal)
	default:
		if req.Command == "" {
			req.After = new(p.output.last())
		}
		r, err := p.output.attach(req.After)
		if err != nil {
			return nil, err
		}
		return p.stream(ctx, conn, r, req.After == nil && r.next > 1)
	}
}
