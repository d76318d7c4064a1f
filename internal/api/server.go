// Package api is Hearth's own HTTP dialect: REST, with Server-Sent Events for streams.
package api

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/url"
	"runtime/debug"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/fasthttp/router"
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	"github.com/valyala/fasthttp"
	"github.com/valyala/fasthttp/fasthttpadaptor"

	"github.com/hearth-sandbox/hearth/internal/fault"
	"github.com/hearth-sandbox/hearth/internal/httpio"
	"github.com/hearth-sandbox/hearth/internal/ident"
	"github.com/hearth-sandbox/hearth/internal/service"
)

// Config is what the API is built on.
type Config struct {
	// Service is nil on a host, which serves only the operational routes.
	Service *service.Service
	// Starting says why the node cannot serve yet, if it cannot.
	Starting func() error
	Metrics  *prometheus.Registry
	Log      *slog.Logger
}

type api struct {
	Config
	ctx      context.Context
	requests *prometheus.CounterVec
}

// NewServer returns a server whose requests and streams end when ctx does.
func NewServer(ctx context.Context, cfg Config) *fasthttp.Server {
	a := &api{Config: cfg, ctx: ctx, requests: promauto.With(cfg.Metrics).NewCounterVec(prometheus.CounterOpts{
		Name: "hearth_http_requests_total", Help: "API requests by operation and status.",
	}, []string{"operation", "status"})}
	return &fasthttp.Server{
		Handler:                      a.router().Handler,
		ErrorHandler:                 a.unreadable,
		Logger:                       slog.NewLogLogger(cfg.Log.Handler(), slog.LevelDebug),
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

func (a *api) router() *router.Router {
	r := router.New()
	r.RedirectTrailingSlash, r.RedirectFixedPath, r.HandleOPTIONS = false, false, false
	r.NotFound = func(ctx *fasthttp.RequestCtx) {
		a.fail(ctx, fault.New(fault.NotFound, "there is no route %.200q; see /openapi.json", ctx.Path()))
	}
	r.MethodNotAllowed = func(ctx *fasthttp.RequestCtx) {
		a.fail(ctx, fault.New(fault.MethodNotAllowed, "this route takes %s", ctx.Response.Header.Peek("Allow")))
	}
	r.PanicHandler = func(ctx *fasthttp.RequestCtx, value any) {
		a.fail(ctx, fmt.Errorf("panic: %v\n%s", value, debug.Stack()))
	}

	r.GET("/healthz", func(ctx *fasthttp.RequestCtx) { a.status(ctx, nil) })
	r.GET("/readyz", func(ctx *fasthttp.RequestCtx) {
		err := a.Starting()
		if err == nil && a.Service != nil {
			err = a.Service.Ready(a.ctx)
		}
		a.status(ctx, err)
	})
	r.GET("/metrics", fasthttpadaptor.NewFastHTTPHandler(promhttp.HandlerFor(a.Metrics, promhttp.HandlerOpts{})))
	if a.Service == nil {
		return r
	}
	routes := a.routes()
	document := openAPI(routes)
	r.GET("/openapi.json", func(ctx *fasthttp.RequestCtx) { _ = httpio.WriteJSON(ctx, fasthttp.StatusOK, document) })
	for _, rt := range routes {
		r.Handle(rt.method, rt.path, func(ctx *fasthttp.RequestCtx) {
			if err := a.serve(ctx, rt); err != nil {
				a.fail(ctx, err)
			}
			a.requests.WithLabelValues(rt.name, strconv.Itoa(ctx.Response.StatusCode())).Inc()
		})
	}
	return r
}

func (a *api) status(ctx *fasthttp.RequestCtx, err error) {
	if err != nil {
		a.fail(ctx, err)
		return
	}
	_ = httpio.WriteJSON(ctx, fasthttp.StatusOK, map[string]string{"status": "ok"})
}

func (a *api) serve(http *fasthttp.RequestCtx, rt route) error {
	requestID := ident.New()
	http.Response.Header.Set("X-Request-Id", requestID)
	scheme, key, _ := strings.Cut(string(http.Request.Header.Peek("Authorization")), " ")
	if !strings.EqualFold(scheme, "Bearer") {
		return fault.New(fault.Unauthorized, "send the API key as \"Authorization: Bearer KEY\"")
	}
	caller, err := a.Service.Authenticate(strings.TrimSpace(key))
	if err != nil {
		return err
	}
	caller.Address, caller.RequestID = http.RemoteIP().String(), requestID
	if err := cmp.Or(caller.Require(rt.role), a.Starting()); err != nil {
		return err
	}
	for name := range http.QueryArgs().All() {
		if !slices.Contains(rt.query, string(name)) {
			return fault.New(fault.Invalid, "unknown query parameter %.100q", name)
		}
	}
	http.SetStatusCode(rt.status)
	return rt.handle(&request{http: http, ctx: a.ctx, caller: caller})
}

// describe keeps the text of an unexpected error out of the reply.
func (a *api) describe(err error, requestID string) *fault.Error {
	e := fault.From(err)
	if e.Code == fault.Internal {
		a.Log.Error("request failed", "request_id", requestID, "error", err)
		return &fault.Error{Code: fault.Internal, Message: "internal error; the server's log has it under request " + requestID}
	}
	return e
}

type errorReply struct {
	Error *fault.Error `json:"error"`
}

func (a *api) fail(ctx *fasthttp.RequestCtx, err error) {
	e := a.describe(err, string(ctx.Response.Header.Peek("X-Request-Id")))
	switch e.Status() {
	case fasthttp.StatusServiceUnavailable, fasthttp.StatusTooManyRequests:
		ctx.Response.Header.Set("Retry-After", "1")
	case fasthttp.StatusUnauthorized:
		ctx.Response.Header.Set("WWW-Authenticate", "Bearer")
	}
	httpio.Discard(ctx)
	_ = httpio.WriteJSON(ctx, e.Status(), errorReply{e})
}

// unreadable answers a request that never reached a route.
func (a *api) unreadable(ctx *fasthttp.RequestCtx, err error) {
	status, message := fasthttp.StatusBadRequest, "the request is not valid HTTP"
	if _, ok := errors.AsType[*fasthttp.ErrSmallBuffer](err); ok {
		status, message = fasthttp.StatusRequestHeaderFieldsTooLarge, "the request's headers are larger than 16 KiB"
	} else if e, ok := errors.AsType[net.Error](err); ok && e.Timeout() {
		status, message = fasthttp.StatusRequestTimeout, "the request did not arrive in time"
	}
	_ = httpio.WriteJSON(ctx, status, errorReply{&fault.Error{Code: fault.Invalid, Message: message}})
}

// request is one authenticated call. http must not be used once the handler has returned.
type request struct {
	http   *fasthttp.RequestCtx
	ctx    context.Context
	caller service.Caller
}

func (r *request) param(name string) string {
	raw, _ := r.http.UserValue(name).(string)
	if value, err := url.PathUnescape(raw); err == nil {
		raw = value
	}
	return strings.Clone(raw) // the router's string points into a buffer that is reused
}

func (r *request) query(name string) string { return string(r.http.QueryArgs().Peek(name)) }

func (r *request) header(name string) string { return string(r.http.Request.Header.Peek(name)) }

// numbers parses optional whole numbers from the query.
func (r *request) numbers(into map[string]*int) error {
	for name, target := range into {
		if text := r.query(name); text != "" {
			var err error
			if *target, err = strconv.Atoi(text); err != nil {
				return fault.New(fault.Invalid, "%s is %.40q; it must be a whole number", name, text)
			}
		}
	}
	return nil
}

func (r *request) flag(name string) (bool, error) {
	value, err := strconv.ParseBool(cmp.Or(r.query(name), "false"))
	if err != nil {
		return false, fault.New(fault.Invalid, "%s must be true or false", name)
	}
	return value, nil
}

func (r *request) page() (service.Page, error) {
	page := service.Page{Cursor: r.query("cursor")}
	err := r.numbers(map[string]*int{"limit": &page.Limit})
	return page, err
}
