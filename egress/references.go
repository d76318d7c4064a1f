package egress

import (
	"cmp"
	"errors"
	"fmt"
	"regexp"
	"strings"
	"sync"

	"golang.org/x/net/http/httpguts"
)

const maxValueBytes = 8 << 10

// SecretName matches the names that a secret may have.
var SecretName = regexp.MustCompile(`^[A-Za-z0-9_][A-Za-z0-9_.-]{0,127}$`)

var audience = lazyPattern(`^[!-z|~]{1,255}$`)

// IsAudience reports whether an identity may have that audience.
func IsAudience(name string) bool { return audience().MatchString(name) }

// lazyPattern keeps the cost of compiling out of the start of every command.
func lazyPattern(expression string) func() *regexp.Regexp {
	return sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(expression) })
}

// The kinds of reference.
const (
	secretKind   = "secret"
	identityKind = "identity"
)

var reference = regexp.MustCompile(`\$\{(secret|identity):([^}]*)\}`)

// ErrUnreadable is for a secret that may exist. No request goes to its host, since the reply could not be masked.
var ErrUnreadable = errors.New("cannot be read now")

// Secret is a value, and the hosts that it is bound to if there are any.
type Secret struct {
	Value string
	Hosts []string
}

// Permits refuses a host[:port] that the secret, which has that name, is not bound to.
func (s Secret) Permits(name, host string) error {
	t := httpsTarget(host)
	if bound, _ := parseList("hosts", s.Hosts, true); len(s.Hosts) > 0 && bound.find(t) == nil {
		return fmt.Errorf("the secret %s is not bound to %s", name, t)
	}
	return nil
}

func httpsTarget(host string) target {
	r, _ := parseRule(host)
	return target{name: r.name, addr: r.prefix.Addr(), port: cmp.Or(r.port, 443)}
}

// replaceReferences returns the first of value's errors.
func replaceReferences(template string, value func(kind, name string) (string, error)) (_ string, err error) {
	replaced := reference.ReplaceAllStringFunc(template, func(ref string) string {
		match := reference.FindStringSubmatch(ref)
		text, problem := value(match[1], match[2])
		err = cmp.Or(err, problem)
		return text
	})
	return replaced, err
}

// Expand fills in the secrets of a value that the host itself will send to host[:port].
func Expand(template, host string, fetch func(name string) (Secret, error)) (string, error) {
	return replaceReferences(template, func(kind, name string) (string, error) {
		if kind != secretKind {
			return "", errors.New("only a sandbox's requests can have an identity")
		}
		secret, err := fetch(name)
		if err != nil {
			return "", err
		}
		return secret.Value, secret.Permits(name, host)
	})
}

// ReferencedSecret returns the name in a value that is one ${secret:NAME} and nothing more, or else nothing.
func ReferencedSecret(value string) string {
	match := reference.FindStringSubmatch(value)
	if match == nil || match[0] != value || match[1] != secretKind || !SecretName.MatchString(match[2]) {
		return ""
	}
	return match[2]
}

// checkTemplate checks a value that may hold references. It may itself be a secret, so no error quotes it.
func checkTemplate(field, value string) error {
	if len(value) > maxValueBytes || !httpguts.ValidHeaderFieldValue(value) {
		return fmt.Errorf("the value of %s has a control character or more than %d bytes", field, maxValueBytes)
	}
	unknown := fmt.Errorf("the value of %s has a ${…} that is not ${secret:NAME} or ${identity:AUDIENCE}", field)
	rest, err := replaceReferences(value, func(kind, name string) (string, error) {
		if kind == secretKind && SecretName.MatchString(name) || kind == identityKind && IsAudience(name) {
			return "", nil
		}
		return "", unknown
	})
	if strings.Contains(rest, "${") {
		return unknown
	}
	return err
}
