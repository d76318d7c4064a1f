package egress

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httputil"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"golang.org/x/net/http/httpguts"
)

const bodyGrace = time.Second

var silent = log.New(io.Discard, "", 0)

// guestConn replays what was sniffed, and is also the listener that yields it once.
type guestConn struct {
	net.Conn
	r    *bufio.Reader
	next chan net.Conn
	done func()
	// bytewise keeps the TLS library from reading past the handshake, so that r shows whether more has arrived.
	bytewise bool
}

func (c *guestConn) Read(p []byte) (int, error) {
	if c.bytewise {
		p = p[:min(len(p), 1)]
	}
	return c.r.Read(p)
}

func (c *guestConn) Addr() net.Addr { return c.LocalAddr() }

func (c *guestConn) Close() error {
	c.done()
	return c.Conn.Close()
}

func (c *guestConn) Accept() (net.Conn, error) {
	if conn, ok := <-c.next; ok {
		return conn, nil
	}
	return nil, net.ErrClosed
}

// acceptTLS completes the guest's handshake. For HTTP/2 it also waits until the guest speaks again, because
// net/http allows a fixed 10 s for that, and some clients check the certificate only after the handshake.
func (f *flow) acceptTLS(guest *guestConn) (*tls.Conn, error) {
	conn := tls.Server(guest, &tls.Config{
		NextProtos:                  []string{"h2", "http/1.1"},
		MinVersion:                  tls.VersionTLS12,
		SessionTicketsDisabled:      true,
		DynamicRecordSizingDisabled: true,
		GetCertificate: func(*tls.ClientHelloInfo) (*tls.Certificate, error) {
			return f.link.certificate(cmp.Or(f.to.name, f.to.addr.String()))
		},
	})
	_ = guest.SetDeadline(time.Now().Add(f.link.gateway.timeouts.message))
	guest.bytewise = true
	if err := conn.Handshake(); err != nil {
		return nil, err
	}
	guest.bytewise = false
	if conn.ConnectionState().NegotiatedProtocol == "h2" {
		if _, err := guest.r.Peek(1); err != nil {
			return nil, err
		}
	}
	return conn, guest.SetDeadline(time.Time{})
}

// serveHTTP speaks HTTP with the guest until the connection ends. With a cause, it only reports that.
func (f *flow) serveHTTP(first []byte, cause error) {
	guest := &guestConn{
		Conn: f.guest,
		r:    bufio.NewReader(io.MultiReader(bytes.NewReader(first), f.guest)),
		next: make(chan net.Conn, 1),
	}
	guest.done = sync.OnceFunc(func() { close(guest.next) })
	if f.attempt.proto == withTLS {
		conn, err := f.acceptTLS(guest)
		if err != nil {
			return
		}
		guest.next <- conn
	} else {
		guest.next <- guest
	}
	transport := f.link.gateway.transport(func(ctx context.Context, address string) (net.Conn, error) {
		to := f.to
		if address == to.overTLS().String() { // a cache fills itself only from there
			to = to.overTLS()
		}
		conn, err := f.dial(ctx, to)
		if err != nil {
			return nil, err
		}
		return meteredConn{f.paced(conn), f.link}, nil
	})
	defer transport.CloseIdleConnections()
	server := &http.Server{
		Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if cause != nil {
				w.Header().Set("Connection", "close")
				f.fail(w, cause)
			} else if err := f.forward(w, r, transport); err != nil {
				f.record(r, err)
				f.fail(w, err)
			}
		}),
		ReadHeaderTimeout: f.link.gateway.timeouts.message,
		IdleTimeout:       idleTimeout,
		MaxHeaderBytes:    maxHeaderBytes,
		HTTP2: &http.HTTP2Config{
			MaxConcurrentStreams:          128,
			MaxReceiveBufferPerConnection: 512 << 10,
			MaxReadFrameSize:              64 << 10,
		},
		ErrorLog:                     silent,
		DisableGeneralOptionsHandler: true,
		BaseContext:                  func(net.Listener) context.Context { return f.ctx },
	}
	_ = server.Serve(guest)
}

