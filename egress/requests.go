package egress

import (
	"errors"
	"fmt"
	"slices"

	"github.com/hearth-sandbox/hearth/apitype"
)

type requestRule struct {
	scope
	websocket bool
}

type requestRules []requestRule

func parseRequestRules(list []apitype.RequestRule, passthrough rules) (requestRules, error) {
	if len(list) > maxRules {
		return nil, invalid("network.requests has %d entries; the limit is %d", len(list), maxRules)
	}
	parsed := make(requestRules, len(list))
	for i, in := range list {
		var err error
		parsed[i], err = parseRequestRule(in, passthrough)
		if err != nil {
			return nil, invalid("network.requests[%d]: %v", i, err)
		}
	}
	return parsed, nil
}

func parseRequestRule(in apitype.RequestRule, passthrough rules) (requestRule, error) {
	if in.Methods != nil && len(in.Methods) == 0 {
		return requestRule{}, errors.New("methods is empty; leave it out to allow any, or deny the host")
	}
	s, err := parseScope(in.Host, in.PathPrefix, in.Methods)
	if err != nil {
		return requestRule{}, err
	}
	onAnyPort := rule{text: s.host.text, name: s.host.name}
	return requestRule{s, in.WebSocket}, checkVisible(onAnyPort, passthrough)
}

// name reports whether a rule names the host. Ports do not count, since another port would be a way round the rule.
func (rs requestRules) name(host string) bool {
	return slices.ContainsFunc(rs, func(r requestRule) bool { return r.host.matchesName(host) })
}

func (rs requestRules) allow(t target, r request) bool {
	return slices.ContainsFunc(rs, func(rule requestRule) bool {
		return rule.host.matches(t) && rule.covers(r) && (rule.websocket || !r.websocket)
	})
}

func (p *Policy) limitsRequests(host string) bool {
	return slices.ContainsFunc(p.layers, func(l layer) bool { return l.requests.name(host) })
}

// methodParameter overrules the method in several frameworks. PHP reads a dot in a name as an underscore.
var methodParameter = lazyPattern(`(?i)(^|[&;])[ +]*([_.]method|\$httpMethod|x-http-method[a-z-]*)[=\[]`)

// judgeRequest judges one request on a connection that has been allowed.
func (p *Policy) judgeRequest(t target, r request) verdict {
	return p.strictest(func(l *layer) verdict {
		switch {
		case !l.requests.name(t.name):
			return verdict{}
		case methodParameter().MatchString(unescape(r.query)):
			return refusedBy("the query overrides the method, and " + l.owner + " allows only some requests")
		case l.requests.allow(t, r):
			return verdict{}
		case r.websocket:
			return refusedBy(fmt.Sprintf("no entry in the requests of %s allows a WebSocket at this path", l.owner))
		}
		return refusedBy(fmt.Sprintf("no entry in the requests of %s allows %.20s at this path", l.owner, r.method))
	})
}
