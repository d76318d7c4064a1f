//go:build clients

package clients

import (
	"context"
	"fmt"
	"net/http"
	"net/url"
	"regexp"
	"strings"
	"testing"

	"github.com/modelcontextprotocol/go-sdk/mcp"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/hearth-sandbox/hearth/client"
	. "github.com/hearth-sandbox/hearth/test/harness"
)

type arguments = map[string]any

type mcpClient struct {
	*mcp.ClientSession
	t *testing.T
}

func connectMCP(t *testing.T, transport mcp.Transport) mcpClient {
	session := Must(mcp.NewClient(&mcp.Implementation{Name: "test"}, nil).Connect(ctx, transport, nil))(t)
	t.Cleanup(func() { _ = session.Close() })
	return mcpClient{session, t}
}

type withKey string

func (key withKey) RoundTrip(r *http.Request) (*http.Response, error) {
	r.Header.Set("Authorization", "Bearer "+string(key))
	return http.DefaultTransport.RoundTrip(r)
}

func overHTTP(key, query string) mcp.Transport {
	return &mcp.StreamableClientTransport{
		Endpoint: Shared.URL + "/mcp" + query, HTTPClient: &http.Client{Transport: withKey(key)},
	}
}

// use returns a tool's text, which starts with "error " if the tool has failed.
func (c mcpClient) use(tool string, in arguments) string {
	result, err := c.CallTool(ctx, &mcp.CallToolParams{Name: tool, Arguments: in})
	if !assert.NoError(c.t, err) {
		return ""
	}
	text := ""
	if result.IsError {
		text = "error "
	}
	for _, content := range result.Content {
		text += content.(*mcp.TextContent).Text
	}
	return text
}

func (c mcpClient) run(command string) string {
	return c.use("run_command", arguments{"command": command})
}

var anID = regexp.MustCompile(`[a-z2-7]{20}`)

func (c mcpClient) ownSandbox() string { return anID.FindString(c.run("cat /etc/hostname")) }

func TestClientsMCPOverHTTP(t *testing.T) { checkMCP(t, connectMCP(t, overHTTP(Shared.APIKey, ""))) }

func TestClientsMCPOverStdio(t *testing.T) {
	server := Shared.CLI("mcp", "--env", "A=flag")
	c := connectMCP(t, &mcp.CommandTransport{Command: server, TerminateDuration: Patience})
	assert.Contains(t, c.run("echo $A"), "flag\n[exit code 0]")
	assert.Contains(t, c.use("write_file", arguments{"path": "f", "content": strings.Repeat("x", 2<<20)}), "error ")
	checkMCP(t, c)
}

