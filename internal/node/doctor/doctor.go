// Package doctor checks whether a machine can be a host, and says how to mend it.
package doctor

import (
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/hearth-sandbox/hearth/internal/host/cgroup"
	"github.com/hearth-sandbox/hearth/internal/host/clonefs"
	"github.com/hearth-sandbox/hearth/internal/lib/osthread"
	"github.com/hearth-sandbox/hearth/internal/node/postgres"
	"github.com/hearth-sandbox/hearth/netns"
)

const minFreeGiB = 2

// Finding is the result of one check. Status is ok, warn or fail.
type Finding struct {
	Check   string `json:"check"`
	Status  string `json:"status"`
	Problem string `json:"problem,omitempty"`
	Fix     string `json:"fix,omitempty"`
}

// Report is every Finding.
type Report []Finding

func (r *Report) add(check, severity string, err error, fix string) {
	f := Finding{Check: check, Status: "ok"}
	if err != nil {
		f.Status, f.Problem, f.Fix = severity, strings.ReplaceAll(err.Error(), "\n", "; "), fix
	}
	*r = append(*r, f)
}

func unless(ok bool, problem string) error {
	if ok {
		return nil
	}
	return errors.New(problem)
}

// Host is how the machine is to be used.
type Host struct {
	DataDir, Agent string
	// Runtimes holds each runtime's own verdict, and Wanted is one of them or "auto".
	Runtimes map[string]error
	Wanted   string
	// Programs are the runtimes' programs.
	Programs []string
	// Resolver is --egress-resolver.
	Resolver string
	// InFleet is set if the host needs no Postgres of its own.
	InFleet bool
}

// Examine checks the machine.
func Examine(h Host) Report {
	var r Report
	r.add("root", "fail", unless(os.Geteuid() == 0, "not running as root"), "run the host with sudo")
	group, err := cgroup.Top("hearth")
	r.add("cgroups", "fail", err, "mount cgroup v2 with the cpu, memory and pids controllers")
	if err == nil {
		const problem = "this machine uses cgroup v1, under which Firecracker restores slowly"
		r.add("cgroup v2", "warn", unless(group.V2(), problem), "boot with systemd.unified_cgroup_hierarchy=1")
	}
	r.add("network slots", "fail", trySlot(), "use a kernel with network namespaces, veth, and nftables with NAT")
	if !h.InFleet {
		_, err = postgres.FindBin("")
		r.add("postgres", "fail", err, "apt-get install postgresql")
	}
	for _, p := range []struct{ program, fix string }{
		{"mmdebstrap", "apt-get install mmdebstrap debian-archive-keyring"},
		{"mkfs.erofs", "apt-get install erofs-utils"},
		{h.Agent, "make build"},
	} {
		_, err := exec.LookPath(p.program)
		r.add(filepath.Base(p.program), "fail", unless(err == nil, "not installed"), p.fix)
	}
	_, err = exec.LookPath("certutil")
	const noCertutil = "not installed, so some builds of Chromium will not trust the gateway"
	r.add("certutil", "warn", unless(err == nil, noCertutil), "apt-get install libnss3-tools")
	r.examineFolder(h.DataDir)
	r.examinePlatform(h)
	anyWorks := slices.Contains(slices.Collect(maps.Values(h.Runtimes)), nil)
	for _, name := range slices.Sorted(maps.Keys(h.Runtimes)) {
		severity := "warn"
		if h.Wanted == name || !anyWorks {
			severity = "fail"
		}
		r.add(name, severity, h.Runtimes[name], "")
	}
	return r
}

func (r *Report) examinePlatform(h Host) {
	root := os.DirFS("/")
	if h.Wanted != "gvisor" {
		r.add("creating VMs", "warn", checkVMCreation(root), fixVMCreation(root))
	}
	points, err := osthread.MountPoints()
	r.add("mounts", "warn", errors.Join(err, checkMounts(points)),
		"mount nothing else below a pod's Bidirectional volume; drain and reboot the machine to be rid of the copies")
	r.add("route out", "warn", checkRoutes(hasDefaultRoute(unix.AF_INET), hasDefaultRoute(unix.AF_INET6)),
		"add an IPv4 route, route 64:ff9b::/96 to a NAT64 gateway, or set --egress-proxy")
	r.add("sandboxes' DNS", "warn", checkSandboxDNS(root, h.Resolver),
		"set --egress-resolver to a server, or to the machine's own resolv.conf")
	r.add("systemd units", "warn", checkUnits(root), "set Restart=on-failure")
}

func trySlot() error {
	dir, err := os.MkdirTemp("", "hearth-doctor")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	slots, err := netns.NewPool(dir, netns.Veth, 0)
	if err != nil {
		return err
	}
	slot, err := slots.Get()
	if err != nil {
		return err
	}
	return slot.Destroy()
}

// nearestFolder returns dir, or the closest of its parents if it does not exist yet.
func nearestFolder(dir string) string {
	dir, _ = filepath.Abs(dir)
	for unix.Access(dir, unix.F_OK) != nil && dir != "/" {
		dir = filepath.Dir(dir)
	}
	return dir
}

func (r *Report) examineFolder(dataDir string) {
	dir := nearestFolder(dataDir)
	var fs unix.Statfs_t
	if err := unix.Statfs(dir, &fs); err != nil {
		r.add("disk space", "fail", err, "")
		return
	}
	free := int64(fs.Bavail) * fs.Bsize >> 30
	const move = "choose another --data-dir"
	tooFull := unless(free >= minFreeGiB, fmt.Sprintf("%s has less than %d GiB free", dir, minFreeGiB))
	r.add("disk space", "fail", tooFull, move)
	noExec := unless(fs.Flags&unix.ST_NOEXEC == 0, dir+" is mounted noexec")
	r.add("programs in the data folder", "fail", noExec, move)
	noDevices := unless(fs.Flags&unix.ST_NODEV == 0, dir+" is mounted nodev, and Firecracker's jail needs devices")
	r.add("devices in the data folder", "warn", noDevices, move)
	r.add("cloned disks", "warn", checkClones(dir), "apt-get install xfsprogs mount, or put --data-dir on btrfs or XFS")
	const noFUSE = "there is no /dev/fuse, so gVisor has no volumes, and a start waits for whole images and snapshots"
	r.add("FUSE", "warn", unless(unix.Access("/dev/fuse", unix.F_OK) == nil, noFUSE), "modprobe fuse")
}

func checkClones(dir string) error {
	if err := clonefs.Check(dir); err != nil {
		return fmt.Errorf("each snapshot, rollback and fork will copy a whole disk, "+
			"which takes seconds for each GiB of files: %w", err)
	}
	return nil
}

// Print writes the report for people.
func (r Report) Print(w io.Writer) {
	for _, f := range r {
		fmt.Fprintf(w, "%-5s %s\n", f.Status, strings.TrimSuffix(f.Check+": "+f.Problem, ": "))
		if f.Fix != "" {
			fmt.Fprintf(w, "      fix: %s\n", f.Fix)
		}
	}
}

// Err is non-nil if a host would not work.
func (r Report) Err() error {
	failed := slices.ContainsFunc(r, func(f Finding) bool { return f.Status == "fail" })
	return unless(!failed, "this machine cannot be a host yet")
}
