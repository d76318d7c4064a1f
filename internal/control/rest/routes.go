// Package rest is Hearth's own HTTP dialect: REST, with Server-Sent Events for streams.
package rest

import (
	"cmp"
	"net/http"
	"reflect"
	"slices"
	"strings"

	"github.com/valyala/fasthttp"

	"github.com/hearth-sandbox/hearth/apitype"
	"github.com/hearth-sandbox/hearth/internal/control/httpio"
	"github.com/hearth-sandbox/hearth/internal/control/pipeline"
	"github.com/hearth-sandbox/hearth/internal/control/service"
	"github.com/hearth-sandbox/hearth/internal/lib/fault"
)

type dialect struct {
	service *service.Service
	// domain is the one under which sandboxes' ports have host names.
	domain string
}

// route drives both the router and the OpenAPI document.
type route struct {
	// pattern is a method and a path under /v1.
	pattern string
	name    string
	summary string
	// role is the least that the service accepts for the calls that handler makes. A test holds the two equal.
	role service.Role
	// status is that of a success, if it is not 200.
	status  int
	query   []string
	headers []string
	handler handler
}

func (rt route) methodAndPath() (method, path string) {
	method, path, _ = strings.Cut(rt.pattern, " ")
	return method, "/v1" + path
}

func (rt route) successStatus() int { return cmp.Or(rt.status, http.StatusOK) }

func (rt route) handle(r *request) error {
	for name := range r.HTTP.QueryArgs().All() {
		if !slices.Contains(rt.query, string(name)) {
			return invalid("unknown query parameter %.100q", name)
		}
	}
	return rt.handler.handle(r)
}

func (d dialect) routes() []route {
	return slices.Concat(
		d.sandboxRoutes(), d.commandRoutes(), d.fileRoutes(), d.folderRoutes(), d.networkRoutes(),
		d.lifecycleRoutes(), d.templateRoutes(), d.imageRoutes(), d.volumeRoutes(), d.tenantRoutes(),
		d.auditRoutes(), d.fleetRoutes(), d.versionRoutes(), d.activityRoutes(), d.webhookRoutes(),
		d.overviewRoutes(), d.screenRoutes(), d.composeRoutes(), d.usageRoutes(),
	)
}

// Routes returns the dialect's routes, which are all under /v1.
func Routes(s *service.Service, domain string) []pipeline.Route {
	var all []pipeline.Route
	for _, rt := range (dialect{s, domain}).routes() {
		method, path := rt.methodAndPath()
		all = append(all, pipeline.Route{
			Method: method, Path: path, Operation: rt.name, Metric: rt.name, Credential: pipeline.BearerKey,
			Role: rt.role, Status: rt.successStatus(), Handle: rt.handle, WriteError: WriteError,
		})
	}
	return all
}

// WriteError replies with an error in this dialect's shape.
func WriteError(ctx *fasthttp.RequestCtx, e *fault.Error) {
	status := apitype.StatusOf(e.Code)
	switch status {
	case http.StatusServiceUnavailable, http.StatusTooManyRequests:
		ctx.Response.Header.Set("Retry-After", "1")
	case http.StatusUnauthorized:
		ctx.Response.Header.Set("WWW-Authenticate", "Bearer")
	}
	_ = httpio.WriteJSON(ctx, status, map[string]*fault.Error{"error": e})
}

// handler carries the types of its request and reply.
type handler struct {
	in, out reflect.Type
	handle  func(*request) error
}

// Bodies that are not JSON.
type (
	none        struct{}
	rawBytes    struct{}
	eventStream struct{}
	// commandStream is an eventStream that may have binary output.
	commandStream struct{}
)

// typed adapts fn. It decodes In unless that is rawBytes, and encodes Out unless fn returns nil.
func typed[In, Out any](fn func(*request, In) (*Out, error)) handler {
	h := handler{in: reflect.TypeFor[In](), out: reflect.TypeFor[Out]()}
	h.handle = func(r *request) error {
		var in In
		if h.in != reflect.TypeFor[rawBytes]() {
			if err := httpio.ReadJSON(r.HTTP, &in); err != nil {
				return err
			}
		}
		out, err := fn(r, in)
		if err != nil || out == nil {
			return err
		}
		return httpio.WriteJSON(r.HTTP, r.HTTP.Response.StatusCode(), out)
	}
	return h
}
