package harness

import (
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"
)

// Instances lists the folders of the machines on a node, named ID-GENERATION.
func (n *Node) Instances() (names []string) {
	entries, _ := os.ReadDir(n.Dir + "/sandboxes")
	for _, entry := range entries {
		if !strings.HasPrefix(entry.Name(), "spare-") {
			names = append(names, entry.Name())
		}
	}
	return names
}

// Spares names the machines that have been started ahead.
func (n *Node) Spares() []string {
	hasGuest := func(name string) bool { return !strings.HasPrefix(name, "spare-") }
	return slices.DeleteFunc(NamesIn(n.Dir+"/sandboxes"), hasGuest)
}

// Processes lists the host's live processes whose cgroup's path contains part. A machine
// that was started ahead has a cgroup of another name, so the paths that it uses count too.
func Processes(part string) (pids []int) {
	members, matches := map[string][]int{}, map[string]bool{}
	dirs, _ := filepath.Glob("/proc/[0-9]*")
	for _, dir := range dirs {
		text, _ := os.ReadFile(dir + "/cgroup")
		group := string(text)
		if Alive(dir) {
			pid, _ := strconv.Atoi(filepath.Base(dir))
			members[group] = append(members[group], pid)
		}
		if strings.Contains(group, part) || strings.Contains(group, "/spare-") && usesPath(dir, part) {
			matches[group] = true
		}
	}
	for group := range matches {
		pids = append(pids, members[group]...)
	}
	slices.Sort(pids)
	return pids
}

// usesPath looks at a VMM's jail, and at the files of a sentry, whose disk is one.
func usesPath(procDir, part string) bool {
	if name, _ := os.ReadFile(procDir + "/comm"); string(name) != "gvisor_sentry\n" {
		mounts, _ := os.ReadFile(procDir + "/mountinfo")
		return string(name) == "firecracker\n" && strings.Contains(string(mounts), part)
	}
	descriptors, _ := filepath.Glob(procDir + "/fd/*")
	return slices.ContainsFunc(descriptors, func(descriptor string) bool {
		target, _ := os.Readlink(descriptor)
		return strings.Contains(target, part)
	})
}

func Alive(procDir string) bool {
	_, err := os.Readlink(procDir + "/exe") // neither a zombie nor one of KVM's kernel threads has one
	return err == nil
}

func ProcStatus(t *testing.T, dir, field string) string {
	t.Helper()
	_, rest, found := strings.Cut(string(Must(os.ReadFile(dir+"/status"))(t)), "\n"+field+":")
	require.True(t, found, field)
	return strings.Fields(rest)[0]
}

// Crash kills the machine of a sandbox on a node that the tests started.
func Crash(t *testing.T, id string) {
	t.Helper()
	pids := Processes("/" + id + "-")
	require.NotEmpty(t, pids)
	for _, pid := range pids {
		_ = syscall.Kill(pid, syscall.SIGKILL)
	}
}

// Kill ends a program that a test started.
func Kill(cmd *exec.Cmd) {
	_ = cmd.Process.Kill()
	_ = cmd.Wait()
}

// NamesIn lists a folder, which may be missing.
func NamesIn(dir string) (names []string) {
	entries, _ := os.ReadDir(dir)
	for _, entry := range entries {
		names = append(names, entry.Name())
	}
	return names
}

// Unowned describes each of the names that is not among the owned.
func Unowned(kind string, names, owned []string) (strays []string) {
	for _, name := range names {
		if !slices.Contains(owned, name) {
			strays = append(strays, kind+" "+name)
		}
	}
	return strays
}

// KernelCounter reads the number after a label in one of the kernel's files.
func KernelCounter(t *testing.T, file, label string) int {
	t.Helper()
	_, rest, found := strings.Cut("\n"+string(Must(os.ReadFile(file))(t)), "\n"+label+" ")
	require.True(t, found, "%s in %s", label, file)
	return Must(strconv.Atoi(strings.Fields(rest)[0]))(t)
}

func (b Box) VMM() int {
	b.T.Helper()
	pid := Must(os.ReadFile(b.Node.Dir + "/sandboxes/" + b.ID + "-1/firecracker/vm/root/firecracker.pid"))(b.T)
	return Must(strconv.Atoi(strings.TrimSpace(string(pid))))(b.T)
}
