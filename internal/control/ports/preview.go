package ports

import (
	"net/http"
	"net/url"
	"slices"
	"strings"

	"github.com/valyala/fasthttp"

	"github.com/hearth-sandbox/hearth/apitype"
	"github.com/hearth-sandbox/hearth/internal/control/httpio"
	"github.com/hearth-sandbox/hearth/internal/control/pipeline"
	"github.com/hearth-sandbox/hearth/internal/control/service"
	"github.com/hearth-sandbox/hearth/internal/lib/fault"
)

// maxPreviewCookies bounds the signatures that one request has checked. Another sandbox's page may have added cookies.
const maxPreviewCookies = 4

func isPreviewPair(pair string) bool {
	name, _, _ := strings.Cut(pair, "=")
	return strings.TrimSpace(name) == httpio.PreviewName
}

// previewCookies returns none for a request that another site's page has made, such as another sandbox's.
func previewCookies(r httpio.Request, port httpio.Port) (found []service.PreviewAccess) {
	if !isOwnOrNavigation(r) {
		return nil
	}
	for _, f := range requestFields(&r.HTTP.Request.Header) {
		if !f.is("Cookie") {
			continue
		}
		_, tokens := splitCookies(f.value)
		for _, token := range tokens {
			found = append(found, service.PreviewAccess{Sandbox: port.Sandbox, Port: port.Number, Token: token})
		}
	}
	return found[:min(len(found), maxPreviewCookies)]
}

func isOwnOrNavigation(r httpio.Request) bool {
	if origin := r.Header("Origin"); origin != "" {
		parsed, err := url.Parse(origin)
		return err == nil && parsed.Host == string(r.HTTP.Host())
	}
	site := r.Header("Sec-Fetch-Site")
	return site == "" || site == "same-origin" || r.Header("Sec-Fetch-Dest") == "document"
}

// enterPreview moves a link's token into a cookie, so that no page of the guest's can read it.
func enterPreview(r *pipeline.Request) {
	expiresAt, _ := r.Ctx.Deadline()
	cookie := http.Cookie{
		Name: httpio.PreviewName, Value: r.Query(httpio.PreviewName), Path: "/", Expires: expiresAt,
		HttpOnly: true, Secure: r.Scheme() == "https", SameSite: http.SameSiteLaxMode,
	}
	header := &r.HTTP.Response.Header
	header.Set("Set-Cookie", cookie.String())
	header.Set("Location", withoutToken(originalTarget(r.HTTP)))
	header.Set("Cache-Control", "no-store")
	r.HTTP.SetStatusCode(http.StatusSeeOther)
	httpio.Discard(r.HTTP)
}

// withoutToken is where a link leads.
func withoutToken(target string) string {
	location, query, _ := strings.Cut(target, "?")
	if strings.HasPrefix(location, "//") || strings.HasPrefix(location, `/\`) {
		location = "/." + location // or a browser would read the path as another site
	}
	if own := slices.DeleteFunc(strings.Split(query, "&"), isPreviewPair); len(own) > 0 {
		location += "?" + strings.Join(own, "&")
	}
	return location
}

// splitCookies takes previews' tokens out of a Cookie header, and leaves every byte of the guest's own cookies.
func splitCookies(header string) (own string, tokens []string) {
	var kept []string
	for pair := range strings.SplitSeq(header, ";") {
		if isPreviewPair(pair) {
			_, token, _ := strings.Cut(pair, "=")
			tokens = append(tokens, strings.TrimSpace(token))
		} else {
			kept = append(kept, pair)
		}
	}
	return strings.TrimLeft(strings.Join(kept, ";"), " "), tokens
}

// forPeople gives a browser's window an error as a sentence, with the same status.
func forPeople(writeError pipeline.ErrorWriter) pipeline.ErrorWriter {
	return func(ctx *fasthttp.RequestCtx, e *fault.Error) {
		writeError(ctx, e)
		if !strings.HasPrefix(httpio.Request{HTTP: ctx}.Header("Accept"), "text/html") {
			return
		}
		text := "This page cannot be opened: " + e.Message + ".\n"
		if e.Code == apitype.CodeForbidden {
			text += "Ask the sandbox's owner for a new link.\n"
		}
		ctx.Response.Header.Set("X-Content-Type-Options", "nosniff")
		ctx.SetContentType("text/plain; charset=utf-8")
		ctx.SetBodyString(text)
	}
}
