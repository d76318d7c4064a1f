package service

import (
	"cmp"
	"context"
	"io"
	"slices"

	"github.com/hearth-sandbox/hearth/apitype"
	"github.com/hearth-sandbox/hearth/internal/hostrpc"
	"github.com/hearth-sandbox/hearth/internal/lib/fault"
	"github.com/hearth-sandbox/hearth/internal/lib/ident"
	"github.com/hearth-sandbox/hearth/internal/model"
)

// PutUpload stores an archive for the caller's builds.
func (s *Service) PutUpload(ctx context.Context, c Caller, name string, body io.Reader) error {
	if err := c.Require(Member); err != nil {
		return err
	}
	host, err := s.pickHost(ctx, c.Tenant)
	if err != nil {
		return err
	}
	return s.linkTo(host).PutUpload(ctx, c.Tenant, name, body)
}

// HasUpload reports whether PutUpload can be skipped.
func (s *Service) HasUpload(ctx context.Context, c Caller, name string) (bool, error) {
	if err := c.Require(User); err != nil {
		return false, err
	}
	host, err := s.pickHost(ctx, c.Tenant)
	if err != nil {
		return false, err
	}
	return s.linkTo(host).HasUpload(ctx, c.Tenant, name)
}

func viewBuild(b *model.StartPoint) *apitype.Build {
	view := &apitype.Build{
		ID: b.ID, Names: b.Names, Tenant: b.Tenant, Status: b.Status, Error: b.Error,
		Size: apitype.Size(b.Shape), StoredBytes: b.StoredBytes, CreatedAt: b.CreatedAt.UTC(),
	}
	if image := b.PulledImage(); image != "" {
		view.Image = image
		view.Names = []string{}
	}
	return view
}

// BuildTemplate plans, registers and starts a build.
func (s *Service) BuildTemplate(ctx context.Context, c Caller, req apitype.BuildRequest) (*apitype.Build, error) {
	if err := c.Require(User); err != nil {
		return nil, err
	}
	plan, err := s.planBuild(ctx, c, req)
	if err != nil {
		return nil, err
	}
	order, parent, err := s.orderFor(ctx, c, plan)
	if err != nil {
		return nil, err
	}
	if parent != nil {
		req.Size = apitype.Size(fillShape(req.Size, parent.Shape))
	}
	b, err := s.registerBuild(ctx, c, req)
	if err != nil {
		return nil, err
	}
	if b.Status == model.Waiting { // a repeat finds it further on
		if err := s.startBuild(ctx, c, b, order); err != nil {
			return nil, err
		}
		b.Status = model.Building
	}
	return viewBuild(b), nil
}

// RegisterBuild records a build with req's name, tags and size. It waits for StartBuild.
func (s *Service) RegisterBuild(ctx context.Context, c Caller, req apitype.BuildRequest) (*apitype.Build, error) {
	if err := c.Require(User); err != nil {
		return nil, err
	}
	b, err := s.registerBuild(ctx, c, req)
	if err != nil {
		return nil, err
	}
	return viewBuild(b), nil
}

func (s *Service) registerBuild(ctx context.Context, c Caller, req apitype.BuildRequest) (*model.StartPoint, error) {
	names, namesErr := taggedNames(req.Name, req.Tags)
	shape := fillShape(req.Size, s.cfg.BaseShape)
	if err := cmp.Or(namesErr, CheckShape(shape)); err != nil {
		return nil, err
	}
	host, err := s.pickHost(ctx, c.Tenant)
	if err != nil {
		return nil, err
	}
	req.Secrets = nil // the id is a hash of the request, and is stored
	b := &model.StartPoint{
		ID: newID(c, req.IdempotencyKey, req), Tenant: c.Tenant, Kind: model.KindTemplate, Status: model.Waiting,
		Names: names, Host: host.ID, Shape: shape,
	}
	if err := s.store.AddStartPoint(ctx, c.actor(), b); err != nil {
		return nil, err
	}
	return s.buildRow(ctx, c, b.ID)
}

// StartBuild begins a build that was registered.
func (s *Service) StartBuild(ctx context.Context, c Caller, id string, p Plan) error {
	if err := c.Require(User); err != nil {
		return err
	}
	b, err := s.buildRow(ctx, c, id)
	if err != nil {
		return err
	}
	p, err = s.preferTemplate(ctx, c, p, b.Names)
	if err != nil {
		return err
	}
	order, _, err := s.orderFor(ctx, c, p)
	if err != nil {
		return err
	}
	return s.startBuild(ctx, c, b, order)
}

