package instance_test

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/hearth-sandbox/hearth/apitype"
	"github.com/hearth-sandbox/hearth/internal/host/cgroup"
	"github.com/hearth-sandbox/hearth/internal/host/instance"
	"github.com/hearth-sandbox/hearth/internal/host/vmm/gvisor"
	"github.com/hearth-sandbox/hearth/internal/lib/ident"
	"github.com/hearth-sandbox/hearth/internal/node/hosttest"
	"github.com/hearth-sandbox/hearth/snapshot"
)

func newLauncher(t *testing.T) *instance.Launcher {
	return hosttest.NewLauncher(t, &gvisor.Runtime{RunDir: hosttest.TempDir(t)})
}

// leftover is what a daemon leaves of an instance.
type leftover struct {
	dir, slot string
	group     cgroup.Group
}

// leave makes a folder, a slot and a cgroup, and names them as the first release's parts.json did.
func leave(t *testing.T, l *instance.Launcher, name, group string) leftover {
	slot, err := l.Slots.Get()
	require.NoError(t, err)
	left := leftover{dir: filepath.Join(l.Dir, name), slot: slot.Name(), group: l.Cgroup.Child(group)}
	require.NoError(t, left.group.CreateSpare(1000))
	require.NoError(t, os.Mkdir(left.dir, 0o700))
	parts := fmt.Appendf(nil,
		`{"kit":"k","image":"i","shape":{"vcpus":1,"memory_mib":128,"disk_mib":64},"slot":%q,"group":%q}`,
		left.slot, group)
	require.NoError(t, os.WriteFile(left.dir+"/parts.json", parts, 0o600))
	return left
}

// addProcess starts one in the leftover's cgroup, where the runtime looks for its own. The channel closes at its exit.
func (left leftover) addProcess(t *testing.T) <-chan struct{} {
	cmd := exec.Command("sleep", "600")
	require.NoError(t, left.group.Start(cmd, func() error { return nil }))
	require.NoError(t, os.WriteFile(left.dir+"/pid", fmt.Append(nil, cmd.Process.Pid), 0o600))
	exited := make(chan struct{})
	go func() {
		_ = cmd.Wait()
		close(exited)
	}()
	return exited
}

func list(t *testing.T, dir string) []string {
	entries, err := os.ReadDir(dir)
	require.NoError(t, err)
	var names []string
	for _, e := range entries {
		names = append(names, e.Name())
	}
	return names
}

func assertNothingLeft(t *testing.T, l *instance.Launcher) {
	t.Helper()
	assert.Empty(t, list(t, l.Dir))
	assert.Empty(t, list(t, l.Dir+"/../slots"))
	assert.Empty(t, l.Cgroup.Children())
}

func TestRecoverKeepsOnlyWhatIsWantedAndAlive(t *testing.T) {
	l := newLauncher(t)
	alive := leave(t, l, "alive-1", "spare-abc")
	aliveExited := alive.addProcess(t)
	unwantedExited := leave(t, l, "unwanted-1", "unwanted-1").addProcess(t)
	leave(t, l, "dead-1", "dead-1")
	cut := leave(t, l, "cut-1", "cut-1")
	cutExited := cut.addProcess(t)
	require.NoError(t, os.Truncate(cut.dir+"/parts.json", 20))
	require.NoError(t, os.RemoveAll(leave(t, l, "no-folder-1", "no-folder-1").dir))
	reused := leave(t, l, "reused-pid-1", "reused-pid-1")
	require.NoError(t, os.WriteFile(reused.dir+"/pid", fmt.Append(nil, os.Getpid()), 0o600))

	found, err := l.Recover([]string{"alive-1", "dead-1", "cut-1", "no-folder-1", "reused-pid-1"})
	require.NoError(t, err)
	<-unwantedExited
	<-cutExited
	assert.Empty(t, found.OOMKilled)
	assert.Equal(t, []string{"alive-1"}, list(t, l.Dir))
	assert.Equal(t, []string{alive.slot}, list(t, l.Dir+"/../slots"))
	assert.Equal(t, []string{"spare-abc"}, l.Cgroup.Children())
	assert.Len(t, alive.group.PIDs(), 1)

	require.Len(t, found.Adopted, 1)
	in := found.Adopted[0]
	shape := apitype.Shape{VCPUs: 1, MemoryMiB: 128, DiskMiB: 64}
	assert.Equal(t, instance.Parts{Kit: "k", Image: "i", Shape: shape, Slot: alive.slot, Group: "spare-abc"}, in.Parts)
	stored, err := os.ReadFile(alive.dir + "/parts.json")
	require.NoError(t, err)
	written, err := json.Marshal(in.Parts)
	require.NoError(t, err)
	assert.JSONEq(t, string(stored), string(written), "a restart keeps every field")

	require.NoError(t, in.Destroy())
	require.NoError(t, in.Destroy())
	<-aliveExited
	assertNothingLeft(t, l)
}

