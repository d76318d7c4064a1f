package egress

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/url"
	"reflect"
	"slices"
	"strings"

	"golang.org/x/net/http/httpguts"

	"github.com/hearth-sandbox/hearth/apitype"
)

// TokenSource says which token the control plane is to mint. One of its fields is set.
type TokenSource struct {
	// Audience is that of the sandbox's own identity.
	Audience string
	OAuth2   *apitype.OAuth2Credential
}

// IsValid reports whether a policy could have it.
func (s TokenSource) IsValid() bool {
	if s.OAuth2 == nil {
		return IsAudience(s.Audience)
	}
	_, err := parseOAuth2(s.OAuth2)
	return err == nil
}

// Token is a credential that expires.
type Token struct {
	Value string
	// Earlier are those that it has replaced, and that may still be valid.
	Earlier []string
	// Rejected tells that an origin has answered it with a 401. It must not block.
	Rejected func()
}

// TokenFunc returns a token that is valid now, and is meant for host, which has a port.
type TokenFunc func(ctx context.Context, source TokenSource, host string) (Token, error)

// Names reports whether a credential for host[:port] has that source.
func (p *Policy) Names(source TokenSource, host string) bool {
	t := httpsTarget(host)
	hasIdentity := func(template string) bool { return strings.Contains(template, "${identity:"+source.Audience+"}") }
	return slices.ContainsFunc(p.credentials, func(c credential) bool {
		if !c.host.matches(t) {
			return false
		}
		if source.OAuth2 != nil {
			return c.oauth2 != nil && reflect.DeepEqual(c.oauth2.OAuth2Credential, source.OAuth2)
		}
		return slices.ContainsFunc(c.templates(), hasIdentity)
	})
}

type oauth2Rule struct {
	*apitype.OAuth2Credential
	tokenHost string
	tokenPath []string
}

// grantParams are those that the cluster sets itself.
var grantParams = []string{"grant_type", "client_id", "client_secret", "refresh_token", "scope"}

func parseOAuth2(in *apitype.OAuth2Credential) (*oauth2Rule, error) {
	if text, _ := json.Marshal(in); len(text) > maxValueBytes { // it holds only strings
		return nil, fmt.Errorf("oauth2 has more than %d bytes", maxValueBytes)
	}
	endpoint, err := url.Parse(in.TokenURL)
	if err != nil || endpoint.Scheme != "https" || endpoint.User != nil || !plainPath(endpoint.EscapedPath()) {
		return nil, errors.New("oauth2.token_url must be an https:// URL with no user and no dot segment")
	}
	host, err := parseHost(endpoint.Host)
	if err != nil || host.name == "" {
		return nil, fmt.Errorf("the host %.300q of oauth2.token_url must be a name", endpoint.Host)
	}
	if err := checkOAuth2Values(in); err != nil {
		return nil, err
	}
	if err := checkGrant(in); err != nil {
		return nil, err
	}
	path, _ := decodePath(endpoint.EscapedPath())
	return &oauth2Rule{OAuth2Credential: in, tokenHost: host.name, tokenPath: routeOf(path)}, nil
}

func checkOAuth2Values(in *apitype.OAuth2Credential) error {
	for field, value := range map[string]string{
		"client_secret": in.ClientSecret, "refresh_token": in.RefreshToken, "github_app_key": in.GitHubAppKey,
	} {
		if value != "" && ReferencedSecret(value) == "" {
			return fmt.Errorf("oauth2.%s must be a ${secret:NAME}, since hosts can read a policy", field)
		}
	}
	plain := slices.Concat([]string{in.TokenURL, in.ClientID, in.Username}, in.Scopes, in.Repositories)
	for name, value := range in.Params {
		if slices.Contains(grantParams, name) {
			return fmt.Errorf("oauth2.params cannot set %s", name)
		}
		plain = append(plain, name, value)
	}
	for _, value := range plain {
		if strings.Contains(value, "${") || !httpguts.ValidHeaderFieldValue(value) {
			return errors.New("oauth2 has a control character, or a ${…} outside its secrets")
		}
	}
	return nil
}

func checkGrant(in *apitype.OAuth2Credential) error {
	isApp := in.GitHubAppKey != ""
	lacksLevel := func(permission string) bool { return !strings.Contains(permission, ":") }
	switch {
	case in.ClientID == "":
		return errors.New("oauth2 needs a client_id")
	case strings.Contains(in.Username, ":"):
		return errors.New("oauth2.username cannot have a colon")
	case !isApp && in.ClientSecret == "" && in.RefreshToken == "":
		return errors.New("oauth2 needs a client_secret, a refresh_token or a github_app_key")
	case isApp && (in.ClientSecret != "" || in.RefreshToken != ""):
		return errors.New("oauth2.github_app_key takes no client_secret or refresh_token")
	case isApp && slices.ContainsFunc(in.Scopes, lacksLevel):
		return errors.New("the oauth2.scopes of a GitHub App are permissions with a level, such as contents:read")
	case !isApp && len(in.Repositories) > 0:
		return errors.New("oauth2.repositories is only for a GitHub App")
	case len(in.Params) > 0 && (isApp || in.RefreshToken != ""):
		return errors.New("oauth2.params is only for client credentials")
	case len(in.Scopes) > 0 && in.RefreshToken != "":
		return errors.New("oauth2.refresh_token takes no scopes; it has those that it was issued with")
	}
	return nil
}

func (o *oauth2Rule) secrets() (names []string) {
	for _, value := range []string{o.ClientSecret, o.RefreshToken, o.GitHubAppKey} {
		if value != "" {
			names = append(names, ReferencedSecret(value))
		}
	}
	return names
}

// mayReachEndpoint reports whether the origin could take a request to be for the token endpoint.
func (o *oauth2Rule) mayReachEndpoint(t target, r request) bool {
	if t.name != o.tokenHost {
		return false
	}
	path, plain := decodePath(r.path)
	route := routeOf(path)
	if len(o.tokenPath) > 0 {
		route = route[:min(len(route), len(o.tokenPath))]
	}
	return !plain || slices.Equal(route, o.tokenPath)
}

// routeOf gives a path's segments as the most lenient router sees them: with no case, parameters or extension.
func routeOf(path string) (route []string) {
	for segment := range strings.SplitSeq(strings.ReplaceAll(strings.ToLower(path), `\`, "/"), "/") {
		if end := strings.IndexFunc(segment, func(r rune) bool { return r == '.' || endsSegment(r) }); end >= 0 {
			segment = segment[:end]
		}
		if segment != "" {
			route = append(route, segment)
		}
	}
	return route
}
