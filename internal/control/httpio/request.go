package httpio

import (
	"net/url"
	"strconv"
	"strings"

	"github.com/valyala/fasthttp"

	"github.com/hearth-sandbox/hearth/apitype"
	"github.com/hearth-sandbox/hearth/internal/lib/fault"
)

// Request reads a routed request's parts as strings that outlive it.
// HTTP must not be used once the handler has returned.
type Request struct{ HTTP *fasthttp.RequestCtx }

// Param is a part of the route's path.
func (r Request) Param(name string) string {
	raw, _ := r.HTTP.UserValue(name).(string)
	if value, err := url.PathUnescape(raw); err == nil {
		raw = value
	}
	return strings.Clone(raw) // the router's string points into a buffer that is reused
}

// Target is the object that the route names, if it names one.
func (r Request) Target() string {
	for _, name := range []string{"id", "name", "template", "snapshot", "volume", "build", "tenant", "key", "host"} {
		if value := r.Param(name); value != "" {
			return value
		}
	}
	return ""
}

// Query is a query parameter.
func (r Request) Query(name string) string { return string(r.HTTP.QueryArgs().Peek(name)) }

// List is a query parameter that may be repeated, joined by commas.
func (r Request) List(name string) string { return strings.Join(r.Values(name), ",") }

// Values is each value of a query parameter.
func (r Request) Values(name string) (values []string) {
	for _, value := range r.HTTP.QueryArgs().PeekMulti(name) {
		values = append(values, string(value))
	}
	return values
}

// Header is a header's value.
func (r Request) Header(name string) string { return string(r.HTTP.Request.Header.Peek(name)) }

// FirstHeader is the value of the first of these headers that has one.
func (r Request) FirstHeader(names ...string) string {
	for _, name := range names {
		if value := r.Header(name); value != "" {
			return value
		}
	}
	return ""
}

// Int is a whole number in the query, or fallback if it is absent.
func (r Request) Int(name string, fallback int) (int, error) {
	text := r.Query(name)
	if text == "" {
		return fallback, nil
	}
	value, err := strconv.Atoi(text)
	if err != nil {
		return 0, fault.New(apitype.CodeInvalid, "%s is %.40q; it must be a whole number", name, text)
	}
	return value, nil
}
