package e2b

import (
	"cmp"
	"encoding/json"
	"maps"
	"net/netip"
	"slices"

	"go4.org/netipx"

	"github.com/hearth-sandbox/hearth/apitype"
	"github.com/hearth-sandbox/hearth/egress"
	"github.com/hearth-sandbox/hearth/internal/lib/strictjson"
)

// credentialsKey is the metadata through which SDKs without network rules attach Hearth's credential rules.
const credentialsKey = "hearth.credentials"

type networkRule struct {
	Transform struct {
		Headers map[string]string `json:"headers,omitempty"`
	} `json:"transform"`
}

type network struct {
	AllowOut             []string                 `json:"allowOut,omitempty"`
	DenyOut              []string                 `json:"denyOut,omitempty"`
	Rules                map[string][]networkRule `json:"rules,omitempty"`
	Internet             *bool                    `json:"allow_internet_access,omitempty"`
	AllowPublicTraffic   *bool                    `json:"allowPublicTraffic,omitempty"`
	MaskRequestHost      string                   `json:"maskRequestHost,omitempty"`
	ExposeLocalhostPorts *bool                    `json:"exposeLocalhostPorts,omitempty"`
	DNSServers           []string                 `json:"dnsServers,omitempty"`
	EgressProxy          object                   `json:"egressProxy,omitempty"`
	HTTPSPorts           []int                    `json:"httpsPorts,omitempty"`

	// audiences has that of each identity token that the sandbox was created with, by name.
	audiences map[string]string
}

// storedNetwork also keeps the audiences, which a later update of the network names and does not repeat.
type storedNetwork struct {
	network
	Audiences map[string]string `json:"audiences,omitempty"`
}

var (
	everything = netip.MustParsePrefix("0.0.0.0/0")
	// E2B's guests resolve names through this server, so a policy that closes it closes DNS.
	nameserver = netip.MustParseAddr("8.8.8.8")
)

func parsePrefix(entry string) (netip.Prefix, bool) {
	if addr, err := netip.ParseAddr(entry); err == nil && addr.Zone() == "" {
		return netip.PrefixFrom(addr, addr.BitLen()), true
	}
	prefix, err := netip.ParsePrefix(entry)
	return prefix.Masked(), err == nil
}

// translate turns E2B's "allow wins" into Hearth's "deny wins", by taking what is allowed out of what is denied.
func (n network) translate(credentials string) (*apitype.Network, error) {
	err := cmp.Or(
		unsupported("dnsServers", n.DNSServers != nil),
		unsupported("egress proxies", n.EgressProxy != nil),
		unsupported("hiding localhost ports", isFalse(n.ExposeLocalhostPorts)),
		unsupported("httpsPorts", len(n.HTTPSPorts) > 0),
	)
	if err != nil {
		return nil, err
	}
	policy := &apitype.Network{Default: "allow"}
	if err := strictjson.Decode([]byte(credentials), &policy.Credentials); err != nil {
		return nil, invalid("the metadata %s: %v", credentialsKey, err)
	}
	policy.Credentials = append(policy.Credentials, n.credentials()...)
	if err := checkTokensAreKnown(policy.Credentials); err != nil {
		return nil, err
	}

	var denied netipx.IPSetBuilder
	denyAll := isFalse(n.Internet)
	for _, entry := range n.DenyOut {
		prefix, ok := parsePrefix(entry)
		if !ok {
			return nil, invalid("denyOut has %.300q; it takes only addresses and CIDRs", entry)
		}
		denied.AddPrefix(prefix)
		denyAll = denyAll || prefix == everything
	}
	if denyAll {
		denied.AddPrefix(everything)
		denied.AddPrefix(netip.MustParsePrefix("::/0"))
	}
	hasNames := false
	for _, entry := range n.AllowOut {
		if prefix, ok := parsePrefix(entry); ok {
			denied.RemovePrefix(prefix)
		} else {
			hasNames = true
		}
	}
	rest, err := denied.IPSet()
	switch {
	case err != nil:
		return nil, err
	case hasNames && !denyAll:
		return nil, invalid("allowOut has a domain, so denyOut must have %s", everything)
	case slices.Contains(n.AllowOut, "*"): // everything is allowed
	case denyAll && (hasNames || rest.Contains(nameserver)):
		policy.Default = "deny"
		policy.Allow = n.AllowOut
	default:
		for _, prefix := range rest.Prefixes() {
			policy.Deny = append(policy.Deny, prefix.String())
		}
	}
	if len(policy.Deny)+len(policy.Credentials)+len(n.AllowOut) == 0 && !denyAll && n.Internet == nil {
		return nil, nil
	}
	return policy, nil
}

func (n network) credentials() (all []apitype.Credential) {
	toHearth, _ := n.placeholders()
	for _, host := range slices.Sorted(maps.Keys(n.Rules)) {
		for _, rule := range n.Rules[host] {
			c := apitype.Credential{Host: host, Headers: map[string]string{}}
			for name, value := range rule.Transform.Headers {
				c.Headers[name] = toHearth.Replace(value)
			}
			if len(c.Headers) > 0 {
				all = append(all, c)
			}
		}
	}
	return all
}

// stored is what is kept to describe the network again, without any header value that is in the clear.
func (n network) stored() json.RawMessage {
	kept := network{AllowOut: n.AllowOut, DenyOut: n.DenyOut, Internet: n.Internet, Rules: map[string][]networkRule{}}
	_, toE2B := n.placeholders()
	for _, c := range egress.Redact(apitype.Network{Credentials: n.credentials()}).Credentials {
		var rule networkRule
		rule.Transform.Headers = c.Headers
		for name, value := range c.Headers {
			c.Headers[name] = toE2B.Replace(value)
		}
		kept.Rules[c.Host] = append(kept.Rules[c.Host], rule)
	}
	data, _ := json.Marshal(storedNetwork{kept, n.audiences})
	return data
}
