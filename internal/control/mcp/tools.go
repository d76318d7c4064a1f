package mcp

import (
	"context"
	"errors"
	"fmt"
	"strings"

	sdk "github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/hearth-sandbox/hearth/apitype"
	"github.com/hearth-sandbox/hearth/internal/control/service"
)

func addTools(server *sdk.Server) {
	readOnly := &sdk.ToolAnnotations{ReadOnlyHint: true, OpenWorldHint: new(false)}
	addTool(server, "runCommand", runCommand, &sdk.Tool{
		Name: "run_command",
		Description: "Run a shell command in the Linux sandbox, and get its output and exit code. " +
			"Each call is a new shell with no input, so cd and variables do not carry over. Files and processes do. " +
			"A command that takes long runs on, and the reply says how to wait for it. " +
			"Start a server as `COMMAND > log 2>&1 &`. Long output is cut in the middle.",
	})
	addContentTool(server, "readFile", readFile, &sdk.Tool{
		Name: "read_file", Annotations: readOnly,
		Description: "Read a text file in the sandbox, up to 32 KiB at a time, or look at an image. " +
			"The reply says where to go on.",
	})
	addTool(server, "writeFile", writeFile, &sdk.Tool{
		Name: "write_file", Annotations: &sdk.ToolAnnotations{IdempotentHint: true, OpenWorldHint: new(false)},
		Description: "Create or replace a text file in the sandbox. Missing folders are created.",
	})
	addTool(server, "writeFile", editFile, &sdk.Tool{
		Name: "edit_file", Annotations: &sdk.ToolAnnotations{OpenWorldHint: new(false)},
		Description: "Replace a piece of a text file in the sandbox. The piece must occur once, unless all is set.",
	})
	addTool(server, "listFiles", listFiles, &sdk.Tool{
		Name: "list_files", Annotations: readOnly,
		Description: "List a folder in the sandbox, with each file's size in bytes. A folder's name ends with a slash.",
	})
	addTool(server, "createPreview", previewPort, &sdk.Tool{
		Name: "preview_port", Annotations: &sdk.ToolAnnotations{DestructiveHint: new(false)},
		Description: "Get a link with which the user's browser can open a web server that runs in the sandbox. " +
			"Whoever has the link can use that port for an hour.",
	})
	addTool(server, "createSnapshot", snapshot, &sdk.Tool{
		Name: "snapshot", Annotations: &sdk.ToolAnnotations{DestructiveHint: new(false), OpenWorldHint: new(false)},
		Description: "Save the sandbox's files and running processes, and get an id for rollback. " +
			"Use it before a step that may do damage.",
	})
	addTool(server, "rollBackSandbox", rollback, &sdk.Tool{
		Name: "rollback", Annotations: &sdk.ToolAnnotations{IdempotentHint: true, OpenWorldHint: new(false)},
		Description: "Put the sandbox's files and processes back to one of its snapshots. All later changes are lost.",
	})
	addTool(server, "forkSandbox", fork, &sdk.Tool{
		Name: "fork", Annotations: &sdk.ToolAnnotations{DestructiveHint: new(false), OpenWorldHint: new(false)},
		Description: "Copy the sandbox with its files and running processes, to try several things side by side. " +
			"Give a copy's id to any tool as sandbox.",
	})
	addContentTool(server, "getScreen", screenshot, &sdk.Tool{
		Name: "screenshot", Annotations: readOnly,
		Description: "Look at the screen of a sandbox that has the template desktop.",
	})
	addContentTool(server, "useScreen", useScreen, &sdk.Tool{
		Name: "use_screen",
		Description: "Use the mouse and the keyboard of a sandbox that has the template desktop, and then look at " +
			"its screen. Each action has a type: move(x, y), click(x, y, button, count), down and up(x, y, button), " +
			"drag(x, y, to_x, to_y), scroll(x, y, dx, dy) in notches, type(text), key(key) such as Enter or ctrl+l, " +
			"or wait(seconds). A right click on the background has a menu with a terminal.",
	})
}

// target is the part of its input that every tool has.
type target struct {
	Sandbox string `json:"sandbox,omitempty" jsonschema:"An existing sandbox's id. Omit it for this connection's own."`
}

