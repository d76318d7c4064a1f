// Package browser opens a link that holds a secret, and keeps that link out of the process list and off the disk.
//
// The browser is given a file that only this user can read. The file leads to a random path on loopback,
// which answers once, with the link.
package browser

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"sync/atomic"
	"time"
)

const patience = time.Minute

// Open returns once a browser has fetched link.
func Open(ctx context.Context, link string) error {
	ctx, cancel := context.WithTimeoutCause(ctx, patience, errors.New("no browser has opened within a minute"))
	defer cancel()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return err
	}
	handover := &handover{path: "/" + rand.Text(), link: link, done: make(chan struct{})}
	server := &http.Server{Handler: handover, ReadHeaderTimeout: patience}
	go server.Serve(listener) //nolint:errcheck // it ends with Close
	defer server.Close()

	dir, err := os.MkdirTemp("", "hearth-console")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	file := filepath.Join(dir, "open.html")
	const page = `<!doctype html><meta http-equiv="refresh" content="0; url=http://%s%s">`
	if err := os.WriteFile(file, fmt.Appendf(nil, page, listener.Addr(), handover.path), 0o600); err != nil {
		return err
	}

	failed := make(chan error, 1)
	go func() {
		// An opener may return at once, or only when the browser is closed.
		if err := opener(file).Run(); err != nil {
			failed <- fmt.Errorf("start a browser: %w", err)
		}
	}()
	select {
	case <-handover.done:
		return nil
	case err := <-failed:
		return err
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

// Visit tries to show a web page whose address is no secret. The caller prints the address too.
func Visit(address string) {
	if strings.HasPrefix(address, "https://") || strings.HasPrefix(address, "http://") { // a server has chosen it
		go opener(address).Run() //nolint:errcheck // there may be no browser
	}
}

func opener(file string) *exec.Cmd {
	if program := os.Getenv("BROWSER"); program != "" {
		return exec.Command(program, file)
	}
	switch runtime.GOOS {
	case "darwin":
		return exec.Command("open", file)
	case "windows":
		return exec.Command("rundll32", "url.dll,FileProtocolHandler", file)
	}
	return exec.Command("xdg-open", file)
}

// handover redirects the first request for path to link.
type handover struct {
	path, link string
	used       atomic.Bool
	done       chan struct{}
}

func (h *handover) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if r.URL.Path != h.path || h.used.Swap(true) {
		http.NotFound(w, r)
		return
	}
	defer close(h.done)
	w.Header().Set("Location", h.link)
	w.Header().Set("Cache-Control", "no-store")
	w.Header().Set("Content-Length", "0")
	w.WriteHeader(http.StatusSeeOther)
	_ = http.NewResponseController(w).Flush() // the server is closed next
}
