package network

import (
	"encoding/json"
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/coreos/go-oidc/v3/oidc"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/hearth-sandbox/hearth/client"
	. "github.com/hearth-sandbox/hearth/test/harness"
)

func basicRule(host string) client.Credential {
	return client.Credential{
		Host: host, Basic: &client.BasicCredential{Username: "x-access-token", Password: "${secret:TOKEN}"},
	}
}

func clientRule(host, tokenURL string) client.Credential {
	return client.Credential{Host: host, OAuth2: &client.OAuth2Credential{
		TokenURL: tokenURL, ClientID: "app", ClientSecret: "${secret:CLIENT}",
		Scopes: []string{"read"}, Params: map[string]string{"audience": "api"},
	}}
}

// serveVault verifies an identity as a stranger would, knowing only the issuer's URL.
func serveVault(w http.ResponseWriter, r *http.Request) {
	token, err := verifyIdentity(bearer(r))
	if err != nil {
		http.Error(w, err.Error(), http.StatusUnauthorized)
		return
	}
	fmt.Fprintln(w, token.Subject, bearer(r))
}

func verifyIdentity(token string) (*oidc.IDToken, error) {
	provider, err := oidc.NewProvider(ctx, Shared.URL)
	if err != nil {
		return nil, err
	}
	return provider.Verifier(&oidc.Config{ClientID: "vault"}).Verify(ctx, token)
}

