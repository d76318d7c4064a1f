package egress

import (
	"context"
	"crypto/rand"
	"crypto/tls"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"strings"
	"sync"
	"testing"
	"testing/iotest"

	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/registry"
	"github.com/google/go-containerregistry/pkg/v1/random"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/validate"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/semaphore"

	"github.com/hearth-sandbox/hearth/apitype"
)

func TestAnInvalidCredentialNamesItsCause(t *testing.T) {
	const endpoint = `"token_url":"https://login.test/token","client_id":"app"`
	const keys = `"access_key_id":"a","secret_access_key":"b"`
	for text, mention := range map[string]string{
		`"basic":{}`:                    "a username or a password",
		`"basic":{"username":"a:b"}`:    "colon",
		`"basic":{"password":"${env}"}`: "basic.password",
		`"basic":{"password":"p"},"headers":{"authorization":"x"}`: "only one of",
		`"headers":{"A":"${identity:}"}`:                           "identity:AUDIENCE",
		`"aws":{"service":"s3"}`:                                   "access_key_id",
		`"aws":{` + keys + `}`:                                     "aws.service",
		`"aws":{` + keys + `,"service":"s3","region":"a/b"}`:       "aws.region",
		`"oauth2":{"token_url":"http://login.test"}`:               "https://",
		`"oauth2":{"token_url":"https://10.0.0.1/token"}`:          "must be a name",
		`"oauth2":{` + endpoint + `}`:                              "needs a client_secret",
		`"oauth2":{` + endpoint + `,"client_secret":"plain"}`:      "must be a ${secret:NAME}",

		`"oauth2":{` + endpoint + `,"github_app_key":"${secret:K}","scopes":["repo"]}`:       "contents:read",
		`"oauth2":{` + endpoint + `,"refresh_token":"${secret:R}","scopes":["a"]}`:           "takes no scopes",
		`"oauth2":{` + endpoint + `,"client_secret":"${secret:C}","params":{"scope":"all"}}`: "cannot set scope",
		`"oauth2":{` + endpoint + `,"client_secret":"${secret:C}","scopes":["${secret:D}"]}`: "outside its secrets",
	} {
		_, err := CompileStored([]byte(`{"credentials":[{"host":"a.test",` + text + `}]}`))
		assert.ErrorContains(t, err, mention, text)
	}
}

func TestNoValueInTheClearIsShownOrTakenBack(t *testing.T) {
	for _, c := range []apitype.Credential{
		{Basic: &apitype.BasicCredential{Username: "me", Password: "clear"}},
		{Basic: &apitype.BasicCredential{Username: "clear"}},
		{AWS: &apitype.AWSCredential{AccessKeyID: "id", SecretAccessKey: "clear", Service: "s3"}},
		{AWS: &apitype.AWSCredential{AccessKeyID: "id", SecretAccessKey: "key", SessionToken: "clear", Service: "s3"}},
	} {
		c.Host = "a.test"
		n := apitype.Network{Credentials: []apitype.Credential{c}}
		shown, err := json.Marshal(Redact(n))
		require.NoError(t, err)
		assert.NotContains(t, string(shown), "clear")
		_, err = CompileStored(shown)
		require.Error(t, err)
		compile(t, n)
	}
}

func TestRow17EveryFormOfAPairIsMaskedButNotItsUser(t *testing.T) {
	const user = "a.long.name@example.test"
	basic := &apitype.BasicCredential{Username: user, Password: "${identity:a}"}
	rule := apitype.Credential{Host: "a.test", PathPrefix: "/other", Basic: basic}
	p := compile(t, apitype.Network{Credentials: []apitype.Credential{rule}})
	owner := &Owner{Token: func(context.Context, TokenSource, string) (Token, error) {
		return Token{Value: "new", Earlier: []string{"old"}}, nil
	}}
	in, err := p.inject(httptest.NewRequest(http.MethodGet, "https://a.test", nil), httpsTarget("a.test"), owner)
	require.NoError(t, err)
	assert.Empty(t, in.headers)
	pair := func(password string) string { return base64.StdEncoding.EncodeToString([]byte(user + ":" + password)) }
	assert.ElementsMatch(t, []string{"new", "old", pair("new"), pair("old")}, in.masked)
}

