//go:build clients

package clients

import (
	"context"
	"encoding/json"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"strings"
	"sync"
	"testing"
	"time"

	. "github.com/hearth-sandbox/hearth/test/harness"
)

// faultyRelay stands between an SDK and the shared node. /plan?faults=a,b gives each of the next requests a fault,
// and /seen lists the requests since. /held waits for a reply that the fault "hold" keeps, and /release sends it.
type faultyRelay struct {
	node *httputil.ReverseProxy

	mu     sync.Mutex
	faults []string
	seen   []relayedRequest
	hold   *hold
}

// hold keeps one reply from its client.
type hold struct{ held, released chan struct{} }

func newHold() *hold { return &hold{held: make(chan struct{}), released: make(chan struct{})} }

type relayedRequest struct {
	Key        string  `json:"key"`
	Connection string  `json:"connection"`
	Seconds    float64 `json:"seconds"`
}

func startFaultyRelay(t *testing.T) string {
	relay := &faultyRelay{node: httputil.NewSingleHostReverseProxy(Must(url.Parse(Shared.URL))(t))}
	relay.node.ErrorLog = log.New(io.Discard, "", 0)
	mux := http.NewServeMux()
	mux.HandleFunc("/plan", relay.plan)
	mux.HandleFunc("/seen", relay.list)
	mux.HandleFunc("/held", relay.awaitHeld)
	mux.HandleFunc("/release", func(http.ResponseWriter, *http.Request) { close(relay.currentHold().released) })
	mux.HandleFunc("/v1/", relay.forward)
	server := httptest.NewServer(mux)
	t.Cleanup(server.Close)
	return server.URL
}

func (f *faultyRelay) plan(_ http.ResponseWriter, r *http.Request) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.faults = strings.Split(r.FormValue("faults"), ",")
	f.seen = nil
	f.hold = newHold()
}

func (f *faultyRelay) currentHold() *hold {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.hold
}

func (f *faultyRelay) awaitHeld(w http.ResponseWriter, _ *http.Request) {
	select {
	case <-f.currentHold().held:
	case <-time.After(Patience):
		http.Error(w, "no reply is held", http.StatusGatewayTimeout)
	}
}

func (f *faultyRelay) list(w http.ResponseWriter, _ *http.Request) {
	f.mu.Lock()
	defer f.mu.Unlock()
	_ = json.NewEncoder(w).Encode(f.seen)
}

func (f *faultyRelay) nextFault(r *http.Request) string {
	f.mu.Lock()
	defer f.mu.Unlock()
	seconds := float64(time.Now().UnixMicro()) / 1e6
	f.seen = append(f.seen, relayedRequest{r.Header.Get("Idempotency-Key"), r.RemoteAddr, seconds})
	if len(f.seen) > len(f.faults) {
		return ""
	}
	return f.faults[len(f.seen)-1]
}

func (f *faultyRelay) forward(w http.ResponseWriter, r *http.Request) {
	switch f.nextFault(r) {
	case "busy":
		w.Header().Set("Retry-After", "1")
		http.Error(w, `{"error": {"code": "no_capacity", "message": "busy"}}`, http.StatusServiceUnavailable)
	case "lose": // the node acts, and its reply is lost
		f.node.ServeHTTP(httptest.NewRecorder(), r)
		panic(http.ErrAbortHandler)
	case "hold":
		f.node.ServeHTTP(&heldReply{ResponseWriter: w, hold: f.currentHold(), ctx: r.Context()}, r)
	case "cut":
		f.node.ServeHTTP(&cutReply{ResponseWriter: w, room: 200_000}, r)
	default:
		f.node.ServeHTTP(w, r)
	}
}

type heldReply struct {
	http.ResponseWriter
	hold *hold
	ctx  context.Context
}

func (h *heldReply) Unwrap() http.ResponseWriter { return h.ResponseWriter }

func (h *heldReply) WriteHeader(status int) {
	close(h.hold.held)
	select {
	case <-h.hold.released:
	case <-h.ctx.Done():
	}
	h.ResponseWriter.WriteHeader(status)
}

// cutReply ends its connection in the middle of the body.
type cutReply struct {
	http.ResponseWriter
	room int
}

func (c *cutReply) Write(p []byte) (int, error) {
	n, err := c.ResponseWriter.Write(p[:min(len(p), c.room)])
	c.room -= n
	_ = http.NewResponseController(c.ResponseWriter).Flush()
	if c.room == 0 {
		return n, io.ErrClosedPipe
	}
	return n, err
}
