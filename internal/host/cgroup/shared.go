package cgroup

import (
	"fmt"
	"os"
	"strconv"
	"strings"
)

// LimitMemory caps what the groups below g use together. At the cap the kernel kills a process in them, and v2 slows
// them down from marginMiB below it. If they use more already, v2 kills at once and v1 refuses.
func (g Group) LimitMemory(mib, marginMiB int) error {
	settings := []setting{
		{file: "memory.high", value: int64(mib-marginMiB) << 20},
		{file: "memory.max", value: int64(mib) << 20},
	}
	if !g.v2 {
		settings = []setting{{file: "memory.limit_in_bytes", value: int64(mib) << 20}}
		// Only old kernels have this off, and they refuse to change it while g has children.
		_ = write(g.path("memory.use_hierarchy"), 1)
	}
	if err := g.apply(settings); err != nil {
		return fmt.Errorf("cap the memory of cgroup %s at %d MiB: %w", g.name, mib, err)
	}
	return nil
}

// LimitPIDs caps the processes and threads of the groups below g together.
func (g Group) LimitPIDs(count int) error { return write(g.path("pids.max"), count) }

// PIDCount is how many processes and threads g and the groups below it have.
func (g Group) PIDCount() int { return int(readNumber(g.path("pids.current"))) }

// UsedMiB is the memory of g and the groups below it, without the caches that the kernel can drop.
func (g Group) UsedMiB() int {
	usage, prefix := g.usageFile(), ""
	if !g.v2 {
		prefix = "total_"
	}
	before := readNumber(g.path(usage))
	stat, _ := os.ReadFile(g.path("memory.stat"))
	used := min(before, readNumber(g.path(usage))) // or a cache that is dropped meanwhile would count
	var cache int64
	for line := range strings.Lines(string(stat)) {
		name, value, _ := strings.Cut(line, " ")
		if name == prefix+"active_file" || name == prefix+"inactive_file" || name == "slab_reclaimable" {
			cache += parseNumber(value)
		}
	}
	// v1 does not tell the kernel's own caches from its page tables. The caches shrink with the page cache, so
	// what is left once that has gone must count.
	if !g.v2 {
		cache += min(readNumber(g.path("memory.kmem.usage_in_bytes")), cache)
	}
	return int(max(used-cache, 0) >> 20)
}

// MachinePIDs is how many processes and threads the kernel allows in all.
func MachinePIDs() int {
	return int(min(readNumber("/proc/sys/kernel/pid_max"), readNumber("/proc/sys/kernel/threads-max")))
}

// readNumber returns zero for a file that cannot be read.
func readNumber(path string) int64 {
	text, _ := os.ReadFile(path)
	return parseNumber(string(text))
}

func parseNumber(text string) int64 {
	number, _ := strconv.ParseInt(strings.TrimSpace(text), 10, 64)
	return number
}
