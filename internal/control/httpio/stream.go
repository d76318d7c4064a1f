package httpio

import (
	"encoding/json"
	"errors"
	"io"
	"net"
	"time"

	"github.com/valyala/fasthttp"
)

// WriteJSON sets the reply.
func WriteJSON(ctx *fasthttp.RequestCtx, status int, v any) error {
	ctx.SetStatusCode(status)
	ctx.SetContentType("application/json")
	ctx.ResetBody()
	encoder := json.NewEncoder(ctx)
	encoder.SetEscapeHTML(false)
	return encoder.Encode(v)
}

// Stream makes the reply's body whatever write writes after the handler has
// returned. Each write goes out at once. An error cuts the connection, so that
// the client cannot take a part for the whole. done always runs.
func Stream(ctx *fasthttp.RequestCtx, contentType string, write func(io.Writer) error, done func()) {
	ctx.SetContentType(contentType)
	forbidBuffering(&ctx.Response.Header)
	ctx.SetBodyStream(&stream{conn: ctx.Conn(), size: -1, write: write, done: done}, -1)
}

func forbidBuffering(header *fasthttp.ResponseHeader) {
	header.Set("Cache-Control", "no-cache")
	header.Set("X-Accel-Buffering", "no")
}

// Relay is Stream for another server's body of size bytes, or -1 if that is not known. It sends the header at once,
// and adds nothing to it.
func Relay(ctx *fasthttp.RequestCtx, size int, write func(io.Writer) error, done func()) {
	ctx.Response.ImmediateHeaderFlush = true
	ctx.SetBodyStream(&stream{conn: ctx.Conn(), size: size, write: write, done: done}, size)
}

type stream struct {
	conn  net.Conn
	size  int
	w     io.Writer
	write func(io.Writer) error
	done  func()
}

func (*stream) SupportsBodyWriteTo() bool { return true }

func (*stream) Read([]byte) (int, error) { return 0, errors.ErrUnsupported }

func (s *stream) WriteTo(w io.Writer) (int64, error) {
	s.w = w
	if s.size >= 0 {
		s.w = s.conn // the server would hold such a body back until its buffer is full
	}
	return int64(max(s.size, 0)), s.write(s)
}

func (s *stream) Write(p []byte) (int, error) {
	_ = s.conn.SetWriteDeadline(time.Now().Add(StallTimeout))
	return s.w.Write(p)
}

func (s *stream) Close() error {
	s.done()
	return nil
}

// Download replies with a file's bytes, and closes it. A browser must never render them as Hearth's own page.
func Download(ctx *fasthttp.RequestCtx, file io.ReadCloser) {
	ctx.Response.Header.Set("X-Content-Type-Options", "nosniff")
	Stream(ctx, "application/octet-stream", func(w io.Writer) error {
		_, err := io.Copy(w, file)
		return err
	}, func() { _ = file.Close() })
}
