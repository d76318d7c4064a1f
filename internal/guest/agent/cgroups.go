package agent

import (
	"fmt"
	"os"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"

	"golang.org/x/sys/unix"
)

const (
	cgroupRoot = "/sys/fs/cgroup"
	// workRoot holds every command and not the agent, which so outlives their limits.
	workRoot = cgroupRoot + "/commands"
	// sparePIDs lets a new command start while another has used all of its own.
	sparePIDs = 64
	// agentMemory is kept from commands for the agent, its output buffers and the kernel.
	agentMemory = 48 << 20
	maxSpare    = 4
)

// cgroups gives each command a cgroup, the one handle on a process tree that setsid cannot shake off.
type cgroups struct {
	maxPIDs int
	// kernelKills is set if the guest's kernel has an OOM killer. Otherwise the host asks for kills.
	kernelKills bool
	ownOOMKills atomic.Int64
	kills       kills

	mu    sync.Mutex
	next  int
	spare []*cgroup
	// lingering groups still had processes when their command ended.
	lingering []*cgroup
}

type cgroup struct {
	path string
	fd   int
	// retired groups were killed or outlived their command, and are never handed out again.
	retired bool
}

func newCgroups(cfg Config) (*cgroups, error) {
	if err := os.Mkdir(workRoot, 0o755); err != nil {
		return nil, err
	}
	settings := [][2]string{
		{cgroupRoot + "/cgroup.subtree_control", "+pids +memory +cpu"},
		{workRoot + "/cgroup.subtree_control", "+pids"},
		{workRoot + "/pids.max", strconv.Itoa(cfg.MaxPIDs + sparePIDs)},
	}
	var info unix.Sysinfo_t
	if cfg.MicroVM && unix.Sysinfo(&info) == nil && info.Totalram > 2*agentMemory {
		limit := strconv.FormatUint(info.Totalram-agentMemory, 10)
		settings = append(settings, [2]string{workRoot + "/memory.max", limit})
	}
	for _, s := range settings {
		if err := writeFile(s[0], []byte(s[1]), 0); err != nil {
			return nil, err
		}
	}
	return &cgroups{maxPIDs: cfg.MaxPIDs, kernelKills: cfg.MicroVM}, nil
}

func (c *cgroups) get() (*cgroup, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if n := len(c.spare); n > 0 {
		g := c.spare[n-1]
		c.spare = c.spare[:n-1]
		return g, nil
	}
	c.next++
	g := &cgroup{path: fmt.Sprintf("%s/%d", workRoot, c.next)}
	if err := g.create(c.maxPIDs); err != nil {
		_ = os.Remove(g.path)
		return nil, fmt.Errorf("create a cgroup: %w", err)
	}
	return g, nil
}

func (g *cgroup) create(maxPIDs int) (err error) {
	if err := os.Mkdir(g.path, 0o755); err != nil {
		return err
	}
	if err := writeFile(g.path+"/pids.max", []byte(strconv.Itoa(maxPIDs)), 0); err != nil {
		return err
	}
	g.fd, err = unix.Open(g.path, unix.O_RDONLY|unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
	return err
}

// put takes back the group of an ended command, and reports whether another command may now get it.
func (c *cgroups) put(g *cgroup) (reused bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if !g.retired && len(c.spare) < maxSpare && strings.Contains(readOrEmpty(g.path+"/cgroup.events"), "populated 0") {
		c.spare = append(c.spare, g)
		return true
	}
	g.retired = true
	_ = unix.Close(g.fd)
	var busy []*cgroup
	for _, old := range append(c.lingering, g) {
		if unix.Rmdir(old.path) == unix.EBUSY {
			busy = append(busy, old)
		}
	}
	c.lingering = busy
	return false
}

// kill ends every process in the group. A group that is already gone has none.
func (c *cgroups) kill(g *cgroup) {
	c.mu.Lock()
	g.retired = true
	c.mu.Unlock()
	_ = writeFile(g.path+"/cgroup.kill", []byte("1"), 0)
}