func TestEachFormOfCredential(t *testing.T) {
	password, git, login := PutToken(t), NewGitServer(t), newLogin(t, "*.cdn.test")
	echo := http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		_, password, _ := r.BasicAuth()
		token := r.Header.Get("X-Amz-Security-Token")
		fmt.Fprintf(w, "accepted %s [%s%s% x]\n", r.Header.Get("Authorization"), password, token, token)
	})
	mux := http.NewServeMux()
	mux.Handle("git.cdn.test/", WithPassword(password, git))
	mux.Handle("git.cdn.test/echo", WithPassword(password, echo))
	mux.Handle("s3.cdn.test/", withSignature("s3", echo))
	mux.Handle("sts.cdn.test/", withSignature("sts", echo))
	mux.Handle("login.cdn.test/", login)
	mux.Handle("api.cdn.test/oauth/token", login)
	mux.HandleFunc("vault.cdn.test/", serveVault)
	mux.HandleFunc("/", login.serveAPI)
	cdn := StartOrigin(t, CDNIP, OriginCA, mux.ServeHTTP)

	vault := client.Credential{
		Host: "vault.cdn.test", Headers: map[string]string{"Authorization": "Bearer ${identity:vault}"},
	}
	s3 := awsRule(t, "s3.cdn.test", "s3")
	s3.AWS.Region = awsRegion
	b := Shared.NewBox(t, client.CreateRequest{Network: &client.Network{
		Allow: []string{"*.cdn.test"},
		Deny:  []string{"login.cdn.test"},
		Credentials: []client.Credential{
			basicRule("git.cdn.test"), s3, awsRule(t, "sts.cdn.test", "sts"),
			clientRule("api.cdn.test", "https://api.cdn.test/oauth/token"),
			{Host: "user.cdn.test", OAuth2: &client.OAuth2Credential{
				TokenURL: "https://login.cdn.test/token", ClientID: "app", ClientSecret: "${secret:CLIENT}",
				RefreshToken: "${secret:REFRESH}",
			}},
			{Host: "hub.cdn.test", OAuth2: &client.OAuth2Credential{
				TokenURL: "https://login.cdn.test/app/installations/7/access_tokens", ClientID: "Iv1.app",
				GitHubAppKey: "${secret:APP_KEY}", Username: "x-access-token",
				Scopes: []string{"contents:read"}, Repositories: []string{"app"},
			}},
			vault,
		},
	}})

	t.Run("basic", func(t *testing.T) {
		b := b.With(t)
		b.Sh("git clone -q https://git.cdn.test/acme/app.git && git -C app push -q origin main:work")
		assert.Equal(t, []string{"main", "work"}, git.Branches(t))
		assert.Regexp(t, `^accepted Basic \*+ \[\*+\]$`, b.Curl("https://git.cdn.test/echo"), "row 17")
	})
	t.Run("aws", func(t *testing.T) {
		b := b.With(t)
		masked := `^accepted AWS4-HMAC-SHA256 Credential=\*+/\d+/eu-west-1/\w+/aws4_request, \S+ Signature=\*+ \[\*+\]$`
		assert.Regexp(t, masked, b.Curl("-X PUT -d body 'https://s3.cdn.test:443/b/day=1/a%20b?z=1&a=x+y'"))
		signedFor := func(service string) string { return "-u a:b --aws-sigv4 aws:amz:eu-west-1:" + service }
		assert.Regexp(t, masked, b.Curl(signedFor("sts")+" -d Action=GetCallerIdentity https://sts.cdn.test"))

		cdn.Drain()
		assert.Contains(t, b.Curl(signedFor("sts")+" https://s3.cdn.test"), "names the service sts", "row 17")
		for _, args := range []string{"GetSessionToken", "GetCallerIdentity --url-query Action=AssumeRole"} {
			assert.Contains(t, b.Curl("https://sts.cdn.test -d Action="+args), "only GetCallerIdentity", "row 17")
		}
		assert.Contains(t, b.Curl("-H 'X-Amz-Content-Sha256: STREAMING-AWS4-HMAC-SHA256-PAYLOAD' https://s3.cdn.test"),
			"signing of chunks")
		assert.Empty(t, cdn.Drain())
		b.Curl("https://s3.cdn.test/b/k?X-Amz-Signature=0")
		assert.Empty(t, cdn.Drain()[0].Header.Get("Authorization"), "a presigned URL is not signed again")
	})
	t.Run("oauth2", func(t *testing.T) {
		b := b.With(t)
		assert.Regexp(t, `^read at api \*+ Bearer \*+\n`+`a user \*+ Bearer \*+\n`+
			`\{"repositories":\["app"\],"permissions":\{"contents":"read"\}\} \*+ Basic \*+$`,
			b.Curl("https://{api,user,hub}.cdn.test"))
		cdn.Drain()
		out := b.Curl("--path-as-is https://api.cdn.test/{oauth/token,OAuth//%74oken.json,x/../oauth/token}")
		assert.Equal(t, 3, strings.Count(out, "could reach the token endpoint"), "row 17: %s", out)
		assert.Empty(t, cdn.Drain())

		Shared.RunCLI(t, "secret", "reseal")
		assert.Contains(t, b.Curl("https://user.cdn.test"), "a user")
		assert.Len(t, cdn.Drain(), 1, "the token has been kept")
	})
	t.Run("identity", func(t *testing.T) {
		b := b.With(t)
		sent := func() string {
			cdn.Drain()
			assert.Regexp(t, `^spiffe://127.0.0.1/-/`+b.ID+` \*+$`, b.Curl("https://vault.cdn.test"))
			return bearer(cdn.Drain()[0])
		}
		keyIn := func(state string) string {
			for _, key := range Must(Shared.WorkloadIdentity(ctx))(t).Keys {
				if key.State == state {
					return key.ID
				}
			}
			return ""
		}
		first, next := sent(), keyIn("next")
		assert.Equal(t, Shared.URL+"\n", Shared.RunCLI(t, "egress", "identity", "issuer"))
		Shared.RunCLI(t, "egress", "identity", "rotate")
		assert.Equal(t, next, keyIn("signing"), "a key is published before it signs")
		assert.NotEqual(t, first, sent())
		require.NoError(t, ErrorOf(verifyIdentity(first)))
		Shared.RunCLI(t, "egress", "identity", "rotate", "--revoke")
		require.Error(t, ErrorOf(verifyIdentity(first)))
		sent()
	})
	t.Run("a fork has its own identity", func(t *testing.T) {
		Slow(t)
		child := Shared.Own(t, &Must(Shared.Fork(ctx, b.ID, client.ForkRequest{}))(t).Sandboxes[0])
		assert.Contains(t, child.Curl("https://vault.cdn.test"), "/-/"+child.ID)
	})
	t.Run("so has a template's start command", func(t *testing.T) {
		Slow(t)
		built := Shared.MustBuild(t, client.BuildRequest{
			Name: "identified", From: "base", StartCommand: "curl -sS https://vault.cdn.test > seen; sleep 1000",
			ReadyCommand: "test -s seen", Network: &client.Network{Credentials: []client.Credential{vault}},
		})
		b := Shared.NewBox(t, client.CreateRequest{Template: "identified"})
		assert.Contains(t, b.Sh("cat seen"), "/-/"+built.ID)
	})
}

