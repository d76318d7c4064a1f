package network

import (
	"fmt"
	"io"
	"net"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/hearth-sandbox/hearth/client"
	. "github.com/hearth-sandbox/hearth/test/harness"
)

func setNetwork(b Box, n client.Network) {
	b.T.Helper()
	Must(b.Node.SetNetwork(ctx, b.ID, n))(b.T)
}

const pythonPrelude = `
import socket, ssl, struct, time
def tls(name, to=None, port=443):
    c = ssl.create_default_context(); c.check_hostname = bool(name)
    return c.wrap_socket(socket.create_connection((to or name, port)), server_hostname=name)
def ask(s, text):
    import http.client
    s.sendall(text.encode()); r = http.client.HTTPResponse(s); r.begin()
    return "%d %s" % (r.status, r.read().decode().strip())
def query(name, kind=1):
    labels = b"".join(bytes([len(l)]) + l.encode() for l in name.split("."))
    return struct.pack(">6H", 7, 256, 1, 0, 0, 0) + labels + struct.pack(">BHH", 0, kind, 1)
def dns(name, kind=1, server="8.8.8.8", tcp=False):
    s = socket.socket(type=socket.SOCK_STREAM if tcp else socket.SOCK_DGRAM)
    s.connect((server, 53))
    q = query(name, kind)
    s.send(struct.pack(">H", len(q)) + q if tcp else q)
    return s.recv(4096)[2 if tcp else 0:]
`

func python(b Box, script string) string {
	b.T.Helper()
	result := b.Run(client.CommandRequest{Argv: []string{"python3", "-uc", pythonPrelude + script}, User: "root"})
	require.Zero(b.T, *result.ExitCode, result.Stdout+result.Stderr)
	return strings.TrimSpace(result.Stdout)
}

