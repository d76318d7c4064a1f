package sandboxes

import (
	"bufio"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/hearth-sandbox/hearth/client"
	. "github.com/hearth-sandbox/hearth/test/harness"
)

func TestAPortAnswersOnAnyLocalAddress(t *testing.T) {
	b := NewBox(t)
	b.Background(`exec python3 -Sc '
import socket
addresses = [socket.gethostname(), "127.9.8.7"]
servers = [socket.create_server((address, 8000 + i)) for i, address in enumerate(addresses)]
servers.append(socket.create_server(("::ffff:127.9.8.7", 8002), family=socket.AF_INET6, dualstack_ipv6=True))
for server in servers: server.accept()[0].sendall(b"hello")'`)
	for _, port := range []int{8000, 8001, 8002} {
		var conn *client.PortConn
		Eventually(t, fmt.Sprint("port ", port, " answers"), func() bool {
			conn, _ = Shared.DialPort(ctx, b.ID, port)
			return conn != nil
		})
		assert.Equal(t, "hello", string(Must(io.ReadAll(conn))(t)))
		require.NoError(t, conn.Close())
	}
}

func TestPorts(t *testing.T) {
	b, other := Shared.NewBox(t, client.CreateRequest{Ports: client.Ports{Host: "app:${PORT}"}}), NewBox(t)
	b.Background(MirrorServer)
	named := []string{"X-Hearth-Sandbox", b.ID, "X-Hearth-Port", "8000"}
	get := func(token string) int {
		status, _, _ := Shared.Raw(t, "GET", "/", "", append(named, "X-Hearth-Traffic-Token", token)...)
		return status
	}
	Eventually(t, "the server answers", func() bool { return get(b.TrafficToken) == 202 })
	assert.Equal(t, []int{403, 403, 403}, []int{get(""), get(other.TrafficToken), get(b.ID + other.TrafficToken[20:])})

	_, header, seen := Shared.Raw(t, "PUT", "/v1/a%2Fb//c?q=%20", strings.Repeat("x", 300_000),
		append(named, "X-Hearth-Traffic-Token", b.TrafficToken, "X-Api-Key", "the app's own")...)
	assert.Equal(t, []string{"a=1", "b=2"}, header["Set-Cookie"])
	assert.Regexp(t, `(?s)^PUT /v1/a%2Fb//c\?q=%20 HTTP/1.1\r\nHost: app:8000.*the app's own.*300000 bytes$`, seen)
	assert.NotRegexp(t, "(?i)hearth|authorization", seen, "Hearth's credentials stay outside")

	echoes := func(conn net.Conn, more string) {
		defer conn.Close()
		Must(fmt.Fprintf(conn, "GET / HTTP/1.1\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n%s\r\n", more))(t)
		from := bufio.NewReader(conn)
		resp := Must(http.ReadResponse(from, nil))(t) //nolint:bodyclose // an upgrade has none
		require.Equal(t, 101, resp.StatusCode)
		Must(io.WriteString(conn, "there and back"))(t)
		require.NoError(t, conn.(interface{ CloseWrite() error }).CloseWrite())
		assert.Equal(t, "there and back", string(Must(io.ReadAll(from))(t)))
	}
	byHost := "Host: 8000-" + b.ID + ".sandboxes.test\r\nX-Hearth-Traffic-Token: " + b.TrafficToken + "\r\n"
	echoes(Must(net.Dial("tcp", strings.TrimPrefix(Shared.URL, "http://")))(t), byHost)

	forward := Shared.CLI("port-forward", b.ID, "0:8000")
	out := Must(forward.StdoutPipe())(t)
	require.NoError(t, forward.Start())
	defer Kill(forward)
	echoes(Must(net.Dial("tcp", strings.Fields(Must(bufio.NewReader(out).ReadString('\n'))(t))[0]))(t), "")
	Refused(t, "port_closed", ErrorOf(Shared.DialPort(ctx, b.ID, 9)))

	// Through another API node, over TLS with a wildcard certificate.
	cert, file := Must(OriginCA.Issue("*.sandboxes.test"))(t), t.TempDir()+"/tls.pem"
	key := Must(x509.MarshalPKCS8PrivateKey(cert.PrivateKey))(t)
	certPEM := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: cert.Certificate[0]})
	keyPEM := pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: key})
	require.NoError(t, os.WriteFile(file, append(certPEM, keyPEM...), 0o600))
	api := NewNode("api", "tls", "--database-url="+Shared.DatabaseURL(t), "--domain=sandboxes.test",
		"--tls-cert="+file, "--tls-key="+file)
	api.URL = strings.Replace(api.URL, "http:", "https:", 1)
	api.RootTLS = &tls.Config{RootCAs: x509.NewCertPool(), ServerName: "8000-" + b.ID + ".sandboxes.test"}
	api.RootTLS.RootCAs.AppendCertsFromPEM(OriginCA.PEM())
	api.StartFor(t)
	echoes(Must(tls.Dial("tcp", strings.TrimPrefix(api.URL, "https://"), api.RootTLS))(t), byHost)
}