func checkMCP(t *testing.T, c mcpClient) {
	var names []string
	for _, tool := range Must(c.ListTools(ctx, nil))(t).Tools {
		names = append(names, tool.Name)
	}
	assert.Equal(t, "edit_file fork list_files preview_port read_file rollback run_command screenshot snapshot "+
		"use_screen write_file", strings.Join(names, " "))
	ids := make([]string, 4)
	Concurrently(len(ids), func(i int) { ids[i] = c.ownSandbox() })
	own := Shared.Own(t, Must(Shared.Get(ctx, ids[0]))(t))
	assert.Equal(t, []string{own.ID, own.ID, own.ID, own.ID}, ids)

	assert.Equal(t, "out\n[standard error]\nerr\n[exit code 3]", c.run("echo out; printf err >&2; exit 3"))
	assert.Equal(t, "[killed at its timeout of 1 s]",
		c.use("run_command", arguments{"command": "sleep 99", "timeout_seconds": 1}))
	long := c.run("seq 100000")
	assert.Regexp(t, `(?s)^1\n2\n.*\[572511 bytes were cut here.*\n100000\n\[exit code 0]$`, long)
	assert.Less(t, len(long), 17<<10)

	assert.Regexp(t, `^x€+\n\[43620 bytes were cut here[^\n]*\n€+x\n\[exit code 0]$`,
		c.run("printf x; printf '€%.0s' {1..20000}; printf x"), "no character is cut in two")
	assert.Equal(t, own.ID+"\n[exit code 0]", c.use("run_command", arguments{
		"command": "cat /etc/hostname", "cwd": nil, "timeout_seconds": nil, "command_id": nil, "sandbox": nil,
	}))
	assert.Regexp(t, `^error .*missing.*"path"`, c.use("read_file", arguments{"path": nil}))

	text := "x" + strings.Repeat("é", 20_000)
	assert.Equal(t, "Wrote 40001 bytes to /home/user/d/f",
		c.use("write_file", arguments{"path": "d/f", "content": text}))
	assert.Equal(t, text[:32767]+"\n[cut: the file has 40001 bytes; read on with offset 32767]",
		c.use("read_file", arguments{"path": "d/f"}))
	assert.Equal(t, text[32767:], c.use("read_file", arguments{"path": "d/f", "offset": 32767}))
	assert.Equal(t, "/home/user/d/f\t40001\n", c.use("list_files", arguments{"path": "d"}))
	assert.Regexp(t, `\[cut: \d+ more entries]$`,
		c.use("list_files", arguments{"path": "/usr/lib/python3.11", "depth": 3}))
	assert.Regexp(t, "^error .*is not text", c.use("read_file", arguments{"path": "/bin/bash"}))
	assert.Regexp(t, "^error file_not_found", c.use("read_file", arguments{"path": "absent"}))

	saved := anID.FindString(c.use("snapshot", nil))
	t.Cleanup(func() { _ = Shared.DeleteSnapshot(ctx, saved) })
	c.run("rm -r d")
	assert.Contains(t, c.use("rollback", arguments{"snapshot": saved}), "Rolled back")
	assert.Equal(t, "f\n[exit code 0]", c.run("ls d"))

	own.Background(MirrorServer)
	link := Must(url.Parse(c.use("preview_port", arguments{"port": 8000})))(t)
	cookie := "hearth_preview=" + link.Query().Get("hearth_preview")
	assert.Contains(t, link.Host, "8000-"+own.ID)
	Eventually(t, "the preview's token opens the port", func() bool {
		headers := []string{"X-Hearth-Sandbox", own.ID, "X-Hearth-Port", "8000", "Cookie", cookie}
		status, _, _ := Shared.Raw(t, "GET", "/", "", headers...)
		return status == http.StatusAccepted
	})

	cancellable, cancel := context.WithCancel(ctx)
	go c.CallTool(cancellable, &mcp.CallToolParams{ //nolint:errcheck // it is cancelled
		Name: "run_command", Arguments: arguments{"command": "exec sleep 601", "timeout_seconds": 600},
	})
	sleeps := func() bool { return own.Sh("pgrep -xf 'sleep 601' || true") != "" }
	Eventually(t, "the command starts", sleeps)
	cancel()
	Eventually(t, "the cancelled command is killed", func() bool { return !sleeps() })

	other := NewBox(t)
	assert.Contains(t, c.use("run_command", arguments{"command": "cat /etc/hostname", "sandbox": other.ID}), other.ID)
	require.NoError(t, Shared.Delete(ctx, own.ID))
	successor := c.run("true")
	assert.Contains(t, successor, "has a new, empty sandbox")
	assert.Equal(t, anID.FindString(successor), c.ownSandbox())

	require.NoError(t, c.Close())
	Refused(t, "sandbox_not_found", ErrorOf(Shared.Get(ctx, anID.FindString(successor))))
	assert.Equal(t, "running", other.CurrentState())
}

func TestClientsMCPObeysKeysAndLimits(t *testing.T) {
	limits := client.Limits{Sandboxes: new(int64(1)), LifetimeSeconds: new(int64(1000))}
	Must(Shared.PutTenant(ctx, "agents", client.TenantRequest{Limits: limits}))(t)
	key := Must(Shared.CreateKey(ctx, client.KeyRequest{Tenant: new("agents"), Role: "user"}))(t)
	first, late := connectMCP(t, overHTTP(key.Key, "")), connectMCP(t, overHTTP(key.Key, ""))
	own := Must(Shared.Get(ctx, first.ownSandbox()))(t)
	assert.Equal(t, "agents", own.Tenant)
	assert.Greater(t, own.ExpiresAt.Sub(own.CreatedAt).Seconds(), 899.0)
	assert.Regexp(t, "^error limit_exceeded", late.run("true"))
	assert.Regexp(t, "^error sandbox_not_found",
		first.use("run_command", arguments{"command": "true", "sandbox": NewBox(t).ID}))
	assert.Regexp(t, "^error template_not_found", connectMCP(t, overHTTP(key.Key, "?template=absent")).run("true"))

	var audited []string
	for _, e := range Must(Shared.Audit(ctx, client.AuditOptions{Actor: key.ID}))(t).Entries {
		audited = append(audited, fmt.Sprint(e.Action, " ", e.Outcome))
	}
	assert.Subset(t, audited,
		[]string{"sandbox.create ok", "command.run ok", "sandbox.create denied", "command.run denied"})

	status, _, _ := Shared.Raw(t, "POST", "/mcp", `[{"jsonrpc": "2.0", "id": 1, "method": "ping"}]`)
	assert.Equal(t, http.StatusBadRequest, status)
	_, stderr, code := Capture(t, Shared.CLI("mcp", "--api-key", "hearth_wrong"))
	assert.Equal(t, 1, code)
	assert.Contains(t, stderr, "key")
}
