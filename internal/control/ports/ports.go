// Package ports passes HTTP and WebSocket requests to servers in sandboxes.
package ports

import (
	"io"
	"net/http"
	"strings"

	"github.com/hearth-sandbox/hearth/apitype"
	"github.com/hearth-sandbox/hearth/internal/control/httpio"
	"github.com/hearth-sandbox/hearth/internal/control/pipeline"
	"github.com/hearth-sandbox/hearth/internal/control/service"
	"github.com/hearth-sandbox/hearth/internal/guest/wire"
	"github.com/hearth-sandbox/hearth/internal/lib/fault"
)

type proxy struct{ service *service.Service }

// Route serves any request that names a port in a guest, whatever its method and path.
func Route(s *service.Service, writeError pipeline.ErrorWriter) pipeline.Route {
	return pipeline.Route{
		Metric:     "port",
		Credential: credential,
		Status:     http.StatusOK,
		Handle:     proxy{s}.forward,
		WriteError: forPeople(writeError),
		Proxied:    true,
	}
}

func credential(r httpio.Request) (service.Credential, error) {
	port := httpio.PortOf(r.HTTP)
	if token := r.Query(httpio.PreviewName); token != "" {
		return service.PreviewAccess{Sandbox: port.Sandbox, Port: port.Number, Token: token}, nil
	}
	uri := string(r.HTTP.RequestURI())
	// E2B's ports are public by default, and its interpreter's code is guarded by the access token instead.
	runsCode := port.IsInterpreter() && (strings.Contains(uri, "execute") || strings.Contains(uri, "claim"))
	return service.PortAccess{
		Sandbox:      port.Sandbox,
		TrafficToken: r.FirstHeader("X-Hearth-Traffic-Token", "E2B-Traffic-Access-Token"),
		AccessToken:  r.Header("X-Access-Token"),
		Previews:     previewCookies(r, port),
		NeedsToken:   runsCode || port.Number == service.BrowserPort,
	}, nil
}

func (p proxy) forward(r *pipeline.Request) error {
	if r.Query(httpio.PreviewName) != "" {
		enterPreview(r)
		return nil
	}
	port := httpio.PortOf(r.HTTP).Number
	host, err := p.service.PortHost(r.Caller, port)
	if err != nil {
		return err
	}
	tunnel, err := p.service.Tunnel(r.Ctx, r.Caller, r.Caller.Subject, port)
	if err != nil {
		return err
	}
	if err := p.writeRequest(tunnel, r.HTTP, host); err != nil {
		r.HTTP.SetConnectionClose()
		_ = tunnel.CloseWrite() // the server may have refused the body, and said why
	}
	stopWatching := httpio.Watch(r.HTTP, func() { _ = tunnel.Close() })
	done := func() {
		stopWatching()
		_ = tunnel.Close()
	}
	resp, err := readReply(tunnel, string(r.HTTP.Method()), upgradeOf(r.HTTP) != "")
	if err != nil {
		done()
		return fault.New(apitype.CodePortClosed, "the server on port %d gave no HTTP reply", port)
	}
	if resp.StatusCode != http.StatusSwitchingProtocols {
		resp.copyTo(r.HTTP, done)
		return nil
	}
	stopWatching()
	httpio.Upgrade(r.HTTP, resp.switchingHead(), bufferedTunnel{Tunnel: tunnel, buffer: resp.rest})
	return nil
}

type bufferedTunnel struct {
	*wire.Tunnel
	buffer io.Reader
}

func (b bufferedTunnel) Read(p []byte) (int, error) { return b.buffer.Read(p) }
