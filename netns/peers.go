package netns

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"slices"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"
	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/hearth-sandbox/hearth/internal/guest/guestnet"
)

// Two slots whose guests may talk get a veth of their own, which goes with either slot. There is no bridge, so there
// is nothing that a third could join. Every guest has the same address, which its slot translates.

// Route has the address by which a peer knows this slot's guest, and the one by which that guest knows the peer.
type Route struct{ Local, Remote netip.Addr }

// AdmitPeers lets the traffic of these routes pass by the gateway. It must come before Join, and is safe to repeat.
func (s *Slot) AdmitPeers(routes []Route) error {
	return s.Do(func() error {
		c, err := nftables.New()
		if err != nil {
			return err
		}
		table := c.AddTable(ipTable())
		c.FlushTable(table)
		addIPRules(c, table, routes)
		var rules []rule
		for _, r := range routes {
			rules = append(rules, slices.Concat(sentTo(r.Remote), translate(expr.NATTypeSourceNAT, r.Local.AsSlice())))
		}
		addChain(c, &nftables.Chain{
			Table: table, Name: "peers", Type: nftables.ChainTypeNAT,
			Hooknum: nftables.ChainHookPostrouting, Priority: nftables.ChainPriorityNATSource,
		}, rules...)
		if err := c.Flush(); err != nil {
			return fmt.Errorf("install the slot's rules for its peers: %w", err)
		}
		return os.WriteFile("/proc/sys/net/ipv4/ip_forward", []byte("1"), 0)
	})
}

// peerRules come first in the chains that filter and redirect what arrives.
func peerRules(routes []Route) (filters, redirects []rule) {
	toAgent := slices.Concat(
		protocol(unix.IPPROTO_TCP), field(expr.PayloadBaseTransportHeader, 2, be16(guestnet.AgentPort)))
	for _, r := range routes {
		outbound := slices.Concat(arrivedOnGuestLink(expr.CmpOpEq), sentTo(r.Remote))
		inbound := slices.Concat(arrivedOnGuestLink(expr.CmpOpNeq), sentTo(r.Local))
		filters = append(filters,
			slices.Concat(outbound, toAgent, reject), slices.Concat(outbound, accept), slices.Concat(inbound, accept))
		redirects = append(redirects,
			slices.Concat(outbound, accept), slices.Concat(inbound, translate(expr.NATTypeDestNAT, guestnet.GuestIP)))
	}
	if len(routes) > 0 { // a peer must never reach this slot's gateway, and so its policy
		filters = append(filters, slices.Concat(arrivedOnGuestLink(expr.CmpOpNeq), drop))
	}
	return filters, redirects
}

func arrivedOnGuestLink(op expr.CmpOp) rule {
	return rule{
		&expr.Meta{Key: expr.MetaKeyIIFNAME, Register: 1},
		&expr.Cmp{Op: op, Register: 1, Data: []byte(LinkName + "\x00")},
	}
}

func sentTo(address netip.Addr) rule {
	return field(expr.PayloadBaseNetworkHeader, 16, address.AsSlice())
}

func translate(kind expr.NATType, to []byte) rule {
	return rule{
		&expr.Immediate{Register: 1, Data: to},
		&expr.NAT{Type: kind, Family: unix.NFPROTO_IPV4, RegAddrMin: 1},
	}
}

// Join connects two slots. The routes are as s sees them. It is safe to repeat, and replaces an earlier peer's routes.
func (s *Slot) Join(peer *Slot, routes []Route) error {
	far, err := os.Open(peer.Path())
	if err != nil {
		return err
	}
	defer far.Close()
	return s.Do(func() error {
		attrs := netlink.NewLinkAttrs()
		attrs.Name, attrs.HardwareAddr, attrs.MTU = peer.nameAsPeer(), guestnet.GatewayMAC, vethMTU
		err := netlink.LinkAdd(&netlink.Veth{
			LinkAttrs: attrs, PeerName: s.nameAsPeer(), PeerHardwareAddr: guestnet.GatewayMAC,
			PeerNamespace: netlink.NsFd(far.Fd()), PeerTxQLen: -1,
		})
		if err != nil && !errors.Is(err, unix.EEXIST) {
			return fmt.Errorf("create the link to a peer: %w", err)
		}
		for _, r := range routes {
			if err := routeThrough(peer.nameAsPeer(), r.Remote); err != nil {
				return err
			}
		}
		if err := peer.Enter(); err != nil {
			return err
		}
		for _, r := range routes {
			if err := routeThrough(s.nameAsPeer(), r.Local); err != nil {
				return err
			}
		}
		return nil
	})
}

// nameAsPeer is what other slots call their link to this one. A slot's name has at most ten digits.
func (s *Slot) nameAsPeer() string { return "peer" + s.Name() }

func routeThrough(linkName string, address netip.Addr) error {
	link, err := guestnet.Up(linkName, nil)
	if err != nil {
		return err
	}
	index, ip := link.Attrs().Index, net.IP(address.AsSlice())
	err = netlink.NeighSet(&netlink.Neigh{
		LinkIndex: index, State: netlink.NUD_PERMANENT, IP: ip, HardwareAddr: guestnet.GatewayMAC,
	})
	if err != nil {
		return fmt.Errorf("add the neighbour %s: %w", address, err)
	}
	route := &netlink.Route{LinkIndex: index, Dst: netlink.NewIPNet(ip), Scope: netlink.SCOPE_LINK}
	if err := netlink.RouteReplace(route); err != nil {
		return fmt.Errorf("add the route to %s: %w", address, err)
	}
	return nil
}
