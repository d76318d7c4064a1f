package relay_test

import (
	"testing"

	"github.com/golang-jwt/jwt/v5"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/hearth-sandbox/hearth/apitype"
	ct "github.com/hearth-sandbox/hearth/internal/control/controltest"
	"github.com/hearth-sandbox/hearth/internal/hostrpc"
	"github.com/hearth-sandbox/hearth/internal/model"
)

func TestAJoinedHostGetsOnlyItsOwnSandboxesTokens(t *testing.T) {
	n, ctx := ct.Start(t), t.Context()
	acme := n.As(t, "acme/ci", "admin")
	for _, name := range []string{"CLIENT", "PASSWORD"} {
		ct.Must(acme.PutSecret(ctx, name, apitype.SecretRequest{Value: "value"}))(t)
	}
	oauth2 := apitype.OAuth2Credential{
		TokenURL: "https://localhost:1/token", ClientID: "app", ClientSecret: "${secret:CLIENT}",
	}
	narrower := oauth2
	narrower.Scopes, narrower.Params = []string{"read"}, map[string]string{"audience": "api"}
	basic := apitype.BasicCredential{Username: "${identity:git}", Password: "${secret:PASSWORD}"}
	owner, other := join(t, n), join(t, n)
	sb := createOn(t, acme, owner, apitype.CreateRequest{Network: &apitype.Network{Credentials: []apitype.Credential{
		{Host: "api.test", OAuth2: &oauth2},
		{Host: "api.test", OAuth2: &narrower},
		{Host: "git.test", Basic: &basic},
	}}})

	identity := hostrpc.TokenRequest{Sandbox: sb.ID, Audience: "git", Host: "git.test:443"}
	claims := jwt.MapClaims{}
	_, _, err := jwt.NewParser().ParseUnverified(ct.Must(owner.Token(ctx, identity))(t).Value, claims)
	require.NoError(t, err)
	assert.Subset(t, claims, map[string]any{
		"iss": ct.Issuer, "aud": "git", "tenant": "acme/ci", "sandbox": sb.ID,
		"sub": "spiffe://api.sandboxes.test/acme/ci/-/" + sb.ID,
	})
	access := hostrpc.TokenRequest{Sandbox: sb.ID, OAuth2: &oauth2, Host: "api.test:443"}
	for _, access.OAuth2 = range []*apitype.OAuth2Credential{&oauth2, &narrower} {
		assert.ErrorContains(t, ct.Err(owner.Token(ctx, access)), "no token came from localhost:1")
	}
	ref := func(name string) model.SecretRef {
		return model.SecretRef{Tenant: "acme/ci", Owner: sb.Owner, Name: name}
	}
	assert.Equal(t, "value", ct.Must(owner.Secret(ctx, ref("PASSWORD")))(t).Value)

	notYours := func(err error) { assert.Contains(t, ct.Refused(t, "forbidden", err), "no work") }
	notYours(ct.Err(owner.Secret(ctx, ref("CLIENT"))))
	notYours(ct.Err(other.Token(ctx, identity)))
	notYours(ct.Err(other.Token(ctx, access)))
	elsewhere := oauth2
	elsewhere.TokenURL = "https://localhost:2/token"
	for _, req := range []hostrpc.TokenRequest{
		{Sandbox: sb.ID, Audience: "vault", Host: "git.test:443"},
		{Sandbox: sb.ID, OAuth2: &elsewhere, Host: "api.test:443"},
		{Sandbox: sb.ID, OAuth2: &oauth2, Host: "git.test:443"},
	} {
		notYours(ct.Err(owner.Token(ctx, req)))
	}
	require.NoError(t, acme.Delete(ctx, sb.ID))
	notYours(ct.Err(owner.Token(ctx, identity)))
}
