package client

import (
	"context"
	"io"

	"github.com/hearth-sandbox/hearth/apitype"
)

//nolint:revive // apitype documents each of them
type (
	Browser        = apitype.Browser
	BrowserRequest = apitype.BrowserRequest
	ScreenAction   = apitype.ScreenAction
)

// OpenBrowser returns the address of a sandbox's Chromium, which it starts again if it has been closed.
func (c *Client) OpenBrowser(ctx context.Context, id string, req BrowserRequest) (*Browser, error) {
	return call[Browser](ctx, c, request{method: "POST", path: path("sandboxes", id, "browser"), json: req})
}

// Screenshot returns a PNG of a sandbox's screen.
func (c *Client) Screenshot(ctx context.Context, id string) ([]byte, error) {
	picture, err := c.stream(ctx, request{method: "GET", path: path("sandboxes", id, "screen")})
	if err != nil {
		return nil, err
	}
	defer picture.Close()
	return io.ReadAll(picture)
}

// UseScreen moves a sandbox's mouse and presses its keys.
func (c *Client) UseScreen(ctx context.Context, id string, actions ...ScreenAction) error {
	req := apitype.ScreenRequest{Actions: actions}
	return c.send(ctx, request{method: "POST", path: path("sandboxes", id, "screen", "actions"), json: req})
}
