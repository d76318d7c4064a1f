package control_test

import (
	"log/slog"
	"regexp"
	"strings"
	"testing"

	"github.com/fasthttp/router"
	"github.com/prometheus/client_golang/prometheus"
	"github.com/stretchr/testify/assert"
	"github.com/valyala/fasthttp"

	"github.com/hearth-sandbox/hearth/apitype"
	"github.com/hearth-sandbox/hearth/internal/control"
	ct "github.com/hearth-sandbox/hearth/internal/control/controltest"
	"github.com/hearth-sandbox/hearth/internal/control/pipeline"
	"github.com/hearth-sandbox/hearth/internal/control/service"
)

var pathParameter = regexp.MustCompile(`\{[^}]*\}`)

// validBodies is for the routes whose dialect refuses an empty body before it calls the service.
var validBodies = map[string]string{
	"POST /v1/sandboxes/{id}/commands":                  `{"shell":"true"}`,
	"POST /v1/sandboxes/{id}/commands/{command}/signal": `{"signal":"TERM"}`,
	"DELETE /templates/tags":                            `{"name":"x","tags":["x"]}`,
}

// changesNothing is the one route that asks more than the service does: it only reads, and says that all is well.
const changesNothing = "PUT /sandboxes/{id}/paused-retention"

// withoutEarlyCheck serves every route with the pipeline's own check of the role left out.
func withoutEarlyCheck(t *testing.T, s *service.Service) string {
	p := pipeline.New(pipeline.Config{
		Service: s, Starting: func() error { return nil }, Metrics: prometheus.NewRegistry(), Log: slog.Default(),
	})
	mux := router.New()
	for _, route := range control.Routes(control.Config{Service: s}) {
		route.Role = 0
		mux.Handle(route.Method, route.Path, p.Handler(route))
	}
	return ct.Serve(t, (&fasthttp.Server{Handler: mux.Handler}).Serve)
}

// A route's role is published in the OpenAPI document, and must be exactly what the service enforces.
func TestEachRoutesRoleIsTheServicesOwn(t *testing.T) {
	n := ct.Start(t)
	n.AddHost(t, 0)
	holders := map[service.Role]*ct.Node{
		service.Viewer:   n.As(t, "acme", "viewer"),
		service.Member:   n.As(t, "acme", "member"),
		service.User:     n.As(t, "acme", "user"),
		service.Admin:    n.As(t, "acme", "admin"),
		service.Operator: n,
	}
	bareURL := withoutEarlyCheck(t, n.Service)

	for _, route := range control.Routes(control.Config{}) {
		pattern := route.Method + " " + route.Path
		// Some handlers read their object first, and the last route may have deleted it.
		for _, role := range []service.Role{service.Member, service.Admin} {
			ct.Must(holders[role].PutSecret(t.Context(), "x", apitype.SecretRequest{Value: "v"}))(t)
		}
		request := strings.Replace(pattern, "{id}", holders[service.Member].NewSandbox(t).ID, 1)
		request = pathParameter.ReplaceAllString(request, "x")
		send := func(node ct.Node, url string) ct.Reply {
			node.URL = url
			if route.Path == "/v1/events" {
				return node.Raw(t, request, "", "Last-Event-ID", "x") // so that the endless stream does not start
			}
			return node.Raw(t, request, validBodies[pattern])
		}
		assert.Equal(t, 401, n.Raw(t, request, "", "Authorization", "").Status, pattern)
		if route.Role == 0 {
			assert.Equal(t, 401, send(*n, n.URL).Status, "%s has no role, so it must take no key", pattern)
			continue
		}
		for role := service.Viewer; role < route.Role; role++ {
			refusal := send(*holders[role], n.URL)
			assert.Equal(t, 403, refusal.Status, pattern)
			if pattern != changesNothing {
				assert.Equal(t, refusal.Body, send(*holders[role], bareURL).Body, pattern)
			}
		}
		assert.NotContains(t, []int{401, 403}, send(*holders[route.Role], n.URL).Status, pattern)
	}
}
