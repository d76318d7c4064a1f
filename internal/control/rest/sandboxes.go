package rest

import (
	"cmp"
	"context"
	"net/http"
	"strconv"
	"strings"

	"github.com/hearth-sandbox/hearth/apitype"
	"github.com/hearth-sandbox/hearth/internal/control/httpio"
	"github.com/hearth-sandbox/hearth/internal/control/service"
)

func (d dialect) sandboxRoutes() []route {
	return []route{
		{
			pattern: "POST /sandboxes",
			name:    "createSandbox",
			summary: "Create a sandbox. With a command and Accept: text/event-stream, " +
				"the reply is a sandbox event and then the command's",
			role:    service.Member,
			status:  http.StatusCreated,
			headers: []string{idempotencyKey},
			handler: typed(d.createSandbox),
		},
		{
			pattern: "POST /sandboxes/batch",
			name:    "createSandboxes",
			summary: "Create a number of sandboxes that are alike, all or none",
			role:    service.Member,
			status:  http.StatusCreated,
			headers: []string{idempotencyKey},
			handler: typed(d.createSandboxes),
		},
		{
			pattern: "DELETE /sandboxes",
			name:    "deleteSandboxes",
			summary: "Delete every sandbox that has the metadata",
			role:    service.Member,
			query:   []string{"metadata"},
			handler: typed(d.deleteSandboxes),
		},
		{
			pattern: "GET /sandboxes",
			name:    "listSandboxes",
			summary: "List sandboxes, newest first",
			role:    service.Viewer,
			query:   []string{"state", "template", "metadata", "cursor", "limit", "owner", "id", "total"},
			handler: typed(d.listSandboxes),
		},
		{
			pattern: "GET /sandboxes/{id}",
			name:    "getSandbox",
			summary: "Describe a sandbox",
			role:    service.Viewer,
			handler: typed(d.getSandbox),
		},
		{
			pattern: "PATCH /sandboxes/{id}",
			name:    "updateSandbox",
			summary: "Change a sandbox's timeout, idle time, metadata or ports",
			role:    service.Member,
			handler: typed(d.updateSandbox),
		},
		{
			pattern: "DELETE /sandboxes/{id}",
			name:    "deleteSandbox",
			summary: "Delete a sandbox in any state",
			role:    service.Member,
			status:  http.StatusNoContent,
			handler: typed(d.deleteSandbox),
		},
		{
			pattern: "POST /sandboxes/{id}/previews",
			name:    "createPreview",
			summary: "Make a link that opens one private port in a browser",
			role:    service.Member,
			status:  http.StatusCreated,
			handler: typed(d.createPreview),
		},
		{
			pattern: "GET /sandboxes/{id}/ports/{port}",
			name:    "dialPort",
			summary: "With Upgrade: tcp, turn this connection into one to a port in the sandbox",
			role:    service.Member,
			status:  http.StatusSwitchingProtocols,
			headers: []string{"Upgrade"},
			handler: typed(d.dialPort),
		},
	}
}

func (d dialect) createSandbox(r *request, in apitype.CreateRequest) (*apitype.Sandbox, error) {
	in.IdempotencyKey = r.Header(idempotencyKey)
	if in.Command != nil {
		return d.createAndRun(r, in)
	}
	sb, err := d.service.Create(r.Ctx, r.Caller, in, nil)
	if err != nil {
		return nil, err
	}
	r.ReportTiming(sb)
	return &sb.Sandbox, nil
}

func (d dialect) createSandboxes(r *request, in apitype.BatchRequest) (*apitype.SandboxList, error) {
	in.IdempotencyKey = r.Header(idempotencyKey)
	return d.service.CreateBatch(r.Ctx, r.Caller, in)
}

func (d dialect) deleteSandboxes(r *request, _ none) (*apitype.Deleted, error) {
	metadata, err := parseMetadata(r)
	if err != nil {
		return nil, err
	}
	return d.service.DeleteMatching(r.Ctx, r.Caller, metadata)
}

// createAndRun returns no sandbox if it has made the reply a stream.
func (d dialect) createAndRun(r *request, in apitype.CreateRequest) (*apitype.Sandbox, error) {
	command, err := service.ExecRequest(*in.Command)
	if err != nil {
		return nil, err
	}
	command.Exec.MakeCwd = true // its caller has had no chance to make it
	if in.IdempotencyKey != "" {
		return nil, invalid("a create with a command takes no Idempotency-Key, " +
			"since a retry would run the command again")
	}
	sb, err := d.service.Create(r.Ctx, r.Caller, in, nil)
	if err != nil {
		return nil, err
	}
	r.ReportTiming(sb)
	result, err := d.run(r, sb.ID, command, &sb.Sandbox)
	if err != nil {
		// The caller never learns of this sandbox, so it must not stay.
		_ = d.service.Delete(context.WithoutCancel(r.Ctx), r.Caller, sb.ID)
		return nil, err
	}
	if result == nil {
		return nil, nil
	}
	sb.Result = result
	return &sb.Sandbox, nil
}

func (d dialect) listSandboxes(r *request, _ none) (*apitype.SandboxList, error) {
	page, pageErr := parsePage(r)
	withTotal, totalErr := parseBool(r, "total")
	metadata, metadataErr := parseMetadata(r)
	if err := cmp.Or(pageErr, totalErr, metadataErr); err != nil {
		return nil, err
	}
	req := service.ListRequest{
		ID: r.Query("id"), Owner: r.Query("owner"), Template: r.Query("template"), Metadata: metadata, Page: page,
	}
	if states := r.Query("state"); states != "" {
		req.States = strings.Split(states, ",")
	}
	sandboxes, next, err := d.service.List(r.Ctx, r.Caller, req)
	if err != nil {
		return nil, err
	}
	list := &apitype.SandboxList{Sandboxes: make([]apitype.Sandbox, len(sandboxes)), Next: next}
	for i, sb := range sandboxes {
		list.Sandboxes[i] = sb.Sandbox
	}
	if !withTotal {
		return list, nil
	}
	total, err := d.service.Count(r.Ctx, r.Caller, req)
	list.Total = &total
	return list, err
}

func (d dialect) getSandbox(r *request, _ none) (*apitype.Sandbox, error) {
	sb, err := d.service.Get(r.Ctx, r.Caller, r.Param("id"))
	if err != nil {
		return nil, err
	}
	return &sb.Sandbox, nil
}

func (d dialect) updateSandbox(r *request, in apitype.UpdateRequest) (*apitype.Sandbox, error) {
	return d.service.Update(r.Ctx, r.Caller, r.Param("id"), in)
}

func (d dialect) deleteSandbox(r *request, _ none) (*none, error) {
	return nil, d.service.Delete(r.Ctx, r.Caller, r.Param("id"))
}

func (d dialect) createPreview(r *request, in apitype.PreviewRequest) (*apitype.Preview, error) {
	return r.Preview(d.domain, r.Param("id"), in)
}

func (d dialect) dialPort(r *request, _ none) (*none, error) {
	port, _ := strconv.Atoi(r.Param("port")) // the service refuses zero
	tunnel, err := d.service.Tunnel(r.Ctx, r.Caller, r.Param("id"), port)
	if err != nil {
		return nil, err
	}
	if r.Header("Upgrade") != "tcp" {
		_ = tunnel.Close()
		return nil, invalid(`this route needs the header "Upgrade: tcp"`)
	}
	httpio.Upgrade(r.HTTP, httpio.SwitchingHead("tcp"), tunnel)
	return nil, nil
}
