// Package signin learns who a person is from an OpenID Connect provider. It keeps nothing between the two steps,
// so any API node can end what another has begun.
package signin

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"time"

	"github.com/coreos/go-oidc/v3/oidc"
	"golang.org/x/oauth2"

	"github.com/hearth-sandbox/hearth/apitype"
	"github.com/hearth-sandbox/hearth/internal/lib/fault"
	"github.com/hearth-sandbox/hearth/internal/lib/memo"
)

// requestTimeout bounds each request to the provider.
const requestTimeout = 10 * time.Second

// Config describes Hearth's registration with the provider.
type Config struct {
	Issuer, ClientID string
	// ClientSecret is empty for a public client.
	ClientSecret string `json:"-"`
	// Scopes are asked for beside openid, email and profile.
	Scopes                 []string
	NameClaim, GroupsClaim string
}

// Provider finds its endpoints at the first sign-in, so that a node starts while it is down.
type Provider struct {
	Config
	discovered memo.Cache[struct{}, *oidc.Provider]
}

// Person is whom the provider vouches for.
type Person struct {
	Name   string
	Groups []string
}

func withClient(ctx context.Context) context.Context {
	return oidc.ClientContext(ctx, &http.Client{Timeout: requestTimeout})
}

func (p *Provider) discover(ctx context.Context, redirectURL string) (*oidc.Provider, *oauth2.Config, error) {
	provider, err := p.discovered.Get(struct{}{}, func() (*oidc.Provider, error) {
		return oidc.NewProvider(ctx, p.Issuer)
	})
	if err != nil {
		return nil, nil, unreachable(err)
	}
	var offered struct {
		Scopes []string `json:"scopes_supported"`
	}
	if err := provider.Claims(&offered); err != nil {
		return nil, nil, unreachable(err)
	}
	scopes := append([]string{oidc.ScopeOpenID, "email", "profile"}, p.Scopes...)
	if slices.Contains(offered.Scopes, "groups") && !slices.Contains(scopes, "groups") { // others refuse it
		scopes = append(scopes, "groups")
	}
	endpoint := provider.Endpoint()
	if p.ClientSecret == "" {
		endpoint.AuthStyle = oauth2.AuthStyleInParams
	}
	return provider, &oauth2.Config{
		ClientID: p.ClientID, ClientSecret: p.ClientSecret,
		Endpoint: endpoint, RedirectURL: redirectURL, Scopes: scopes,
	}, nil
}

func unreachable(err error) error {
	return fault.New(apitype.CodeUnavailable, "the sign-in provider cannot be used: %.300v", err)
}

func refused(format string, args ...any) error {
	return fault.New(apitype.CodeUnauthorized, format, args...)
}

// nonceOf ties the ID token to the verifier too, for a provider that ignores PKCE.
func nonceOf(verifier string) string {
	return fmt.Sprintf("%x", sha256.Sum256([]byte("nonce "+verifier)))
}

// Begin returns where to send the browser.
func (p *Provider) Begin(ctx context.Context, redirectURL, state string) (*apitype.SignInAttempt, error) {
	_, client, err := p.discover(withClient(ctx), redirectURL)
	if err != nil {
		return nil, err
	}
	verifier := oauth2.GenerateVerifier()
	url := client.AuthCodeURL(state, oauth2.S256ChallengeOption(verifier), oidc.Nonce(nonceOf(verifier)))
	return &apitype.SignInAttempt{URL: url, State: state, Verifier: verifier}, nil
}

// Finish spends the code that the browser has brought back.
func (p *Provider) Finish(ctx context.Context, redirectURL, code, verifier string) (Person, error) {
	ctx = withClient(ctx)
	provider, client, err := p.discover(ctx, redirectURL)
	if err != nil {
		return Person{}, err
	}
	token, err := client.Exchange(ctx, code, oauth2.VerifierOption(verifier))
	if refusal, ok := errors.AsType[*oauth2.RetrieveError](err); ok && refusal.ErrorCode != "" {
		return Person{}, refused("the provider has refused the sign-in: %.100s: %.200s",
			refusal.ErrorCode, refusal.ErrorDescription)
	}
	if err != nil {
		return Person{}, unreachable(err)
	}
	text, _ := token.Extra("id_token").(string) // without one the next step fails
	id, err := provider.Verifier(&oidc.Config{ClientID: p.ClientID}).Verify(ctx, text)
	if err != nil {
		return Person{}, refused("the provider's ID token is not valid: %.300v", err)
	}
	if id.Nonce != nonceOf(verifier) {
		return Person{}, refused("the provider's ID token is for another sign-in")
	}
	claims, err := p.claimsOf(ctx, provider, token, id)
	if err != nil {
		return Person{}, err
	}
	return p.personIn(claims)
}

// claimsOf also asks for the user's info, where some providers alone have the name and the groups.
func (p *Provider) claimsOf(
	ctx context.Context, provider *oidc.Provider, token *oauth2.Token, id *oidc.IDToken,
) (map[string]any, error) {
	var claims map[string]any
	if err := id.Claims(&claims); err != nil {
		return nil, unreachable(err)
	}
	if claims[p.NameClaim] != nil && claims[p.GroupsClaim] != nil || provider.UserInfoEndpoint() == "" {
		return claims, nil
	}
	info, err := provider.UserInfo(ctx, oauth2.StaticTokenSource(token))
	if err != nil {
		return nil, unreachable(err)
	}
	if info.Subject != id.Subject {
		return nil, refused("the provider's user info is another person's")
	}
	if err := info.Claims(&claims); err != nil {
		return nil, unreachable(err)
	}
	return claims, nil
}

func (p *Provider) personIn(claims map[string]any) (person Person, _ error) {
	person.Name, _ = claims[p.NameClaim].(string)
	if person.Name == "" {
		return person, refused("the provider has given no claim %q to name the person by", p.NameClaim)
	}
	// Anyone could otherwise enter a colleague's address, and own what is the colleague's.
	if p.NameClaim == "email" && fmt.Sprint(claims["email_verified"]) == "false" {
		return person, refused("the provider has not verified the address %.255q", person.Name)
	}
	groups, isList := claims[p.GroupsClaim].([]any)
	if !isList {
		groups = []any{claims[p.GroupsClaim]}
	}
	for _, group := range groups {
		if name, ok := group.(string); ok {
			person.Groups = append(person.Groups, name)
		}
	}
	return person, nil
}
