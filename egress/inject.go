package egress

import (
	"cmp"
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strings"

	"golang.org/x/net/http/httpguts"
)

// minMaskedLiteral spares short values written in the policy itself, such as an API's version, which replies hold
// for good reasons.
const minMaskedLiteral = 20

// injection is what one request gains, and what its reply must not show.
type injection struct {
	headers map[string]string
	used    []string // names of secrets
	masked  []string
	tokens  []Token
	// basic is the Authorization header if that is from a rule's basic. aws is set if a rule signs instead.
	basic string
	aws   *awsKeys
}

// inject prepares a request to t. Every value for that host is masked, sent this time or not: an origin may have
// kept it. Where rules set the same header, the last one wins.
func (p *Policy) inject(r *http.Request, t target, owner *Owner) (*injection, error) {
	all := &injection{headers: map[string]string{}}
	summary := summarize(r)
	var otherService error
	for _, c := range p.credentials {
		if !c.host.matches(t) {
			continue
		}
		if c.oauth2 != nil && c.oauth2.mayReachEndpoint(t, summary) {
			return nil, errors.New("the request could reach the token endpoint of its own credential")
		}
		applies := r.TLS != nil && c.covers(summary)
		if applies && c.aws != nil {
			mismatch := checkService(r, c.aws)
			otherService = cmp.Or(otherService, mismatch)
			applies = mismatch == nil && !isPresigned(r)
		}
		one := filling{ctx: r.Context(), owner: owner, host: t.String()}
		one.fill(&c)
		all.masked = append(all.masked, one.masked...)
		if err := one.failure(applies); err != nil {
			return nil, err
		}
		if applies {
			all.add(&one.injection)
		}
	}
	if otherService != nil && all.aws == nil {
		return nil, otherService
	}
	return all, nil
}

func (in *injection) add(more *injection) {
	maps.Copy(in.headers, more.headers)
	in.used = append(in.used, more.used...)
	in.tokens = append(in.tokens, more.tokens...)
	if _, ok := more.headers["Authorization"]; ok || more.aws != nil {
		in.basic, in.aws = more.basic, more.aws
	}
}

// authenticate adds what depends on the request itself. release frees a body that had to be read for that.
func (in *injection) authenticate(r *http.Request, l *Link) (release func(), _ error) {
	for name := range in.headers {
		if httpguts.HeaderValuesContainsToken(r.Header["Connection"], name) {
			return nil, refusedBy("the Connection header names the injected header " + name)
		}
	}
	if token, ok := l.standIns.tokenFor(r.Header.Get("Authorization"), in.basic); ok {
		in.headers["Authorization"] = "Bearer " + token
		in.masked = append(in.masked, token)
	}
	if in.aws != nil {
		return in.sign(r, l.heldBodies)
	}
	return func() {}, nil
}

// reply keeps credentials out of the reply to the request.
func (in *injection) reply(resp *http.Response, m mask, l *Link) error {
	if resp.StatusCode == http.StatusUnauthorized {
		for _, token := range in.tokens {
			token.Rejected()
		}
	}
	if m == nil {
		return nil
	}
	succeeded := resp.StatusCode/100 == 2
	// An object has its encoding from its author, and its client checks it in that form.
	isObject := succeeded && in.aws != nil && in.aws.isS3()
	if !isObject {
		if err := decompress(resp); err != nil {
			return err
		}
	}
	if succeeded && in.basic != "" {
		resp.Body = l.standIns.replaceIn(resp.Body, in.basic)
	}
	m.reply(resp)
	return nil
}

// filling works out the values of one credential. It goes on after a failure, so that the rest are masked.
type filling struct {
	injection
	ctx   context.Context
	owner *Owner
	host  string
	errs  []error
}

func (f *filling) fill(c *credential) {
	f.headers = map[string]string{}
	for name, template := range c.headers {
		f.headers[name] = f.expandPrivate(template)
	}
	switch {
	case c.basic != nil:
		expandUsername := f.expand
		if usernameIsKey(c.basic) {
			expandUsername = f.expandPrivate
		}
		f.basic = f.encodeBasic(expandUsername(c.basic.Username), f.expandPrivate(c.basic.Password))
		f.headers["Authorization"] = f.basic
	case c.aws != nil:
		f.aws = &awsKeys{rule: c.aws}
		f.aws.AccessKeyID = f.expand(c.aws.AccessKeyID)
		f.aws.SecretAccessKey = f.expandPrivate(c.aws.SecretAccessKey)
		f.aws.SessionToken = f.expandPrivate(c.aws.SessionToken)
		// S3 quotes a request that it rejects in this form too.
		f.masked = append(f.masked, fmt.Sprintf("% x", f.aws.SessionToken))
	case c.oauth2 != nil:
		token := f.token(TokenSource{OAuth2: c.oauth2.OAuth2Credential})
		f.used = append(f.used, c.oauth2.secrets()...)
		f.headers["Authorization"] = "Bearer " + token
		if c.oauth2.Username != "" {
			f.headers["Authorization"] = f.encodeBasic(c.oauth2.Username, token)
		}
	}
}

// failure says why the request cannot be sent. If the credential does not apply, it matters only for the mask.
func (f *filling) failure(applies bool) error {
	if applies {
		return cmp.Or(f.errs...)
	}
	return cmp.Or(slices.DeleteFunc(f.errs, func(err error) bool { return !errors.Is(err, ErrUnreadable) })...)
}

func (f *filling) expand(template string) string {
	value, _ := replaceReferences(template, func(kind, name string) (string, error) {
		if kind == identityKind {
			f.used = append(f.used, "identity:"+name)
			return f.token(TokenSource{Audience: name}), nil
		}
		return f.secret(name), nil
	})
	return value
}

// expandPrivate is for a value that may be a secret even if the policy has it in the clear, as a user's name is not.
func (f *filling) expandPrivate(template string) string {
	value := f.expand(template)
	if value == template && len(value) >= minMaskedLiteral {
		f.masked = append(f.masked, value)
	}
	return value
}

func (f *filling) secret(name string) string {
	secret, err := f.owner.Secret(f.ctx, name)
	if err == nil {
		err = secret.Permits(name, f.host)
	}
	if err == nil && !httpguts.ValidHeaderFieldValue(secret.Value) {
		err = fmt.Errorf("the secret %s is a private key, which is never sent", name)
	}
	if err != nil {
		f.errs = append(f.errs, err)
		return ""
	}
	f.used = append(f.used, name)
	f.masked = append(f.masked, secret.Value)
	return secret.Value
}

func (f *filling) token(source TokenSource) string {
	token, err := f.owner.Token(f.ctx, source, f.host)
	if err != nil {
		f.errs = append(f.errs, err)
		return ""
	}
	f.tokens = append(f.tokens, token)
	f.masked = append(append(f.masked, token.Value), token.Earlier...)
	return token.Value
}

func (f *filling) encodeBasic(username, password string) string {
	if len(f.errs) > 0 { // it is no credential, and may be a few common letters
		return ""
	}
	encode := func(pair string) string { return base64.StdEncoding.EncodeToString([]byte(pair)) }
	pair := username + ":" + password
	f.masked = append(f.masked, encode(pair))
	for _, token := range f.tokens {
		for _, earlier := range token.Earlier {
			f.masked = append(f.masked, encode(strings.ReplaceAll(pair, token.Value, earlier)))
		}
	}
	return "Basic " + encode(pair)
}
