package rest

import (
	"context"
	"io"
	"net/http"
	"strconv"
	"time"

	"github.com/hearth-sandbox/hearth/apitype"
	"github.com/hearth-sandbox/hearth/internal/control/httpio"
	"github.com/hearth-sandbox/hearth/internal/control/service"
	"github.com/hearth-sandbox/hearth/internal/lib/ident"
)

const buildLogInterval = 200 * time.Millisecond

func (d dialect) templateRoutes() []route {
	return []route{
		{
			pattern: "POST /uploads",
			name:    "uploadArchive",
			summary: "Store a build context or an image archive",
			role:    service.Member,
			status:  http.StatusCreated,
			handler: typed(d.uploadArchive),
		},
		{
			pattern: "POST /templates",
			name:    "buildTemplate",
			summary: "Start a build",
			role:    service.User,
			status:  http.StatusAccepted,
			headers: []string{idempotencyKey},
			handler: typed(d.buildTemplate),
		},
		{
			pattern: "GET /templates",
			name:    "listTemplates",
			summary: "List the templates that the caller can start from",
			role:    service.Viewer,
			handler: typed(d.listTemplates),
		},
		{
			pattern: "GET /templates/{template}",
			name:    "getTemplate",
			summary: "List the tags of one name",
			role:    service.Viewer,
			handler: typed(d.listTemplates),
		},
		{
			pattern: "PUT /templates/{template}",
			name:    "tagTemplate",
			summary: "Point a name or name:tag at a build, and roll its pool",
			role:    service.User,
			handler: typed(d.tagTemplate),
		},
		{
			pattern: "DELETE /templates/{template}",
			name:    "deleteTemplate",
			summary: "Delete a name:tag, or all the tags of a name",
			role:    service.User,
			status:  http.StatusNoContent,
			handler: typed(d.deleteTemplate),
		},
		{
			pattern: "GET /builds",
			name:    "listBuilds",
			summary: "List builds and pulls",
			role:    service.Viewer,
			query:   []string{"status", "limit", "cursor"},
			handler: typed(d.listBuilds),
		},
		{
			pattern: "POST /builds/{build}/cancel",
			name:    "cancelBuild",
			summary: "End a build or a pull, and move no tag",
			role:    service.User,
			handler: typed(d.cancelBuild),
		},
		{
			pattern: "GET /builds/{build}",
			name:    "getBuild",
			summary: "Describe a build",
			role:    service.Viewer,
			handler: typed(d.getBuild),
		},
		{
			pattern: "GET /builds/{build}/events",
			name:    "followBuild",
			summary: "Stream a build's log events, and then its end",
			role:    service.Viewer,
			headers: []string{lastEventID},
			handler: typed(d.followBuild),
		},
	}
}

func (d dialect) uploadArchive(r *request, _ rawBytes) (*apitype.Upload, error) {
	id := ident.New()
	if err := d.service.PutUpload(r.Ctx, r.Caller, id, httpio.Body(r.HTTP)); err != nil {
		return nil, err
	}
	return &apitype.Upload{ID: id}, nil
}

func (d dialect) buildTemplate(r *request, in apitype.BuildRequest) (*apitype.Build, error) {
	in.IdempotencyKey = r.Header(idempotencyKey)
	return d.service.BuildTemplate(r.Ctx, r.Caller, in)
}

func (d dialect) listTemplates(r *request, _ none) (*apitype.TemplateList, error) {
	return d.service.Templates(r.Ctx, r.Caller, r.Param("template"))
}

func (d dialect) tagTemplate(r *request, in apitype.TagRequest) (*apitype.TemplateList, error) {
	if _, err := d.service.Tag(r.Ctx, r.Caller, r.Param("template"), nil, in.Target); err != nil {
		return nil, err
	}
	return d.service.Templates(r.Ctx, r.Caller, r.Param("template"))
}

func (d dialect) deleteTemplate(r *request, _ none) (*none, error) {
	return nil, d.service.DeleteTemplate(r.Ctx, r.Caller, r.Param("template"))
}

func (d dialect) listBuilds(r *request, _ none) (*apitype.BuildList, error) {
	page, err := parsePage(r)
	if err != nil {
		return nil, err
	}
	return d.service.Builds(r.Ctx, r.Caller, r.Query("status"), page)
}

func (d dialect) cancelBuild(r *request, _ none) (*apitype.Build, error) {
	return d.service.CancelBuild(r.Ctx, r.Caller, r.Param("build"))
}

func (d dialect) getBuild(r *request, _ none) (*apitype.Build, error) {
	return d.service.Build(r.Ctx, r.Caller, r.Param("build"))
}

func (d dialect) followBuild(r *request, _ none) (*eventStream, error) {
	last, err := parseLastEventID(r)
	if err != nil {
		return nil, err
	}
	build, err := d.service.Build(r.Ctx, r.Caller, r.Param("build"))
	if err != nil {
		return nil, err
	}
	after := 0
	if last != nil {
		after = int(*last)
	}
	streamEvents(r, func(w io.Writer) error { return d.writeBuildLog(w, r, build.ID, after) }, func() {})
	return nil, nil
}

func (d dialect) writeBuildLog(w io.Writer, r *request, id string, after int) error {
	var pings pinger
	for {
		if err := pings.pingIfDue(w); err != nil {
			return err
		}
		changed := d.service.CatalogChange()
		build, lines, err := d.service.BuildLog(r.Ctx, r.Caller, id, after)
		if err != nil {
			return err
		}
		for _, line := range lines {
			if err := writeEvent(w, strconv.Itoa(line.Seq), "log", line.LogLine); err != nil {
				return err
			}
			after = line.Seq
		}
		if build.Status != apitype.BuildWaiting && build.Status != apitype.BuildBuilding {
			return writeEvent(w, "", "end", build)
		}
		select {
		case <-changed:
		case <-time.After(buildLogInterval):
		case <-r.Ctx.Done():
			return context.Cause(r.Ctx)
		}
	}
}
