// Package compose turns Compose files into what each service's sandbox needs. docs/compose.md has the rules.
//
// The files come from a caller, so nothing here may read the server's files or environment. Wherever compose-go would
// do that, it is told not to, and the caller is asked instead.
package compose

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"path"
	"slices"
	"strings"

	"github.com/compose-spec/compose-go/v2/loader"
	"github.com/compose-spec/compose-go/v2/template"
	"github.com/compose-spec/compose-go/v2/types"
	"go.yaml.in/yaml/v4"

	"github.com/hearth-sandbox/hearth/apitype"
	"github.com/hearth-sandbox/hearth/internal/lib/fault"
)

const (
	maxServices  = 32
	maxDocuments = 16
	// maxExpandedBytes bounds the files with each alias written out.
	maxExpandedBytes = 1 << 20
	// projectName is only for the loader, which wants one.
	projectName = "compose"
)

var usualNames = []string{"compose.yaml", "compose.yml", "docker-compose.yaml", "docker-compose.yml"}

// Load returns either a project, or what the caller must add to the request's inputs first.
func Load(ctx context.Context, req apitype.ComposeRequest) (*Project, []apitype.ComposeNeed, error) {
	in := &inputs{req: req, needs: map[string]apitype.ComposeNeed{}, dotEnv: map[string]string{}}
	project, err := in.load(ctx)
	if in.expands > maxExpansion {
		return nil, nil, fault.New(apitype.CodeInvalid, "the variables expand to more than %d MiB", maxExpansion>>20)
	}
	if needs := in.pending(); len(needs) > 0 { // an error may only be for the lack of them
		return nil, needs, nil
	}
	if err != nil {
		return nil, nil, fault.New(apitype.CodeInvalid, "%.2000s", err)
	}
	return project, nil, nil
}

var errIncomplete = errors.New("an input is missing")

func (in *inputs) load(ctx context.Context) (_ *Project, err error) {
	defer func() {
		if cause := recover(); cause != nil { // compose-go asserts some types before it has checked them
			err = fmt.Errorf("the Compose file is malformed: %v", cause)
		}
	}()
	dotEnv, _ := in.text(".env")
	files, err := in.composeFiles()
	if err != nil {
		return nil, err
	}
	if len(in.needs) > 0 {
		return nil, errIncomplete
	}
	if err := in.parseEnv(".env", dotEnv, in.dotEnv); err != nil {
		return nil, err
	}
	if err := checkExpansion(files); err != nil {
		return nil, err
	}
	model, err := in.parse(ctx, files)
	if err != nil {
		return nil, err
	}
	return in.translate(model)
}

func (in *inputs) composeFiles() ([]types.ConfigFile, error) {
	if len(in.req.Files) == 0 {
		return in.usualFiles()
	}
	var files []types.ConfigFile
	var errs []error
	for _, name := range in.req.Files {
		text, found := in.text(name)
		if !found {
			errs = append(errs, fmt.Errorf("there is no file %s", name))
		}
		files = append(files, configFile(name, text))
	}
	return files, errors.Join(errs...)
}

// usualFiles asks for every usual name at once, which saves the caller some round trips.
func (in *inputs) usualFiles() ([]types.ConfigFile, error) {
	var chosen []types.ConfigFile
	for _, name := range usualNames {
		overrideName := strings.TrimSuffix(name, path.Ext(name)) + ".override" + path.Ext(name)
		text, found := in.text(name)
		override, overridden := in.text(overrideName)
		if chosen != nil || !found {
			continue
		}
		chosen = append(chosen, configFile(name, text))
		if overridden {
			chosen = append(chosen, configFile(overrideName, override))
		}
	}
	if chosen == nil {
		return nil, fmt.Errorf("the folder has none of %s", strings.Join(usualNames, ", "))
	}
	return chosen, nil
}

// configFile always has content, without which the loader would open the name. The newline sees to that.
func configFile(name, text string) types.ConfigFile {
	return types.ConfigFile{Filename: name, Content: []byte(text + "\n")}
}

