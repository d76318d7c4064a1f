package peer

import (
	"bytes"
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"io"
	"log/slog"
	"net"
	"sync"
	"time"

	"golang.org/x/net/netutil"
	"google.golang.org/grpc"

	"github.com/hearth-sandbox/hearth/internal/guest/wire"
	"github.com/hearth-sandbox/hearth/internal/hostrpc"
	"github.com/hearth-sandbox/hearth/internal/hostrpc/rpc"
	"github.com/hearth-sandbox/hearth/internal/lib/fault"
	"github.com/hearth-sandbox/hearth/internal/lib/loop"
)

const maxConnections = 20_000

// Serve answers API nodes until ctx ends.
func Serve(ctx context.Context, listener net.Listener, id *Identity, h hostrpc.Host, log *slog.Logger) {
	listener = netutil.LimitListener(listener, maxConnections)
	defer context.AfterFunc(ctx, func() { _ = listener.Close() })()
	config := id.config("")
	config.NextProtos = []string{callsProtocol}
	var wg sync.WaitGroup
	defer wg.Wait()
	retry := loop.Backoff{First: 10 * time.Millisecond, Max: time.Second}
	for ctx.Err() == nil {
		raw, err := listener.Accept()
		if err != nil {
			retry.Wait(ctx)
			continue
		}
		retry.Reset()
		wg.Go(func() { serveConn(ctx, raw, config, h, log) })
	}
}

func serveConn(ctx context.Context, raw net.Conn, config *tls.Config, h hostrpc.Host, log *slog.Logger) {
	defer raw.Close()
	defer context.AfterFunc(ctx, func() { _ = raw.Close() })()
	secured := tls.Server(raw, config)
	handshake, cancel := context.WithTimeout(ctx, handshakeTimeout)
	defer cancel()
	if err := secured.HandshakeContext(handshake); err != nil {
		return
	}
	if secured.ConnectionState().NegotiatedProtocol == callsProtocol {
		calls := rpc.NewServer(log, fault.From,
			grpc.MaxConcurrentStreams(maxConnections), grpc.MaxRecvMsgSize(maxMessageBytes))
		rpc.RegisterHost(calls, h)
		calls.Serve(ctx, secured)
		return
	}
	conn := wire.NewConn(secured)
	for {
		if err := serveRequest(conn, h); err != nil {
			return
		}
	}
}

var errBadRequest = errors.New("the peer sent no call to a guest")

func readEnvelope(conn *wire.Conn) (envelope, error) {
	var e envelope
	f, err := conn.ReadFrame()
	if err != nil {
		return e, err
	}
	if f.Kind != wire.KindRequest {
		return e, errBadRequest
	}
	if err := f.Decode(&e); err != nil {
		return e, err
	}
	if e.Guest == nil {
		return e, errBadRequest
	}
	return e, nil
}

// serveRequest answers one request. After an error the connection is of no more use.
func serveRequest(conn *wire.Conn, h hostrpc.Host) error {
	e, err := readEnvelope(conn)
	if err != nil {
		return err
	}
	body := conn.Body(e.Guest)
	var upload sync.WaitGroup
	err = conn.Answer(func(ctx context.Context) (any, error) {
		call, err := h.Open(ctx, e.Ref, e.Guest)
		if err != nil {
			return nil, err
		}
		defer call.Close()
		if !body.Done() {
			upload.Go(func() { _, _ = call.SendAll(body) }) // the reply says how it went
		}
		return forwardFrames(conn, call)
	})
	if err != nil {
		return err
	}
	upload.Wait()
	_, err = io.Copy(io.Discard, body) // the next request follows whatever was not read
	return err
}

// forwardFrames tells the caller that the guest has been reached, and passes on all that it sends up to its result.
func forwardFrames(conn *wire.Conn, call *wire.Call) (any, error) {
	if err := conn.WriteFrame(wire.KindEvent); err != nil {
		return nil, err
	}
	for {
		f, err := call.Next()
		if err != nil {
			return nil, err
		}
		if f.Kind == wire.KindResult {
			return json.RawMessage(bytes.Clone(f.Payload)), nil
		}
		if err := conn.WriteFrame(f.Kind, f.Payload); err != nil {
			return nil, err
		}
	}
}
