package client

import (
	"context"

	"github.com/hearth-sandbox/hearth/apitype"
)

//nolint:revive // apitype documents each of them
type (
	ComposeInput   = apitype.ComposeInput
	ComposeNeed    = apitype.ComposeNeed
	ComposeReply   = apitype.ComposeReply
	ComposeRequest = apitype.ComposeRequest
	Project        = apitype.Project
)

// CreateProject starts the services of a Compose file, or says what to send or to wait for before the next call.
func (c *Client) CreateProject(ctx context.Context, req ComposeRequest) (*ComposeReply, error) {
	r := createRequest(req, "", "projects")
	return undoable(ctx, c, r, call[ComposeReply], func(ctx context.Context, reply *ComposeReply) error {
		if reply.Project == nil {
			return nil
		}
		return c.DeleteProject(ctx, reply.Project.ID)
	})
}

// Project describes the services of a Compose project.
func (c *Client) Project(ctx context.Context, id string) (*Project, error) {
	return call[Project](ctx, c, request{method: "GET", path: path("projects", id)})
}

// DeleteProject ends every service of a Compose project.
func (c *Client) DeleteProject(ctx context.Context, id string) error {
	return c.send(ctx, request{method: "DELETE", path: path("projects", id)})
}
