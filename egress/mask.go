package egress

import (
	"bufio"
	"bytes"
	"compress/gzip"
	"compress/zlib"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"math"
	"net/http"
	"slices"
	"strings"
)

// mask replaces secrets with as many asterisks, so lengths and framing stay true. A nil mask changes nothing.
type mask [][]byte

func newMask(values []string) (m mask) {
	for _, value := range values {
		if value != "" {
			m = append(m, []byte(value))
		}
	}
	return m
}

// apply blanks in out whatever matches in raw, overlaps included, and returns how many last bytes could begin a match.
func (m mask) apply(out, raw []byte) (undecided int) {
	for _, secret := range m {
		for at := 0; ; at++ {
			i := bytes.Index(raw[at:], secret)
			if i < 0 {
				break
			}
			at += i
			for j := range secret {
				out[at+j] = '*'
			}
		}
		for n := min(len(secret)-1, len(raw)); n > undecided; n-- {
			if bytes.HasPrefix(secret, raw[len(raw)-n:]) {
				undecided = n
			}
		}
	}
	return undecided
}

func (m mask) text(s string) string {
	out := []byte(s)
	m.apply(out, []byte(s))
	return string(out)
}

func (m mask) header(h http.Header) {
	for name, values := range h {
		if slices.ContainsFunc(m, func(secret []byte) bool {
			return strings.Contains(strings.ToLower(name), strings.ToLower(string(secret)))
		}) {
			delete(h, name)
		}
		for i, value := range values {
			values[i] = m.text(value)
		}
	}
}

// framer reads the header of a message, and says how long its payload is and whether more of the message follows.
type framer func(*bufio.Reader) (header []byte, size int64, more bool, err error)

func readN(r *bufio.Reader, n int) ([]byte, error) {
	b := make([]byte, n)
	_, err := io.ReadFull(r, b)
	return b, err
}

var errCompressed = errors.New("the origin compressed a message, so it cannot be checked for secrets")

func grpcFrame(r *bufio.Reader) ([]byte, int64, bool, error) {
	header, err := readN(r, 5)
	if err == nil && header[0]&1 != 0 {
		err = errCompressed
	}
	return header, int64(binary.BigEndian.Uint32(header[1:])), false, err
}

func websocketFrame(r *bufio.Reader) ([]byte, int64, bool, error) {
	header, err := readN(r, 2)
	if err != nil {
		return nil, 0, false, err
	}
	if header[0]&0x70 != 0 || header[1]&0x80 != 0 {
		return nil, 0, false, errCompressed
	}
	size := int64(header[1])
	if size >= 126 {
		var long []byte
		long, err = readN(r, map[int64]int{126: 2, 127: 8}[size])
		header = append(header, long...)
		padded := append(make([]byte, 8-len(long)), long...)
		size = int64(binary.BigEndian.Uint64(padded) & math.MaxInt64)
	}
	return header, size, header[0]&0x80 == 0, err
}

// maskedBody holds back only bytes that could begin a secret, and never past the end of a message.
type maskedBody struct {
	io.Closer
	mask  mask
	from  *bufio.Reader
	frame framer
	atEnd func()

	left int64 // of the current payload
	more bool
	// raw and out are the payload that is held, before and after masking; headers are to be put back into it.
	raw, out []byte
	headers  []heldHeader
	ready    bytes.Buffer
	err      error
}

type heldHeader struct {
	at   int
	data []byte
}

// maxHeldHeaders stops an origin from piling up empty frames behind a held byte.
const maxHeldHeaders = 1 << 16

func (b *maskedBody) Read(p []byte) (int, error) {
	for b.ready.Len() == 0 && b.err == nil && len(p) > 0 {
		b.fill(p)
	}
	if b.ready.Len() > 0 {
		return b.ready.Read(p)
	}
	return 0, b.err
}

