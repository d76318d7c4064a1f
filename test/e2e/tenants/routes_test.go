package tenants

import (
	"encoding/json"
	"fmt"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/hearth-sandbox/hearth/client"
	"github.com/hearth-sandbox/hearth/internal/control"
	"github.com/hearth-sandbox/hearth/internal/lib/ident"
	. "github.com/hearth-sandbox/hearth/test/harness"
)

// Each line is a route, the status for a viewer of the objects' tenant, the status for an admin of
// a sibling tenant, and a body. With no key every route gives 401. A sibling's reply never names the objects.
// A member of the objects' own tenant fares no better than that sibling with what has an owner.
const access = `
POST /v1/sandboxes 403 404 {"template":"{snapshot}"}
POST /v1/sandboxes/batch 403 404 {"count":2,"sandbox":{"template":"{snapshot}"}}
POST /v1/projects 403 200
GET /v1/projects/{project} 200 404
DELETE /v1/projects/{project} 403 404
DELETE /v1/sandboxes 403 400
GET /v1/sandboxes 200 200
GET /v1/sandboxes/{id} 200 404
PATCH /v1/sandboxes/{id} 403 404 {"timeout_seconds":1}
DELETE /v1/sandboxes/{id} 403 404
GET /v1/sandboxes/{id}/ports/{port} 403 404
POST /v1/sandboxes/{id}/commands 403 404 {"shell":"true"}
GET /v1/sandboxes/{id}/commands 403 404
GET /v1/sandboxes/{id}/commands/{command}/events 403 404
POST /v1/sandboxes/{id}/commands/{command}/input 403 404
POST /v1/sandboxes/{id}/commands/{command}/resize 403 404 {"cols":1,"rows":1}
POST /v1/sandboxes/{id}/commands/{command}/signal 403 404 {"signal":"9"}
PUT /v1/sandboxes/{id}/files?path=a 403 404
GET /v1/sandboxes/{id}/files?path=a 403 404
DELETE /v1/sandboxes/{id}/files?path=a 403 404
GET /v1/sandboxes/{id}/files/list?path=a 403 404
PUT /v1/sandboxes/{id}/files/archive?path=a 403 404
GET /v1/sandboxes/{id}/files/archive?path=a 403 404
GET /v1/sandboxes/{id}/files/changes?path=a&since=b 403 404
GET /v1/sandboxes/{id}/files/stat?path=a 403 404
POST /v1/sandboxes/{id}/files/mkdir?path=a 403 404
POST /v1/sandboxes/{id}/files/move?path=a&to=b 403 404
POST /v1/sandboxes/{id}/previews 403 404 {"port":80}
POST /v1/sandboxes/{id}/browser 403 404
GET /v1/sandboxes/{id}/screen 403 404
POST /v1/sandboxes/{id}/screen/actions 403 404 {"actions":[{"type":"click"}]}
GET /v1/sandboxes/{id}/history 200 404
GET /v1/sandboxes/{id}/metrics 200 404
PUT /v1/sandboxes/{id}/network 403 404
GET /v1/sandboxes/{id}/network/log 200 404
POST /v1/sandboxes/{id}/network/allow 403 404 {"host":"example.com"}
GET /v1/egress/refusals?sandbox={id} 200 404
POST /v1/sandboxes/{id}/pause 403 404
POST /v1/sandboxes/{id}/suspend 403 404
POST /v1/sandboxes/{id}/resume 403 404
POST /v1/sandboxes/{id}/rollback 403 404 {"snapshot":"{snapshot}"}
POST /v1/sandboxes/{id}/fork 403 404
POST /v1/sandboxes/{id}/snapshots 403 404
GET /v1/snapshots 200 200
DELETE /v1/snapshots?sandbox={id} 403 200
PATCH /v1/snapshots/{snapshot} 403 404 {"expires_seconds":1}
PATCH /v1/sandboxes/{id}/network 403 404
PATCH /v1/retention 403 200
DELETE /v1/session 204 204
GET /v1/usage/export?tenant={tenant:*} 200 404
GET /v1/snapshots/{snapshot} 200 404
DELETE /v1/snapshots/{snapshot} 403 404
GET /v1/secrets 200 200
PUT /v1/secrets/{name} 403 400
DELETE /v1/secrets/{name} 403 404
POST /v1/master-key/reseal 403 403
GET /v1/workload-identity 200 200
POST /v1/workload-identity/rotate 403 403
POST /v1/uploads 403 201
POST /v1/templates 403 404 {"name":"x","from":"{build}"}
GET /v1/templates 200 200
GET /v1/templates/{template} 200 404
PUT /v1/templates/{template} 403 404 {"target":"{build}"}
DELETE /v1/templates/{template} 403 404
POST /v1/images 403 400
GET /v1/images 200 200
DELETE /v1/images?image=absent 403 404
PUT /v1/registries/{host} 403 400
GET /v1/registries 200 200
DELETE /v1/registries/{host} 403 404
GET /v1/builds 200 200
POST /v1/builds/{build}/cancel 403 404
GET /v1/builds/{build} 200 404
GET /v1/builds/{build}/events 200 404
POST /v1/volumes 403 400
GET /v1/volumes 200 200
GET /v1/volumes/{volume} 200 404
DELETE /v1/volumes/{volume} 403 404
PUT /v1/volumes/{volume}/files?path=a 403 404
GET /v1/volumes/{volume}/files?path=a 403 404
DELETE /v1/volumes/{volume}/files?path=a 403 404
GET /v1/volumes/{volume}/files/list?path=a 403 404
GET /v1/tenants 200 200
GET /v1/tenants/{tenant:*} 200 404
PUT /v1/tenants/{tenant:*} 403 404
DELETE /v1/tenants/{tenant:*} 403 404
POST /v1/keys 403 404 {"tenant":"{tenant:*}","role":"admin"}
GET /v1/keys 403 200
DELETE /v1/keys/{key} 403 404
GET /v1/audit?tenant={tenant:*} 200 404
GET /v1/audit/export?tenant={tenant:*} 200 404
GET /v1/usage?tenant={tenant:*} 200 404
GET /v1/events 400 400
POST /v1/webhooks 403 400
GET /v1/webhooks 403 200
DELETE /v1/webhooks/{webhook} 403 404
GET /v1/webhooks/{webhook}/deliveries 403 404
POST /v1/webhooks/{webhook}/deliveries/{delivery}/retry 403 404
GET /v1/version 200 200
GET /v1/whoami 200 200
GET /v1/overview 200 200
GET /v1/pools 200 200
GET /v1/pools/{template} 200 404
PUT /v1/pools 403 403
PUT /v1/pools/{template} 403 403
GET /v1/hosts 403 403
POST /v1/hosts/tokens 403 403
DELETE /v1/hosts/{host} 403 403
POST /v1/hosts/{host}/drain 403 403
DELETE /v1/hosts/{host}/drain 403 403
POST /v1/hosts/{host}/close 403 403
GET /v1/hosts/{host}/same-token 403 403
DELETE /v1/hosts/{host}/same-token 403 403
GET /v1/kits 403 403
POST /v1/kits/{kit}/register 403 403
POST /v1/kits/{kit}/retire 403 403
POST /v1/bench/floor 403 403
POST /sandboxes 403 404 {"templateID":"{template}"}
POST /v2/sandboxes 403 404 {"volumeMounts":[{"name":"{volume}","path":"/v"}]}
GET /v2/sandboxes 200 200
POST /sandboxes/{id}/connect 403 404
POST /v2/sandboxes/{id}/connect 403 404
GET /sandboxes/{id} 200 404
DELETE /sandboxes/{id} 403 404
POST /sandboxes/{id}/timeout 403 404
POST /sandboxes/{id}/pause 403 404
PUT /sandboxes/{id}/network 403 404
PUT /sandboxes/{id}/paused-retention 403 404
GET /sandboxes/{id}/metrics 200 404
GET /sandboxes/{id}/logs 200 404
POST /sandboxes/{id}/fork 403 404
POST /sandboxes/{id}/snapshots 403 404
GET /snapshots 200 200
POST /secrets 403 400
GET /secrets 200 200
GET /secrets/{name} 200 404
POST /secrets/{name} 403 404
DELETE /secrets/{name} 403 404
POST /v3/templates 403 400
GET /templates/{template}/files/{hash} 403 201
PUT /uploads/{token} 401 401
POST /v2/templates/{template}/builds/{build} 403 404
GET /templates/{template}/builds/{build}/status 200 404
GET /templates 200 200
GET /v2/templates 200 200
GET /v2/templates/{template} 200 404
GET /templates/aliases/{template} 200 404
GET /templates/{template}/tags 200 404
GET /templates/{template}/builds 200 404
POST /templates/tags 403 404 {"target":"{build}","tags":["x"]}
DELETE /templates/tags 403 404 {"name":"{template}","tags":["default"]}
DELETE /templates/{template} 403 404
POST /volumes 403 400
GET /volumes 200 200
GET /volumes/{volume} 403 404
DELETE /volumes/{volume} 403 404
GET /volumecontent/{volume}/file 401 401
PUT /volumecontent/{volume}/file 401 401
GET /volumecontent/{volume}/dir 401 401
POST /volumecontent/{volume}/dir 401 401
GET /volumecontent/{volume}/path 401 401
PATCH /volumecontent/{volume}/path 401 401
DELETE /volumecontent/{volume}/path 401 401
POST /process.Process/Start 401 401
POST /process.Process/Connect 401 401
POST /process.Process/List 401 401
POST /process.Process/SendInput 401 401
POST /process.Process/StreamInput 401 401
POST /process.Process/CloseStdin 401 401
POST /process.Process/SendSignal 401 401
POST /process.Process/Update 401 401
POST /filesystem.Filesystem/Stat 401 401
POST /filesystem.Filesystem/MakeDir 401 401
POST /filesystem.Filesystem/Move 401 401
POST /filesystem.Filesystem/Remove 401 401
POST /filesystem.Filesystem/ListDir 401 401
POST /filesystem.Filesystem/CreateWatcher 401 401
POST /filesystem.Filesystem/GetWatcherEvents 401 401
POST /filesystem.Filesystem/RemoveWatcher 401 401
POST /filesystem.Filesystem/WatchDir 401 401
POST /mcp 403 415
DELETE /mcp 403 400
GET /health 401 401
GET /files 401 401
POST /files 401 401`