// preferTemplate lets a template win over an image of the same name, unless it is one of those being built.
func (s *Service) preferTemplate(ctx context.Context, c Caller, p Plan, building []string) (Plan, error) {
	if !p.PreferTemplate || p.Image == "" || p.From != "" || slices.Contains(building, withTag(p.Image)) {
		return p, nil
	}
	template, err := s.templateBehind(ctx, c, p.Image)
	if template != nil {
		p.From = p.Image
		p.Image = ""
	}
	return p, err
}

func (s *Service) startBuild(ctx context.Context, c Caller, b *model.StartPoint, order hostrpc.BuildOrder) error {
	rows, err := s.store.Hosts(ctx, b.Host)
	if err != nil {
		return err
	}
	if len(rows) == 0 || !rows[0].Alive {
		return unavailable("host %s is not running", b.Host)
	}
	return s.linkTo(rows[0]).StartBuild(ctx, c.actor(), b.ID, order)
}

// buildRow reads a build of the caller's subtree. Descendants do not see it, since its steps may print anything.
func (s *Service) buildRow(ctx context.Context, c Caller, id string) (*model.StartPoint, error) {
	missing := fault.New(apitype.CodeNotFound, "there is no build %.64q", id)
	if !ident.Valid(id) {
		return nil, missing
	}
	b, err := s.store.StartPoint(ctx, id)
	if err != nil {
		return nil, err
	}
	if b == nil || b.Kind != model.KindTemplate || !model.Within(b.Tenant, c.Tenant) || !c.sees(b) {
		return nil, missing
	}
	return b, nil
}

// Build describes a build.
func (s *Service) Build(ctx context.Context, c Caller, id string) (*apitype.Build, error) {
	if err := c.Require(Viewer); err != nil {
		return nil, err
	}
	b, err := s.buildRow(ctx, c, id)
	if err != nil {
		return nil, err
	}
	if b.Status == model.Built {
		// The caller's next create may be quicker than the notification.
		s.templates.Clear()
		s.images.Clear()
	}
	return viewBuild(b), nil
}

// Builds lists the builds and pulls of the caller's subtree that have not been deleted. status may be empty.
func (s *Service) Builds(ctx context.Context, c Caller, status string, page Page) (*apitype.BuildList, error) {
	if err := c.Require(Viewer); err != nil {
		return nil, err
	}
	before, limit, err := page.parse()
	if err != nil {
		return nil, err
	}
	err = checkChoice("status", status, model.Waiting, model.Building, model.Built, model.BuildFailed)
	if err != nil {
		return nil, err
	}
	rows, err := s.store.TemplateBuilds(ctx, c.scope(), status, before, limit+1)
	if err != nil {
		return nil, err
	}
	rows, next := paginate(rows, limit, func(b model.StartPoint) int64 { return b.Seq })
	view := func(b *model.StartPoint) apitype.Build { return *viewBuild(b) }
	return &apitype.BuildList{Builds: convert(rows, view), Next: next}, nil
}

// CancelBuild fails a build that has not ended, so that it moves no tag. It is safe to repeat.
func (s *Service) CancelBuild(ctx context.Context, c Caller, id string) (*apitype.Build, error) {
	if err := c.Require(User); err != nil {
		return nil, err
	}
	b, err := s.buildRow(ctx, c, id)
	if err != nil {
		return nil, err
	}
	if err := s.store.CancelBuild(ctx, c.actor(), b); err != nil {
		return nil, err
	}
	b, err = s.buildRow(ctx, c, id)
	if err != nil {
		return nil, err
	}
	if b.Status == model.Built {
		return nil, fault.New(apitype.CodeConflict, "the build %s has already finished", id)
	}
	// If the host cannot be told, the sweep ends the build's sandbox, and the row refuses its result.
	if host, err := s.hostByID(ctx, b.Host); err == nil {
		_ = host.CancelBuild(ctx, id)
	}
	return viewBuild(b), nil
}

// CatalogChange returns a channel that is closed when a build may have ended.
func (s *Service) CatalogChange() <-chan struct{} { return s.catalog.Next() }

// LogLine is a line of a build's log, with its number.
type LogLine struct {
	apitype.LogLine
	Seq int
}

// BuildLog returns a build, and its log after that line. If the build has ended, no line is still to come.
func (s *Service) BuildLog(ctx context.Context, c Caller, id string, after int) (*apitype.Build, []LogLine, error) {
	b, err := s.Build(ctx, c, id)
	if err != nil {
		return nil, nil, err
	}
	rows, err := s.store.LogLines(ctx, id, after)
	if err != nil {
		return nil, nil, err
	}
	return b, convert(rows, viewLogLine), nil
}

func viewLogLine(l *model.LogLine) LogLine {
	return LogLine{LogLine: apitype.LogLine{Time: l.Time.UTC(), Text: l.Text}, Seq: l.Seq}
}
