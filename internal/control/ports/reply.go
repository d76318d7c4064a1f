package ports

import (
	"bufio"
	"bytes"
	"io"
	"math"
	"net/http"
	"slices"
	"strings"

	"github.com/valyala/fasthttp"

	"github.com/hearth-sandbox/hearth/internal/control/httpio"
	"github.com/hearth-sandbox/hearth/internal/lib/bulk"
)

const maxReplyHeader = 64 << 10

// reply is a guest's. net/http finds the end of its body, and fields has its headers as they were sent.
type reply struct {
	*http.Response
	fields []field
	// rest is all that follows the header.
	rest io.Reader
}

// recorder keeps what is written to it until it is stopped.
type recorder struct {
	text    []byte
	stopped bool
}

func (r *recorder) Write(p []byte) (int, error) {
	if !r.stopped {
		r.text = append(r.text, p...)
	}
	return len(p), nil
}

// readReply skips interim replies.
func readReply(tunnel io.Reader, method string, mayUpgrade bool) (*reply, error) {
	limited := &io.LimitedReader{R: tunnel, N: maxReplyHeader}
	var seen recorder
	buffer := bufio.NewReader(io.TeeReader(limited, &seen))
	for {
		start := len(seen.text) - buffer.Buffered()
		resp, err := http.ReadResponse(buffer, &http.Request{Method: method}) //nolint:bodyclose // the tunnel is closed
		if err != nil {
			return nil, err
		}
		if resp.StatusCode >= http.StatusOK || resp.StatusCode == http.StatusSwitchingProtocols && mayUpgrade {
			limited.N = math.MaxInt64
			seen.stopped = true
			_, headers, _ := strings.Cut(string(seen.text[start:]), "\n")
			fields := slices.DeleteFunc(parseFields(headers), setsPreview)
			return &reply{Response: resp, fields: fields, rest: buffer}, nil
		}
	}
}

func setsPreview(f field) bool { return f.is("Set-Cookie") && isPreviewPair(f.value) }

// switchingHead is the header of a reply that accepts an upgrade.
func (r *reply) switchingHead() []byte {
	head := bytes.NewBufferString("HTTP/1.1 101 Switching Protocols\r\n")
	for _, f := range r.fields {
		f.writeTo(head)
	}
	head.WriteString("\r\n")
	return head.Bytes()
}

// copyTo makes it the client's reply. done always runs.
func (r *reply) copyTo(ctx *fasthttp.RequestCtx, done func()) {
	header := &ctx.Response.Header
	header.DisableNormalizing()
	header.SetStatusCode(r.StatusCode)
	_, reason, _ := strings.Cut(r.Status, " ")
	header.SetStatusMessage([]byte(reason))
	for _, f := range r.fields {
		isFraming := f.is("Trailer") || f.is("Content-Length") && r.Body != http.NoBody
		if !isFraming && !slices.Contains(hopByHop, http.CanonicalHeaderKey(f.name)) {
			header.Add(f.name, f.value)
		}
	}
	if r.Body == http.NoBody {
		done()
		return
	}
	for name := range r.Trailer {
		_ = header.AddTrailer(name) // it refuses those that HTTP forbids
	}
	httpio.Relay(ctx, int(r.ContentLength), func(w io.Writer) error {
		err := bulk.Copy(w, r.Body)
		r.copyTrailers(header)
		return err
	}, done)
}

// copyTrailers passes on the values of those that header has announced.
func (r *reply) copyTrailers(header *fasthttp.ResponseHeader) {
	for name := range header.Trailers() {
		for _, value := range r.Trailer.Values(string(name)) {
			header.AddBytesK(name, value)
		}
	}
}
