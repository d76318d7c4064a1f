package egress

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/hearth-sandbox/hearth/apitype"
	"github.com/hearth-sandbox/hearth/internal/lib/fault"
	"github.com/hearth-sandbox/hearth/internal/lib/filecache"
)

const maxRules = 1000

// Policy is a checked apitype.Network, together with the ceilings above it. It never changes.
type Policy struct {
	// layers must all allow a thing. The sandbox's own is the first.
	layers      []layer
	credentials []credential
	// packages is nil unless the tenant has a cache.
	packages *filecache.Partition
}

type layer struct {
	owner                    string // what a refusal calls it
	open                     bool
	allow, deny, passthrough rules
	requests                 requestRules
}

func invalid(format string, args ...any) error {
	return fault.New(apitype.CodeInvalid, format, args...)
}

func parseList(field string, entries []string, namesOnly bool) (rules, error) {
	if len(entries) > maxRules {
		return nil, invalid("%s has %d entries; the limit is %d", field, len(entries), maxRules)
	}
	list := make(rules, len(entries))
	for i, entry := range entries {
		var err error
		list[i], err = parseRule(entry)
		if err != nil {
			return nil, invalid("%s[%d] %.300q %v", field, i, entry, err)
		}
		if namesOnly && list[i].name == "" {
			return nil, invalid("%s[%d] %q must be a name or a *. wildcard", field, i, entry)
		}
	}
	return list, nil
}

// CheckHosts refuses a secret's binding unless each entry is a name or a wildcard.
func CheckHosts(hosts []string) error {
	_, err := parseList("hosts", hosts, true)
	return err
}

// Compile checks a policy, and names the entry that is wrong. Nil allows the public internet.
func Compile(n *apitype.Network) (*Policy, error) {
	n = cmp.Or(n, &apitype.Network{})
	if n.Default != "" && n.Default != "allow" && n.Default != "deny" {
		return nil, invalid("network.default is %.40q; it must be allow or deny", n.Default)
	}
	l := layer{owner: ownPolicy, open: n.Default == "allow" || n.Default == "" && n.Allow == nil}
	var err error
	l.allow, err = parseList("network.allow", n.Allow, false)
	if err != nil {
		return nil, err
	}
	l.deny, err = parseList("network.deny", n.Deny, false)
	if err != nil {
		return nil, err
	}
	l.passthrough, err = parseList("network.passthrough", n.Passthrough, true)
	if err != nil {
		return nil, err
	}
	l.requests, err = parseRequestRules(n.Requests, l.passthrough)
	if err != nil {
		return nil, err
	}
	credentials, err := parseCredentials(n.Credentials, l.passthrough)
	return &Policy{layers: []layer{l}, credentials: credentials}, err
}

// Under returns p limited by a tenant's ceiling.
func (p *Policy) Under(tenant string, ceiling *Policy) *Policy {
	l := ceiling.layers[0]
	l.owner = fmt.Sprintf("the policy of tenant %q", tenant)
	limited := *p
	limited.layers = append(slices.Clip(p.layers), l)
	return &limited
}

// action is what the gateway does with a connection, from the least strict to the most.
type action int

const (
	relay     action = iota // copy bytes
	terminate               // speak HTTP with both sides and check each request
	refuse
)

type verdict struct {
	action action
	rule   string
	// byOwner marks a refusal that the sandbox's owner can lift.
	byOwner bool
}

// Error lets a refusal end a dial or a request.
func (v verdict) Error() string { return v.rule }

func refusedBy(rule string) verdict { return verdict{action: refuse, rule: rule} }

func (l *layer) refuses(rule string) verdict {
	return verdict{action: refuse, rule: rule, byOwner: l.owner == ownPolicy}
}

func (l *layer) refusal(r *rule) verdict {
	if r == nil {
		return l.refuses("no allow rule of " + l.owner + " matches, and its default is deny")
	}
	return l.refuses(fmt.Sprintf("the deny rule %q of %s", r.text, l.owner))
}

// strictest asks every layer. Among equals the sandbox's own explains.
func (p *Policy) strictest(ask func(*layer) verdict) verdict {
	v := ask(&p.layers[0])
	for i := 1; i < len(p.layers); i++ {
		if next := ask(&p.layers[i]); next.action > v.action {
			v = next
		}
	}
	return v
}

