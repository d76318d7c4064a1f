package agent

import (
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"time"
)

const (
	// smallPages is 16 MiB.
	smallPages = 4096
	// returnTime is how long a killed process's memory may take to reach a busy host.
	returnTime = 10 * time.Second
)

// kills remembers the last kill of a large command.
type kills struct {
	mu        sync.Mutex
	lastLarge time.Time
}

// allow spares a small command while a large one's memory may be on its way back. The host asks again meanwhile.
func (k *kills) allow(pages int, now time.Time) bool {
	k.mu.Lock()
	defer k.mu.Unlock()
	if pages > smallPages {
		k.lastLarge = now
		return true
	}
	return pages > 0 && now.Sub(k.lastLarge) > returnTime
}

// usage is the resident memory of one command's processes.
type usage struct {
	group               string
	pages, largestPages int
	largest             int
}

// freeMemory stands in for the OOM killer that gVisor lacks, and serves a host that is out of memory. It takes the
// command that uses the most, and kills its largest process or, if no process has half of that memory, all of them.
func (c *cgroups) freeMemory() {
	var worst usage
	lists, _ := filepath.Glob(workRoot + "/*/cgroup.procs")
	for _, list := range lists {
		if u := usageOf(filepath.Dir(list)); u.pages > worst.pages {
			worst = u
		}
	}
	if !c.kills.allow(worst.pages, time.Now()) {
		return
	}
	c.ownOOMKills.Add(1)
	if worst.largestPages*2 >= worst.pages {
		_ = syscall.Kill(worst.largest, syscall.SIGKILL)
		return
	}
	_ = writeFile(worst.group+"/cgroup.kill", []byte("1"), 0)
}

func usageOf(group string) usage {
	u := usage{group: group}
	for field := range strings.FieldsSeq(readOrEmpty(group + "/cgroup.procs")) {
		sizes := strings.Fields(readOrEmpty("/proc/" + field + "/statm"))
		if len(sizes) < 2 { // it has just exited
			continue
		}
		pages, _ := strconv.Atoi(sizes[1])
		u.pages += pages
		if pages > u.largestPages {
			u.largestPages = pages
			u.largest, _ = strconv.Atoi(field)
		}
	}
	return u
}

// oomKills counts the kills for lack of memory, by the guest's kernel or by freeMemory.
func (c *cgroups) oomKills() int64 {
	kills := c.ownOOMKills.Load()
	if c.kernelKills {
		kills += number(readOrEmpty(workRoot+"/memory.events"), "oom_kill ")
	}
	return kills
}

// dropCaches frees the clean page cache and the caches of inodes. It then
// compacts the memory, because the kernel reports only whole free blocks of 2 MiB to the host.
func dropCaches() error {
	if err := writeFile("/proc/sys/vm/drop_caches", []byte("3"), 0); err != nil {
		return err
	}
	return writeFile("/proc/sys/vm/compact_memory", []byte("1"), 0)
}
