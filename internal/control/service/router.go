package service

import (
	"context"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hearth-sandbox/hearth/internal/hostrpc"
	"github.com/hearth-sandbox/hearth/internal/lib/fault"
	"github.com/hearth-sandbox/hearth/internal/lib/ident"
	"github.com/hearth-sandbox/hearth/internal/lib/loop"
	"github.com/hearth-sandbox/hearth/internal/lib/spool"
	"github.com/hearth-sandbox/hearth/internal/lifecycle"
	"github.com/hearth-sandbox/hearth/internal/model"
)

// maxRoutes bounds the routes that a node remembers. Forgetting one costs a single query.
const maxRoutes = 100_000

// localHost is the host in this process.
type localHost struct {
	hostrpc.Host
	id string
}

// router remembers where sandboxes are, so that command and file traffic does not touch Postgres.
type router struct {
	local atomic.Pointer[localHost]

	mu     sync.Mutex
	routes map[string]string // sandbox → host
	hosts  map[string]hostrpc.Host
}

// SetLocal gives the service the host in its own process.
func (s *Service) SetLocal(id string, h hostrpc.Host) { s.router.local.Store(&localHost{h, id}) }

func (r *router) isLocal(hostID string) bool {
	local := r.local.Load()
	return local != nil && local.id == hostID
}