var (
	anyToken = regexp.MustCompile(`\.[0-9a-f]{40}`)
	hasOwner = regexp.MustCompile(`\{(id|snapshot|volume|project)\}`)
)

// This needs real objects, since a host checks a caller's scope for itself.
func TestEveryRouteChecksItsCaller(t *testing.T) {
	top := ident.New()
	owner := Shared.As(t, top+"/a", "admin")
	viewer := Shared.As(t, top+"/a", "viewer")
	sibling := Shared.As(t, top+"/ab", "admin")
	colleague := Shared.As(t, top+"/a", "member")

	b := owner.NewBox(t, client.CreateRequest{})
	snapshot := Must(owner.CreateSnapshot(ctx, b.ID, client.SnapshotRequest{}))(t)
	defer owner.DeleteSnapshot(ctx, snapshot.ID) //nolint:errcheck // only tidying
	template := ident.New() + "-template"
	hook := client.WebhookRequest{URL: "http://" + CDNIP, Events: []string{"sandbox.lose"}}
	project := Must(owner.CreateProject(ctx, client.ComposeRequest{
		Files: []string{"c.yaml"}, Texts: map[string]string{"c.yaml": "services: {a: {image: base}}", ".env": ""},
	}))(t).Project
	defer owner.DeleteProject(ctx, project.ID) //nolint:errcheck // only tidying
	objects := map[string]string{
		"{project}":  project.ID,
		"{webhook}":  Must(owner.CreateWebhook(ctx, hook))(t).ID,
		"{id}":       b.ID,
		"{snapshot}": snapshot.ID,
		"{name}":     Must(owner.PutSecret(ctx, ident.New(), client.SecretRequest{Value: "v"}))(t).Name,
		"{template}": template,
		"{build}":    owner.MustBuild(t, client.BuildRequest{Name: template, From: "base"}).ID,
		"{volume}":   Must(owner.CreateVolume(ctx, client.VolumeRequest{Name: "v"}))(t).ID,
		"{key}":      Must(owner.Keys(ctx))(t).Keys[0].ID,
	}
	pairs := []string{
		"{tenant:*}", top + "/a", "{host}", b.Host, "{port}", "80", "{command}", "1", "{hash}", "h", "{token}", "t",
		"{delivery}", "1",
	}
	for placeholder, name := range objects {
		pairs = append(pairs, placeholder, name)
	}
	fill := strings.NewReplacer(pairs...).Replace

	// The sibling also shows the token of a sandbox of its own.
	var theirs struct{ SandboxID, EnvdAccessToken string }
	_, _, created := sibling.Raw(t, "POST", "/sandboxes", "")
	require.NoError(t, json.Unmarshal([]byte(created), &theirs))
	defer Shared.Delete(ctx, theirs.SandboxID) //nolint:errcheck // only tidying

	var tried []string
	for line := range strings.Lines(strings.TrimSpace(access)) {
		fields := append(strings.Fields(line), "")
		method, target, forViewer, forSibling, requestBody := fields[0], fields[1], fields[2], fields[3], fields[4]
		path, _, _ := strings.Cut(target, "?")
		tried = append(tried, method+" "+path)
		try := func(key, token string) (string, string) {
			headers := []string{
				"Authorization", "Bearer " + key, "X-API-Key", key, "E2b-Sandbox-Id", b.ID, "X-Access-Token", token,
			}
			if path == "/v1/events" { // this ends the endless stream before it starts, and after the key's check
				headers = append(headers, "Last-Event-ID", "x")
			}
			status, _, body := Shared.Raw(t, method, fill(target), fill(requestBody), headers...)
			return fmt.Sprint(status), body
		}
		status, _ := try("", "")
		assert.Equal(t, "401", status, line)
		status, body := try(viewer.APIKey, "")
		assert.Equal(t, forViewer, status, line+body)
		assert.NotRegexp(t, anyToken, body, "a viewer gets no token: "+line)
		status, body = try(sibling.APIKey, theirs.EnvdAccessToken)
		assert.Equal(t, forSibling, status, line+body)
		if status < "300" {
			for _, name := range objects {
				assert.NotContains(t, body, name, line)
			}
		}
		status, body = try(colleague.APIKey, "")
		if forSibling == "404" && hasOwner.MatchString(line) {
			assert.Contains(t, []string{"403", "404"}, status, "for a member: "+line)
		}
		for _, owned := range []string{"{id}", "{snapshot}", "{volume}", "{project}"} {
			isOwnRefusal := strings.Contains(path, "/audit") // which quotes what it asked for
			assert.True(t, status >= "300" || isOwnRefusal || !strings.Contains(body, objects[owned]), line)
		}
	}
	var served []string
	for _, route := range control.Routes(control.Config{}) {
		served = append(served, route.Method+" "+route.Path)
	}
	assert.ElementsMatch(t, served, tried, "every route must be in the table")
	assert.Equal(t, "untouched", b.Sh("echo untouched"))
	for _, made := range Must(colleague.List(ctx, client.ListOptions{}))(t).Sandboxes {
		require.NoError(t, colleague.Delete(ctx, made.ID))
	}
}
