package e2b

import (
	"cmp"
	"maps"
	"net/http"
	"slices"
	"strings"

	"github.com/hearth-sandbox/hearth/apitype"
	"github.com/hearth-sandbox/hearth/internal/control/service"
	"github.com/hearth-sandbox/hearth/internal/lib/fault"
)

func (d dialect) templateRoutes() []route {
	return []route{
		{
			pattern: "GET /templates",
			name:    "listTemplates",
			role:    service.Viewer,
			handle:  d.withTags(listAllTemplates),
		},
		{
			pattern: "GET /v2/templates",
			name:    "listTemplates",
			role:    service.Viewer,
			handle:  d.withTags(listTemplates),
		},
		{
			pattern: "GET /v2/templates/{template}",
			name:    "getTemplate",
			role:    service.Viewer,
			handle:  d.withTags(getTemplate),
		},
		{
			pattern: "GET /templates/aliases/{template}",
			name:    "getTemplate",
			role:    service.Viewer,
			handle:  d.withTags(getAlias),
		},
		{
			pattern: "GET /templates/{template}/tags",
			name:    "getTemplate",
			role:    service.Viewer,
			handle:  d.withTags(listTags),
		},
		{
			pattern: "GET /templates/{template}/builds",
			name:    "getTemplate",
			role:    service.Viewer,
			handle:  d.withTags(listBuilds),
		},
		{
			pattern: "POST /templates/tags",
			name:    "tagTemplate",
			role:    service.User,
			status:  http.StatusCreated,
			handle:  typed(d.addTags),
		},
		{
			pattern: "DELETE /templates/tags",
			name:    "deleteTemplate",
			role:    service.User,
			status:  http.StatusNoContent,
			handle:  typed(d.deleteTags),
		},
		{
			pattern: "DELETE /templates/{template}",
			name:    "deleteTemplate",
			role:    service.Member, // it deletes snapshots too
			status:  http.StatusNoContent,
			handle:  d.deleteTemplate,
		},
	}
}

type tagsRequest struct {
	Target, Name string
	Tags         []string
}

// withTags reads the tags of the route's template first, or those of all templates if it names none.
func (d dialect) withTags(fn func(*request, []apitype.Template) (any, error)) func(*request) error {
	return typed(func(r *request, _ none) (any, error) {
		list, err := d.service.Templates(r.Ctx, r.Caller, r.Param("template"))
		if err != nil {
			return nil, err
		}
		return fn(r, list.Templates)
	})
}

func listTemplates(r *request, tags []apitype.Template) (any, error) {
	return pageOf(r, groupBy(tags, byName), viewTemplate)
}

func listAllTemplates(_ *request, tags []apitype.Template) (any, error) {
	return each(groupBy(tags, byName), viewTemplate), nil
}

func getTemplate(_ *request, tags []apitype.Template) (any, error) { return viewTemplate(tags), nil }

func getAlias(_ *request, tags []apitype.Template) (any, error) {
	return object{"templateID": tags[0].Name, "public": false}, nil
}

func listTags(_ *request, tags []apitype.Template) (any, error) {
	return each(tags, func(t apitype.Template) object {
		return object{"tag": t.Tag, "buildID": toUUID(t.Build), "createdAt": t.UpdatedAt}
	}), nil
}

// listBuilds has only the builds with a tag, since the others are collected.
func listBuilds(r *request, tags []apitype.Template) (any, error) {
	wanted := func(param, value string) bool {
		return r.List(param) == "" || slices.Contains(strings.Split(r.List(param), ","), value)
	}
	isWantedTag := func(t apitype.Template) bool { return wanted("tags", t.Tag) }
	builds := slices.DeleteFunc(groupBy(tags, byBuild), func(tags []apitype.Template) bool {
		return !wanted("statuses", "ready") || !slices.ContainsFunc(tags, isWantedTag)
	})
	return pageOf(r, builds, viewBuild)
}

func (d dialect) addTags(r *request, in tagsRequest) (any, error) {
	name, _, _ := strings.Cut(in.Target, ":")
	id, err := d.service.Tag(r.Ctx, r.Caller, name, in.Tags, templateRef(in.Target))
	if err != nil {
		return nil, err
	}
	return object{"buildID": toUUID(id), "tags": in.Tags}, nil
}

// deleteTags goes on past a tag that it cannot delete, and reports the first such.
func (d dialect) deleteTags(r *request, in tagsRequest) (any, error) {
	var firstErr error
	for _, tag := range in.Tags {
		err := d.service.DeleteTemplate(r.Ctx, r.Caller, in.Name+":"+tag)
		firstErr = cmp.Or(firstErr, err)
	}
	return nil, firstErr
}

// deleteTemplate is also how the SDKs delete a snapshot.
func (d dialect) deleteTemplate(r *request) error {
	err := d.service.DeleteSnapshot(r.Ctx, r.Caller, r.Param("template"))
	if !fault.Is(err, apitype.CodeNotFound) || r.Caller.Role == service.Member {
		return err
	}
	return d.service.DeleteTemplate(r.Ctx, r.Caller, r.Param("template"))
}

// groupBy puts the groups that changed last first.
func groupBy(tags []apitype.Template, key func(apitype.Template) string) [][]apitype.Template {
	groups := map[string][]apitype.Template{}
	for _, t := range tags {
		groups[key(t)] = append(groups[key(t)], t)
	}
	return slices.SortedFunc(maps.Values(groups), func(a, b []apitype.Template) int {
		return cmp.Or(b[0].UpdatedAt.Compare(a[0].UpdatedAt), strings.Compare(key(a[0]), key(b[0])))
	})
}

func byBuild(t apitype.Template) string { return t.Build }

func byName(t apitype.Template) string { return t.Name }

func viewBuild(tags []apitype.Template) object {
	names := make([]string, len(tags))
	for i, t := range tags {
		names[i] = t.Tag
	}
	t := tags[0]
	return object{
		"buildID": toUUID(t.Build), "status": "ready", "tags": names,
		"createdAt": t.UpdatedAt, "updatedAt": t.UpdatedAt,
		"cpuCount": t.VCPUs, "memoryMB": t.MemoryMiB, "diskSizeMB": t.DiskMiB, "envdVersion": envdVersion,
	}
}

// viewTemplate has the fields that the SDKs require. Hearth does not count uses of a template.
func viewTemplate(tags []apitype.Template) object {
	o := viewBuild(tags[:1])
	if i := slices.IndexFunc(tags, func(t apitype.Template) bool { return t.Tag == service.DefaultTag }); i >= 0 {
		o = viewBuild(tags[i : i+1])
		o["defaultBuild"] = maps.Clone(o)
	}
	name := tags[0].Name
	maps.Copy(o, object{
		"templateID": name, "names": []string{name}, "aliases": []string{name}, "public": false,
		"isDefault": tags[0].UpdatedAt.IsZero(), "buildStatus": "ready", "buildCount": len(groupBy(tags, byBuild)),
		"spawnCount": 0, "lastSpawnedAt": nil, "createdBy": nil,
	})
	return o
}
