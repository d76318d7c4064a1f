package node

import (
	"errors"
	"fmt"
	"net/netip"
	"net/url"
	"time"

	"github.com/hearth-sandbox/hearth/internal/control/service"
	"github.com/hearth-sandbox/hearth/internal/control/signin"
)

// maxSession keeps a person whom the provider has shut out from staying for long.
const maxSession = 7 * 24 * time.Hour

// OIDCOptions let people sign in.
type OIDCOptions struct {
	signin.Config
	Groups  []string
	Session time.Duration
}

func (o OIDCOptions) signIn() (none service.SignIn, _ error) {
	switch {
	case o.Issuer == "" && o.ClientID == "" && len(o.Groups) == 0:
		return none, nil
	case o.Issuer == "" || o.ClientID == "" || len(o.Groups) == 0:
		return none, errors.New("a sign-in needs all of --oidc-issuer, --oidc-client-id and --oidc-group")
	case !isProtected(o.Issuer):
		return none, errors.New("--oidc-issuer must be an https:// URL, unless it is on loopback")
	case o.Session < time.Second || o.Session > maxSession:
		return none, fmt.Errorf("--oidc-session must be from 1s to %s", maxSession)
	}
	grants, err := service.ParseGrants(o.Groups)
	if err != nil {
		return none, fmt.Errorf("--oidc-group: %w", err)
	}
	return service.SignIn{Provider: &signin.Provider{Config: o.Config}, Grants: grants, Lifetime: o.Session}, nil
}

// isProtected reports whether nobody on the network can answer in place of that URL.
func isProtected(text string) bool {
	u, err := url.Parse(text)
	if err != nil || u.Host == "" {
		return false
	}
	address, _ := netip.ParseAddr(u.Hostname()) // a name is no loopback address
	return u.Scheme == "https" || u.Scheme == "http" && (address.IsLoopback() || u.Hostname() == "localhost")
}
