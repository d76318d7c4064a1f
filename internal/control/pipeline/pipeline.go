// Package pipeline is the one way into an API node. For every dialect it gives a request its id, authenticates it,
// derives its context, audits its refusal, hides an internal error and counts the outcome.
package pipeline

import (
	"context"
	"fmt"
	"log/slog"
	"net/http"
	"strconv"
	"strings"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"github.com/valyala/fasthttp"
	"golang.org/x/time/rate"

	"github.com/hearth-sandbox/hearth/apitype"
	"github.com/hearth-sandbox/hearth/internal/control/httpio"
	"github.com/hearth-sandbox/hearth/internal/control/service"
	"github.com/hearth-sandbox/hearth/internal/hostrpc"
	"github.com/hearth-sandbox/hearth/internal/lib/fault"
	"github.com/hearth-sandbox/hearth/internal/lib/ident"
	"github.com/hearth-sandbox/hearth/internal/lib/tracing"
)

const requestIDHeader = "X-Request-Id"

// CredentialReader finds a request's credential. It checks nothing but its form.
type CredentialReader func(httpio.Request) (service.Credential, error)

// BearerKey is the CredentialReader of the dialects that take an API key in the usual header.
func BearerKey(r httpio.Request) (service.Credential, error) {
	scheme, key, _ := strings.Cut(r.Header("Authorization"), " ")
	if !strings.EqualFold(scheme, "Bearer") {
		return nil, fault.New(apitype.CodeUnauthorized, `send the API key as "Authorization: Bearer KEY"`)
	}
	return service.APIKey{Secret: strings.TrimSpace(key), Tenant: r.Header("X-Hearth-Tenant")}, nil
}

// ErrorWriter replies with an error in a dialect's shape.
type ErrorWriter func(*fasthttp.RequestCtx, *fault.Error)

// Route is all that a dialect says about one kind of request.
type Route struct {
	Method, Path string
	// Operation is a name such as createSandbox, under which refusals are audited.
	Operation string
	// Metric is the value of the label "operation" under which requests are counted.
	Metric     string
	Credential CredentialReader
	// Role is the least that the service will ask for. Checking it here too puts a 403 before any fault in the input.
	Role service.Role
	// Status is that of a success, unless Handle sets another.
	Status int
	// Handle has written nothing if it returns an error.
	Handle     func(*Request) error
	WriteError ErrorWriter
	// Proxied marks traffic that is a guest's own. Hearth adds no header to the reply, audits none of
	// it, and carries it while the node is starting.
	Proxied bool
}

// Request is an authenticated call. HTTP must not be used once the handler has returned.
type Request struct {
	httpio.Request
	// Ctx ends when the caller's key does, or the node stops. It outlives the handler, for the sake of streams.
	Ctx    context.Context
	Caller service.Caller

	pipeline *Pipeline
	route    *Route
	span     tracing.Span
}

// Config is what a Pipeline is built on.
type Config struct {
	// Service may be nil if no route is served.
	Service *service.Service
	// Starting says why the node cannot serve yet, if it cannot.
	Starting func() error
	Metrics  prometheus.Registerer
	Log      *slog.Logger
}

// Pipeline turns routes into handlers.
type Pipeline struct {
	cfg      Config
	requests *prometheus.CounterVec
	// outageLog keeps an outage from writing a line for every request.
	outageLog rate.Sometimes
}

// New registers the pipeline's metrics.
func New(cfg Config) *Pipeline {
	requests := promauto.With(cfg.Metrics).NewCounterVec(prometheus.CounterOpts{
		Name: "hearth_http_requests_total",
		Help: "API requests by operation and status.",
	}, []string{"operation", "status"})
	return &Pipeline{cfg: cfg, requests: requests, outageLog: rate.Sometimes{Interval: time.Second}}
}

// Handler serves a route.
func (p *Pipeline) Handler(route Route) fasthttp.RequestHandler {
	return func(ctx *fasthttp.RequestCtx) {
		r := &Request{Request: httpio.Request{HTTP: ctx}, pipeline: p, route: &route}
		err := p.serve(r)
		if err != nil {
			e := r.Refuse(err)
			httpio.Discard(ctx)
			route.WriteError(ctx, e)
			if e.RetrySeconds > 0 {
				ctx.Response.Header.Set("Retry-After", strconv.Itoa(e.RetrySeconds))
			}
		}
		r.endSpan(err)
		p.requests.WithLabelValues(route.Metric, strconv.Itoa(ctx.Response.StatusCode())).Inc()
	}
}