func (f *flow) fail(w http.ResponseWriter, err error) {
	if v, ok := errors.AsType[verdict](err); ok {
		quoted := strconv.QuoteToASCII(strings.ReplaceAll(v.rule, `"`, "'"))
		w.Header().Set("X-Hearth-Denied", strings.Trim(quoted, `"`))
		http.Error(w, fmt.Sprintf("Hearth refused this request to %s: %s.", f.to, v.rule), http.StatusForbidden)
		return
	}
	http.Error(w, fmt.Sprintf("Hearth could not complete this request to %s: %v.", f.to, err), http.StatusBadGateway)
}

// record leaves the query out, since it may hold the guest's own tokens.
func (f *flow) record(r *http.Request, err error) {
	v := f.verdict
	if refusal, ok := errors.AsType[verdict](err); ok {
		v = refusal
	}
	f.link.record("http", f.to, r.Method+" "+f.to.String()+r.URL.EscapedPath(), v)
}

var routingPrefixes = []string{"x-forwarded-", "x-original-", "x-rewrite-", "x-envoy-", "x-http-method"}

// isRouting reports whether a proxy or a framework at the origin might let the header overrule the host, the path or
// the method.
func isRouting(name string) bool {
	name = strings.ReplaceAll(strings.ToLower(name), "_", "-")
	if strings.HasPrefix(name, metadataPrefix) {
		return false
	}
	return name == "forwarded" || strings.HasSuffix(name, "-host") || strings.HasSuffix(name, "-override") ||
		slices.ContainsFunc(routingPrefixes, func(prefix string) bool { return strings.HasPrefix(name, prefix) })
}

// check compares a request with the name that its connection was allowed for.
func (f *flow) check(r *http.Request, policy *Policy) error {
	host, err := canonical(hostOnly(r.Host))
	_, port, _ := net.SplitHostPort(r.Host)
	switch {
	case r.Method == http.MethodConnect:
		return refusedBy("CONNECT is not allowed")
	case err != nil || host != f.to.name || port != "" && port != strconv.Itoa(int(f.to.port)):
		const format = "the request names the host %.100q, and its connection was allowed for %s"
		return refusedBy(fmt.Sprintf(format, r.Host, f.to))
	case r.URL.Opaque != "" || r.URL.User != nil:
		return refusedBy("the request's target is not a path")
	case policy.hasCredentials(f.to) && slices.Contains([]string{"TRACE", "TRACK"}, strings.ToUpper(r.Method)):
		return refusedBy("TRACE is not allowed to a host that has credentials")
	case httpguts.HeaderValuesContainsToken(r.Header["Connection"], "Host"):
		return refusedBy("the Connection header names Host")
	}
	return nil
}

func (f *flow) forward(w http.ResponseWriter, r *http.Request, transport http.RoundTripper) error {
	l := f.link
	if !l.take(l.requests) {
		return errors.New("the sandbox has too many requests in progress")
	}
	defer func() { <-l.requests }()
	summary := summarize(r)
	owner, err := f.begin(&summary)
	if err != nil {
		return err
	}
	defer f.finish(&summary)
	policy := owner.Policy()
	if err := f.check(r, policy); err != nil {
		return err
	}
	if policy.cachesRequest(f.to, r) {
		if f.serveCached(w, r, policy) {
			return nil
		}
		transport = f.storing(policy.packages, transport)
	}
	in, err := policy.inject(r, f.to, owner)
	if err != nil {
		return refusedBy(err.Error())
	}
	release, err := in.authenticate(r, l)
	if err != nil {
		return err
	}
	defer release()
	for _, name := range in.used {
		owner.Used(name, f.to.name)
	}
	return f.proxy(w, r, in, transport)
}