// tokenRegistry is a container registry that takes only the tokens which it has issued for a password.
type tokenRegistry struct {
	http.Handler
	issued sync.Map
}

func (reg *tokenRegistry) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	_, password, _ := r.BasicAuth()
	_, known := reg.issued.Load(r.Header.Get("Authorization"))
	switch {
	case r.URL.Path == "/token" && password == "the password":
		token := "real/" + rand.Text()
		reg.issued.Store("Bearer "+token, true)
		escaped := strings.ReplaceAll(token, "/", `\/`)
		fmt.Fprintf(w, `{"token":"%s","access_token":"%s","expires_in":300}`, token, escaped)
	case !known:
		w.Header().Set("WWW-Authenticate", `Bearer realm="https://`+r.Host+`/token",service="registry"`)
		w.WriteHeader(http.StatusUnauthorized)
	default:
		w.Header().Set("X-Echo", r.Header.Get("Authorization"))
		reg.Handler.ServeHTTP(w, r)
	}
}

func TestRow17ARegistrysTokenStaysOutsideTheGuest(t *testing.T) {
	l := localLink(t)
	cert, err := l.gateway.authority.Issue("localhost")
	require.NoError(t, err)
	origin := httptest.NewUnstartedServer(&tokenRegistry{Handler: registry.New(registry.Logger(silent))})
	origin.TLS = &tls.Config{Certificates: []tls.Certificate{*cert}}
	origin.StartTLS()
	defer origin.Close()
	port := netip.MustParseAddrPort(origin.Listener.Addr().String()).Port()
	policy := compile(t, apitype.Network{Credentials: []apitype.Credential{
		{Host: "localhost", Basic: &apitype.BasicCredential{Username: "me", Password: "${secret:P}"}},
	}})
	l.Bind(Owner{
		Policy: func() *Policy { return policy }, Record: func(Decision) {}, Used: func(string, string) {},
		Secret: func(context.Context, string) (Secret, error) { return Secret{Value: "the password"}, nil },
	})
	toGateway := l.gateway.transport(func(context.Context, string) (net.Conn, error) {
		return dialName(t, l, "localhost", port), nil
	})
	defer toGateway.CloseIdleConnections()
	guest := roundTripper(func(r *http.Request) (*http.Response, error) {
		assert.NotContains(t, r.Header.Get("Authorization"), "real")
		resp, err := toGateway.RoundTrip(r)
		if err == nil {
			assert.NotContains(t, resp.Header.Get("X-Echo"), "real")
		}
		return resp, err
	})

	image, err := random.Image(100_000, 2)
	require.NoError(t, err)
	ref := name.MustParseReference("acme/app").Context()
	ref.Registry, err = name.NewRegistry(fmt.Sprint("localhost:", port))
	require.NoError(t, err)
	require.NoError(t, remote.Write(ref.Tag("1"), image, remote.WithTransport(guest)))
	pulled, err := remote.Image(ref.Tag("1"), remote.WithTransport(guest))
	require.NoError(t, err)
	require.NoError(t, validate.Image(pulled))

	issued := l.standIns.issued[0]
	_, found := l.standIns.tokenFor("Bearer "+issued.standIn, "Basic b3RoZXI6cnVsZQ==")
	assert.False(t, found, "a stand-in works only where its own credential would be sent")
}

func TestOnlyA401RejectsAToken(t *testing.T) {
	rejections := 0
	in := injection{tokens: []Token{{Rejected: func() { rejections++ }}}}
	for _, status := range []int{http.StatusOK, http.StatusUnauthorized, http.StatusForbidden} {
		require.NoError(t, in.reply(&http.Response{StatusCode: status}, nil, nil))
	}
	assert.Equal(t, 1, rejections)
}

