package egress

import (
	"bufio"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"net/url"
	"testing"

	"github.com/miekg/dns"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/hearth-sandbox/hearth/apitype"
)

func TestARequestAndItsReplyPassUnchanged(t *testing.T) {
	origin := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.WriteHeader(http.StatusEarlyHints)
		w.Header()["Content-Type"] = nil
		w.Header()["Date"] = nil
		fmt.Fprint(w, r.RequestURI, " ", r.Header)
	}))
	defer origin.Close()
	guest := dialName(t, localLink(t), "localhost", netip.MustParseAddrPort(origin.Listener.Addr().String()).Port())
	replies := bufio.NewReader(guest)
	arrives := func(target, headers string) string {
		fmt.Fprintf(guest, "GET %s HTTP/1.1\r\nHost: localhost\r\n%s\r\n", target, headers)
		for {
			reply, err := http.ReadResponse(replies, nil)
			require.NoError(t, err)
			text, err := io.ReadAll(reply.Body)
			require.NoError(t, err)
			require.NoError(t, reply.Body.Close())
			if reply.StatusCode != http.StatusEarlyHints {
				assert.Equal(t, http.Header{"Content-Length": {fmt.Sprint(len(text))}}, reply.Header)
				return string(text)
			}
		}
	}
	for _, target := range []string{"/", "/a|b%2Fc", "/{é}/%7e/../^?q=a+b&&c=%zz;d", "/only?", "//a//b%2F"} {
		assert.Equal(t, target+" map[]", arrives(target, ""))
	}
	assert.Equal(t, `/ map[Cookie:[p={"a":"b"};c] X-Rapidapi-Host:[localhost]]`,
		arrives("/", `Cookie: p={"a":"b"};c`+"\r\nX-RapidAPI-Host: localhost\r\nX-Host: other.test\r\n"))
}

// A credential's prefix is compared with sentPath, so the origin must get exactly that.
func FuzzTheJudgedPathIsSent(f *testing.F) {
	for _, seed := range []string{"/", "/a%2Fb|", "//a%2F|", "/a b%2F", `/a\..\b`, "/é#b", "*", "http://a.test"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, target string) {
		in, err := url.ParseRequestURI(target)
		if err != nil || in.Opaque != "" || in.Path == "" {
			return
		}
		out := url.URL{Scheme: "https", Host: "a.test", Path: in.Path, RawPath: in.RawPath}
		keepSpelling(&out)
		require.Equal(t, sentPath(in), out.RequestURI())
		require.NotContains(t, out.RequestURI(), " ")
	})
}

func TestARefusedConnectionIsLoggedByName(t *testing.T) {
	l := localLink(t)
	decisions := make(chan apitype.Decision, 8)
	policy := l.policy()
	l.Bind(Owner{Policy: func() *Policy { return policy }, Record: func(d Decision) { decisions <- d.Decision }})
	addresses := map[string]netip.Addr{"(unknown name)": sinkhole}
	for _, name := range []string{"db.test", "cache.test"} {
		answer := l.answer(new(dns.Msg).SetQuestion(name+".", dns.TypeA)).Answer
		addresses[name] = netip.MustParseAddr(answer[0].(*dns.A).A.String())
		require.False(t, (<-decisions).Allowed)
	}
	for name, address := range addresses {
		guest := connect(t, l, func(conn *net.TCPConn) { l.serveFlow(conn, netip.AddrPortFrom(address, 8072)) })
		fmt.Fprint(guest, "hello\n")
		decision := <-decisions
		assert.Equal(t, []any{"tcp", name + ":8072", false}, []any{decision.Kind, decision.Target, decision.Allowed})
	}
}