func (t target) named() string { return t.Sandbox }

// call is one use of a tool, in a sandbox that is known by now.
type call struct {
	*exchange
	caller  service.Caller
	sandbox string
}

type input interface{ named() string }

// addTool adds one that replies with text.
func addTool[In input](server *sdk.Server, operation string, use func(call, In) (string, error), tool *sdk.Tool) {
	asContent := func(c call, in In) (sdk.Content, error) {
		text, err := use(c, in)
		return &sdk.TextContent{Text: text}, err
	}
	addContentTool(server, operation, asContent, tool)
}

// addContentTool has a tool's refusals audited under operation, as those of the route with that name are.
func addContentTool[In input](
	server *sdk.Server, operation string, use func(call, In) (sdk.Content, error), tool *sdk.Tool,
) {
	changes := tool.Annotations == nil || !tool.Annotations.ReadOnlyHint
	handle := func(ctx context.Context, _ *sdk.CallToolRequest, in In) (*sdk.CallToolResult, any, error) {
		x := exchangeOf(ctx)
		c := call{exchange: x, caller: x.request.Caller, sandbox: in.named()}
		isNew := false
		if c.sandbox == "" {
			var err error
			c.sandbox, isNew, err = x.session.sandbox(c.ctx)
			if err != nil {
				return nil, nil, x.refuse(service.Refusal{Operation: "createSandbox", Changes: true, Err: err})
			}
		}
		content, err := use(c, in)
		if err != nil {
			refusal := service.Refusal{Operation: operation, Target: c.sandbox, Changes: changes, Err: err}
			content = &sdk.TextContent{Text: x.refuse(refusal).Error()}
		}
		result := &sdk.CallToolResult{Content: []sdk.Content{content}, IsError: err != nil}
		if isNew {
			note := fmt.Sprintf("[This connection has a new, empty sandbox: %s]", c.sandbox)
			result.Content = append(result.Content, &sdk.TextContent{Text: note})
		}
		return result, nil, nil
	}
	sdk.AddTool(server, tool, handle)
}

// refuse audits a refusal, and returns what the model may be told.
func (x *exchange) refuse(r service.Refusal) error {
	if x.ctx.Err() != nil && errors.Is(r.Err, context.Canceled) {
		return r.Err
	}
	r.Caller = x.request.Caller
	x.service.RecordRefusal(r)
	e := x.request.Public(r.Err)
	return fmt.Errorf("%s: %s", e.Code, e.Message)
}

type previewInput struct {
	Port int `json:"port" jsonschema:"The port on which the server listens."`
	target
}

func previewPort(c call, in previewInput) (string, error) {
	preview, err := c.request.Preview(c.domain, c.sandbox, apitype.PreviewRequest{Port: in.Port})
	if err != nil {
		return "", err
	}
	return preview.URL, nil
}

func snapshot(c call, _ target) (string, error) {
	saved, err := c.service.CreateSnapshot(c.ctx, c.caller, c.sandbox, apitype.SnapshotRequest{})
	if err != nil {
		return "", err
	}
	return "Saved the snapshot " + saved.ID, nil
}

type rollbackInput struct {
	Snapshot string `json:"snapshot" jsonschema:"The id that the snapshot tool gave."`
	target
}

func rollback(c call, in rollbackInput) (string, error) {
	_, err := c.service.Rollback(c.ctx, c.caller, c.sandbox, apitype.RollbackRequest{Snapshot: in.Snapshot})
	return "Rolled back to the snapshot " + in.Snapshot, err
}

type forkInput struct {
	Count *int `json:"count,omitempty" jsonschema:"How many copies. Default: 1."`
	target
}

func fork(c call, in forkInput) (string, error) {
	copies, err := c.service.ForkAll(c.ctx, c.caller, c.sandbox, apitype.ForkRequest{Count: in.Count})
	if err != nil {
		return "", err
	}
	var text strings.Builder
	for _, sb := range copies.Sandboxes {
		fmt.Fprintf(&text, "Made the sandbox %s\n", sb.ID)
	}
	return text.String(), nil
}
