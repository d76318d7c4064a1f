package egress

import (
	"io"
	"net"
)

// meterBytes is the most of a relayed stream that has passed and is not counted yet.
const meterBytes = 1 << 20

func (l *Link) count(sent, received int64) {
	if owner := l.owner.Load(); owner != nil && owner.Count != nil && sent+received > 0 {
		owner.Count(sent, received)
	}
}

func (l *Link) countSent(bytes int64)     { l.count(bytes, 0) }
func (l *Link) countReceived(bytes int64) { l.count(0, bytes) }

// copyCounted goes piece by piece, since a wrapper round a connection would take the copy out of the kernel.
func copyCounted(to io.Writer, from io.Reader, count func(bytes int64)) error {
	for {
		copied, err := io.CopyN(to, from, meterBytes)
		count(copied)
		if err == io.EOF {
			return nil
		}
		if err != nil {
			return err
		}
	}
}

// meteredConn is a connection to an origin whose bytes the gateway reads anyway.
type meteredConn struct {
	net.Conn
	link *Link
}

func (c meteredConn) Read(p []byte) (int, error) {
	n, err := c.Conn.Read(p)
	c.link.countReceived(int64(n))
	return n, err
}

func (c meteredConn) Write(p []byte) (int, error) {
	n, err := c.Conn.Write(p)
	c.link.countSent(int64(n))
	return n, err
}
