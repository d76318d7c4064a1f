package mint

import (
	"bytes"
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"regexp"
	"strings"
	"time"

	"github.com/golang-jwt/jwt/v5"
	"golang.org/x/oauth2"
	"golang.org/x/oauth2/clientcredentials"

	"github.com/hearth-sandbox/hearth/apitype"
	"github.com/hearth-sandbox/hearth/egress"
	"github.com/hearth-sandbox/hearth/internal/model"
	"github.com/hearth-sandbox/hearth/store"
)

const (
	// assumedLife is for a token whose endpoint does not say.
	assumedLife   = time.Hour
	maxTokenBytes = 16 << 10
	maxReplyBytes = 8 << 20 // GitHub describes each repository
	// appTokenLife is within GitHub's limit for the JWT with which an App proves who it is.
	appTokenLife = 5 * time.Minute
)

// grant is a rule with its secrets opened.
type grant struct {
	store.Renewing
	rule     *apitype.OAuth2Credential
	endpoint *url.URL
	client   *http.Client

	clientSecret, refreshToken, appKey secret
}

// secret is empty where the rule names none.
type secret struct {
	row   *store.Secret
	value string
}

func (s secret) version() string {
	if s.row == nil {
		return ""
	}
	return fmt.Sprint(s.row.ID, " ", s.row.Version)
}

func (b Broker) openGrant(ctx context.Context, order Order) (*grant, error) {
	rule := *order.Rule
	rule.Username = "" // which only says how the token is sent
	endpoint, err := url.Parse(rule.TokenURL)
	if err != nil {
		return nil, err
	}
	g := &grant{rule: &rule, endpoint: endpoint, client: &http.Client{
		Transport:     order.Transport,
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}}
	for opened, reference := range map[*secret]string{
		&g.clientSecret: rule.ClientSecret, &g.refreshToken: rule.RefreshToken, &g.appKey: rule.GitHubAppKey,
	} {
		if reference == "" {
			continue
		}
		// A token is as good as its secret, so the binding covers where the token goes too.
		ref := model.SecretRef{Tenant: order.Tenant, Owner: order.Owner, Name: egress.ReferencedSecret(reference)}
		*opened, err = b.openSecret(ctx, ref, endpoint.Host, order.Host)
		if err != nil {
			return nil, err
		}
	}
	g.Secret = cmp.Or(g.refreshToken.row, g.appKey.row, g.clientSecret.row)
	g.Attempt = digest(rule, g.clientSecret.version(), g.refreshToken.version(), g.appKey.version())
	g.ID = g.Attempt
	if g.refreshToken.row != nil {
		// A refresh token may be good only once. So all rules share its successors, even after a change of its hosts.
		g.ID = digest(g.Secret.ID, g.refreshToken.value, strings.ToLower(endpoint.Hostname()))
	}
	return g, nil
}

func digest(parts ...any) string {
	text, _ := json.Marshal(parts) // they hold only strings
	return fmt.Sprintf("%x", sha256.Sum256(text))
}

func (b Broker) openSecret(ctx context.Context, ref model.SecretRef, hosts ...string) (secret, error) {
	row, err := b.Store.Secret(ctx, ref)
	if err != nil {
		return secret{}, err
	}
	if row == nil {
		return secret{}, refusal("there is no secret %s", ref.Name)
	}
	for _, host := range hosts {
		if err := (egress.Secret{Hosts: row.Hosts}).Permits(ref.Name, host); err != nil {
			return secret{}, refusal("%v", err)
		}
	}
	value, err := b.Keys.Open(row.Label(), row.Sealed)
	return secret{row, string(value)}, err
}

// exchange asks the endpoint. rotated is the refresh token that it issued last, if it has issued one.
func (g *grant) exchange(ctx context.Context, rotated string) (issued, error) {
	ctx, cancel := context.WithTimeout(context.WithValue(ctx, oauth2.HTTPClient, g.client), exchangeTimeout)
	defer cancel()
	began := time.Now()
	var token *oauth2.Token
	var err error
	switch {
	case g.appKey.row != nil:
		token, err = g.installationToken(ctx)
	case g.refreshToken.row != nil:
		token, err = g.refresh(ctx, cmp.Or(rotated, g.refreshToken.value))
	default:
		token, err = g.clientCredentials(ctx)
	}
	if err == nil && (token.AccessToken == "" || len(token.AccessToken) > maxTokenBytes) {
		err = errors.New("no token")
	}
	if err != nil {
		why := model.Printable(explain(err))
		for _, value := range []string{g.clientSecret.value, g.refreshToken.value, rotated} {
			if value != "" {
				why = strings.ReplaceAll(why, value, "***")
			}
		}
		return issued{}, refusal("no token came from %s: %.300s", g.endpoint.Host, why)
	}
	expiresAt := cmp.Or(token.Expiry, began.Add(assumedLife))
	result := issued{Access: token.AccessToken, IssuedAt: began, ExpiresAt: expiresAt}
	if g.refreshToken.row != nil {
		result.Refresh = token.RefreshToken
	}
	return result, nil
}

