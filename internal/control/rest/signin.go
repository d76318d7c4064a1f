package rest

import (
	"fmt"
	"net/http"
	"net/url"

	"github.com/hearth-sandbox/hearth/apitype"
	"github.com/hearth-sandbox/hearth/internal/control/httpio"
	"github.com/hearth-sandbox/hearth/internal/control/pipeline"
	"github.com/hearth-sandbox/hearth/internal/control/service"
	"github.com/hearth-sandbox/hearth/internal/model"
)

// SignInRoutes are for the console and the CLI. They take no key, and so are not under /v1.
func SignInRoutes(s *service.Service) []pipeline.Route {
	d := dialect{service: s}
	stranger := func(httpio.Request) (service.Credential, error) { return service.Stranger{}, nil }
	route := func(method, path, name string, h handler) pipeline.Route {
		return pipeline.Route{
			Method: method, Path: path, Operation: name, Metric: name, Credential: stranger,
			Status: http.StatusOK, Handle: h.handle, WriteError: WriteError,
		}
	}
	return []pipeline.Route{
		route(http.MethodGet, "/signin", "getSignIn", typed(d.getSignIn)),
		route(http.MethodPost, "/signin", "beginSession", typed(d.beginSignIn)),
		route(http.MethodGet, service.CallbackPath, "returnSession", typed(returnToClient)),
		route(http.MethodPost, "/signin/session", "createSession", typed(d.createSession)),
	}
}

func (d dialect) getSignIn(*request, none) (*apitype.SignInOptions, error) {
	return new(d.service.SignInOptions()), nil
}

func (d dialect) beginSignIn(r *request, in apitype.SignInRequest) (*apitype.SignInAttempt, error) {
	return d.service.BeginSignIn(r.Ctx, in)
}

func (d dialect) createSession(r *request, in apitype.SessionRequest) (*apitype.Session, error) {
	return d.service.CreateSession(r.Ctx, model.Actor{Address: r.Caller.Address, RequestID: r.Caller.RequestID}, in)
}

// returnToClient passes the provider's answer on, so that one registered URL serves the console and the CLI.
// The code is of no use without the verifier, which only the client that began has.
func returnToClient(r *request, _ none) (*none, error) {
	var port uint16
	var word string
	if _, err := fmt.Sscanf(r.Query("state"), service.StateFormat, &port, &word); err != nil {
		return nil, invalid("this is not the end of a sign-in; begin one in the console, or with `hearth login`")
	}
	answer := url.Values{}
	for _, name := range []string{"state", "code", "error", "error_description"} {
		answer.Set(name, r.Query(name))
	}
	location := "/console/#" + answer.Encode()
	if port != 0 {
		location = fmt.Sprintf("http://127.0.0.1:%d/?%s", port, answer.Encode())
	}
	r.HTTP.Response.Header.Set("Location", location)
	r.HTTP.Response.Header.Set("Cache-Control", "no-store")
	r.HTTP.SetStatusCode(http.StatusSeeOther)
	return nil, nil
}