// checkExpansion refuses small files that stand for a huge one.
func checkExpansion(files []types.ConfigFile) error {
	room, documents := maxExpandedBytes, 0
	for _, file := range files {
		decoder := yaml.NewDecoder(strings.NewReader(string(file.Content)))
		for {
			var document yaml.Node
			err := decoder.Decode(&document)
			if errors.Is(err, io.EOF) {
				break
			}
			if err != nil {
				return fmt.Errorf("%s: %w", file.Filename, err)
			}
			documents++
			room = roomAfter(&document, room)
			if room < 0 || documents > maxDocuments {
				return fmt.Errorf("the files may have %d documents, and %d MiB with each alias written out",
					maxDocuments, maxExpandedBytes>>20)
			}
		}
	}
	return nil
}

// roomAfter stops once there is no room, so it ends even if an alias contains itself.
func roomAfter(node *yaml.Node, room int) int {
	const overhead = 32
	room -= overhead + len(node.Value)
	children := node.Content
	if node.Alias != nil {
		children = []*yaml.Node{node.Alias}
	}
	for _, child := range children {
		if room < 0 {
			break
		}
		room = roomAfter(child, room)
	}
	return room
}

func (in *inputs) parse(ctx context.Context, files []types.ConfigFile) (*types.Project, error) {
	details := types.ConfigDetails{ConfigFiles: files, Environment: types.Mapping{}}
	var refused []loader.UnsupportedAttribute
	report := func(found []loader.UnsupportedAttribute) { refused = found }
	options := []func(*loader.Options){in.configure, loader.WithSupportedAttributes(supported(), report)}
	model, err := loader.LoadModelWithContext(ctx, details, options...)
	if err != nil {
		return nil, err
	}
	services, _ := model["services"].(map[string]any)
	if len(services) > maxServices {
		return nil, fmt.Errorf("a project may have %d services", maxServices)
	}
	model["name"] = projectName
	model, err = loader.Normalize(model, in.bareBuildArgs(services))
	if err != nil {
		return nil, err
	}
	project, err := loader.ModelToProject(model, loader.ToOptions(&details, options), details)
	if err != nil {
		return nil, cmp.Or(refuse(namesOf(refused, nil)), err)
	}
	return project, refuse(slices.Concat(namesOf(refused, project.DisabledServices), unsupportedValues(project)))
}

func (in *inputs) configure(o *loader.Options) {
	o.SetProjectName(projectName, true)
	o.Profiles = in.req.Profiles
	o.SkipNormalization = true // until the variables that it needs are known

	// Each of these would read the server's files, or its HOME.
	o.ResolvePaths = false
	o.SkipInclude = true
	o.SkipResolveEnvironment = true
	o.SkipResolveLabels = true
	o.ResourceLoaders = []loader.ResourceLoader{noFiles{}}

	o.Interpolate.LookupValue = in.variable
	o.Interpolate.Substitute = func(text string, lookup template.Mapping) (string, error) {
		return template.SubstituteWithOptions(text, lookup, template.WithoutLogging)
	}
	// No port is published, and the loader would make an entry for each port of a range.
	o.Interpolate.TypeCastMapping = maps.Clone(o.Interpolate.TypeCastMapping)
	o.Interpolate.TypeCastMapping["*.*.ports.[]"] = func(string) (any, error) { return "1", nil }
	extensions := 0
	o.Listeners = []loader.Listener{func(string, map[string]any) {
		extensions++
		if extensions > 2*maxServices { // each is a copy, and a listener has no other way to stop the loader
			panic(fmt.Sprintf("it uses extends more than %d times", 2*maxServices))
		}
	}}
}

// noFiles stands before the loader's own way of opening the file that extends names.
type noFiles struct{}

func (noFiles) Accept(string) bool { return true }
func (noFiles) Dir(string) string  { return "." }

func (noFiles) Load(context.Context, string) (string, error) {
	return "", refuse([]string{"extends.file"})
}

// bareBuildArgs looks up the arguments that have no value, which the loader would drop.
func (in *inputs) bareBuildArgs(services map[string]any) types.Mapping {
	found := types.Mapping{}
	for _, service := range services {
		build, _ := service.(map[string]any)["build"].(map[string]any)
		var args types.MappingWithEquals
		if build["args"] == nil || args.DecodeMapstructure(build["args"]) != nil {
			continue
		}
		for name, value := range args {
			if value != nil {
				continue
			}
			if own, set := in.variable(name); set {
				found[name] = own
			}
		}
	}
	return found
}