func TestOnlyATokenEndpointsReplyGetsStandIns(t *testing.T) {
	for text, changes := range map[string]bool{
		`{"token":"real"}`: true,
		"\n" + `{"access_token": "real", "refresh_token": "really", "token_type": "Bearer", "user": 1} rest`: true,
		`{"token":"real","items":[]}`: false,
		`[{"token":"real"}]`:          false,
		`{"token":"real"`:             false,
		`{"token":7,"id_token":""}`:   false,
		`real`:                        false,
		``:                            false,
	} {
		var s standIns
		got, err := io.ReadAll(s.replaceIn(io.NopCloser(iotest.OneByteReader(strings.NewReader(text))), "Basic x"))
		require.NoError(t, err)
		assert.Len(t, got, len(text))
		if changes {
			assert.NotContains(t, string(got), "real")
		} else {
			assert.Equal(t, text, string(got))
		}
	}
	large := `"` + strings.Repeat("x", maxTokenReply) + `"`
	for text, want := range map[string]error{
		`{"token":` + large + `}`:                    errLargeGrant,
		`{"scope":` + large + `,"access_token":"a"}`: errLargeGrant,
		`{"token":"cursor","items":` + large + `}`:   nil,
		`[` + large + `]`:                            nil,
	} {
		_, err := io.ReadAll(new(standIns).replaceIn(io.NopCloser(strings.NewReader(text)), "Basic x"))
		assert.Equal(t, want, err)
	}
	for _, start := range []string{"", `{"token":"re`} {
		cut := io.NopCloser(io.MultiReader(strings.NewReader(start), &failsOnce{}))
		_, err := io.ReadAll(new(standIns).replaceIn(cut, "Basic x"))
		assert.ErrorIs(t, err, io.ErrUnexpectedEOF, "a reply that was cut must not pass for a whole one")
	}
}

type failsOnce struct{ failed bool }

func (f *failsOnce) Read([]byte) (int, error) {
	if f.failed {
		return 0, io.EOF
	}
	f.failed = true
	return 0, io.ErrUnexpectedEOF
}

func TestARegionComesFromTheRuleTheClientOrTheHost(t *testing.T) {
	const signed = "AWS4-HMAC-SHA256 Credential=x/20270101/ap-south-1/s3/aws4_request, SignedHeaders=host, Signature=0"
	for _, c := range []struct{ rule, authorization, host, want string }{
		{"auto", signed, "acme.s3.eu-west-1.amazonaws.com", "auto"},
		{"", signed, "acme.s3.eu-west-1.amazonaws.com", "ap-south-1"},
		{"", "", "acme.s3.eu-west-1.amazonaws.com", "eu-west-1"},
		{"", "", "s3-us-gov-west-1.amazonaws.com", "us-gov-west-1"},
		{"", "", "logs-eu-west-1.s3.amazonaws.com", "us-east-1"},
	} {
		r := &http.Request{Host: c.host, Header: http.Header{"Authorization": {c.authorization}}}
		assert.Equal(t, c.want, (&awsKeys{rule: &apitype.AWSCredential{Region: c.rule}}).region(r))
	}
}

func TestBodiesThatAreHeldForSigningAreBounded(t *testing.T) {
	held := semaphore.NewWeighted(maxHeldBytes)
	hold := func(body io.Reader) (func(), error) {
		_, release, err := holdBody(httptest.NewRequest(http.MethodPost, "/", body), held)
		return release, err
	}
	release, err := hold(io.MultiReader(strings.NewReader("of unknown length")))
	require.NoError(t, err)
	assert.False(t, held.TryAcquire(maxHeldBytes))
	release()
	large := strings.Repeat("x", maxHeldBytes+1)
	for _, body := range []io.Reader{strings.NewReader(large), io.MultiReader(strings.NewReader(large))} {
		_, err = hold(body)
		require.ErrorContains(t, err, "32 MiB")
	}
	assert.True(t, held.TryAcquire(maxHeldBytes))
}

func FuzzStandInsKeepTheLength(f *testing.F) {
	for _, seed := range []string{`{"token":"a\/b"}`, ` {"token":"a","expires_in":1}{`, `{"token":"token"}`, "\n"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		got, err := io.ReadAll(new(standIns).replaceIn(io.NopCloser(strings.NewReader(text)), "Basic x"))
		if err != errLargeGrant {
			require.NoError(t, err)
			require.Len(t, got, len(text))
		}
	})
}