func TestAStartThatFailsLeavesNothing(t *testing.T) {
	l := newLauncher(t)
	packed := filepath.Join(t.TempDir(), "packed")
	require.NoError(t, snapshot.MakeImage(t.Context(), t.TempDir(), packed))
	image, err := l.Artifacts.AddImage("empty", packed)
	require.NoError(t, err)
	parts := instance.Parts{Kit: "absent", Image: image.Name, Shape: hosttest.Spec.Shape}
	_, err = l.Boot(t.Context(), "boot-1", parts)
	require.ErrorContains(t, err, "runsc")
	assertNothingLeft(t, l)

	from := &snapshot.Artifact{Name: "saved", Dir: t.TempDir()}
	from.Manifest = snapshot.Manifest{Kit: "absent", Image: image.Name, Shape: hosttest.Spec.Shape}
	_, err = l.Restore(t.Context(), "restore-1", from, instance.RestoreOptions{Priority: instance.Background})
	require.ErrorContains(t, err, "runsc")
	assertNothingLeft(t, l)
}

// block keeps a cgroup from being removed, as a process that is slow to exit does, until unblock is called.
func block(t *testing.T, group cgroup.Group) (unblock func()) {
	require.NoError(t, group.CreateParent())
	child := group.Child("blocker")
	require.NoError(t, child.CreateSpare(1000))
	return func() { require.NoError(t, child.Destroy()) }
}

func TestWhatCannotBeFreedAtFirstIsFreedLater(t *testing.T) {
	l := newLauncher(t)
	unblockMachine := block(t, leave(t, l, "slow-1", "slow-1").group)
	unblockOrphan := block(t, l.Cgroup.Child("orphan-1"))

	synctest.Test(t, func(t *testing.T) { // so that the waits for an exit take no time
		_, err := l.Recover(nil)
		require.ErrorIs(t, err, syscall.EBUSY)
		require.ErrorIs(t, l.FreeLeftovers(t.Context()), syscall.EBUSY)
		assert.Equal(t, []string{"slow-1"}, list(t, l.Dir), "a machine's files stay while it may use them")
		for _, name := range []string{"slow-1", "orphan-1"} {
			_, err = l.Boot(t.Context(), name, instance.Parts{})
			require.ErrorContains(t, err, "has not been freed yet")
		}

		unblockMachine()
		require.ErrorContains(t, l.FreeLeftovers(t.Context()), "orphan-1")
		assert.Empty(t, list(t, l.Dir), "one that is stuck does not keep the others")

		unblockOrphan()
		require.NoError(t, l.FreeLeftovers(t.Context()))
	})
	assertNothingLeft(t, l)

	successor := leave(t, l, "slow-1", "slow-1")
	require.NoError(t, l.FreeLeftovers(t.Context()))
	assert.DirExists(t, successor.dir, "a name that has been freed can be used again")
}

func TestAnExitThatTakesLongGetsItsFullShareOfTheCPU(t *testing.T) {
	l := newLauncher(t)
	name := ident.New()
	group := leave(t, l, name, name).group
	require.NoError(t, group.SetWeight(cgroup.Normal))
	unblock := block(t, group)
	normal := weightOf(t, name)

	synctest.Test(t, func(t *testing.T) {
		recovered := make(chan error)
		go func() {
			_, err := l.Recover(nil)
			recovered <- err
		}()
		synctest.Wait()
		assert.Less(t, weightOf(t, name), normal)
		time.Sleep(2 * time.Second)
		assert.Equal(t, normal, weightOf(t, name))
		unblock()
		require.NoError(t, <-recovered)
	})
	assertNothingLeft(t, l)
}

// weightOf reads the CPU weight of a test's instance, under either version of cgroups.
func weightOf(t *testing.T, name string) int {
	v1, _ := filepath.Glob("/sys/fs/cgroup/cpu/hearth-test-*/" + name + "/cpu.shares")
	v2, _ := filepath.Glob("/sys/fs/cgroup/hearth-test-*/" + name + "/cpu.weight")
	files := slices.Concat(v1, v2)
	require.Len(t, files, 1)
	text, err := os.ReadFile(files[0])
	require.NoError(t, err)
	weight, err := strconv.Atoi(strings.TrimSpace(string(text)))
	require.NoError(t, err)
	return weight
}