// serve fixes the order of refusals: 401, 403, 503, and only then whatever is wrong with the input.
func (p *Pipeline) serve(r *Request) error {
	caller, err := p.authenticate(r)
	caller.Address = r.HTTP.RemoteIP().String()
	caller.RequestID = ident.New()
	caller.Gone = httpio.Hungup(r.HTTP)
	r.Caller = caller
	r.Ctx = caller.Valid
	if !r.route.Proxied {
		r.HTTP.Response.Header.Set(requestIDHeader, caller.RequestID)
	}
	if err != nil {
		return err
	}
	if tracing.Enabled() && !r.route.Proxied {
		r.startSpan()
	}
	if err := caller.Require(r.route.Role); err != nil {
		return err
	}
	if err := p.cfg.Starting(); err != nil && !r.route.Proxied {
		return err
	}
	r.HTTP.SetStatusCode(r.route.Status)
	return r.route.Handle(r)
}

func (p *Pipeline) authenticate(r *Request) (service.Caller, error) {
	credential, err := r.route.Credential(r.Request)
	if err != nil {
		return service.Caller{}, err
	}
	return p.cfg.Service.Authenticate(credential)
}

// Refuse audits err and returns what the caller may be told. A handler calls it only for one part of its reply.
func (r *Request) Refuse(err error) *fault.Error {
	if r.route.Proxied {
		return r.Public(err)
	}
	refusal := service.Refusal{Caller: r.Caller, Operation: r.route.Operation, Target: r.Caller.Subject, Err: err}
	if refusal.Target == "" { // work under a token fails as a matter of course, as when a file is missing
		refusal.Target = r.Target()
		refusal.Changes = r.route.Method != http.MethodGet
	}
	r.pipeline.cfg.Service.RecordRefusal(refusal)
	return r.Public(err)
}

// ReportTiming tells the caller where a create has spent its time.
func (r *Request) ReportTiming(sb *service.Sandbox) {
	milliseconds := func(d time.Duration) float64 { return float64(d) / float64(time.Millisecond) }
	t := sb.Timing
	header := fmt.Sprintf("resolve;dur=%.2f, queue;dur=%.2f, claim;dur=%.2f, host;dur=%.2f;desc=%s, total;dur=%.2f",
		milliseconds(t.Resolve), milliseconds(t.Queue), milliseconds(t.Claim), milliseconds(t.Host),
		sb.Source, milliseconds(time.Since(r.HTTP.Time())))
	if sb.PoolMiss != "" {
		header += ", pool-miss;desc=" + sb.PoolMiss
	}
	r.HTTP.Response.Header.Set("Server-Timing", header)
}

// Public returns what the caller may be told of err. It is for streams, and is safe after the handler has returned.
func (r *Request) Public(err error) *fault.Error { return r.pipeline.public(err, r.Caller.RequestID) }

// Fail answers a request that no route did.
func (p *Pipeline) Fail(ctx *fasthttp.RequestCtx, err error, write ErrorWriter) {
	e := p.public(err, string(ctx.Response.Header.Peek(requestIDHeader)))
	httpio.Discard(ctx)
	write(ctx, e)
}

// public keeps the text of an unexpected error out of the reply.
func (p *Pipeline) public(err error, requestID string) *fault.Error {
	e := fault.From(err)
	if e.Code == hostrpc.CodeNotHere { // only a call to a sandbox has another host to try
		return &fault.Error{Code: apitype.CodeUnavailable, Message: e.Message}
	}
	if e.Code == apitype.CodeUnavailable && err.Error() != e.Message { // the reply hides its cause
		p.outageLog.Do(func() { p.cfg.Log.Warn("request refused", "request_id", requestID, "error", err) })
	}
	if e.Code != apitype.CodeInternal {
		return e
	}
	p.cfg.Log.Error("request failed", "request_id", requestID, "error", err)
	return &fault.Error{
		Code:    apitype.CodeInternal,
		Message: "internal error; the server's log has it under request " + requestID,
	}
}
