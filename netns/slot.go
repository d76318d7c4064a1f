// Package netns builds network slots ahead of need.
//
// A slot is a network namespace that holds one guest's link and has no route
// out. The only things that a guest can reach are sockets that the daemon
// opens inside its slot, so a dead daemon means no network, not an open one.
// The services of one Compose project also reach each other.
//
// Its Go names are promised to nobody, and may change in any commit.
package netns

import (
	"context"
	"fmt"
	"net"
	"os"
	"path/filepath"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/hearth-sandbox/hearth/internal/guest/guestnet"
	"github.com/hearth-sandbox/hearth/internal/lib/netconn"
	"github.com/hearth-sandbox/hearth/internal/lib/osthread"
)

// Link is how a runtime attaches to a slot.
type Link int

const (
	// Tap is a tap device named LinkName, for a VMM.
	Tap Link = iota
	// Veth leads to a second namespace, which a user-space kernel takes over.
	Veth
)

// LinkName is the gateway's end of the link.
const LinkName = "guest0"

// Slot serves one sandbox and is then destroyed, so no connection state passes between owners.
type Slot struct{ dir string }

// Name identifies the slot within its Pool.
func (s *Slot) Name() string { return filepath.Base(s.dir) }

// Path is the slot's namespace.
func (s *Slot) Path() string { return filepath.Join(s.dir, "gateway") }

// GuestPath is the namespace at the far end of a Veth.
func (s *Slot) GuestPath() string { return filepath.Join(s.dir, "guest") }

// Enter moves the calling thread into the slot for good. The thread must be locked, and is then of no other use.
func (s *Slot) Enter() error { return enter(s.Path()) }

// Do calls fn inside the slot. Sockets that fn opens stay there.
func (s *Slot) Do(fn func() error) error {
	return osthread.Run(func() error {
		if err := s.Enter(); err != nil {
			return err
		}
		return fn()
	})
}

// DialGuest connects to a TCP port of the guest.
func (s *Slot) DialGuest(ctx context.Context, port int) (conn net.Conn, err error) {
	err = s.Do(func() error {
		dialer := net.Dialer{KeepAlive: -1, Control: netconn.BoundUnread} // probes would wake idle guests
		conn, err = dialer.DialContext(ctx, "tcp4", (&net.TCPAddr{IP: guestnet.GuestIP, Port: port}).String())
		return err
	})
	return conn, err
}

// GrantTap lets a VMM that runs as user and group uid, with no capabilities, open the tap.
func (s *Slot) GrantTap(uid int) error {
	return s.Do(func() error {
		fd, err := unix.Open("/dev/net/tun", unix.O_RDWR|unix.O_CLOEXEC, 0)
		if err != nil {
			return fmt.Errorf("open /dev/net/tun: %w", err)
		}
		defer unix.Close(fd)
		req, err := unix.NewIfreq(LinkName)
		if err != nil {
			return err
		}
		req.SetUint16(uint16(netlink.TUNTAP_MODE_TAP) | uint16(tapFlags))
		if err := unix.IoctlIfreq(fd, unix.TUNSETIFF, req); err != nil {
			return err
		}
		if err := unix.IoctlSetInt(fd, unix.TUNSETOWNER, uid); err != nil {
			return err
		}
		return unix.IoctlSetInt(fd, unix.TUNSETGROUP, uid)
	})
}

// Destroy unpins the namespaces; the kernel frees them with their last process and socket.
func (s *Slot) Destroy() error {
	for _, path := range []string{s.GuestPath(), s.Path()} {
		_ = unix.Unmount(path, unix.MNT_DETACH) // if it mattered, the removal below fails
	}
	return os.RemoveAll(s.dir)
}

func enter(path string) error {
	f, err := os.Open(path)
	if err != nil {
		return err
	}
	defer f.Close()
	return unix.Setns(int(f.Fd()), unix.CLONE_NEWNET)
}

// unshareAt moves the thread into a new namespace, pinned at path so that it survives the daemon.
func unshareAt(path string) error {
	if err := unix.Unshare(unix.CLONE_NEWNET); err != nil {
		return fmt.Errorf("create a network namespace: %w", err)
	}
	if err := os.WriteFile(path, nil, 0o600); err != nil {
		return err
	}
	if err := unix.Mount("/proc/thread-self/ns/net", path, "", unix.MS_BIND, ""); err != nil {
		return fmt.Errorf("pin a network namespace: %w", err)
	}
	// The link is IPv4 only. A kernel without IPv6 has no such file.
	err := os.WriteFile("/proc/sys/net/ipv6/conf/default/disable_ipv6", []byte("1"), 0)
	if err != nil && !os.IsNotExist(err) {
		return err
	}
	// A new namespace may inherit forwarding from the host.
	return os.WriteFile("/proc/sys/net/ipv4/ip_forward", []byte("0"), 0)
}

const tapFlags = netlink.TUNTAP_NO_PI | netlink.TUNTAP_VNET_HDR

// build runs on a thread of its own, which it leaves in the new namespace.
func (s *Slot) build(kind Link) error {
	if err := unshareAt(s.Path()); err != nil {
		return err
	}
	attrs := netlink.NewLinkAttrs()
	attrs.Name, attrs.HardwareAddr = LinkName, guestnet.GatewayMAC
	var err error
	if kind == Tap {
		err = addTap(attrs)
	} else {
		err = s.addVeth(attrs)
	}
	if err != nil {
		return fmt.Errorf("create the guest's link: %w", err)
	}
	if err := installFirewall(); err != nil {
		return fmt.Errorf("install the slot's nftables rules: %w", err)
	}
	link, err := guestnet.Up(LinkName, guestnet.GatewayIP)
	if err != nil {
		return err
	}
	return netlink.NeighAdd(&netlink.Neigh{
		LinkIndex: link.Attrs().Index, State: netlink.NUD_PERMANENT,
		IP: guestnet.GuestIP, HardwareAddr: guestnet.GuestMAC,
	})
}

func addTap(attrs netlink.LinkAttrs) error {
	tap := &netlink.Tuntap{LinkAttrs: attrs, Mode: netlink.TUNTAP_MODE_TAP, Flags: tapFlags}
	if err := netlink.LinkAdd(tap); err != nil {
		return err
	}
	return netlink.LinkSetHardwareAddr(tap, attrs.HardwareAddr)
}

// vethMTU is as large as can be, because a user-space kernel pays for each packet. No packet travels past the gateway.
const vethMTU = 65520

func (s *Slot) addVeth(attrs netlink.LinkAttrs) error {
	gateway, err := os.Open(s.Path())
	if err != nil {
		return err
	}
	defer gateway.Close()
	if err := unshareAt(s.GuestPath()); err != nil {
		return err
	}
	guest := netlink.NewLinkAttrs()
	guest.Name, guest.HardwareAddr, guest.MTU = guestnet.GuestLink, guestnet.GuestMAC, vethMTU
	err = netlink.LinkAdd(&netlink.Veth{
		LinkAttrs: guest, PeerName: attrs.Name, PeerHardwareAddr: attrs.HardwareAddr,
		PeerNamespace: netlink.NsFd(gateway.Fd()), PeerTxQLen: -1,
	})
	if err != nil {
		return err
	}
	if err := guestnet.ConfigureGuest(); err != nil {
		return err
	}
	return s.Enter()
}
