package mcp

import (
	"time"

	sdk "github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/hearth-sandbox/hearth/apitype"
	"github.com/hearth-sandbox/hearth/internal/lib/loop"
)

// redrawTime is what a program gets to show the effect of an action.
const redrawTime = 300 * time.Millisecond

func screenshot(c call, _ target) (sdk.Content, error) {
	picture, err := c.service.Screenshot(c.ctx, c.caller, c.sandbox)
	return &sdk.ImageContent{MIMEType: "image/png", Data: picture}, err
}

type screenInput struct {
	Actions []apitype.ScreenAction `json:"actions" jsonschema:"They are done in order."`
	target
}

func useScreen(c call, in screenInput) (sdk.Content, error) {
	err := c.service.UseScreen(c.ctx, c.caller, c.sandbox, apitype.ScreenRequest{Actions: in.Actions})
	if err != nil {
		return nil, err
	}
	loop.Sleep(c.ctx, redrawTime)
	return screenshot(c, in.target)
}
