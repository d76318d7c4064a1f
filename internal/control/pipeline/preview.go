package pipeline

import (
	"fmt"
	"net/url"
	"strings"

	"github.com/hearth-sandbox/hearth/apitype"
	"github.com/hearth-sandbox/hearth/internal/control/httpio"
	"github.com/hearth-sandbox/hearth/internal/lib/fault"
)

// Preview makes a link to a sandbox's port under domain, with the scheme that this request has used.
func (r *Request) Preview(domain, id string, req apitype.PreviewRequest) (*apitype.Preview, error) {
	if !(httpio.Port{Sandbox: id, Number: req.Port}).InGuest() {
		return nil, fault.New(apitype.CodeInvalid, "port %d stands for E2B's agent, and cannot be previewed", req.Port)
	}
	token, err := r.pipeline.cfg.Service.CreatePreview(r.Ctx, r.Caller, id, req)
	if err != nil {
		return nil, err
	}
	link := fmt.Sprintf("%s://%d-%s.%s/?%s=%s", r.Scheme(), req.Port, id, domain, httpio.PreviewName, token.Text)
	return &apitype.Preview{URL: link, ExpiresAt: token.ExpiresAt}, nil
}

// Browser makes a link to a sandbox's Chromium, at the address that this request has used.
func (r *Request) Browser(id string, req apitype.BrowserRequest) (*apitype.Browser, error) {
	token, err := r.pipeline.cfg.Service.OpenBrowser(r.Ctx, r.Caller, id, req)
	if err != nil {
		return nil, err
	}
	link := url.URL{
		Scheme:   strings.Replace(r.Scheme(), "http", "ws", 1),
		Host:     string(r.HTTP.Host()),
		Path:     "/browser/" + id,
		RawQuery: "token=" + token.Text,
	}
	return &apitype.Browser{CDPURL: link.String(), ExpiresAt: token.ExpiresAt}, nil
}
