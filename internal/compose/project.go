package compose

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"math"
	"path"
	"slices"

	"github.com/compose-spec/compose-go/v2/types"

	"github.com/hearth-sandbox/hearth/apitype"
	"github.com/hearth-sandbox/hearth/internal/guest/wire"
)

const leastMemoryMiB = 128

// Project is a Compose project in Hearth's terms.
type Project struct {
	// Services has each service after those that it depends on.
	Services []*Service
	// Volumes counts those that several services share.
	Volumes int
}

// Service is what one sandbox needs.
type Service struct {
	Name    string
	Default bool
	// Image is empty if there is a Build.
	Image string
	Build *Build
	// Size has zeros where the file sets no limit.
	Size          apitype.Size
	Env           map[string]string
	User, Workdir string
	DependsOn     map[string]wire.Condition
	Process
	Network
	Storage
}

// Build makes a service's image.
type Build struct {
	// Request lacks a name, a size and a context.
	Request apitype.BuildRequest
	Context Archive
}

func (in *inputs) translate(p *types.Project) (*Project, error) {
	if len(p.Services) == 0 {
		return nil, errors.New("the Compose file has no service to start")
	}
	networks, err := planNetworks(p)
	if err != nil {
		return nil, err
	}
	shared := sharedSources(p)
	project := &Project{Volumes: len(shared)}
	var errs []error // all are gone through, so that the caller is asked for all their inputs at once
	for _, name := range inDependencyOrder(p.Services) {
		config := p.Services[name]
		s := &Service{
			Name: name, Default: config.Extensions["x-default"] == true, Size: sizeOf(config),
			User: config.User, Workdir: config.WorkingDir, DependsOn: conditionsOf(config, p.Services),
			Network: networks[name],
		}
		var imageErr, envErr, processErr, storageErr error
		s.Image, s.Build, imageErr = in.imageOf(config, p)
		s.Env, envErr = in.envOf(config)
		s.Process, processErr = processOf(config)
		s.Storage, storageErr = in.storageOf(config, p, shared)
		if err := cmp.Or(imageErr, envErr, processErr, storageErr); err != nil {
			errs = append(errs, fmt.Errorf("service %s: %w", name, err))
		}
		project.Services = append(project.Services, s)
	}
	return project, errors.Join(errs...)
}

// inDependencyOrder relies on the loader, which has refused a cycle.
func inDependencyOrder(services types.Services) []string {
	var ordered []string
	var add func(name string)
	add = func(name string) {
		service, enabled := services[name]
		if !enabled || slices.Contains(ordered, name) {
			return
		}
		for _, dependency := range slices.Sorted(maps.Keys(service.DependsOn)) {
			add(dependency)
		}
		ordered = append(ordered, name)
	}
	for _, name := range slices.Sorted(maps.Keys(services)) {
		add(name)
	}
	return ordered
}

func conditionsOf(s types.ServiceConfig, enabled types.Services) map[string]wire.Condition {
	conditions := map[string]wire.Condition{}
	for name, dependency := range s.DependsOn {
		if _, ok := enabled[name]; !ok {
			continue
		}
		switch dependency.Condition {
		case types.ServiceConditionHealthy:
			conditions[name] = wire.Healthy
		case types.ServiceConditionCompletedSuccessfully:
			conditions[name] = wire.Completed
		default:
			conditions[name] = wire.Started
		}
	}
	return conditions
}

// IsAwaited reports whether some service depends on that one's reaching a condition.
func (p *Project) IsAwaited(name string, condition wire.Condition) bool {
	return slices.ContainsFunc(p.Services, func(s *Service) bool { return s.DependsOn[name] == condition })
}

func sizeOf(s types.ServiceConfig) apitype.Size {
	cpus, memory := s.CPUS, s.MemLimit
	if s.Deploy != nil && s.Deploy.Resources.Limits != nil {
		limits := s.Deploy.Resources.Limits
		cpus = cmp.Or(cpus, limits.NanoCPUs.Value())
		memory = cmp.Or(memory, limits.MemoryBytes)
	}
	size := apitype.Size{VCPUs: int(math.Ceil(float64(cpus)))}
	if memory > 0 {
		size.MemoryMiB = max(leastMemoryMiB, int(math.Ceil(float64(memory)/(1<<20))))
	}
	return size
}

// imageOf gives a service the build of another whose image it names.
func (in *inputs) imageOf(s types.ServiceConfig, p *types.Project) (string, *Build, error) {
	config := s.Build
	for _, name := range p.ServiceNames() {
		if other := p.Services[name]; config == nil && other.Image == s.Image {
			config = other.Build
		}
	}
	if config == nil {
		return s.Image, nil, nil
	}
	build, err := in.buildOf(config)
	return "", build, err
}

func (in *inputs) buildOf(config *types.BuildConfig) (*Build, error) {
	request := apitype.BuildRequest{
		Dockerfile: config.DockerfileInline, Target: config.Target, NoCache: config.NoCache,
		BuildArgs: config.Args.ToMapping(),
	}
	if config.Network == "none" {
		request.Network = &apitype.Network{Default: "deny"}
	}
	need := apitype.ComposeNeed{Kind: apitype.NeedContext, Name: path.Clean(config.Context)}
	if request.Dockerfile == "" {
		need.Dockerfile = config.Dockerfile
		if !path.IsAbs(need.Dockerfile) {
			need.Dockerfile = path.Join(config.Context, config.Dockerfile)
		}
		request.Dockerfile, _ = in.text(need.Dockerfile)
	}
	context := in.get(need)
	switch {
	case context.Missing:
		return nil, fmt.Errorf("there is no folder %s", need.Name)
	case request.Dockerfile == "":
		return nil, fmt.Errorf("%s is missing or empty", need.Dockerfile)
	}
	return &Build{Request: request, Context: context}, nil
}

func (in *inputs) envOf(s types.ServiceConfig) (map[string]string, error) {
	env := map[string]string{}
	var errs []error
	for _, file := range s.EnvFiles {
		text, found := in.text(file.Path)
		if !found && bool(file.Required) {
			errs = append(errs, fmt.Errorf("there is no file %s", file.Path))
		}
		errs = append(errs, in.parseEnv(file.Path, text, env))
	}
	for name, value := range s.Environment {
		if value != nil {
			env[name] = *value
		} else if own, set := in.variable(name); set {
			env[name] = own
		}
	}
	return env, errors.Join(errs...)
}
