package agent

import (
	"context"
	"sync"
	"time"

	"github.com/hearth-sandbox/hearth/internal/guest/wire"
	"github.com/hearth-sandbox/hearth/internal/lib/loop"
)

// stableRun is how long an entrypoint must have run for its next restart to be quick again.
const stableRun = 10 * time.Second

// entrypoint is the sandbox's main command. Each of its runs is an ordinary background command.
type entrypoint struct {
	mu sync.Mutex
	// latest is nil until it has been started.
	latest *process
	// finished is set once the latest run has ended and no other will follow.
	finished bool
}

func (e *entrypoint) state() (latest *process, finished bool) {
	e.mu.Lock()
	defer e.mu.Unlock()
	return e.latest, e.finished
}

// start returns the latest run if there has been one.
func (e *entrypoint) start(c *commands, req *wire.Request) (wire.Command, error) {
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.latest == nil {
		p, _, err := c.begin(req.User, req.Exec)
		if err != nil {
			return wire.Command{}, err
		}
		e.latest = p
		go e.keepRunning(c, req, p)
	}
	return e.latest.state(), nil
}

func (e *entrypoint) keepRunning(c *commands, req *wire.Request, p *process) {
	policy := req.Exec.Entrypoint
	pause := loop.Backoff{First: 100 * time.Millisecond, Max: time.Minute}
	for restarts := 0; ; restarts++ {
		<-p.ended
		last := p.state()
		if restarts == policy.Restarts || last.Exit.Code == 0 && !policy.Always {
			break
		}
		p.killTree() // what it has left would hold its ports
		if last.RanFor > stableRun {
			pause.Reset()
		}
		pause.Wait(context.Background())
		next, _, err := c.begin(req.User, req.Exec)
		if err != nil {
			continue
		}
		p = next
		e.mu.Lock()
		e.latest = p
		e.mu.Unlock()
	}
	e.mu.Lock()
	defer e.mu.Unlock()
	e.finished = true
}
