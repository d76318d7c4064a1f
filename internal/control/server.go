// Package control is an API node's HTTP server. It joins the dialects to the one pipeline, sends requests that name
// a sandbox's port there, and serves the operational routes.
package control

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"runtime/debug"
	"slices"
	"strings"
	"time"

	"github.com/fasthttp/router"
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	"github.com/valyala/fasthttp"
	"github.com/valyala/fasthttp/fasthttpadaptor"

	"github.com/hearth-sandbox/hearth/apitype"
	"github.com/hearth-sandbox/hearth/internal/control/console"
	"github.com/hearth-sandbox/hearth/internal/control/e2b"
	"github.com/hearth-sandbox/hearth/internal/control/httpio"
	"github.com/hearth-sandbox/hearth/internal/control/mcp"
	"github.com/hearth-sandbox/hearth/internal/control/mint"
	"github.com/hearth-sandbox/hearth/internal/control/pipeline"
	"github.com/hearth-sandbox/hearth/internal/control/ports"
	"github.com/hearth-sandbox/hearth/internal/control/rest"
	"github.com/hearth-sandbox/hearth/internal/control/service"
	"github.com/hearth-sandbox/hearth/internal/hostrpc/uplink"
	"github.com/hearth-sandbox/hearth/internal/lib/fault"
)

// Config is what the server is built on.
type Config struct {
	// Service is nil on a host, which serves only the operational routes.
	Service *service.Service
	// Starting says why the node cannot serve yet, if it cannot.
	Starting func() error
	// Relay serves a joined host's connection until that ends. It is nil on a host.
	Relay func(net.Conn)
	// Domain is the one under which sandboxes' ports have host names.
	Domain  string
	Metrics *prometheus.Registry
	Log     *slog.Logger
}

type server struct {
	cfg      Config
	pipeline *pipeline.Pipeline
	router   *router.Router
	// emptyWildcards has the routes that end in a wildcard, by method and the path before it.
	// The router does not match a wildcard with nothing if the path without its slash is a route too.
	emptyWildcards map[string]fasthttp.RequestHandler
	// ports is nil on a host.
	ports fasthttp.RequestHandler
}

// NewServer returns a server that is not yet listening. ctx bounds its checks of readiness.
func NewServer(ctx context.Context, cfg Config) *fasthttp.Server {
	return serverFor(newServer(ctx, cfg, Routes(cfg)))
}

func serverFor(s *server) *fasthttp.Server {
	return &fasthttp.Server{
		Handler:                      s.handle,
		ErrorHandler:                 unreadable,
		Logger:                       slog.NewLogLogger(s.cfg.Log.Handler(), slog.LevelDebug),
		SecureErrorLogMessage:        true,
		NoDefaultServerHeader:        true,
		NoDefaultContentType:         true,
		StreamRequestBody:            true,
		DisablePreParseMultipartForm: true,
		MaxRequestBodySize:           64 << 10, // what is read ahead; httpio sets the real limits
		ReadBufferSize:               16 << 10, // and so the limit for headers
		ReadTimeout:                  30 * time.Second,
		WriteTimeout:                 httpio.StallTimeout,
		IdleTimeout:                  330 * time.Second,
		Concurrency:                  50_000,
		CloseOnShutdown:              true,
	}
}

// NewWaitingServer stands in while a node waits for its database. It is healthy, and refuses all else with why.
func NewWaitingServer(why error, log *slog.Logger) *fasthttp.Server {
	cfg := Config{Starting: func() error { return why }, Metrics: prometheus.NewRegistry(), Log: log}
	s := newServer(context.Background(), cfg, nil)
	s.router.NotFound = func(ctx *fasthttp.RequestCtx) { s.unrouted(ctx, why) }
	waiting := serverFor(s)
	waiting.DisableKeepalive = true // the next request may be for its successor
	return waiting
}

// Routes lists the routes of every dialect.
func Routes(cfg Config) []pipeline.Route {
	return slices.Concat(
		rest.Routes(cfg.Service, cfg.Domain),
		e2b.Routes(cfg.Service, cfg.Domain),
		mcp.Routes(cfg.Service, cfg.Domain, rest.WriteError),
	)
}

func newServer(ctx context.Context, cfg Config, routes []pipeline.Route) *server {
	s := &server{
		cfg: cfg,
		pipeline: pipeline.New(pipeline.Config{
			Service: cfg.Service, Starting: cfg.Starting, Metrics: cfg.Metrics, Log: cfg.Log,
		}),
		router:         router.New(),
		emptyWildcards: map[string]fasthttp.RequestHandler{},
	}
	s.router.RedirectTrailingSlash = false
	s.router.RedirectFixedPath = false
	s.router.HandleOPTIONS = false
	s.router.NotFound = s.notFound
	s.router.MethodNotAllowed = s.methodNotAllowed

	s.router.GET("/healthz", s.status(func() error { return nil }))
	s.router.GET("/readyz", s.status(func() error { return s.ready(ctx) }))
	metrics := promhttp.HandlerFor(cfg.Metrics, promhttp.HandlerOpts{})
	s.router.GET("/metrics", fasthttpadaptor.NewFastHTTPHandler(metrics))
	if cfg.Service == nil {
		return s
	}
	document := rest.OpenAPI()
	s.router.GET("/openapi.json", func(ctx *fasthttp.RequestCtx) { _ = httpio.WriteJSON(ctx, http.StatusOK, document) })
	s.router.GET(uplink.Path, s.relay)
	s.router.GET(mint.DiscoveryPath, s.identity(ctx, func(p *mint.Published) any { return p.Discovery }))
	s.router.GET(mint.KeysPath, s.identity(ctx, func(p *mint.Published) any { return p.KeySet }))
	console.Register(s.router)
	for _, route := range slices.Concat(routes, rest.SignInRoutes(cfg.Service)) {
		s.add(route)
	}
	s.add(ports.BrowserRoute(cfg.Service, rest.WriteError))
	s.ports = s.pipeline.Handler(ports.Route(cfg.Service, e2b.WriteError)) // E2B's SDKs read these errors
	return s
}

