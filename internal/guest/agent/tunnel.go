package agent

import (
	"context"
	"io"
	"net"
	"time"

	"github.com/hearth-sandbox/hearth/apitype"
	"github.com/hearth-sandbox/hearth/internal/guest/guestnet"
	"github.com/hearth-sandbox/hearth/internal/guest/wire"
	"github.com/hearth-sandbox/hearth/internal/lib/bulk"
	"github.com/hearth-sandbox/hearth/internal/lib/fault"
)

// tunnel joins the call to a TCP port of the guest, wherever its server is bound.
func tunnel(ctx context.Context, conn *wire.Conn, port int, body io.Reader) error {
	server := dialFirst(ctx, port, net.IPv4(127, 0, 0, 1), net.IPv6loopback, guestnet.GuestIP)
	if server == nil {
		server = dialFirst(ctx, port, listeningOn(port)...)
	}
	if server == nil {
		return fault.New(apitype.CodePortClosed, "nothing in the sandbox listens on port %d", port)
	}
	defer server.Close()
	defer context.AfterFunc(ctx, func() { _ = server.Close() })()
	if err := conn.WriteJSON(wire.KindEvent, nil); err != nil {
		return err
	}
	sent := make(chan struct{})
	go func() {
		defer close(sent)
		if err := bulk.Copy(server, body); err != nil {
			_ = server.Close()
			return
		}
		_ = server.CloseWrite()
	}()
	if err := conn.SendAll(server); err != nil {
		return err
	}
	<-sent
	return nil
}

// dialFirst returns nil if no address answers.
func dialFirst(ctx context.Context, port int, addresses ...net.IP) *net.TCPConn {
	dialer := net.Dialer{Timeout: 10 * time.Second, KeepAlive: -1}
	for _, ip := range addresses {
		if conn, err := dialer.DialContext(ctx, "tcp", (&net.TCPAddr{IP: ip, Port: port}).String()); err == nil {
			return conn.(*net.TCPConn)
		}
	}
	return nil
}
