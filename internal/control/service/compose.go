package service

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/hearth-sandbox/hearth/apitype"
	"github.com/hearth-sandbox/hearth/internal/compose"
	"github.com/hearth-sandbox/hearth/internal/guest/wire"
	"github.com/hearth-sandbox/hearth/internal/lib/ident"
	"github.com/hearth-sandbox/hearth/internal/model"
	"github.com/hearth-sandbox/hearth/store"
)

const (
	defaultComposeWait = 300
	maxComposeWait     = 3600
	// awaitGrace is how long past its limit an agent may take to say why a service is not ready.
	awaitGrace = 30 * time.Second
)

// member is a service on its way up.
type member struct {
	*compose.Service
	image   *model.StartPoint
	size    apitype.Size
	sandbox *Sandbox
	// started is closed once its command runs, and ready once it is healthy or has completed.
	started, ready chan struct{}
}

// projectStart is one attempt to start a project.
type projectStart struct {
	*Service
	caller  Caller
	req     apitype.ComposeRequest
	id      string
	plan    *compose.Project
	members []*member
	volumes []store.Volume
}

// Compose starts a project, or says what it needs first. If a service fails, it leaves none.
func (s *Service) Compose(ctx context.Context, c Caller, req apitype.ComposeRequest) (*apitype.ComposeReply, error) {
	if err := c.Require(Member); err != nil {
		return nil, err
	}
	p := &projectStart{Service: s, caller: c, req: req, id: ident.New()}
	err := cmp.Or(
		checkCreate(p.sharedRequest()),
		checkRange("wait_seconds", valueOr(req.WaitSeconds, defaultComposeWait), 1, maxComposeWait),
	)
	if err != nil {
		return nil, err
	}
	var needs []apitype.ComposeNeed
	p.plan, needs, err = compose.Load(ctx, req)
	if err != nil {
		return nil, err
	}
	if len(needs) > 0 {
		return &apitype.ComposeReply{Needs: needs}, nil
	}
	search := &imageSearch{Service: s, caller: c}
	if err := p.findImages(ctx, search); err != nil {
		return nil, err
	}
	if req.BuildOnly || slices.ContainsFunc(p.members, func(m *member) bool { return m.image == nil }) {
		return search.next(ctx)
	}
	if err := p.run(ctx); err != nil {
		p.undo(context.WithoutCancel(ctx))
		return nil, err
	}
	var sandboxes []apitype.Sandbox
	for _, m := range p.members {
		sandboxes = append(sandboxes, m.sandbox.Sandbox)
	}
	return &apitype.ComposeReply{Project: viewProject(p.id, sandboxes)}, nil
}

// sharedRequest is what the creates of all services have in common.
func (p *projectStart) sharedRequest() apitype.CreateRequest {
	return apitype.CreateRequest{
		TimeoutSeconds: p.req.TimeoutSeconds, OnTimeout: p.req.OnTimeout, AutoResume: p.req.AutoResume,
		KeepSuspendedSeconds: p.req.KeepSuspendedSeconds, Metadata: p.req.Metadata, Network: p.req.Network,
	}
}

func (p *projectStart) findImages(ctx context.Context, search *imageSearch) error {
	for _, service := range p.plan.Services {
		m := &member{Service: service, started: make(chan struct{}), ready: make(chan struct{})}
		m.size = apitype.Size(fillShape(service.Size, apitype.Shape(p.req.Size)))
		err := cmp.Or(CheckShape(fillShape(m.size, p.cfg.BaseShape)), checkPairs("environment", m.Env, maxEnvBytes))
		if err == nil {
			m.image, err = search.imageOf(ctx, service, m.size)
		}
		if err != nil {
			return inService(m.Name, err)
		}
		p.members = append(p.members, m)
	}
	return nil
}

func (p *projectStart) run(ctx context.Context) error {
	if err := p.addVolumes(ctx); err != nil {
		return err
	}
	if err := p.createAll(ctx); err != nil {
		return err
	}
	// One at a time, since the first service to mount a shared volume fills it.
	for _, m := range p.members {
		if err := p.setUp(ctx, m); err != nil {
			return inService(m.Name, err)
		}
	}
	deadline := time.Now().Add(seconds(valueOr(p.req.WaitSeconds, defaultComposeWait)))
	ctx, cancel := context.WithDeadlineCause(ctx, deadline.Add(awaitGrace),
		invalid("it was not ready within wait_seconds"))
	defer cancel()
	group, ctx := errgroup.WithContext(ctx)
	for _, m := range p.members {
		group.Go(func() error { return inService(m.Name, p.bringUp(ctx, m, deadline)) })
	}
	return group.Wait()
}

func (p *projectStart) addVolumes(ctx context.Context) error {
	for i := range p.plan.Volumes {
		volume := store.Volume{
			ID: ident.New(), Tenant: p.caller.Tenant, Name: fmt.Sprintf("compose-%s-%d", p.id, i), Project: p.id,
			Limit: int64(cmp.Or(p.req.DiskMiB, p.cfg.BaseShape.DiskMiB)) << 20, Owner: p.caller.Owner,
		}
		if err := p.store.AddVolume(ctx, p.caller.actor(), volume); err != nil {
			return err
		}
		p.volumes = append(p.volumes, volume)
	}
	return nil
}

