package egress

import (
	"cmp"
	"slices"
	"strings"

	"github.com/hearth-sandbox/hearth/apitype"
	"github.com/hearth-sandbox/hearth/internal/lib/fault"
)

// ownPolicy is what a refusal calls the one policy that a sandbox's owner can change.
const ownPolicy = "the sandbox's policy"

// entry returns what an allow list would need for t, or nothing if no entry names just that. A lookup has no port.
func (t target) entry() string {
	entry := t.String()
	if t.name != "" && (t.port == 0 || t.onWebPort()) {
		entry = t.name
	}
	if _, err := parseHost(entry); err != nil {
		return "" // the guest chose the name, and may have made it look like a wildcard
	}
	return entry
}

func parseHost(host string) (rule, error) {
	r, err := parseRule(host)
	if err != nil {
		return r, invalid("host %.300q %v", host, err)
	}
	if strings.HasPrefix(r.name, ".") || r.prefix.IsValid() && !r.prefix.IsSingleIP() {
		return r, invalid("host %.300q must be one name or one address", host)
	}
	return r, nil
}

// Allow returns n with one name or address opened, and nothing else. It fails if a wider deny rule is in the way.
func Allow(n apitype.Network, host string) (apitype.Network, error) {
	wanted, err := parseHost(host)
	if err != nil {
		return n, err
	}
	policy, err := Compile(&n)
	if err != nil {
		return n, err
	}
	own := policy.layers[0]
	n.Deny, err = withoutDenial(own.deny, wanted)
	if err != nil {
		return n, err
	}
	// A first allow rule would close a policy that is open by default.
	if !own.open && !slices.ContainsFunc(own.allow, wanted.equals) {
		n.Allow = append(slices.Clip(n.Allow), wanted.text)
	}
	_, err = Compile(&n)
	return n, err
}

// Passes reports whether a refusal of that kind, whose entry was host, would not be repeated.
func (p *Policy) Passes(kind, host string) bool {
	r, err := parseHost(host)
	if err != nil {
		return false
	}
	t := target{name: r.name, addr: r.prefix.Addr(), port: cmp.Or(r.port, 443)}
	var v verdict
	switch proto := protocol(kind); {
	case t.name == "":
		v, _ = p.toAddress(t)
	case proto == plainTCP, proto == plainHTTP, proto == withTLS:
		v = p.toName(t, proto, proto != plainTCP)
	default:
		v = p.lookup(t.name)
	}
	return v.action != refuse
}

// withoutDenial returns the entries of deny, less those that deny only what is wanted.
func withoutDenial(deny rules, wanted rule) (kept []string, _ error) {
	t := target{name: wanted.name, addr: wanted.prefix.Addr(), port: wanted.port}
	for _, r := range deny {
		sameHost := r.name == wanted.name && r.prefix == wanted.prefix
		if sameHost && (wanted.port == 0 || wanted.port == r.port) {
			continue
		}
		if r.matches(t) {
			const format = "the deny rule %q covers more than %s; change that rule in the policy"
			return nil, fault.New(apitype.CodeConflict, format, r.text, wanted.text)
		}
		kept = append(kept, r.text)
	}
	return kept, nil
}

func (r *rule) equals(other rule) bool {
	return r.name == other.name && r.prefix == other.prefix && r.port == other.port
}
