package ports

import (
	"bytes"
	"cmp"
	"io"
	"net/http"
	"net/http/httputil"
	"regexp"
	"slices"
	"strings"

	"github.com/valyala/fasthttp"

	"github.com/hearth-sandbox/hearth/internal/control/httpio"
	"github.com/hearth-sandbox/hearth/internal/lib/apikey"
	"github.com/hearth-sandbox/hearth/internal/lib/bulk"
)

// chunked is fasthttp's length of a body that comes in chunks.
const chunked = -1

// hopByHop are the headers that are about one connection.
var hopByHop = []string{
	"Connection", "Keep-Alive", "Proxy-Connection", "Proxy-Authorization", "Te", "Transfer-Encoding", "Upgrade",
	"Expect",
}

// moreHTTP matches the upgrades after which further requests would reach the guest with Hearth's credentials in them.
var moreHTTP = regexp.MustCompile(`(?i)(^|,)\s*(h2|HTTP|TLS)`)

// upgradeOf returns the protocols that the guest may switch to, or "".
func upgradeOf(ctx *fasthttp.RequestCtx) string {
	protocols := ctx.Request.Header.Peek("Upgrade")
	if moreHTTP.Match(protocols) {
		return ""
	}
	return string(protocols)
}

// originalTarget is the path and the query as the client wrote them.
func originalTarget(ctx *fasthttp.RequestCtx) string {
	target := string(ctx.RequestURI())
	if strings.HasPrefix(target, "/") || target == "*" {
		return target
	}
	path := cmp.Or(string(ctx.URI().PathOriginal()), "/")
	if _, query, found := strings.Cut(target, "?"); found {
		return path + "?" + query
	}
	return path
}

// writeRequest passes the client's own text on, since both HTTP libraries would respell its target and its headers.
// host, if set, replaces the Host header.
func (p proxy) writeRequest(to io.Writer, ctx *fasthttp.RequestCtx, host string) error {
	header := &ctx.Request.Header
	isChunked := header.ContentLength() == chunked
	head := bytes.NewBufferString(string(ctx.Method()) + " " + originalTarget(ctx) + " HTTP/1.1\r\n")
	field{"Host", cmp.Or(host, string(header.Host()))}.writeTo(head)
	for _, f := range requestFields(header) {
		if !f.is("Host") && (!isChunked || !f.is("Content-Length")) {
			p.passOn(head, f)
		}
	}
	if protocols := upgradeOf(ctx); protocols != "" {
		field{"Connection", "Upgrade"}.writeTo(head)
		field{"Upgrade", protocols}.writeTo(head)
	} else {
		field{"Connection", "close"}.writeTo(head)
	}
	if isChunked {
		field{"Transfer-Encoding", "chunked"}.writeTo(head)
	}
	head.WriteString("\r\n")
	if _, err := head.WriteTo(to); err != nil {
		return err
	}
	if isChunked {
		return p.writeChunks(to, ctx)
	}
	return bulk.Copy(to, httpio.Body(ctx))
}

func (p proxy) writeChunks(to io.Writer, ctx *fasthttp.RequestCtx) error {
	if err := bulk.Copy(httputil.NewChunkedWriter(to), httpio.Body(ctx)); err != nil {
		return err
	}
	end := bytes.NewBufferString("0\r\n")
	for _, f := range parseFields(string(ctx.Request.Header.TrailerHeader())) {
		p.passOn(end, f)
	}
	end.WriteString("\r\n")
	_, err := end.WriteTo(to)
	return err
}

// passOn writes a request's header, less what is meant for Hearth.
func (p proxy) passOn(to *bytes.Buffer, f field) {
	if f.is("Cookie") {
		own, tokens := splitCookies(f.value)
		if own == "" && len(tokens) > 0 {
			return
		}
		f.value = own
	}
	name := http.CanonicalHeaderKey(f.name)
	if !slices.Contains(hopByHop, name) && !p.isForHearth(name, f.value) {
		f.writeTo(to)
	}
}

// isForHearth reports whether a header must not reach a guest. The guest's own credentials pass.
func (p proxy) isForHearth(name, value string) bool {
	if strings.HasPrefix(name, "X-Hearth-") || strings.HasPrefix(name, "E2b-") {
		return true
	}
	if name == "Referer" && strings.Contains(value, httpio.PreviewName+"=") {
		return true
	}
	secret := value[strings.LastIndexByte(value, ' ')+1:]
	_, isKey := apikey.Hash(secret)
	return isKey || name == "X-Access-Token" && p.service.IsToken(secret)
}
