package client

import (
	"context"
	"encoding/json"
	"io"
	"net/url"

	"github.com/valyala/fasthttp"

	"github.com/hearth-sandbox/hearth/internal/lib/bulk"
	"github.com/hearth-sandbox/hearth/internal/lib/httpproxy"
)

type request struct {
	method, path string
	query        url.Values
	headers      map[string]string
	json         any
	body         io.Reader
	// caller is the caller's own context, if the request runs under one that outlasts it.
	caller context.Context
	// endsAtHangUp marks a request that the server gives up, and undoes, if its client hangs up.
	endsAtHangUp bool
}

// streamedBody is sent in large chunks, where fasthttp would send 4 KiB at a time. It is its caller's to close.
type streamedBody struct{ io.Reader }

func (streamedBody) SupportsBodyWriteTo() bool { return true }

func (b streamedBody) WriteTo(w io.Writer) (int64, error) {
	return 0, bulk.Copy(w, b.Reader) // fasthttp has no use for the count
}

// path joins escaped segments under /v1.
func path(segments ...string) string {
	p := "/v1"
	for _, s := range segments {
		p += "/" + url.PathEscape(s)
	}
	return p
}

// params builds a query from pairs, leaving out empty values.
func params(pairs ...string) url.Values {
	values := url.Values{}
	for i := 0; i < len(pairs); i += 2 {
		if pairs[i+1] != "" {
			values.Add(pairs[i], pairs[i+1])
		}
	}
	return values
}

func (c *Client) write(cn *conn, r request) error {
	req := fasthttp.AcquireRequest()
	defer fasthttp.ReleaseRequest(req)
	req.Header.SetMethod(r.method)
	req.Header.SetHost(c.base.Host)
	target := c.base.EscapedPath() + r.path
	if len(r.query) > 0 {
		target += "?" + r.query.Encode()
	}
	if cn.forwarded {
		target = "http://" + c.base.Host + target
	}
	if cn.forwarded && c.proxy.User != nil {
		req.Header.Set("Proxy-Authorization", httpproxy.Authorization(c.proxy))
	}
	req.Header.SetRequestURI(target)
	req.Header.Set("Authorization", "Bearer "+c.key)
	if c.ActAs != "" {
		req.Header.Set("X-Hearth-Tenant", c.ActAs)
	}
	for name, value := range r.headers {
		if value != "" {
			req.Header.Set(name, value)
		}
	}
	switch {
	case r.body != nil:
		req.SetBodyStream(streamedBody{r.body}, -1)
	case r.json != nil:
		body, err := json.Marshal(r.json)
		if err != nil {
			return err
		}
		req.Header.SetContentType("application/json")
		req.SetBodyRaw(body)
	}
	if err := req.Write(cn.w); err != nil {
		return err
	}
	return cn.w.Flush()
}
