package lazyfs

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"syscall"
	"time"

	"github.com/hearth-sandbox/hearth/apitype"
	"github.com/hearth-sandbox/hearth/internal/lib/fault"
	"github.com/hearth-sandbox/hearth/snapshot"
)

const maxRequestBytes = 4096

// loadRequest is all that the server asks of the daemon.
type loadRequest struct {
	Ref    snapshot.Ref `json:"ref"`
	Offset int64        `json:"offset"`
	Length int64        `json:"length"`
}

// Listen answers the server until stop is called.
func (f *FS) Listen() (stop func(), _ error) {
	if err := os.MkdirAll(f.Dir, 0o700); err != nil {
		return nil, err
	}
	socket := filepath.Join(f.Dir, socketFile)
	_ = os.Remove(socket) // a daemon that was killed leaves it
	listener, err := net.Listen("unix", socket)
	if err != nil {
		return nil, err
	}
	server := &http.Server{Handler: http.HandlerFunc(f.load), ReadHeaderTimeout: time.Minute}
	go server.Serve(listener) //nolint:errcheck // it ends with Close
	return func() {
		_ = server.Close()
		_ = listener.Close() // Serve may not have begun
	}, nil
}

func (f *FS) load(w http.ResponseWriter, r *http.Request) {
	var req loadRequest
	err := json.NewDecoder(http.MaxBytesReader(w, r.Body, maxRequestBytes)).Decode(&req)
	if err == nil {
		err = f.Artifacts.Load(r.Context(), req.Ref, req.Offset, req.Length)
	}
	switch {
	case err == nil:
		w.WriteHeader(http.StatusNoContent)
	case fault.Is(err, apitype.CodeUnavailable), errors.Is(err, syscall.ENOSPC), r.Context().Err() != nil:
		w.WriteHeader(http.StatusServiceUnavailable)
	default:
		f.Log.Error("a sandbox's read has failed", "error", err)
		w.WriteHeader(http.StatusInternalServerError)
	}
}

// daemonClient is the server's side.
type daemonClient struct{ http http.Client }

func newDaemonClient(dir string) *daemonClient {
	dial := func(ctx context.Context, _, _ string) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, "unix", filepath.Join(dir, socketFile))
	}
	return &daemonClient{http.Client{Transport: &http.Transport{DialContext: dial, MaxIdleConnsPerHost: 16}}}
}

// load returns EAGAIN if waiting may help.
func (d *daemonClient) load(ctx context.Context, load loadRequest) syscall.Errno {
	body, _ := json.Marshal(load)
	req, _ := http.NewRequestWithContext(ctx, http.MethodPost, "http://daemon/load", bytes.NewReader(body))
	resp, err := d.http.Do(req)
	if err != nil {
		return syscall.EAGAIN
	}
	defer resp.Body.Close()
	switch resp.StatusCode {
	case http.StatusNoContent:
		return 0
	case http.StatusServiceUnavailable:
		return syscall.EAGAIN
	}
	return syscall.EIO
}