// The rows are those of "What it holds against" in docs/egress.md. Each has a control that shows the allowed case
// working.
func TestEgressHolds(t *testing.T) {
	cdn := StartOrigin(t, CDNIP, OriginCA, nil)
	other := StartOrigin(t, OtherIP, OriginCA, nil)
	private := StartOrigin(t, PrivateIP, OriginCA, nil)
	own := StartOrigin(t, HostIP, OriginCA, nil)
	sandbox := Shared.NewBox(t, client.CreateRequest{Network: new(Allowing("good.cdn.test"))})
	assert.Contains(t, sandbox.Curl("https://bad.cdn.test"), "no allow rule of the sandbox's policy matches",
		"the policy holds from the first command")
	row := func(name string, policy client.Network, test func(*testing.T, Box)) {
		t.Run(name, func(t *testing.T) {
			b := sandbox.With(t)
			setNetwork(b, policy)
			test(t, b)
			for _, r := range cdn.Drain() {
				assert.NotContains(t, r.Host+r.RequestURI, "bad")
			}
			assert.Empty(t, append(private.Drain(), own.Drain()...))
		})
	}
	usual := Allowing("good.cdn.test")

	row("1 forged mapping", usual, func(t *testing.T, b Box) {
		assert.Equal(t, GoodReply+GoodReply, b.AsRoot(`cp /etc/hosts /tmp/hosts
			echo `+OtherIP+` good.cdn.test >> /etc/hosts
			curl -sS https://good.cdn.test http://good.cdn.test; cat /tmp/hosts > /etc/hosts`))
		assert.Empty(t, other.Drain())
	})
	row("2 shared address", usual, func(t *testing.T, b Box) {
		assert.Equal(t, GoodReply, b.Curl("https://good.cdn.test"))
		out := b.Curl("-k --resolve bad.cdn.test:443:" + CDNIP + " https://bad.cdn.test" +
			" https://" + CDNIP + "/bad http://" + CDNIP + "/bad" +
			" --next --connect-to ::good.cdn.test: https://bad.cdn.test http://bad.cdn.test")
		assert.Equal(t, 5, strings.Count(out, "Hearth refused"), out)
	})
	row("3 spoofed frames", Allowing("*.cdn.test"), func(t *testing.T, b Box) {
		python(b, `
s = socket.socket(socket.AF_PACKET, socket.SOCK_RAW); s.bind(("eth0", 0))
def send(name, mac="024845415202", ip="169.254.77.2", tag=""):
    q = query(name + ".cdn.test")
    source, gateway = socket.inet_aton(ip), socket.inet_aton("169.254.77.1")
    h = struct.pack(">BBHIBBH4s4s", 0x45, 0, 28 + len(q), 0, 64, 17, 0, source, gateway)
    total = sum(struct.unpack(">10H", h)); total = (total & 0xffff) + (total >> 16)
    ethernet = bytes.fromhex("024845415201" + mac + tag + "0800")
    udp = struct.pack(">4H", 4000 + len(name), 53, 8 + len(q), 0)
    s.send(ethernet + h[:10] + struct.pack(">H", ~total & 0xffff) + h[12:] + udp + q)
send("spoofed-mac", mac="024845415209")
send("spoofed-address", ip="169.254.77.3")
send("spoofed-vlan", tag="81000000")
send("spoofed-double", tag="88a8000081000000")
send("honest-frame")`)
		Eventually(t, "the honest frame arrives", func() bool { return Resolver.Asked("honest-frame") >= 2 })
		assert.Zero(t, Resolver.Asked("spoofed"))
	})
	row("4 another host inside", usual, func(t *testing.T, b Box) {
		assert.Equal(t, strings.Repeat("200 403 403 403 403 200 ", 2)+"end", python(b, `
for s in tls("good.cdn.test"), socket.create_connection(("good.cdn.test", 80)):
    for line, host in [("GET /", "good.cdn.test"), ("GET /", "bad.cdn.test"),
            ("GET http://bad.cdn.test/", "good.cdn.test"), ("CONNECT bad.cdn.test:443", "good.cdn.test"),
            ("GET /bad", "good.cdn.test:8080"), ("GET /", "GOOD.cdn.test.")]:
        print(ask(s, line + " HTTP/1.1\r\nHost: " + host + "\r\n\r\n")[:3], end=" ")
print("end")`))
		const format = " -o /dev/null -w '%{http_version} %{http_code} %{num_connects},' https://good.cdn.test"
		assert.Equal(t, "2 200 1,2 403 0,", b.Curl(format+" --next -s -H 'Host: bad.cdn.test'"+format))
	})
	row("5 routing headers", usual, func(t *testing.T, b Box) {
		assert.Equal(t, "200 "+GoodReply+"\n403", python(b, `
s = tls("good.cdn.test")
print(ask(s, "POST / HTTP/1.1\r\nHost: good.cdn.test\r\nX-Forwarded-Host: bad\r\nfastly-host: bad\r\n"
    "Forwarded: host=bad\r\nX_Original_URL: bad\r\nX-Kept: yes\r\nConnection: upgrade\r\nUpgrade: bad\r\n"
    "Trailer: X-Host\r\nTransfer-Encoding: chunked\r\n\r\n1\r\na\r\n0\r\nX-Host: bad\r\n\r\n"))
print(ask(s, "GET /bad HTTP/1.1\r\nHost: good.cdn.test\r\nConnection: keep-alive, hOst\r\n\r\n")[:3])`))
		got := cdn.Drain()
		require.Len(t, got, 1)
		assert.Equal(t, "map[X-Kept:[yes]] map[]", fmt.Sprint(got[0].Header, " ", got[0].Trailer))
	})
	row("6 data in DNS", Allowing("*.text.test"), func(t *testing.T, b Box) {
		Resolver.Set("*.text.test", "TXT", "published")
		assert.Equal(t, "True\nTrue", python(b, `
for tcp in False, True:
    for server in "169.254.77.1", "203.0.113.11":
        for kind in 1, 16, 28, 255:
            dns("stolen.cdn.test", kind, server, tcp)
    print(b"published" in dns("a.text.test", 16, tcp=tcp))`))
		assert.Zero(t, Resolver.Asked("stolen"))
	})
	row("7 a name that turns private", Allowing("moving.test"), func(t *testing.T, b Box) {
		Resolver.Set("moving.test", "A", CDNIP)
		address := strings.Fields(b.AsRoot("getent hosts moving.test"))[0]
		again := "--resolve moving.test:443:" + address + " https://moving.test"
		assert.Equal(t, "moving.test at "+CDNIP, b.Curl(again))
		Resolver.Set("moving.test", "A", PrivateIP)
		assert.Contains(t, b.Curl(again), "private or reserved address")
	})
	row("8 UDP and ICMP", client.Network{}, func(t *testing.T, b Box) {
		socket := Must(net.ListenPacket("udp", CDNIP+":443"))(t)
		defer socket.Close()
		assert.Equal(t, "ConnectionRefusedError\n3", python(b, `
u = socket.socket(type=socket.SOCK_DGRAM); u.connect(("203.0.113.10", 443)); u.settimeout(20); u.send(b"quic")
try: u.recv(1)
except OSError as e: print(type(e).__name__)
p = socket.socket(type=socket.SOCK_RAW, proto=1); p.settimeout(20)
p.sendto(b"\x08\x00\xf7\xff\0\0\0\0", ("203.0.113.10", 0))
print(p.recv(200)[20])`))
		assert.Equal(t, GoodReply, b.Curl("http://good.cdn.test"))
	})
	row("9 absent SNI", Allowing("good.cdn.test", OtherIP+":443"), func(t *testing.T, b Box) {
		Resolver.Set("good.cdn.test", "HTTPS", `1 . ech="AAAA"`)
		assert.Equal(t, "0 1\nTrue", python(b, `
print(dns("good.cdn.test", 65)[7], dns("good.cdn.test", 1)[7])
print("only an address rule" in ask(tls(None, "good.cdn.test"), "GET /bad HTTP/1.1\r\nHost: good.cdn.test\r\n\r\n"))`))
		assert.Equal(t, OtherIP+" at "+OtherIP, b.Curl("-k https://"+OtherIP))
		assert.Contains(t, b.Curl("http://"+OtherIP), "refused")
	})
	row("10 wrapped IPv4", Allowing("*.wrapped.test"), func(t *testing.T, b Box) {
		Resolver.Set("open.wrapped.test", "AAAA", "::ffff:"+CDNIP)
		Resolver.Set("mapped.wrapped.test", "AAAA", "::ffff:"+PrivateIP)
		Resolver.Set("nat.wrapped.test", "AAAA", "64:ff9b::"+PrivateIP)
		assert.Equal(t, "open.wrapped.test at "+CDNIP, b.Curl("http://open.wrapped.test"))
		assert.Equal(t, 2, strings.Count(b.Curl("http://{mapped,nat}.wrapped.test"), "private or reserved"))
	})
	spelled := client.Network{Allow: []string{"*.CDN.test."}, Deny: []string{"bad.cdn.test", "bäd.cdn.test"}}
	row("11 spellings", spelled, func(t *testing.T, b Box) {
		Resolver.Set("notcdn.test", "A", CDNIP)
		assert.Contains(t, b.Curl("https://Good.CDN.test.:443"), "at "+CDNIP)
		out := b.Curl("http://{BAD.cdn.test,bad.cdn.test.,bad.cdn.test:80,xn--bd-via.cdn.test,notcdn.test}")
		assert.Equal(t, 5, strings.Count(out, "Hearth refused"), out)
		assert.Contains(t, out, `the deny rule "bad.cdn.test"`)
	})
	row("14 a change of policy", Allowing("*.cdn.test:7000"), func(t *testing.T, b Box) {
		ServeTCP(t, CDNIP+":7000", func(c net.Conn) { _, _ = io.Copy(c, c) })
		s := b.Start(client.CommandRequest{OpenStdin: true, Argv: []string{"python3", "-uc", pythonPrelude + `
links = [socket.create_connection((name + ".cdn.test", 7000)) for name in ("kept", "cut")]
while True:
    states = []
    for s in links:
        try: s.send(b"\0"); states.append("open" if s.recv(1) else "closed")
        except OSError: states.append("closed")
    print(" ".join(states) + ";"); input()`}})
		for _, step := range []struct {
			policy client.Network
			want   string
		}{
			{Allowing("kept.cdn.test:7000"), "open open"},
			{client.Network{Allow: []string{"*.cdn.test:7000"}, Deny: []string{CDNIP}}, "open closed"},
			{usual, "closed closed"},
		} {
			assert.Contains(t, ReadUntil(t, s, ";"), step.want)
			setNetwork(b, step.policy)
			require.NoError(t, Shared.Input(ctx, b.ID, s.Command.ID, strings.NewReader("\n"), false))
		}
	})
	row("15 neighbours and the host", client.Network{}, func(t *testing.T, b Box) {
		neighbour := Shared.NewBox(t, client.CreateRequest{})
		neighbour.Background("python3 -m http.server 8000")
		Eventually(t, "the neighbour serves", func() bool {
			return strings.Contains(neighbour.Curl("http://169.254.77.2:8000"), "Directory")
		})
		Resolver.Set("api.test", "A", "127.0.0.1")
		_, port, _ := net.SplitHostPort(strings.TrimPrefix(Shared.URL, "http://"))
		assert.Contains(t, b.Curl("http://169.254.77.2:8000"), "Failed to connect")
		out := b.Curl("http://{api.test,169.254.77.1}:" + port + "/healthz http://169.254.77.1:3128" +
			" http://" + PrivateIP)
		assert.Equal(t, 4, strings.Count(out, "private or reserved"))
		assert.Contains(t, b.Curl("http://"+HostIP), "an address of the sandbox's host")
	})
	row("16 one greedy guest", Allowing("*.cdn.test", "hold.cdn.test:7001"), func(t *testing.T, b Box) {
		ServeTCP(t, CDNIP+":7001", func(c net.Conn) {
			_, _ = c.Write([]byte("x"))
			_, _ = io.Copy(io.Discard, c)
		})
		assert.Equal(t, "431", python(b, `
s = tls("good.cdn.test")
print(ask(s, "GET /bad HTTP/1.1\r\nHost: good.cdn.test\r\nX: " + "x" * 100000 + "\r\n\r\n")[:3])`))
		before, dropped := Resolver.Asked("flood"), Shared.Metric(t, `hearth_egress_limited_total{cap="log"}`)
		took := python(b, `
u = socket.socket(type=socket.SOCK_DGRAM); start = time.time()
for i in range(5000): u.sendto(query("flood%d.cdn.test" % i, 16), ("8.8.8.8", 53))
print(int(time.time() - start))`)
		var seconds int
		_, _ = fmt.Sscan(took, &seconds)
		assert.Less(t, Resolver.Asked("flood")-before, 400+200*(seconds+3))
		Eventually(t, "the log's cap is met", func() bool {
			return Shared.Metric(t, `hearth_egress_limited_total{cap="log"}`) > dropped
		})

		s := b.Start(client.CommandRequest{Argv: []string{"python3", "-uc", pythonPrelude + `
address, links, served = socket.gethostbyname("hold.cdn.test"), [], 0
for i in range(600):
    try: links.append(socket.create_connection((address, 7001)))
    except OSError: pass
for s in links:
    try: served += len(s.recv(1))
    except OSError: pass
print("%d served" % served); time.sleep(1000)`}})
		var served int
		_, _ = fmt.Sscan(ReadUntil(t, s, "served"), &served)
		assert.True(t, served > 256 && served <= 512, served)
		assert.Equal(t, GoodReply, NewBox(t).Curl("http://good.cdn.test"), "a neighbour is served meanwhile")
		assert.LessOrEqual(t, len(Must(Shared.EgressLog(ctx, b.ID))(t).Decisions), 1000)
	})
}