// identity serves one of the documents with which others verify sandboxes' identities.
func (s *server) identity(ctx context.Context, document func(*mint.Published) any) fasthttp.RequestHandler {
	return func(request *fasthttp.RequestCtx) {
		published, err := s.cfg.Service.PublishedIdentity(ctx)
		if err != nil {
			s.pipeline.Fail(request, err, rest.WriteError)
			return
		}
		_ = httpio.WriteJSON(request, http.StatusOK, document(published))
	}
}

const otherRelease = "The host and the API node are from different releases; upgrade the older one"

// relay needs no key: a host proves who it is inside the connection.
func (s *server) relay(ctx *fasthttp.RequestCtx) {
	switch protocol := string(ctx.Request.Header.Peek("Upgrade")); {
	case protocol == uplink.Protocol:
		httpio.SwitchProtocols(ctx, uplink.Protocol, s.cfg.Relay)
	case strings.HasPrefix(protocol, uplink.ProtocolName):
		// A host of any release logs the status line of a 503, and tries again.
		ctx.SetStatusCode(http.StatusServiceUnavailable)
		ctx.Response.Header.SetStatusMessage([]byte(otherRelease))
	default:
		s.notFound(ctx)
	}
}

func (s *server) add(route pipeline.Route) {
	handler := s.pipeline.Handler(route)
	s.router.Handle(route.Method, route.Path, handler)
	if strings.HasSuffix(route.Path, ":*}") {
		prefix := route.Path[:strings.LastIndex(route.Path, "{")]
		s.emptyWildcards[route.Method+" "+prefix] = handler
	}
}

// handle sends a request that names a sandbox's port there, whatever its path.
func (s *server) handle(ctx *fasthttp.RequestCtx) {
	defer func() {
		if value := recover(); value != nil {
			s.pipeline.Fail(ctx, fmt.Errorf("panic: %v\n%s", value, debug.Stack()), rest.WriteError)
		}
	}()
	httpio.TrimExtraSlashes(ctx)
	if s.ports != nil && httpio.PortOf(ctx).InGuest() {
		s.ports(ctx)
		return
	}
	s.router.Handler(ctx)
}

func (s *server) ready(ctx context.Context) error {
	if err := s.cfg.Starting(); err != nil {
		return err
	}
	if s.cfg.Service == nil {
		return nil
	}
	return s.cfg.Service.Ready(ctx)
}

func (s *server) status(check func() error) fasthttp.RequestHandler {
	return func(ctx *fasthttp.RequestCtx) {
		if err := check(); err != nil {
			s.pipeline.Fail(ctx, err, rest.WriteError)
			return
		}
		_ = httpio.WriteJSON(ctx, http.StatusOK, map[string]string{"status": "ok"})
	}
}

func (s *server) notFound(ctx *fasthttp.RequestCtx) {
	s.unrouted(ctx, fault.New(apitype.CodeNotFound, "there is no route %.200q; see /openapi.json", ctx.Path()))
}

func (s *server) methodNotAllowed(ctx *fasthttp.RequestCtx) {
	if handler, ok := s.emptyWildcards[string(ctx.Method())+" "+string(ctx.Path())]; ok {
		ctx.Response.Header.Del("Allow")
		handler(ctx)
		return
	}
	s.unrouted(ctx, fault.New(apitype.CodeMethodNotAllowed, "this route takes %s", ctx.Response.Header.Peek("Allow")))
}

// unrouted answers in the dialect that the request seems to speak.
func (s *server) unrouted(ctx *fasthttp.RequestCtx, err error) {
	if e2b.Speaks(ctx) {
		s.pipeline.Fail(ctx, err, e2b.WriteError)
		return
	}
	s.pipeline.Fail(ctx, err, rest.WriteError)
}

// unreadable answers a request that could not be parsed.
func unreadable(ctx *fasthttp.RequestCtx, err error) {
	status, message := http.StatusBadRequest, "the request is not valid HTTP"
	if _, ok := errors.AsType[*fasthttp.ErrSmallBuffer](err); ok {
		status, message = http.StatusRequestHeaderFieldsTooLarge, "the request's headers are larger than 16 KiB"
	} else if e, ok := errors.AsType[net.Error](err); ok && e.Timeout() {
		status, message = http.StatusRequestTimeout, "the request did not arrive in time"
	}
	rest.WriteError(ctx, &fault.Error{Code: apitype.CodeInvalid, Message: message})
	ctx.SetStatusCode(status)
}
