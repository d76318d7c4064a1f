package netns

import (
	"encoding/binary"
	"slices"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"
	"golang.org/x/sys/unix"

	"github.com/hearth-sandbox/hearth/internal/guest/guestnet"
)

// Where a guest's traffic lands, whatever address it was sent to.
const (
	// ProxyPort receives every TCP connection except DNS.
	ProxyPort = 3128
	// DNSPort receives DNS, over UDP and TCP.
	DNSPort = 53
)

type rule = []expr.Any

func field(base expr.PayloadBase, offset uint32, want []byte) rule {
	return rule{
		&expr.Payload{DestRegister: 1, Base: base, Offset: offset, Len: uint32(len(want))},
		&expr.Cmp{Op: expr.CmpOpEq, Register: 1, Data: want},
	}
}

func be16(n uint16) []byte { return binary.BigEndian.AppendUint16(nil, n) }

func protocol(number byte) rule {
	return rule{
		&expr.Meta{Key: expr.MetaKeyL4PROTO, Register: 1},
		&expr.Cmp{Op: expr.CmpOpEq, Register: 1, Data: []byte{number}},
	}
}

func redirect(port uint16) rule {
	return rule{&expr.Immediate{Register: 1, Data: be16(port)}, &expr.Redir{RegisterProtoMin: 1}}
}

var (
	accept = rule{&expr.Verdict{Kind: expr.VerdictAccept}}
	drop   = rule{&expr.Verdict{Kind: expr.VerdictDrop}}
	reject = rule{&expr.Reject{Type: unix.NFT_REJECT_ICMP_UNREACH, Code: 3}} // port unreachable
)

func addChain(c *nftables.Conn, chain *nftables.Chain, rules ...rule) {
	c.AddChain(chain)
	for _, r := range rules {
		c.AddRule(&nftables.Rule{Table: chain.Table, Chain: chain, Exprs: r})
	}
}

func ipTable() *nftables.Table {
	return &nftables.Table{Name: "hearth", Family: nftables.TableFamilyIPv4}
}

// installFirewall loads the rules into the calling thread's namespace, in one transaction.
func installFirewall() error {
	c, err := nftables.New()
	if err != nil {
		return err
	}
	const link, network = expr.PayloadBaseLLHeader, expr.PayloadBaseNetworkHeader

	// Sources are checked on the device, before connection tracking can learn from a forged frame.
	// A VLAN tag shows as another EtherType, and so is dropped too.
	fromGuest := field(link, 6, guestnet.GuestMAC)
	arpSender := slices.Concat([]byte(guestnet.GuestMAC), []byte(guestnet.GuestIP))
	addChain(c, &nftables.Chain{
		Table: c.AddTable(&nftables.Table{Name: "hearth", Family: nftables.TableFamilyNetdev}),
		Name:  "source", Type: nftables.ChainTypeFilter, Device: LinkName, Policy: new(nftables.ChainPolicyDrop),
		Hooknum: nftables.ChainHookIngress, Priority: nftables.ChainPriorityFilter,
	},
		slices.Concat(fromGuest, field(link, 12, be16(unix.ETH_P_IP)), field(network, 12, guestnet.GuestIP), accept),
		slices.Concat(fromGuest, field(link, 12, be16(unix.ETH_P_ARP)), field(network, 8, arpSender), accept),
	)
	addIPRules(c, c.AddTable(ipTable()), nil)
	return c.Flush()
}

// addIPRules sends all to the gateway that is not for one of the routes.
func addIPRules(c *nftables.Conn, table *nftables.Table, routes []Route) {
	filters, redirects := peerRules(routes)
	tcp, udp := protocol(unix.IPPROTO_TCP), protocol(unix.IPPROTO_UDP)
	dns := field(expr.PayloadBaseTransportHeader, 2, be16(DNSPort))
	// Rejecting rather than dropping makes QUIC clients fall back to TCP at once.
	filters = append(filters, slices.Concat(tcp, accept), slices.Concat(udp, dns, accept), reject)
	addChain(c, &nftables.Chain{
		Table: table, Name: "protocols", Type: nftables.ChainTypeFilter, Policy: new(nftables.ChainPolicyDrop),
		Hooknum: nftables.ChainHookPrerouting, Priority: nftables.ChainPriorityRaw,
	}, filters...)
	redirects = append(redirects,
		slices.Concat(udp, redirect(DNSPort)),
		slices.Concat(tcp, dns, redirect(DNSPort)),
		slices.Concat(tcp, redirect(ProxyPort)),
	)
	addChain(c, &nftables.Chain{
		Table: table, Name: "redirect", Type: nftables.ChainTypeNAT,
		Hooknum: nftables.ChainHookPrerouting, Priority: nftables.ChainPriorityNATDest,
	}, redirects...)
}
