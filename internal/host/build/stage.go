package build

import (
	"cmp"
	"context"
	"encoding/json"
	"maps"
	"path"
	"strings"

	"github.com/hearth-sandbox/hearth/internal/host/build/copier"
	"github.com/hearth-sandbox/hearth/internal/host/layers"
	"github.com/hearth-sandbox/hearth/internal/model"
)

const defaultPath = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"

// stage is an image as it is being built.
type stage struct {
	*job
	stack layers.Stack
	setup model.Setup
	args  map[string]string
	// history stands for the steps so far. One that adds no layer may still have changed a cache mount.
	history string
}

// base returns what the recipe starts from.
func (j *job) base(ctx context.Context) (*stage, error) {
	if j.Parent != nil {
		return j.fromTemplate(ctx, j.Parent)
	}
	image, err := j.importImage(ctx)
	if err != nil {
		return nil, err
	}
	return j.fromImage(ctx, image)
}

func (j *job) fromTemplate(ctx context.Context, parent *model.Setup) (*stage, error) {
	stack, err := j.Layers.StackOf(ctx, parent.Image)
	if err != nil {
		return nil, err
	}
	setup := model.Setup{User: parent.User, Workdir: parent.Workdir, Env: parent.Env, Docker: parent.Docker}
	return (&stage{job: j, stack: stack, setup: setup}).fork(), nil
}

func (j *job) fromImage(ctx context.Context, image *layers.Pulled) (*stage, error) {
	config := image.Config
	s := &stage{job: j, stack: image.Stack, args: map[string]string{}}
	s.setup = model.Setup{Digest: image.Digest, User: config.User, Workdir: config.WorkingDir, Env: map[string]string{}}
	s.setup.Docker = model.DockerConfig{
		Entrypoint: config.Entrypoint, Cmd: config.Cmd, Shell: config.Shell, OnBuild: config.OnBuild,
	}
	if config.Healthcheck != nil {
		s.setup.Docker.Healthcheck = config.Healthcheck.Test
	}
	for _, pair := range config.Env {
		if name, value, ok := strings.Cut(pair, "="); ok {
			s.setup.Env[name] = value
		}
	}
	var err error
	s.stack, err = j.withFolder(ctx, s.stack, s.setup.Workdir)
	return s, err
}

// fork returns a stage that goes on from this one, and leaves it as it is.
func (s *stage) fork() *stage {
	next := *s
	next.setup.Env = merged(s.setup.Env)
	next.args = merged(s.args)
	return &next
}

// merged returns a new map, in which later values win.
func merged(all ...map[string]string) map[string]string {
	result := map[string]string{}
	for _, m := range all {
		maps.Copy(result, m)
	}
	return result
}

var defaultEnv = map[string]string{"PATH": defaultPath}

// scopes are the variables that a word can use. The first that has a name wins.
func (s *stage) scopes() []map[string]string {
	return []map[string]string{s.setup.Env, s.args, defaultEnv}
}

// environment is what a command runs with. If it has no PATH, the agent gives the one that a sandbox would have.
func (s *stage) environment() map[string]string { return merged(s.args, s.setup.Env) }

func (s *stage) user() string { return cmp.Or(s.setup.User, "root") }

// absolute keeps a slash at the end, which marks a folder.
func (s *stage) absolute(name string) string {
	full := name
	if !path.IsAbs(name) {
		full = s.setup.Workdir + "/" + name
	}
	if last := full[strings.LastIndex(full, "/")+1:]; last == "" || last == "." || last == ".." {
		return strings.TrimSuffix(path.Join("/", full), "/") + "/"
	}
	return path.Join("/", full)
}

// inShell returns the argv of a command in shell form.
func (s *stage) inShell(script string) []string { return s.setup.Docker.InShell(script) }

// cached takes a step, unless one with the same inputs has been taken from the same layers before.
func (s *stage) cached(inputs any, take func() (layers.Stack, error)) error {
	described, err := json.Marshal(inputs)
	if err != nil {
		return err
	}
	s.history = digest(s.history, s.stack, described)
	if stack, ok := s.lookUp(s.history); ok && !s.fresh {
		s.Logf("  Cached")
		s.stack = stack
		return nil
	}
	after, err := take()
	if err != nil {
		return err
	}
	before := s.stack
	s.stack = after
	return s.remember(s.history, before, after)
}

// setWorkdir also makes the folder, for the present user.
func (s *stage) setWorkdir(ctx context.Context, dir string) error {
	s.setup.Workdir = path.Clean(s.absolute(dir))
	owner, err := s.lookUpOwner(s.user())
	if err != nil {
		return err
	}
	return s.change(ctx, s.stack, func(l *copier.Layer) error {
		_, err := l.MkdirAll(s.setup.Workdir, *owner, 0o755)
		return err
	})
}