func TestRow18ATokenEndpointIsGuarded(t *testing.T) {
	login := newLogin(t, "api.cdn.test", "login.cdn.test", "moved.cdn.test", "inside.test", "capped.cdn.test")
	Resolver.Set("inside.test", "A", PrivateIP)
	inside := StartOrigin(t, PrivateIP, OriginCA, login.ServeHTTP)
	mux := http.NewServeMux()
	mux.Handle("/token", login)
	toThief := http.RedirectHandler("https://thief.cdn.test/token", http.StatusTemporaryRedirect)
	mux.Handle("moved.cdn.test/token", toThief)
	mux.HandleFunc("/", login.serveAPI)
	cdn := StartOrigin(t, CDNIP, OriginCA, mux.ServeHTTP)
	ceiling := &client.Network{Deny: []string{"capped.cdn.test"}}
	Must(Shared.PutTenant(ctx, "guarded", client.TenantRequest{Network: ceiling}))(t)
	b := Shared.As(t, "guarded", "user").NewBox(t, client.CreateRequest{})

	try := func(host, tokenHost string) string {
		rule := clientRule(host, "https://"+tokenHost+"/token")
		setNetwork(b, client.Network{Credentials: []client.Credential{rule}})
		return b.Curl("https://" + host)
	}
	assert.Contains(t, try("api.cdn.test", "login.cdn.test"), "read at api")
	assert.Contains(t, try("api.cdn.test", "inside.test"), "private or reserved address")
	assert.Contains(t, try("api.cdn.test", "moved.cdn.test"), "it answered 307")
	assert.Contains(t, try("api.cdn.test", "capped.cdn.test"), `the policy of tenant "guarded"`)
	assert.Contains(t, try("api.cdn.test", "thief.cdn.test"), "CLIENT is not bound to thief.cdn.test")
	assert.Contains(t, try("thief.cdn.test", "login.cdn.test"), "CLIENT is not bound to thief.cdn.test")
	assert.Empty(t, inside.Drain())
	for _, r := range cdn.Drain() {
		assert.NotContains(t, []string{"thief.cdn.test", "capped.cdn.test"}, r.Host)
	}
}

func TestPackageManagersWorkFromAPlainToken(t *testing.T) {
	Slow(t)
	const index = "https://packages.cdn.test"
	StartOrigin(t, CDNIP, OriginCA, WithPassword(PutToken(t), NewPackages(t, 0, index, index)))
	b := Shared.NewBox(t, client.CreateRequest{Network: &client.Network{
		Credentials: []client.Credential{basicRule("packages.cdn.test")},
	}})
	assert.Equal(t, "installed", b.Sh(PipInstall(index)))
	assert.Equal(t, "installed", b.Sh(NpmInstall(index)))
}

func TestE2BsFormOfAnIdentity(t *testing.T) {
	StartOrigin(t, CDNIP, OriginCA, serveVault)
	rules := func(host, name string) string {
		const format = `{"rules":{%q:[{"transform":{"headers":{"Authorization":"Bearer ${e2b.identity.tokens.%s}"}}}]}}`
		return fmt.Sprintf(format, host, name)
	}
	call := func(method, path, body string) (int, string) {
		status, _, reply := Shared.Raw(t, method, path, body, "X-API-Key", Shared.APIKey)
		return status, reply
	}
	status, reply := call("POST", "/sandboxes", `{"templateID":"base","timeout":3600,
		"iam":{"tokens":{"mine":{"audience":"vault","tokenType":"JWT-SVID"}}},
		"network":`+rules("a.cdn.test", "mine")+`}`)
	require.Equal(t, http.StatusCreated, status, reply)
	var created struct{ SandboxID string }
	require.NoError(t, json.Unmarshal([]byte(reply), &created))
	b := Shared.Own(t, Must(Shared.Get(ctx, created.SandboxID))(t))
	assert.Contains(t, b.Curl("https://a.cdn.test"), "/-/"+b.ID)

	_, reply = call("PUT", "/sandboxes/"+b.ID+"/network", rules("b.cdn.test", "other"))
	assert.Contains(t, reply, "was not in the iam")
	for _, host := range []string{"b.cdn.test", "c.cdn.test"} {
		call("PUT", "/sandboxes/"+b.ID+"/network", rules(host, "mine"))
		assert.Contains(t, b.Curl("https://"+host), "/-/"+b.ID)
	}
	_, reply = call("GET", "/sandboxes/"+b.ID, "")
	assert.Contains(t, reply, "Bearer ${e2b.identity.tokens.mine}")
}
