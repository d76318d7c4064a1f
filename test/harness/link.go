package harness

import (
	"io"
	"sync/atomic"

	"golang.org/x/time/rate"
)

// Link counts the bytes of any number of streams, and can limit their common rate. Its zero value has no limit.
type Link struct {
	Sent    atomic.Int64
	limiter atomic.Pointer[rate.Limiter]
}

// linkBurst is what the buffers of a real link would hold.
const linkBurst = 1 << 20

func (l *Link) Limit(mibPerSecond int) {
	l.limiter.Store(rate.NewLimiter(rate.Limit(mibPerSecond<<20), linkBurst))
}

// Carry returns once the bytes may pass.
func (l *Link) Carry(bytes int) {
	l.Sent.Add(int64(bytes))
	limiter := l.limiter.Load()
	for ; limiter != nil && bytes > 0; bytes -= linkBurst {
		_ = limiter.WaitN(ctx, min(bytes, linkBurst))
	}
}

func (l *Link) Throttled(r io.Reader) io.Reader { return throttledReader{r, l} }

type throttledReader struct {
	from io.Reader
	link *Link
}

func (r throttledReader) Read(p []byte) (int, error) {
	n, err := r.from.Read(p)
	r.link.Carry(n)
	return n, err
}
