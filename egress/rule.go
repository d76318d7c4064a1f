package egress

import (
	"cmp"
	"errors"
	"net"
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	"golang.org/x/net/idna"
)

var errName = errors.New("is not a host name, a *. wildcard, an address or a CIDR")

// canonical gives a name the one form in which it is compared, resolved and logged.
func canonical(name string) (string, error) {
	if utf8.RuneCountInString(name) != len(name) {
		var err error
		name, err = idna.Lookup.ToASCII(name)
		if err != nil {
			return "", errName
		}
	}
	name = strings.ToLower(strings.TrimSuffix(name, "."))
	last := ""
	for last = range strings.SplitSeq(name, ".") {
		odd := func(r rune) bool { return (r < 'a' || r > 'z') && (r < '0' || r > '9') && r != '-' && r != '_' }
		if last == "" || len(last) > 63 || strings.ContainsFunc(last, odd) {
			return "", errName
		}
	}
	// Some resolvers read 0x7f.1 or 2130706433 as an address.
	if len(name) > 253 || strings.Trim(last, "0123456789") == "" || strings.HasPrefix(last, "0x") {
		return "", errName
	}
	return name, nil
}

// target is where a connection is going. It has a name, an address, or both.
type target struct {
	name string
	addr netip.Addr
	port uint16
}

func (t target) String() string {
	host := t.name
	if host == "" && t.addr.IsValid() {
		host = t.addr.String()
	}
	return net.JoinHostPort(cmp.Or(host, "(unknown name)"), strconv.Itoa(int(t.port)))
}

// onWebPort reports whether the port is one on which the client always speaks first.
func (t target) onWebPort() bool { return t.port == 80 || t.port == 443 }

func (t target) overTLS() target { return target{name: t.name, port: 443} }

// rule is one entry of a list.
type rule struct {
	text string
	// name starts with a dot for a wildcard, and is empty for an address rule.
	name   string
	prefix netip.Prefix
	port   uint16 // zero is any
}

func parseRule(text string) (r rule, err error) {
	r.text = strings.TrimSpace(text)
	host := r.text
	if strings.Contains(host, "://") {
		return r, errors.New("is a URL; give only its host, with an optional :port")
	}
	if h, port, err := net.SplitHostPort(host); err == nil {
		n, err := strconv.ParseUint(port, 10, 16)
		if err != nil || n == 0 {
			return r, errors.New("has a port that is not from 1 to 65535")
		}
		host, r.port = h, uint16(n)
	} else if strings.HasPrefix(host, "[") && strings.HasSuffix(host, "]") {
		host = host[1 : len(host)-1]
	}
	if addr, err := netip.ParseAddr(host); err == nil && addr.Zone() == "" {
		r.prefix = netip.PrefixFrom(addr, addr.BitLen())
	} else if prefix, err := netip.ParsePrefix(host); err == nil {
		r.prefix = prefix
	} else {
		suffix, wildcard := strings.CutPrefix(host, "*.")
		r.name, err = canonical(suffix)
		if wildcard {
			r.name = "." + r.name
		}
		return r, err
	}
	if addr := r.prefix.Addr(); addr.Is4In6() && r.prefix.Bits() >= 96 {
		r.prefix = netip.PrefixFrom(addr.Unmap(), r.prefix.Bits()-96)
	}
	r.prefix = r.prefix.Masked()
	return r, nil
}

func (r *rule) matchesName(name string) bool {
	return r.name != "" && (name == r.name || r.name[0] == '.' && strings.HasSuffix(name, r.name))
}

func (r *rule) matches(t target) bool {
	return (r.port == 0 || r.port == t.port) && (r.matchesName(t.name) || r.prefix.Contains(t.addr))
}

type rules []rule

func (rs rules) find(t target) *rule {
	for i := range rs {
		if rs[i].matches(t) {
			return &rs[i]
		}
	}
	return nil
}

// listsWithPort reports whether a rule that names a port matches t.
func (rs rules) listsWithPort(t target) bool {
	return slices.ContainsFunc(rs, func(r rule) bool { return r.port != 0 && r.matches(t) })
}

func (rs rules) hasNames() bool {
	return slices.ContainsFunc(rs, func(r rule) bool { return r.name != "" })
}

func (rs rules) hasAddresses() bool {
	return slices.ContainsFunc(rs, func(r rule) bool { return r.name == "" })
}