var errorCode = regexp.MustCompile(`^[a-z_]+$`)

var errNotAKey = errors.New("github_app_key is not an RSA private key in PEM")

// explain leaves out the endpoint's own words, which may quote what it was sent in any encoding.
func explain(err error) string {
	if answer, ok := errors.AsType[*oauth2.RetrieveError](err); ok {
		return strings.TrimSpace(fmt.Sprint("it answered ", answer.Response.StatusCode, " ",
			errorCode.FindString(answer.ErrorCode)))
	}
	if failed, ok := errors.AsType[*url.Error](err); ok {
		return failed.Err.Error()
	}
	if err == errNotAKey {
		return err.Error()
	}
	return "its reply has no token"
}

func (g *grant) clientCredentials(ctx context.Context) (*oauth2.Token, error) {
	config := clientcredentials.Config{
		ClientID: g.rule.ClientID, ClientSecret: g.clientSecret.value, TokenURL: g.rule.TokenURL, Scopes: g.rule.Scopes,
		EndpointParams: url.Values{},
	}
	for name, value := range g.rule.Params {
		config.EndpointParams.Set(name, value)
	}
	return config.Token(ctx)
}

func (g *grant) refresh(ctx context.Context, refreshToken string) (*oauth2.Token, error) {
	config := oauth2.Config{
		ClientID: g.rule.ClientID, ClientSecret: g.clientSecret.value,
		Endpoint: oauth2.Endpoint{TokenURL: g.rule.TokenURL},
	}
	if g.clientSecret.row == nil {
		config.Endpoint.AuthStyle = oauth2.AuthStyleInParams
	}
	return config.TokenSource(ctx, &oauth2.Token{RefreshToken: refreshToken}).Token()
}

func (g *grant) installationToken(ctx context.Context) (*oauth2.Token, error) {
	request, err := g.installationRequest(ctx)
	if err != nil {
		return nil, err
	}
	resp, err := g.client.Do(request)
	if err != nil {
		return nil, err
	}
	defer resp.Body.Close()
	if resp.StatusCode != http.StatusCreated {
		return nil, &oauth2.RetrieveError{Response: resp}
	}
	var reply struct {
		Token     string    `json:"token"`
		ExpiresAt time.Time `json:"expires_at"`
	}
	err = json.NewDecoder(io.LimitReader(resp.Body, maxReplyBytes)).Decode(&reply)
	return &oauth2.Token{AccessToken: reply.Token, Expiry: reply.ExpiresAt}, err
}

func (g *grant) installationRequest(ctx context.Context) (*http.Request, error) {
	key, err := jwt.ParseRSAPrivateKeyFromPEM([]byte(g.appKey.value))
	if err != nil {
		return nil, errNotAKey
	}
	now := time.Now()
	proof, err := jwt.NewWithClaims(jwt.SigningMethodRS256, jwt.MapClaims{
		"iss": g.rule.ClientID, "iat": now.Add(-clockSkew).Unix(), "exp": now.Add(appTokenLife).Unix(),
	}).SignedString(key)
	if err != nil {
		return nil, errNotAKey
	}
	limits := struct {
		Repositories []string          `json:"repositories,omitempty"`
		Permissions  map[string]string `json:"permissions,omitempty"`
	}{g.rule.Repositories, map[string]string{}}
	for _, scope := range g.rule.Scopes {
		name, level, _ := strings.Cut(scope, ":")
		limits.Permissions[name] = level
	}
	body, _ := json.Marshal(limits) // it holds only strings
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, g.rule.TokenURL, bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	request.Header.Set("Authorization", "Bearer "+proof)
	request.Header.Set("Accept", "application/vnd.github+json")
	request.Header.Set("Content-Type", "application/json")
	return request, nil
}
