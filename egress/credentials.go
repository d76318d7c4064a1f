package egress

import (
	"cmp"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"

	"golang.org/x/net/http/httpguts"

	"github.com/hearth-sandbox/hearth/apitype"
)

const (
	maxCredentials = 100
	maxHeaders     = 32
)

type credential struct {
	scope
	headers map[string]string
	// At most one of these is set.
	basic  *apitype.BasicCredential
	aws    *apitype.AWSCredential
	oauth2 *oauth2Rule
}

// framing are the headers that say where a request goes or ends.
var framing = []string{
	"Host", "Connection", "Content-Length", "Transfer-Encoding", "Te", "Trailer", "Upgrade", "Keep-Alive",
	"Proxy-Connection", "Accept-Encoding",
}

func parseCredentials(list []apitype.Credential, passthrough rules) ([]credential, error) {
	if len(list) > maxCredentials {
		return nil, invalid("network.credentials has %d entries; the limit is %d", len(list), maxCredentials)
	}
	parsed := make([]credential, len(list))
	for i, c := range list {
		var err error
		parsed[i], err = parseCredential(c, passthrough)
		if err != nil {
			return nil, invalid("network.credentials[%d]: %v", i, err)
		}
	}
	return parsed, nil
}

func parseCredential(in apitype.Credential, passthrough rules) (c credential, err error) {
	c.scope, err = parseScope(in.Host, in.PathPrefix, in.Methods)
	if err != nil {
		return c, err
	}
	if err := checkVisible(c.host, passthrough); err != nil {
		return c, err
	}
	c.headers, err = parseHeaders(in.Headers)
	if err != nil {
		return c, err
	}
	_, setsAuthorization := c.headers["Authorization"]
	if countTrue(setsAuthorization, in.Basic != nil, in.AWS != nil, in.OAuth2 != nil) > 1 {
		return c, errors.New("only one of basic, aws, oauth2 and an Authorization header can be given")
	}
	switch {
	case in.Basic != nil:
		c.basic, err = in.Basic, checkBasic(in.Basic)
	case in.AWS != nil:
		c.aws, err = in.AWS, checkAWS(in.AWS)
	case in.OAuth2 != nil:
		c.oauth2, err = parseOAuth2(in.OAuth2)
	case len(c.headers) == 0:
		err = fmt.Errorf("it needs basic, aws, oauth2, or from 1 to %d headers", maxHeaders)
	}
	return c, err
}

func countTrue(conditions ...bool) int {
	return len(slices.DeleteFunc(conditions, func(holds bool) bool { return !holds }))
}

func parseHeaders(in map[string]string) (map[string]string, error) {
	if len(in) > maxHeaders {
		return nil, fmt.Errorf("headers has %d entries; the limit is %d", len(in), maxHeaders)
	}
	headers := map[string]string{}
	for name, value := range in {
		key := http.CanonicalHeaderKey(name)
		_, repeated := headers[key]
		if repeated || !httpguts.ValidHeaderFieldName(name) || slices.Contains(framing, key) || isRouting(key) {
			return nil, fmt.Errorf("the header %.100q is repeated, malformed, or one that cannot be set", name)
		}
		if err := checkTemplate(name, value); err != nil {
			return nil, err
		}
		headers[key] = value
	}
	return headers, nil
}

func checkBasic(b *apitype.BasicCredential) error {
	if b.Username == "" && b.Password == "" {
		return errors.New("basic needs a username or a password")
	}
	if strings.Contains(reference.ReplaceAllString(b.Username, ""), ":") {
		return errors.New("basic.username cannot have a colon")
	}
	return cmp.Or(checkTemplate("basic.username", b.Username), checkTemplate("basic.password", b.Password))
}

// usernameIsKey recognizes the services that take their key as the user.
func usernameIsKey(b *apitype.BasicCredential) bool { return b.Password == "" }

func (p *Policy) hasCredentials(t target) bool {
	return slices.ContainsFunc(p.credentials, func(c credential) bool { return c.host.matches(t) })
}

// templates lists the values that may hold references to an identity.
func (c *credential) templates() (all []string) {
	for _, value := range c.headers {
		all = append(all, value)
	}
	if c.basic != nil {
		all = append(all, c.basic.Username, c.basic.Password)
	}
	return all
}

// Redact hides the values that a policy holds in the clear, since they may be secrets too.
func Redact(n apitype.Network) apitype.Network {
	n.Credentials = slices.Clone(n.Credentials)
	for i, c := range n.Credentials {
		shown := &n.Credentials[i]
		shown.Headers = map[string]string{}
		for name, value := range c.Headers {
			shown.Headers[name] = redact(value)
		}
		if c.Basic != nil {
			shown.Basic = &apitype.BasicCredential{Username: c.Basic.Username, Password: redact(c.Basic.Password)}
			if usernameIsKey(c.Basic) {
				shown.Basic.Username = redact(c.Basic.Username)
			}
		}
		if c.AWS != nil {
			shown.AWS = new(*c.AWS)
			shown.AWS.SecretAccessKey = redact(c.AWS.SecretAccessKey)
			shown.AWS.SessionToken = redact(c.AWS.SessionToken)
		}
	}
	return n
}

func redact(value string) string {
	if value == "" || reference.MatchString(value) {
		return value
	}
	return "${hidden}" // which is refused if it is sent back
}
