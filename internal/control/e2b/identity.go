package e2b

import (
	"maps"
	"slices"
	"strings"

	"github.com/hearth-sandbox/hearth/apitype"
	"github.com/hearth-sandbox/hearth/egress"
)

const (
	tokenPlaceholder  = "${e2b.identity.tokens."
	secretPlaceholder = "${e2b.secrets."
	maxIdentities     = 100
	maxTokenName      = 255
)

// iam names the identity tokens that a sandbox's network rules may use.
type iam struct {
	Tokens map[string]struct {
		Audience  string `json:"audience"`
		TokenType string `json:"tokenType"`
	} `json:"tokens"`
}

func (i iam) check() error {
	if len(i.Tokens) > maxIdentities {
		return invalid("iam has %d tokens; the limit is %d", len(i.Tokens), maxIdentities)
	}
	for name, token := range i.Tokens {
		switch {
		case name == "" || len(name) > maxTokenName || strings.ContainsAny(name, "{}\x00"):
			return invalid("the iam token %.100q needs a name of 1 to %d bytes, with no brace", name, maxTokenName)
		case token.TokenType != "JWT-SVID":
			return invalid("the iam token %q has the type %.40q; it must be JWT-SVID", name, token.TokenType)
		case !egress.IsAudience(token.Audience):
			return invalid("the iam token %q needs an audience of up to 255 ASCII characters, "+
				"with no space or brace", name)
		}
	}
	return nil
}

func (i iam) audiences() map[string]string {
	audiences := map[string]string{}
	for name, token := range i.Tokens {
		audiences[name] = token.Audience
	}
	return audiences
}

// placeholders translates the references in a header's value.
func (n network) placeholders() (toHearth, toE2B *strings.Replacer) {
	forth, back := []string{secretPlaceholder, "${secret:"}, []string{"${secret:", secretPlaceholder}
	for _, name := range slices.Sorted(maps.Keys(n.audiences)) {
		theirs, ours := tokenPlaceholder+name+"}", "${identity:"+n.audiences[name]+"}"
		forth, back = append(forth, theirs, ours), append(back, ours, theirs)
	}
	return strings.NewReplacer(forth...), strings.NewReplacer(back...)
}

func checkTokensAreKnown(translated []apitype.Credential) error {
	for _, c := range translated {
		for header, value := range c.Headers {
			if strings.Contains(value, tokenPlaceholder) {
				return invalid("the header %.100q names a token that was not in the iam of its create", header)
			}
		}
	}
	return nil
}