func (r *router) remember(row *model.Sandbox) {
	if r.isLocal(row.Host) {
		return
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.routes == nil || len(r.routes) >= maxRoutes {
		r.routes = map[string]string{}
	}
	r.routes[row.ID] = row.Host
}

// ended makes the next call through this node fail even if the host's notification is slower.
func (r *router) ended(row *model.Sandbox) {
	if local := r.local.Load(); local != nil {
		disown(local, []model.Holding{{ID: row.ID, Generation: row.Generation}})
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	delete(r.routes, row.ID)
	if remote := r.hosts[row.Host]; remote != nil {
		go disown(remote, []model.Holding{{ID: row.ID, Generation: row.Generation}})
	}
}

// disown may fail; the host then learns from the database.
func disown(h hostrpc.Host, ended []model.Holding) {
	ctx, cancel := context.WithTimeout(context.Background(), 10*time.Second)
	defer cancel()
	_ = h.Disown(ctx, ended)
}

// hostDied stops guessing at a host, and tells it what it has lost in case only the database cannot reach it.
func (s *Service) hostDied(id string) {
	s.router.mu.Lock()
	delete(s.router.hosts, id)
	s.router.mu.Unlock()
	rows, _ := s.store.HostsUncounted(s.serving, id)
	if len(rows) == 0 {
		return
	}
	lost, _ := s.store.GivenUp(s.serving, id)
	disown(s.cfg.Remote(rows[0]), lost)
}

// guess returns the host that probably has the sandbox, or nil.
func (r *router) guess(id string) hostrpc.Host {
	r.mu.Lock()
	defer r.mu.Unlock()
	if remote := r.hosts[r.routes[id]]; remote != nil {
		return remote
	}
	if local := r.local.Load(); local != nil {
		return local
	}
	return nil
}

// hostByID asks the database for a host's address, which changes when it restarts.
func (s *Service) hostByID(ctx context.Context, id string) (hostrpc.Host, error) {
	r := &s.router
	if r.isLocal(id) {
		return r.local.Load(), nil
	}
	rows, err := s.store.HostsUncounted(ctx, id)
	if err != nil {
		return nil, err
	}
	if len(rows) == 0 || !rows[0].Alive {
		return nil, unavailable("host %s is not running", id)
	}
	return s.linkTo(rows[0]), nil
}

func (s *Service) linkTo(row model.Host) hostrpc.Host {
	r := &s.router
	if r.isLocal(row.ID) {
		return r.local.Load()
	}
	remote := s.cfg.Remote(row)
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.hosts == nil {
		r.hosts = map[string]hostrpc.Host{}
	}
	r.hosts[row.ID] = remote
	return remote
}

// pickHost gives the same host for a key while that host lives, which keeps a tenant's uploads and caches together.
func (s *Service) pickHost(ctx context.Context, key string) (model.Host, error) {
	hosts, err := s.store.HostsUncounted(ctx, "")
	if err != nil {
		return model.Host{}, err
	}
	hosts = slices.DeleteFunc(hosts, func(h model.Host) bool { return !h.Alive || h.Draining })
	if len(hosts) == 0 {
		return model.Host{}, unavailable("no host is alive")
	}
	return rankHosts(hosts, key), nil
}

// rankHosts returns the first for a key, of at least one host.
func rankHosts(hosts []model.Host, key string) model.Host {
	// A host whose disk is full refuses uploads and builds. Alone it is still picked, to remove a volume's files.
	hosts = prefer(hosts, func(h model.Host) bool { return h.ClosedReason == "" })
	byRank := func(a, b model.Host) int { return strings.Compare(ident.From(key, a.ID), ident.From(key, b.ID)) }
	return slices.MaxFunc(hosts, byRank)
}

// prefer keeps the hosts that are wanted, unless there is none.
func prefer(hosts []model.Host, wanted func(model.Host) bool) []model.Host {
	if !slices.ContainsFunc(hosts, wanted) {
		return hosts
	}
	return slices.DeleteFunc(hosts, func(h model.Host) bool { return !wanted(h) })
}

// tellHosts gives every live host an order that it would otherwise get to by itself, a little later.
// In a large fleet it only waits that long, so that one request does not cost a call to each host.
func (s *Service) tellHosts(ctx context.Context, order func(hostrpc.Host, context.Context) error) {
	const maxHostsTold = 32
	ctx, cancel := context.WithTimeout(ctx, time.Second)
	defer cancel()
	rows, _ := s.store.HostsUncounted(ctx, "")
	rows = slices.DeleteFunc(rows, func(h model.Host) bool { return !h.Alive })
	if len(rows) > maxHostsTold {
		loop.Sleep(ctx, 2*spool.Interval)
		return
	}
	var wg sync.WaitGroup
	for _, row := range rows {
		wg.Go(func() { _ = order(s.linkTo(row), ctx) })
	}
	wg.Wait()
}

// wakeMode is what a call does about a sandbox that is paused or suspended.
type wakeMode int

const (
	// leaveAsleep goes to a paused sandbox's host, and is refused by a suspended sandbox.
	leaveAsleep wakeMode = iota
	// wakeDisplaced is leaveAsleep, except that it resumes a sandbox which is suspended only for its host's memory.
	wakeDisplaced
	// autoResume resumes that sandbox and any that allows it, and is otherwise refused.
	autoResume
)

// onHost calls fn on the sandbox's host: first on a guess, and if that host
// did nothing, on the database's word, which also explains any other state.
func (s *Service) onHost(
	ctx context.Context, c Caller, id string, mode wakeMode, fn func(hostrpc.Host, hostrpc.Ref) error,
) error {
	ref := hostrpc.Ref{ID: id, Scope: c.scope(), Who: c.actor()}
	if guess := s.router.guess(id); guess != nil {
		if err := fn(guess, ref); !fault.Is(err, hostrpc.CodeNotHere) {
			return err
		}
	}
	for races := range maxRaces {
		row, err := s.locate(ctx, c, id, mode)
		if err != nil {
			return err
		}
		host, err := s.hostByID(ctx, row.Host)
		if err != nil {
			return err
		}
		s.router.remember(row)
		if err := fn(host, ref); !fault.Is(err, hostrpc.CodeNotHere) {
			return err
		}
		loop.Sleep(ctx, time.Duration(races)*time.Millisecond)
	}
	return unavailable("its host cannot serve sandbox %s now", id)
}

// locate returns the row of a sandbox that is on a host, after resuming it if mode allows that.
func (s *Service) locate(ctx context.Context, c Caller, id string, mode wakeMode) (*model.Sandbox, error) {
	row, err := s.sandboxRow(ctx, c, id)
	if err != nil {
		return nil, err
	}
	asleep := row.State == lifecycle.Suspended || row.State == lifecycle.Paused && mode == autoResume
	wakesAnyway := mode == autoResume && row.Options.AutoResume
	mayWake := wakesAnyway || mode != leaveAsleep && row.WakesOnUse()
	switch {
	case asleep && mayWake, row.State == lifecycle.Resuming:
		resumed, _, err := s.resume(ctx, c, id, resumption{ifDisplaced: row.IsDisplaced() && !wakesAnyway})
		return resumed, err
	case asleep, row.State == lifecycle.Lost:
		return nil, notRunning(row)
	}
	return row, nil
}
