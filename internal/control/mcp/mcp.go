// Package mcp serves the Model Context Protocol over HTTP. It only translates, and keeps nothing between requests,
// so any API node may answer any of them. docs/mcp.md describes the tools.
package mcp

import (
	"bytes"
	"context"
	"fmt"
	"net/http"
	"runtime/debug"
	"slices"
	"sync"

	sdk "github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/hearth-sandbox/hearth/apitype"
	"github.com/hearth-sandbox/hearth/internal/control/httpio"
	"github.com/hearth-sandbox/hearth/internal/control/pipeline"
	"github.com/hearth-sandbox/hearth/internal/control/service"
	"github.com/hearth-sandbox/hearth/internal/lib/fault"
	"github.com/hearth-sandbox/hearth/internal/lib/ident"
	"github.com/hearth-sandbox/hearth/internal/lib/keylock"
	"github.com/hearth-sandbox/hearth/internal/lib/version"
)

const (
	sessionHeader = "Mcp-Session-Id"
	// firstSessionless is the version of the protocol that has no connections, and so no sandbox of their own.
	firstSessionless = "2026-07-28"
	instructions     = "These tools work in a private Linux sandbox, which is created at the first call. " +
		"Its files and processes last from call to call, and are deleted when this connection ends."
)

type dialect struct {
	service *service.Service
	// domain is the one under which sandboxes' ports have host names.
	domain        string
	handler       func() http.Handler
	cancellations func() *service.Cancellations
	editing       *keylock.Locks
}

// Routes returns the dialect's routes. writeError is for a request that is refused before it is read as MCP.
func Routes(s *service.Service, domain string, writeError pipeline.ErrorWriter) []pipeline.Route {
	d := dialect{
		service: s, domain: domain, handler: sync.OnceValue(newHandler), editing: new(keylock.Locks),
		cancellations: sync.OnceValue(func() *service.Cancellations { return service.NewCancellations(s) }),
	}
	route := func(method, operation string, status int, handle func(*pipeline.Request) error) pipeline.Route {
		return pipeline.Route{
			Method: method, Path: "/mcp", Operation: operation, Metric: "mcp." + operation,
			Credential: pipeline.BearerKey, Role: service.Member, Status: status,
			Handle: handle, WriteError: writeError,
		}
	}
	return []pipeline.Route{
		route(http.MethodPost, "sendMessage", http.StatusOK, d.serveMessage),
		route(http.MethodDelete, "closeSession", http.StatusNoContent, d.closeSession),
	}
}

func newHandler() http.Handler {
	isSessionless := func(protocol string) bool { return protocol >= firstSessionless }
	server := sdk.NewServer(&sdk.Implementation{Name: "hearth", Version: version.Current().Version}, &sdk.ServerOptions{
		Instructions:              instructions,
		Capabilities:              &sdk.ServerCapabilities{Tools: &sdk.ToolCapabilities{}},
		SupportedProtocolVersions: slices.DeleteFunc(sdk.SupportedProtocolVersions(), isSessionless),
	})
	server.AddReceivingMiddleware(survivePanics, ignoreNulls)
	addTools(server)
	options := &sdk.StreamableHTTPOptions{Stateless: true, JSONResponse: true}
	return sdk.NewStreamableHTTPHandler(func(*http.Request) *sdk.Server { return server }, options)
}

// survivePanics is needed because the SDK serves each message on a goroutine of its own.
func survivePanics(next sdk.MethodHandler) sdk.MethodHandler {
	return func(ctx context.Context, method string, req sdk.Request) (_ sdk.Result, err error) {
		defer func() {
			if value := recover(); value != nil {
				err = exchangeOf(ctx).request.Public(fmt.Errorf("panic: %v\n%s", value, debug.Stack()))
			}
		}()
		return next(ctx, method, req)
	}
}

// exchange is one request. It reaches the tools through the SDK, as a value in the context.
type exchange struct {
	dialect
	request *pipeline.Request
	// ctx also ends if the client cancels the call, but not if it only hangs up.
	ctx     context.Context
	session session
}

func (x *exchange) isCancelled() bool { return context.Cause(x.ctx) == service.ErrCancelled }

type exchangeKey struct{}

func exchangeOf(ctx context.Context) *exchange { return ctx.Value(exchangeKey{}).(*exchange) }

func (d dialect) serveMessage(r *pipeline.Request) error {
	r.Caller.Gone = nil // in MCP, hanging up cancels nothing
	session, err := d.sessionOf(r)
	if err != nil {
		return err
	}
	body, err := httpio.ReadAll(r.HTTP, apitype.MaxJSONBytes)
	if err != nil {
		return err
	}
	if bytes.HasPrefix(bytes.TrimSpace(body), []byte("[")) {
		return invalid("send one message in each request, and not a batch")
	}
	x := &exchange{dialect: d, request: r, ctx: r.Ctx, session: session}
	switch message := readEnvelope(body); {
	case message.Method == "initialize":
		r.HTTP.Response.Header.Set(sessionHeader, ident.New())
	case session.id == "": // its requests' ids could not be told from another client's
	case message.Method == "notifications/cancelled":
		name := session.callName(message.Params.RequestID)
		if err := d.cancellations().Cancel(r.Ctx, r.Caller, name); err != nil {
			return err
		}
	case message.Method == "tools/call":
		ctx, release := d.cancellations().Watch(r.Ctx, r.Caller, session.callName(message.ID))
		defer release()
		x.ctx = ctx
	}
	x.answer(body)
	return nil
}

// answer has the SDK serve a message.
func (x *exchange) answer(message []byte) {
	// The SDK waits for the tool, which ends with x.ctx and can then say why.
	forwarded := asNetHTTP(context.WithValue(context.WithoutCancel(x.ctx), exchangeKey{}, x), x.request, message)
	reply := &bufferedReply{header: http.Header{}, status: http.StatusOK}
	out := x.request.HTTP
	stopFilling := httpio.KeepAlive(out, eventFiller)
	x.handler().ServeHTTP(reply, forwarded)
	switch isStream := stopFilling(); {
	case x.isCancelled(): // it gets no response, so its stream is empty
		out.SetContentType(eventFiller.ContentType)
	case isStream:
		out.SetBody(asEvent(reply.Bytes()))
	default:
		out.SetStatusCode(reply.status)
		out.SetContentType(reply.header.Get("Content-Type"))
		out.SetBody(reply.Bytes())
	}
}

func (d dialect) closeSession(r *pipeline.Request) error {
	session, err := d.sessionOf(r)
	if err != nil {
		return err
	}
	return session.close(r.Ctx)
}

func asNetHTTP(ctx context.Context, r *pipeline.Request, body []byte) *http.Request {
	forwarded, _ := http.NewRequestWithContext(ctx, http.MethodPost, "/mcp", bytes.NewReader(body))
	for name, value := range r.HTTP.Request.Header.All() {
		forwarded.Header.Add(string(name), string(value))
	}
	return forwarded
}

type bufferedReply struct {
	bytes.Buffer
	header http.Header
	status int
}

func (b *bufferedReply) Header() http.Header { return b.header }

func (b *bufferedReply) WriteHeader(status int) { b.status = status }

func invalid(format string, args ...any) error {
	return fault.New(apitype.CodeInvalid, format, args...)
}
