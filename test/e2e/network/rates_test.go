package network

import (
	"bytes"
	"fmt"
	"io"
	"net/http"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/hearth-sandbox/hearth/client"
	. "github.com/hearth-sandbox/hearth/test/harness"
)

func TestTheNetworkHasARate(t *testing.T) {
	const mib = 1 << 20
	StartOrigin(t, CDNIP, OriginCA, func(w http.ResponseWriter, r *http.Request) {
		received, _ := io.Copy(io.Discard, r.Body)
		if received == 0 {
			_, _ = w.Write(bytes.Repeat([]byte("x"), mib))
		}
	})
	b := Shared.NewBox(t, client.CreateRequest{Rates: client.Rates{NetworkMiBPerSecond: 1}})
	b.Sh("head -c 1M /dev/zero > data")
	for _, options := range []string{"", "--data-binary @data"} {
		start := time.Now()
		b.Sh(fmt.Sprintf(`curl -sSf %[1]s http://a.cdn.test >/dev/null & curl -sSfk %[1]s https://b.cdn.test >/dev/null
			wait $!`, options))
		assert.Greater(t, time.Since(start), 1800*time.Millisecond, "two connections share one rate")
	}
}

func TestTheDiskHasARate(t *testing.T) {
	limited := client.CreateRequest{Size: Tiny, Rates: client.Rates{DiskIOPS: 2}}
	if Runtime != "firecracker" {
		limited.Runtime = Runtime
		assert.Contains(t, Refused(t, "invalid_request", ErrorOf(Shared.Create(ctx, limited))), "only Firecracker")
		return
	}
	write := func(b Box) time.Duration {
		start := time.Now()
		b.Sh("dd if=/dev/zero of=data bs=4k count=40 oflag=direct")
		return time.Since(start)
	}
	b := Shared.NewBox(t, limited)
	slowed := write(b)
	assert.Greater(t, slowed, 18*time.Second)
	free := Shared.NewBox(t, client.CreateRequest{Template: b.TakeSnapshot().ID})
	assert.Less(t, write(free), slowed/2, "a snapshot does not pass its sandbox's rate on")
}
