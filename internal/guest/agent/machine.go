package agent

import (
	"errors"
	"fmt"
	"os"
	"strings"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/hearth-sandbox/hearth/internal/guest/guestnet"
	"github.com/hearth-sandbox/hearth/internal/guest/wire"
)

const loopbackHosts = "127.0.0.1\tlocalhost\n::1\tlocalhost ip6-localhost ip6-loopback\n"

// setUp is the part of booting that both runtimes share.
func (a *agent) setUp() error {
	if err := a.finishRoot(); err != nil {
		return fmt.Errorf("mount the root: %w", err)
	}
	// Setting it explicitly makes children inherit it; Go would hand them the boot-time value.
	if err := unix.Setrlimit(unix.RLIMIT_NOFILE, &unix.Rlimit{Cur: 65536, Max: 65536}); err != nil {
		return fmt.Errorf("raise the descriptor limit: %w", err)
	}
	if err := superuser.mkdirAll("/etc"); err != nil {
		return err
	}
	// An image may have made these links into folders that do not exist here.
	for _, name := range []string{"resolv.conf", "hosts", "hostname", "machine-id"} {
		_ = os.Remove("/etc/" + name)
	}
	resolver := fmt.Appendf(nil, "nameserver %s\n", guestnet.GatewayIP)
	if err := writeFile("/etc/resolv.conf", resolver, 0o644); err != nil {
		return err
	}
	if err := writeFile("/etc/hosts", []byte(loopbackHosts), 0o644); err != nil {
		return err
	}
	addPathHook()
	groups, err := newCgroups(a.cfg)
	if err != nil {
		return fmt.Errorf("set up cgroups: %w", err)
	}
	a.commands = newCommands(groups)
	return nil
}

func (a *agent) finishRoot() (err error) {
	if a.cfg.Plan == "" {
		// gVisor covers an empty /tmp with memory, which would escape the disk limit.
		_ = unix.Unmount("/tmp", unix.MNT_DETACH)
		return nil
	}
	if !a.cfg.MicroVM {
		a.root, err = enterOverlay(a.cfg.Plan, "/proc", "/sys", "/dev")
		if err != nil {
			return err
		}
		a.root.copyUpFIFOs()
	}
	a.root.setCapabilities()
	return nil
}

// prepare undoes what clones of one snapshot have in common.
func (a *agent) prepare(p *wire.Prepare) error {
	a.diskHold.end()
	if p.Rebooted {
		removeRuntimeFiles()
	}
	// gVisor reads the host's clock and random generator, so it has neither problem.
	if a.cfg.MicroVM {
		now := unix.NsecToTimespec(p.Now.UnixNano())
		if err := unix.ClockSettime(unix.CLOCK_REALTIME, &now); err != nil {
			return fmt.Errorf("set the clock: %w", err)
		}
		if err := reseed(p.Entropy); err != nil {
			return fmt.Errorf("reseed the random generator: %w", err)
		}
	}
	a.restoreDockerNetwork()
	if p.Hostname == "" {
		return nil
	}
	if err := unix.Sethostname([]byte(p.Hostname)); err != nil {
		return fmt.Errorf("set the hostname: %w", err)
	}
	return errors.Join(
		unlessInTheWay(overwrite("/etc/hostname", p.Hostname+"\n")),
		unlessInTheWay(overwrite("/etc/machine-id", p.MachineID+"\n")),
		unlessInTheWay(overwrite("/etc/hosts", withHostname(readOrEmpty("/etc/hosts"), p.Hostname))),
	)
}

// withHostname makes the hostname resolve, which sudo waits for, and keeps the owner's own lines.
func withHostname(hosts, hostname string) string {
	const prefix = "127.0.1.1\t"
	var out strings.Builder
	for line := range strings.Lines(hosts) {
		if !strings.HasPrefix(line, prefix) {
			out.WriteString(strings.TrimSuffix(line, "\n") + "\n")
		}
	}
	return out.String() + prefix + hostname + "\n"
}

func reseed(entropy []byte) error {
	fd, err := unix.Open("/dev/urandom", unix.O_WRONLY|unix.O_CLOEXEC, 0)
	if err != nil {
		return err
	}
	defer unix.Close(fd)
	var info struct { // struct rand_pool_info
		bits, size int32
		buf        [64]byte
	}
	info.size = int32(copy(info.buf[:], entropy))
	info.bits = 8 * info.size
	_, _, errno := unix.Syscall(unix.SYS_IOCTL, uintptr(fd), unix.RNDADDENTROPY, uintptr(unsafe.Pointer(&info)))
	if errno != 0 {
		return errno
	}
	return unix.IoctlSetInt(fd, unix.RNDRESEEDCRNG, 0)
}
