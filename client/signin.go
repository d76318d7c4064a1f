package client

import (
	"context"

	"github.com/hearth-sandbox/hearth/apitype"
)

// SignInOptions says how people can sign in. Like BeginSignIn and CreateSession, it needs no key.
func (c *Client) SignInOptions(ctx context.Context) (*apitype.SignInOptions, error) {
	return call[apitype.SignInOptions](ctx, c, request{method: "GET", path: "/signin"})
}

// BeginSignIn says where to send a person's browser.
func (c *Client) BeginSignIn(ctx context.Context, req apitype.SignInRequest) (*apitype.SignInAttempt, error) {
	return call[apitype.SignInAttempt](ctx, c, request{method: "POST", path: "/signin", json: req})
}

// CreateSession trades the code that the browser has brought back for a key.
func (c *Client) CreateSession(ctx context.Context, req apitype.SessionRequest) (*apitype.Session, error) {
	return call[apitype.Session](ctx, c, request{method: "POST", path: "/signin/session", json: req})
}

// EndSession revokes the client's key if a person got it by signing in.
func (c *Client) EndSession(ctx context.Context) error {
	return c.send(ctx, request{method: "DELETE", path: path("session")})
}
