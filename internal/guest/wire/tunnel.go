package wire

// Tunnel is an OpTunnel call as a stream of bytes in both directions.
type Tunnel struct{ *Data }

// Tunnel wraps a call whose first event has been read.
func (c *Call) Tunnel() *Tunnel { return &Tunnel{&Data{call: c, halves: true}} }

func (t *Tunnel) Write(p []byte) (int, error) { return sender(t.call.Send).Write(p) }

// CloseWrite tells the server that no more is coming.
func (t *Tunnel) CloseWrite() error { return t.call.Send(KindEnd) }