func (b *maskedBody) fill(scratch []byte) {
	n := 0
	if b.left > 0 {
		n, b.err = b.from.Read(scratch[:min(int64(len(scratch)), b.left)])
	} else {
		var header []byte
		header, b.left, b.more, b.err = b.frame(b.from)
		if b.err == nil {
			b.headers = append(b.headers, heldHeader{len(b.raw), header})
		}
		if len(b.headers) > maxHeldHeaders {
			b.err = errors.New("too many empty frames")
		}
	}
	b.left -= int64(n)
	b.raw, b.out = append(b.raw, scratch[:n]...), append(b.out, scratch[:n]...)
	release := len(b.raw) - b.mask.apply(b.out, b.raw)
	if b.err == io.EOF || b.err == nil && b.left == 0 && !b.more {
		release = len(b.raw)
	}
	at := 0
	for len(b.headers) > 0 && b.headers[0].at <= release {
		b.ready.Write(b.out[at:b.headers[0].at])
		b.ready.Write(b.headers[0].data)
		at, b.headers = b.headers[0].at, b.headers[1:]
	}
	b.ready.Write(b.out[at:release])
	for i := range b.headers {
		b.headers[i].at -= release
	}
	b.raw, b.out = slices.Delete(b.raw, 0, release), slices.Delete(b.out, 0, release)
	if b.err != nil && b.atEnd != nil {
		b.atEnd()
	}
}

func (m mask) body(r io.Reader, c io.Closer, frame framer) *maskedBody {
	b := &maskedBody{Closer: c, mask: m, from: bufio.NewReader(r), frame: frame}
	if frame == nil {
		b.left = math.MaxInt64
	}
	return b
}

// decompress undoes an encoding that the origin has used unasked. A reply that cannot be read is not passed on.
func decompress(resp *http.Response) (err error) {
	empty := resp.ContentLength == 0 || resp.Request.Method == http.MethodHead ||
		resp.StatusCode == http.StatusNotModified || resp.StatusCode == http.StatusSwitchingProtocols
	encoding := strings.ToLower(strings.Join(resp.Header.Values("Content-Encoding"), ","))
	if empty || encoding == "" || encoding == "identity" {
		return nil
	}
	var plain io.Reader
	switch encoding {
	case "gzip", "x-gzip":
		plain, err = gzip.NewReader(resp.Body)
	case "deflate":
		plain, err = zlib.NewReader(resp.Body)
	default:
		const format = "the origin used the encoding %.40q unasked, so its reply cannot be checked for secrets"
		err = fmt.Errorf(format, encoding)
	}
	if err != nil {
		return err
	}
	resp.Header.Del("Content-Encoding")
	resp.Header.Del("Content-Length")
	resp.ContentLength = -1
	resp.Body = struct {
		io.Reader
		io.Closer
	}{plain, resp.Body}
	return nil
}

// reply masks a response.
func (m mask) reply(resp *http.Response) {
	var frame framer
	kind := resp.Header.Get("Content-Type")
	if kind == "application/grpc" || strings.HasPrefix(kind, "application/grpc+") {
		frame = grpcFrame
	}
	m.header(resp.Header)
	if socket, ok := resp.Body.(io.ReadWriteCloser); ok && resp.StatusCode == http.StatusSwitchingProtocols {
		resp.Body = struct {
			io.ReadCloser
			io.Writer
		}{m.body(socket, socket, websocketFrame), socket}
		return
	}
	m.header(resp.Trailer)
	body := m.body(resp.Body, resp.Body, frame)
	body.atEnd = func() { m.header(resp.Trailer) }
	resp.Body = body
}

// writer masks interim replies, which do not pass through reply.
func (m mask) writer(w http.ResponseWriter) http.ResponseWriter {
	if m == nil {
		return w
	}
	return maskedWriter{w, m}
}

type maskedWriter struct {
	http.ResponseWriter
	mask mask
}

func (w maskedWriter) Unwrap() http.ResponseWriter { return w.ResponseWriter }

func (w maskedWriter) WriteHeader(status int) {
	w.mask.header(w.Header())
	w.ResponseWriter.WriteHeader(status)
}