func (f *flow) proxy(w http.ResponseWriter, r *http.Request, in *injection, transport http.RoundTripper) (err error) {
	// After any other upgrade, such as h2c, further requests would pass unseen.
	if !asksForWebSocket(r) {
		r.Header.Del("Upgrade")
	}
	_ = http.NewResponseController(w).EnableFullDuplex()
	mask := newMask(in.masked)
	proxy := &httputil.ReverseProxy{
		Transport: transport, FlushInterval: -1, ErrorLog: silent, BufferPool: copyBuffers{},
		Rewrite: func(pr *httputil.ProxyRequest) { f.rewrite(pr, in, mask != nil) },
		ModifyResponse: func(resp *http.Response) error {
			f.record(r, nil)
			// Or the server would make them up, where the origin has sent none.
			w.Header()["Content-Type"] = nil
			w.Header()["Date"] = nil
			if err := in.reply(resp, mask, f.link); err != nil {
				return err
			}
			moveMetadata(w.Header(), resp.Header)
			return nil
		},
		ErrorHandler: func(_ http.ResponseWriter, _ *http.Request, cause error) { err = cause },
	}
	proxy.ServeHTTP(mask.writer(w), r)
	finishBody(r)
	if _, refused := errors.AsType[verdict](err); err != nil && !refused && mask != nil {
		return errors.New(mask.text(err.Error())) // it may quote a malformed reply
	}
	return err
}

// metadataPrefix starts the headers that hold an object's metadata, which its author names.
const metadataPrefix = "x-amz-meta-"

// moveMetadata keeps those names in lower case, as S3 sends them, since clients give them to programs as keys.
func moveMetadata(to, from http.Header) {
	for name, values := range from {
		if strings.HasPrefix(name, "X-Amz-Meta-") {
			to[strings.ToLower(name)] = values
			delete(from, name)
		}
	}
}

func asksForWebSocket(r *http.Request) bool {
	return strings.EqualFold(r.Header.Get("Upgrade"), "websocket")
}

// finishBody reads the rest of a request that the origin has answered early. If that is left until the handler
// has returned, a full-duplex HTTP/1 server drops the connection under the guest's next request.
func finishBody(r *http.Request) {
	if r.ProtoMajor != 1 || r.Body == http.NoBody || r.Header.Get("Expect") != "" {
		return
	}
	closed := make(chan struct{})
	go func() {
		defer close(closed)
		_ = r.Body.Close()
	}()
	select {
	case <-closed:
	case <-time.After(bodyGrace):
		// The guest may be waiting for the reply's end. The rest of its body must not be read as a request.
		r.Context().Value(http.ServerContextKey).(*http.Server).SetKeepAlivesEnabled(false)
	}
}

// sentPath is the path that the origin gets, and so the one to judge. It is the guest's own spelling wherever
// net/http can send that: EscapedPath would also decode each %2F of a path that has a character such as |.
func sentPath(u *url.URL) string {
	if u.RawPath == "" || strings.HasPrefix(u.RawPath, "//") || strings.Contains(u.RawPath, " ") {
		return u.EscapedPath()
	}
	return u.RawPath
}

func keepSpelling(u *url.URL) {
	if path := sentPath(u); path != u.EscapedPath() {
		u.Opaque = path
	}
}

func (f *flow) rewrite(pr *httputil.ProxyRequest, in *injection, masked bool) {
	out := pr.Out
	out.URL.Scheme, out.URL.Host, out.URL.RawQuery = "http", f.to.String(), pr.In.URL.RawQuery
	if pr.In.TLS != nil {
		out.URL.Scheme = "https"
	}
	keepSpelling(out.URL)
	// Trailers arrive after the request has been judged, so none is passed on.
	out.Trailer = nil
	for name, values := range out.Header {
		// Some APIs want their own name in a header such as X-RapidAPI-Host, which then leads nowhere else.
		repeatsHost := strings.HasSuffix(name, "-Host") && slices.Equal(values, []string{out.Host})
		if isRouting(name) && !repeatsHost {
			delete(out.Header, name)
		}
	}
	for name, value := range in.headers {
		out.Header.Set(name, value)
	}
	if masked {
		out.Header.Set("Accept-Encoding", "identity")
		out.Header.Del("Sec-Websocket-Extensions")
		out.Header.Del("Grpc-Accept-Encoding")
	}
}

type copyBuffers struct{}

var bufferPool = sync.Pool{New: func() any { return new([64 << 10]byte) }}

func (copyBuffers) Get() []byte  { return bufferPool.Get().(*[64 << 10]byte)[:] }
func (copyBuffers) Put(b []byte) { bufferPool.Put((*[64 << 10]byte)(b)) }
