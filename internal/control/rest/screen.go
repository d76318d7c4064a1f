package rest

import (
	"net/http"

	"github.com/hearth-sandbox/hearth/apitype"
	"github.com/hearth-sandbox/hearth/internal/control/service"
)

const imagePNG = "image/png"

// picture is a body that is a PNG.
type picture struct{}

func (d dialect) screenRoutes() []route {
	return []route{
		{
			pattern: "POST /sandboxes/{id}/browser",
			name:    "openBrowser",
			summary: "Get the address at which Playwright or Puppeteer can drive a sandbox's Chromium",
			role:    service.Member,
			handler: typed(d.openBrowser),
		},
		{
			pattern: "GET /sandboxes/{id}/screen",
			name:    "getScreen",
			summary: "Take a picture of a sandbox's screen",
			role:    service.Member,
			handler: typed(d.getScreen),
		},
		{
			pattern: "POST /sandboxes/{id}/screen/actions",
			name:    "useScreen",
			summary: "Move a sandbox's mouse and press its keys",
			role:    service.Member,
			status:  http.StatusNoContent,
			handler: typed(d.useScreen),
		},
	}
}

func (d dialect) openBrowser(r *request, in apitype.BrowserRequest) (*apitype.Browser, error) {
	return r.Browser(r.Param("id"), in)
}

func (d dialect) getScreen(r *request, _ none) (*picture, error) {
	content, err := d.service.Screenshot(r.Ctx, r.Caller, r.Param("id"))
	if err != nil {
		return nil, err
	}
	r.HTTP.SetContentType(imagePNG)
	r.HTTP.Response.SetBodyRaw(content)
	return nil, nil
}

func (d dialect) useScreen(r *request, in apitype.ScreenRequest) (*none, error) {
	return nil, d.service.UseScreen(r.Ctx, r.Caller, r.Param("id"), in)
}
