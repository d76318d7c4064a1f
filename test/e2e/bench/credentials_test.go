//go:build bench

package bench

import (
	"crypto/rand"
	"fmt"
	"io"
	"net/http"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/hearth-sandbox/hearth/bench"
	"github.com/hearth-sandbox/hearth/client"
	. "github.com/hearth-sandbox/hearth/test/harness"
)

const largeBodyMiB = 32

// TestBenchCredentials measures what each form adds to a request whose TLS the gateway terminates anyway.
func TestBenchCredentials(t *testing.T) {
	n := startBenchNode(t, "credentials", "hearth")
	Must(n.PutSecret(ctx, "S", client.SecretRequest{Value: "0123456789abcdefghijABCDEFGHIJ0123456789"}))(t)
	StartOrigin(t, CDNIP, OriginCA, serveBodies())
	const secret = "${secret:S}"
	forms := []client.Credential{
		{Host: "headers.cdn.test", Headers: map[string]string{"Authorization": secret}},
		{Host: "basic.cdn.test", Basic: &client.BasicCredential{Username: "me", Password: secret}},
		{Host: "aws.cdn.test", AWS: &client.AWSCredential{AccessKeyID: "id", SecretAccessKey: secret, Service: "s3"}},
		{Host: "oauth2.cdn.test", OAuth2: &client.OAuth2Credential{
			TokenURL: "https://login.cdn.test/token", ClientID: "app", ClientSecret: secret,
		}},
		{Host: "identity.cdn.test", Headers: map[string]string{"Authorization": "${identity:api}"}},
	}
	b := n.NewBox(t, client.CreateRequest{Network: &client.Network{
		Allow: []string{"*.cdn.test"}, Credentials: forms,
		Requests: []client.RequestRule{{Host: "requests.cdn.test", Methods: []string{"GET", "PUT"}}},
	}})
	b.Sh(fmt.Sprintf("head -c %dM /dev/urandom > large", largeBodyMiB))

	names := []string{"none", "requests", "headers", "basic", "aws", "oauth2", "identity"}
	small, down, up := map[string][]float64{}, map[string][]float64{}, map[string][]float64{}
	for range 3 {
		for _, name := range names {
			url := "https://" + name + ".cdn.test"
			small[name] = append(small[name], timeCurl(b, "'"+url+"/small?[1-100]'")...)
			down[name] = append(down[name], timeCurl(b, url+"/large")...)
			up[name] = append(up[name], timeCurl(b, "-T large "+url+"/small")...)
		}
	}
	for _, name := range names {
		t.Logf("%-8s first request %5.1f ms; small request %.3f ms; %d MiB down %4.0f ms, up %4.0f ms",
			name, small[name][0], median(small[name]), largeBodyMiB, median(down[name]), median(up[name]))
	}
}

func serveBodies() http.HandlerFunc {
	block := make([]byte, 1<<20)
	_, _ = rand.Read(block)
	return func(w http.ResponseWriter, r *http.Request) {
		_, _ = io.Copy(io.Discard, r.Body)
		if r.URL.Path != "/large" {
			w.Header().Set("Content-Type", "application/json")
			if r.URL.Path == "/token" {
				fmt.Fprint(w, `{"access_token":"an-access-token-of-some-length","expires_in":3600}`)
				return
			}
			fmt.Fprint(w, `{"status":"ok"}`)
			return
		}
		w.Header().Set("Content-Length", strconv.Itoa(largeBodyMiB<<20))
		for range largeBodyMiB {
			_, _ = w.Write(block)
		}
	}
}

// timeCurl returns the milliseconds of each of curl's requests.
func timeCurl(b Box, args string) (times []float64) {
	for line := range strings.Lines(b.Sh(`curl -sS --http1.1 -o /dev/null -w '%{http_code} %{time_total}\n' ` + args)) {
		var seconds float64
		require.NoError(b.T, ErrorOf(fmt.Sscanf(line, "200 %f", &seconds)), line)
		times = append(times, seconds*1000)
	}
	return times
}

// TestBenchPackages times pip, with a registry that sends 100 Mbit/s, in a tenant with a cache and in one without.
func TestBenchPackages(t *testing.T) {
	n := startBenchNode(t, "packages", "hearth")
	Resolver.Set("files.pythonhosted.org", "A", CDNIP)
	Must(n.PutTenant(ctx, "cached", client.TenantRequest{PackageCache: new(true)}))(t)
	key := Must(n.CreateKey(ctx, client.KeyRequest{Tenant: new("cached"), Role: "user"}))(t)
	request := client.CreateRequest{Network: new(Allowing("pypi.cdn.test", "files.pythonhosted.org"))}
	for _, size := range []int{100 << 10, 64 << 20} {
		t.Run(fmt.Sprint(size>>10, "KiB"), func(t *testing.T) {
			packages := NewPackages(t, size, "https://files.pythonhosted.org", "")
			packages.Limit(12)
			StartOrigin(t, CDNIP, OriginCA, packages.ServeHTTP)
			plain, cached := n.NewBox(t, request), n.Using(t, key.Key).NewBox(t, request)
			install := func(b Box) (ms, bytes float64) {
				ms = milliseconds(func() { b.Sh(PipInstall("https://pypi.cdn.test")) })
				syscall.Sync()
				return ms, float64(packages.Sent.Swap(0))
			}
			cached.Sh("pip --version")
			first, whole := install(cached)
			var without, with, fetched []float64
			for range 5 {
				ms, _ := install(plain)
				without = append(without, ms)
				ms, bytes := install(cached)
				with, fetched = append(with, ms), append(fetched, bytes)
			}
			t.Logf("pip install: %.0f ms without a cache, %.0f ms to fill one, %.0f ms from it",
				median(without), first, median(with))
			judge(t, bench.AtMost(0.05, "bytes of a repeated install / of the first", median(fetched)/whole))
		})
	}
}
