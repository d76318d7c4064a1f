package ports

import (
	"bytes"
	"net/http"
	"strings"

	"github.com/hearth-sandbox/hearth/apitype"
	"github.com/hearth-sandbox/hearth/internal/control/httpio"
	"github.com/hearth-sandbox/hearth/internal/control/pipeline"
	"github.com/hearth-sandbox/hearth/internal/control/service"
	"github.com/hearth-sandbox/hearth/internal/lib/fault"
)

// BrowserRoute leads to a sandbox's Chromium. Its link needs neither a header nor a host name of its own.
func BrowserRoute(s *service.Service, writeError pipeline.ErrorWriter) pipeline.Route {
	return pipeline.Route{
		Method:     http.MethodGet,
		Path:       "/browser/{id}",
		Metric:     "browser",
		Credential: browserCredential,
		Status:     http.StatusOK,
		Handle:     proxy{s}.connectBrowser,
		WriteError: writeError,
		Proxied:    true,
	}
}

func browserCredential(r httpio.Request) (service.Credential, error) {
	return service.PreviewAccess{Sandbox: r.Param("id"), Port: service.BrowserPort, Token: r.Query("token")}, nil
}

// connectBrowser passes on only a WebSocket, since any other reply would be a guest's page on the API's own origin.
func (p proxy) connectBrowser(r *pipeline.Request) error {
	if !strings.EqualFold(r.Header("Upgrade"), "websocket") {
		return fault.New(apitype.CodeInvalid, "this link is a WebSocket, for a client such as Playwright")
	}
	path, err := p.service.BrowserPath(r.Ctx, r.Caller, r.Caller.Subject)
	if err != nil {
		return err
	}
	tunnel, err := p.service.Tunnel(r.Ctx, r.Caller, r.Caller.Subject, service.BrowserPort)
	if err != nil {
		return err
	}
	// Chromium refuses any other Host, and an Origin.
	head := bytes.NewBufferString("GET " + path + " HTTP/1.1\r\nHost: localhost\r\n")
	head.WriteString("Connection: Upgrade\r\nUpgrade: websocket\r\n")
	for _, name := range []string{"Sec-WebSocket-Key", "Sec-WebSocket-Version"} {
		field{name, r.Header(name)}.writeTo(head)
	}
	head.WriteString("\r\n")
	_, _ = head.WriteTo(tunnel) // a failure shows as a missing reply
	resp, err := readReply(tunnel, http.MethodGet, true)
	if err != nil || resp.StatusCode != http.StatusSwitchingProtocols {
		_ = tunnel.Close()
		return fault.New(apitype.CodePortClosed, "the sandbox's browser did not accept the WebSocket")
	}
	resp.fields = []field{
		{"Connection", "Upgrade"}, {"Upgrade", "websocket"},
		{"Sec-WebSocket-Accept", resp.Header.Get("Sec-WebSocket-Accept")},
	}
	httpio.Upgrade(r.HTTP, resp.switchingHead(), bufferedTunnel{Tunnel: tunnel, buffer: resp.rest})
	return nil
}
