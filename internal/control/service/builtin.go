package service

import (
	"slices"

	"github.com/hearth-sandbox/hearth/apitype"
	"github.com/hearth-sandbox/hearth/internal/model"
	"github.com/hearth-sandbox/hearth/store"
)

// leastMiB is the least memory that a built-in template with a server in it gets by default.
var leastMiB = map[string]int{
	model.InterpreterBuild: 1024, model.DockerBuild: 1024, model.BrowserBuild: 2048, model.DesktopBuild: 2048,
}

// reserved reports whether name always means a built-in template. The list cannot grow, since a tenant
// may already have a template of any other name. That one wins over a built-in template that came later.
func reserved(name string) bool { return name == model.BaseBuild || name == model.InterpreterBuild }

func (s *Service) builtIn(name string) *model.StartPoint {
	b := &model.StartPoint{ID: name, Kind: model.KindTemplate, Status: model.Built, Shape: s.cfg.BaseShape}
	b.MemoryMiB = max(b.MemoryMiB, leastMiB[name])
	return b
}

// builtInTemplates lists those that name selects, unless one of the caller's tags hides them.
func (s *Service) builtInTemplates(name string, tags []store.Tag) []apitype.Template {
	var templates []apitype.Template
	for _, id := range model.BuiltIns() {
		selected := name == "" || withTag(name) == withTag(id)
		hidden := slices.ContainsFunc(tags, func(t store.Tag) bool { return t.Name == withTag(id) })
		if selected && !hidden {
			size := apitype.Size(s.builtIn(id).Shape)
			templates = append(templates, apitype.Template{Name: id, Tag: DefaultTag, Build: id, Size: size})
		}
	}
	return templates
}