// createAll puts all services on the host that alone has one of the images, or else wherever the first one goes.
func (p *projectStart) createAll(ctx context.Context) error {
	host, rest := "", p.members
	for _, m := range p.members {
		if !m.image.Shared {
			host = cmp.Or(host, m.image.Host)
		}
	}
	if host == "" {
		first := p.members[0]
		if err := p.create(ctx, first, ""); err != nil {
			return inService(first.Name, err)
		}
		host, rest = first.sandbox.Host, p.members[1:]
	}
	group, ctx := errgroup.WithContext(ctx)
	for _, m := range rest {
		group.Go(func() error { return inService(m.Name, p.create(ctx, m, host)) })
	}
	return group.Wait()
}

func (p *projectStart) create(ctx context.Context, m *member, host string) error {
	req := p.sharedRequest()
	req.Env = m.Env
	req.Size = m.size
	req.Template = m.image.ID
	if m.image.PulledImage() != "" { // whose own size is that of its build
		req.Size = apitype.Size(fillShape(m.size, p.cfg.BaseShape))
	}
	for _, dir := range slices.Sorted(maps.Keys(m.Shared)) {
		req.Volumes = append(req.Volumes, apitype.Mount{Name: p.volumes[m.Shared[dir]].ID, Path: dir})
	}
	plan, err := p.planCreate(ctx, p.caller, req, nil)
	if err != nil {
		return err
	}
	want := plan.claim.Sandbox
	want.Template = cmp.Or(m.Image, m.image.PulledImage())
	want.Options.Offline = m.Offline
	want.Options.User = m.User
	want.Options.Workdir = cmp.Or(m.Workdir, dockerWorkdir(m.image))
	want.Options.Member = &model.Member{
		Project: p.id, Service: m.Name, Default: m.Default, Pinned: len(p.members) > 1, Host: host, Routes: m.Routes,
	}
	m.sandbox, err = p.startPlanned(ctx, p.caller, req, plan, p.caller.Gone)
	return err
}

func (m *member) hostname() string { return cmp.Or(m.Hostname, m.sandbox.ID) }

func (p *projectStart) setUp(ctx context.Context, m *member) error {
	service := &wire.Service{Hostname: m.hostname(), Hosts: m.Hosts(m.hostname()), Volumes: m.Volumes}
	req := &wire.Request{Op: wire.OpSetUpService, Service: service, Mounts: m.Mounts}
	return p.Do(ctx, p.caller, m.sandbox.ID, req, nil)
}

// bringUp starts a service once those that it depends on allow that, and returns when it is ready.
func (p *projectStart) bringUp(ctx context.Context, m *member, deadline time.Time) error {
	config := m.Over(m.image.Setup.Docker)
	check := config.HealthArgv()
	if check == nil && p.plan.IsAwaited(m.Name, wire.Healthy) {
		return invalid("another service waits for it to be healthy, and it has no health check")
	}
	if err := p.awaitDependencies(ctx, m); err != nil {
		return err
	}
	if err := p.startCommand(ctx, m, config.Argv()); err != nil {
		return err
	}
	if err := p.await(ctx, m, wire.Await{Until: wire.Started}, nil); err != nil {
		return err
	}
	close(m.started)
	var err error
	switch left := time.Until(deadline); {
	case p.plan.IsAwaited(m.Name, wire.Completed):
		err = p.await(ctx, m, wire.Await{Until: wire.Completed, Limit: left}, nil)
	case check != nil:
		limit := min(left, cmp.Or(m.Patience, left))
		health := wire.Await{Until: wire.Healthy, Interval: m.HealthInterval, Limit: limit}
		err = p.await(ctx, m, health, &wire.Exec{Argv: check, Timeout: m.HealthTimeout})
	}
	if err == nil {
		close(m.ready)
	}
	return err
}

func (p *projectStart) awaitDependencies(ctx context.Context, m *member) error {
	for _, other := range p.members {
		reached := other.ready
		switch m.DependsOn[other.Name] {
		case "":
			continue
		case wire.Started:
			reached = other.started
		}
		select {
		case <-reached:
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
	return nil
}

// startCommand does not start again what a template has running already.
func (p *projectStart) startCommand(ctx context.Context, m *member, argv []string) error {
	if len(argv) == 0 || slices.Equal(argv, m.image.Setup.StartArgv) {
		return nil
	}
	command := wire.Exec{Argv: argv, OpenStdin: m.OpenStdin}
	if _, set := m.Env["HOSTNAME"]; !set {
		command.Env = map[string]string{"HOSTNAME": m.hostname()}
	}
	if m.Terminal {
		command.Terminal = &wire.Terminal{Cols: 80, Rows: 24}
	}
	return p.startEntrypoint(ctx, p.caller, m.sandbox.ID, command, m.Restart)
}

func (p *projectStart) await(ctx context.Context, m *member, await wire.Await, check *wire.Exec) error {
	call, err := p.Open(ctx, p.caller, m.sandbox.ID, &wire.Request{Op: wire.OpAwaitService, Await: &await, Exec: check})
	if err != nil {
		return err
	}
	return call.Finish(nil)
}

// undo leaves to the sweep what it cannot delete now.
func (p *projectStart) undo(ctx context.Context) {
	_, err := p.deleteMembers(ctx, p.caller, p.id)
	for _, volume := range p.volumes {
		volumeErr := p.store.DeleteVolume(ctx, p.caller.actor(), &volume)
		err = cmp.Or(err, volumeErr)
	}
	if err != nil {
		p.cfg.Log.Warn("cannot delete a project that has failed to start", "project", p.id, "error", err)
	}
}