var byDefault = verdict{action: relay, rule: "default allow"}

// lookup judges a DNS query: a name may be resolved if it could be reached on some port.
func (p *Policy) lookup(name string) verdict {
	return p.strictest(func(l *layer) verdict {
		if r := l.deny.find(target{name: name}); r != nil {
			return l.refusal(r)
		}
		if i := slices.IndexFunc(l.allow, func(r rule) bool { return r.matchesName(name) }); i >= 0 {
			return verdict{action: relay, rule: "allow " + l.allow[i].text}
		}
		if l.open {
			return byDefault
		}
		return l.refusal(nil)
	})
}

// protocol is what a connection's first bytes show.
type protocol string

const (
	plainTCP  protocol = "tcp"
	plainHTTP protocol = "http"
	withTLS   protocol = "tls"
)

// toName judges a connection that the gateway would make by resolving t.name itself.
// claimed is false when that name comes only from the synthetic address that was dialled.
func (p *Policy) toName(t target, proto protocol, claimed bool) verdict {
	t = target{name: t.name, port: t.port}
	v := p.strictest(func(l *layer) verdict {
		if r := l.deny.find(t); r != nil {
			return l.refusal(r)
		}
		r, v := l.allow.find(t), byDefault
		switch {
		case r != nil:
			v.rule = "allow " + r.text
		case !l.open:
			return l.refusal(nil)
		}
		switch {
		case claimed:
			judgesNames := r != nil || l.deny.hasNames() || len(l.requests) > 0
			if judgesNames && (proto != withTLS || l.passthrough.find(t) == nil) {
				v.action = terminate
			}
		case l.requests.name(t.name):
			return refusedBy(l.owner + " allows only some requests to this host, and this is not HTTP that names it")
		case l.open:
		case proto != plainTCP:
			return l.refuses("the connection names no host, so only an address rule of " + l.owner +
				" could allow it")
			// On the web's ports, other TCP would be a way round the checks of SNI and Host.
		case t.onWebPort() || !l.allow.listsWithPort(t):
			return l.refuses("this is neither HTTP nor TLS, and " + l.owner +
				" does not list the name with a port other than 80 and 443")
		}
		return v
	})
	if v.action == relay && claimed && (proto == withTLS && p.hasCredentials(t) || p.caches(t)) {
		v.action = terminate
	}
	return v
}

// toAddress judges a connection to the address that the guest dialled. t.name, which the guest only claims, can
// refuse but never allow.
func (p *Policy) toAddress(t target) (v verdict, listed bool) {
	v = p.strictest(func(l *layer) verdict {
		if r := l.deny.find(t); r != nil {
			return l.refusal(r)
		}
		if r := l.allow.find(target{addr: t.addr, port: t.port}); r != nil {
			listed = true
			return verdict{action: relay, rule: "allow " + r.text}
		}
		if l.open {
			return byDefault
		}
		return l.refusal(nil)
	})
	return v, listed
}

// resolved judges the address that an allowed name turned out to have.
func (p *Policy) resolved(t target) verdict {
	return p.strictest(func(l *layer) verdict {
		if r := l.deny.find(t); r != nil {
			return l.refusal(r)
		}
		return verdict{}
	})
}

// attempt is all that is known of a connection before anything is dialled.
type attempt struct {
	// dialled has a name if the guest dialled a synthetic address, and an address if it dialled a real one.
	dialled target
	proto   protocol
	claimed string // by SNI or Host
}

// route decides an attempt, and where it goes.
func (p *Policy) route(a attempt) (verdict, target) {
	named := target{name: cmp.Or(a.claimed, a.dialled.name), port: a.dialled.port}
	if !a.dialled.addr.IsValid() {
		if named.name == "" {
			return refusedBy("the address stands for a name that is not allowed, or is no longer known"), named
		}
		return p.toName(named, a.proto, a.claimed != ""), named
	}
	direct, listed := p.toAddress(target{name: a.claimed, addr: a.dialled.addr, port: a.dialled.port})
	if a.claimed == "" {
		return direct, a.dialled
	}
	byName := p.toName(named, a.proto, true)
	ruled := byName.rule != byDefault.rule || p.hasCredentials(named)
	if direct.action == refuse || p.limitsRequests(named.name) || byName.action == terminate && (ruled || !listed) {
		return byName, named
	}
	return direct, a.dialled
}
