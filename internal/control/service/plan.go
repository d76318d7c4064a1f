package service

import (
	"cmp"
	"context"
	"slices"
	"strings"

	"github.com/google/go-containerregistry/pkg/name"

	"github.com/hearth-sandbox/hearth/apitype"
	"github.com/hearth-sandbox/hearth/internal/hostrpc"
	"github.com/hearth-sandbox/hearth/internal/lib/fault"
	"github.com/hearth-sandbox/hearth/internal/model"
	"github.com/hearth-sandbox/hearth/internal/recipe"
)

// maxNamedSources bounds the look-ups that one Dockerfile costs.
const maxNamedSources = 200

// Plan is what a build does. From names a template, and the recipe's own sources are then empty.
type Plan struct {
	recipe.Recipe
	From                string
	Start, Ready, Claim string
	Network             *apitype.Network
	// PreferTemplate has StartBuild read Image as a Dockerfile's FROM is read.
	PreferTemplate bool
}

// sources counts what the plan names to start from.
func (p Plan) sources() int {
	count := 0
	for _, source := range []string{p.Image, p.Archive, p.From} {
		if source != "" {
			count++
		}
	}
	return count
}

func (s *Service) planBuild(ctx context.Context, c Caller, req apitype.BuildRequest) (Plan, error) {
	p := Plan{
		Recipe: recipe.Recipe{
			Image: req.Image, Archive: req.Archive, Registry: req.Registry, UseEntrypoint: req.UseEntrypoint,
		},
		From:  req.From,
		Start: req.StartCommand, Ready: req.ReadyCommand, Claim: req.ClaimCommand, Network: req.Network,
	}
	switch {
	case req.Dockerfile != "":
		err := s.planDockerfile(ctx, c, req, &p)
		return p, err
	case p.sources() == 0:
		return p, invalid("a build needs one of image, archive, from and dockerfile")
	case req.Target != "" || len(req.Secrets) > 0:
		return p, invalid("target and secrets need a dockerfile")
	}
	return p, nil
}

func (s *Service) planDockerfile(ctx context.Context, c Caller, req apitype.BuildRequest, p *Plan) error {
	if err := checkPairs("build_args", req.BuildArgs, maxEnvBytes); err != nil {
		return err
	}
	d := &recipe.Dockerfile{
		Text: req.Dockerfile, Args: req.BuildArgs, Target: req.Target, NoCache: req.NoCache,
		Context: req.Context, Secrets: req.Secrets,
	}
	file, err := d.Parse()
	if err != nil {
		return err
	}
	p.Dockerfile = d
	root := file.Target.Root()
	if p.sources() > 0 { // the request's own source stands in for this one
		root.Base.Name = recipe.Scratch
	}
	if root.Base.Name == "" {
		return invalid("the Dockerfile has no FROM, and the request names nothing to start from")
	}
	d.Templates, err = s.templatesIn(ctx, c, file, req.Name)
	if err != nil {
		return err
	}
	switch base := root.Base.Name; {
	case d.Templates[base] != "":
		p.From = base
	case base != recipe.Scratch:
		p.Image = base
	}
	registries, err := registriesIn(file, d.Templates)
	if err != nil {
		return err
	}
	return p.bindCredentials(registries)
}

// templatesIn finds the names that are templates. A template wins over an image, unless it is the one being built.
// It looks at every stage, since an image's ONBUILD may need any of them.
func (s *Service) templatesIn(ctx context.Context, c Caller, f *recipe.File, built string) (map[string]string, error) {
	templates := map[string]string{}
	seen := map[string]bool{}
	for _, stage := range f.Stages {
		for _, source := range stage.Sources() {
			if !source.IsExternal() || seen[source.Name] || withTag(source.Name) == withTag(built) {
				continue
			}
			seen[source.Name] = true
			if len(seen) > maxNamedSources {
				return nil, invalid("the Dockerfile names more than %d images and templates", maxNamedSources)
			}
			b, err := s.templateBehind(ctx, c, source.Name)
			if fault.Is(err, apitype.CodeInvalid) {
				return nil, invalid("Dockerfile line %d: %s", source.Line, fault.From(err).Message)
			}
			if err != nil {
				return nil, err
			}
			if b != nil {
				templates[source.Name] = b.ID
			}
		}
	}
	return templates, nil
}

// registriesIn lists the registries that the target's stages pull from.
func registriesIn(f *recipe.File, templates map[string]string) ([]string, error) {
	var registries []string
	for _, stage := range f.Needed() {
		for _, source := range stage.Sources() {
			if !source.IsExternal() || templates[source.Name] != "" {
				continue
			}
			registry, err := recipe.RegistryOf(source.Name)
			if err != nil {
				return nil, invalid("Dockerfile line %d: %.255q is not the name of a stage, an image or a template",
					source.Line, source.Name)
			}
			registries = append(registries, registry)
		}
	}
	return registries, nil
}

// bindCredentials says which registry the request's password is for, so that no other is sent it.
func (p *Plan) bindCredentials(registries []string) error {
	if p.Registry == nil || p.Registry.Host != "" {
		return nil
	}
	if registry, err := recipe.RegistryOf(p.Image); err == nil {
		registries = append(registries, registry)
	}
	slices.Sort(registries)
	registries = slices.Compact(registries)
	if len(registries) > 1 {
		return invalid(
			"the build pulls from %.300s; registry.host (--registry-host) must say whose password it is",
			strings.Join(registries, " and "))
	}
	if len(registries) == 1 {
		p.Registry = &apitype.RegistryAuth{
			Username: p.Registry.Username, Password: p.Registry.Password, Host: registries[0],
		}
	}
	return nil
}

func checkPlan(p Plan) error {
	if p.Image != "" {
		if _, err := recipe.RegistryOf(p.Image); err != nil {
			return invalid("%.255q is not the name of an image or a template", p.Image)
		}
	}
	if p.Registry != nil && p.Registry.Host != "" {
		if _, err := name.NewRegistry(p.Registry.Host); err != nil {
			return invalid("registry.host is %.255q, and must be a host with an optional port", p.Registry.Host)
		}
	}
	if p.sources() > 1 {
		return invalid("a build takes only one of image, archive and from")
	}
	return cmp.Or(
		checkNetwork(p.Network),
		checkText("start_command", p.Start, maxArgBytes),
		checkText("ready_command", p.Ready, maxArgBytes),
		checkText("claim_command", p.Claim, maxArgBytes),
	)
}

// orderFor checks a plan and words it for a host. It also returns the template that the plan starts from, if any.
func (s *Service) orderFor(ctx context.Context, c Caller, p Plan) (hostrpc.BuildOrder, *model.StartPoint, error) {
	if err := checkPlan(p); err != nil {
		return hostrpc.BuildOrder{}, nil, err
	}
	order := hostrpc.BuildOrder{
		Recipe: p.Recipe,
		Setup:  model.Setup{Start: p.Start, Ready: p.Ready, Claim: p.Claim, Network: encodeNetwork(p.Network)},
	}
	if p.From == "" {
		return order, nil, nil
	}
	parent, err := s.resolveTemplate(ctx, c, p.From)
	if err != nil {
		return order, nil, err
	}
	if parent.Kind != model.KindTemplate {
		return order, nil, invalid("%q is a snapshot, and a build starts from a template", p.From)
	}
	order.Parent = parent.ID
	return order, parent, nil
}