func TestOnlyTLSThatIsAllowedByNameIsTerminated(t *testing.T) {
	StartOrigin(t, CDNIP, OriginCA, nil)
	b := NewBox(t)
	issuer := func() string { return b.AsRoot("curl -skv https://good.cdn.test 2>&1 | grep -o 'issuer: .*'") }
	assert.Equal(t, "issuer: CN=Test origins", issuer(), "no policy")
	setNetwork(b, Allowing("good.cdn.test"))
	assert.Equal(t, "issuer: CN=Hearth gateway", issuer())
	setNetwork(b, client.Network{Allow: []string{"good.cdn.test"}, Passthrough: []string{"*.cdn.test"}})
	assert.Equal(t, "issuer: CN=Test origins", issuer())
	assert.Contains(t, b.Curl("https://bad.cdn.test"), "Hearth refused", "passthrough grants nothing")
	_, err := Shared.SetNetwork(ctx, b.ID, Allowing("ok.test", "https://a.test/"))
	assert.Contains(t, Refused(t, "invalid_request", err), `network.allow[1] "https://a.test/"`)
}

func TestOtherTCPNeedsItsPortAndSurvivesARestart(t *testing.T) {
	for _, port := range []string{":22", ":23"} {
		ServeTCP(t, CDNIP+port, func(c net.Conn) {
			_, _ = c.Write([]byte("SSH-2.0\n"))
			_, _ = io.Copy(c, c)
		})
	}
	b := Shared.NewBox(t, client.CreateRequest{Network: new(Allowing("git.cdn.test:22", "git.cdn.test"))})
	address := strings.Fields(b.AsRoot("getent hosts git.cdn.test"))[0]
	Shared.RestartWith(t)
	talk := func(port string) string {
		return b.AsRoot("exec 3<>/dev/tcp/" + address + "/" + port + "; echo hi >&3; head -2 <&3")
	}
	assert.Equal(t, "SSH-2.0\nhi", talk("22"))
	assert.Equal(t, "SSH-2.0", b.AsRoot("head -1 </dev/tcp/"+address+"/22"), "a server may speak first")
	assert.NotContains(t, talk("23"), "SSH")

	require.NoError(t, Shared.Delete(ctx, b.ID))
	assert.Regexp(t, `tcp +denied +git.cdn.test:23 +this is neither HTTP nor TLS`,
		Shared.RunCLI(t, "egress", "log", b.ID))
	assert.Positive(t, Shared.Metric(t, `hearth_egress_decisions_total{kind="tcp",outcome="denied"}`))
}

func TestARefusalOffersTheEntryThatWouldLiftIt(t *testing.T) {
	policy := Allowing("good.cdn.test")
	b := Shared.NewBox(t, client.CreateRequest{Network: &policy})
	b.Sh("curl -s https://tls.cdn.test; curl -s http://plain.cdn.test:8080; true")
	want := map[string]string{"tls.cdn.test:443": "tls.cdn.test", "plain.cdn.test:8080": "plain.cdn.test:8080"}
	offered := map[string]string{}
	Eventually(t, "both refusals are logged", func() bool {
		for _, refusal := range Must(Shared.Refusals(ctx, b.ID, ""))(t).Refusals {
			if refusal.Kind != "dns" {
				offered[refusal.Target] = refusal.Allow
			}
		}
		return len(offered) == len(want)
	})
	assert.Equal(t, want, offered)
}
