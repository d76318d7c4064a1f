package service

import (
	"slices"

	"github.com/hearth-sandbox/hearth/apitype"
	"github.com/hearth-sandbox/hearth/internal/model"
	"github.com/hearth-sandbox/hearth/store"
)

// serverMiB is the least memory that a built-in template with a server in it gets by default.
const serverMiB = 1024

// reserved reports whether name always means a built-in template. The list cannot grow, since a tenant
// may already have a template of any other name. That one wins over a built-in template that came later.
func reserved(name string) bool { return name == model.BaseBuild || name == model.InterpreterBuild }

func (s *Service) builtIn(name string) *model.StartPoint {
	b := &model.StartPoint{ID: name, Kind: model.KindTemplate, Status: model.Built, Shape: s.cfg.BaseShape}
	if name != model.BaseBuild {
		b.MemoryMiB = max(b.MemoryMiB, serverMiB)
	}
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
