package snapshots

import (
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/hearth-sandbox/hearth/client"
	"github.com/hearth-sandbox/hearth/internal/lib/sparse"
	. "github.com/hearth-sandbox/hearth/test/harness"
)

func TestMemoryAndFilesSurviveSuspends(t *testing.T) {
	StartOrigin(t, CDNIP, OriginCA, nil)
	b := Shared.NewBox(t, client.CreateRequest{
		OnTimeout:  "suspend",
		AutoResume: true,
		Env:        map[string]string{"KEPT": "yes"},
		Network:    new(Allowing("good.cdn.test")),
	})
	b.StartCounter()
	identity, rounds := b.Sh("hostname; cat /etc/machine-id; getent hosts good.cdn.test"), Scaled(20, 3)
	for round := range rounds {
		b.Sh(fmt.Sprintf("echo %d > /tmp/round-%[1]d", round))
		switch {
		case round == 2:
			assert.Contains(t, Shared.RunCLI(t, "down"), "Suspended 1 running")
			<-Shared.Exited
			require.NoError(t, Shared.Launch())
			require.Equal(t, "suspended", b.CurrentState())
			b.Resume()
		case round%6 == 1:
			Must(Shared.Update(ctx, b.ID, client.UpdateRequest{TimeoutSeconds: new(1)}))(t)
			Eventually(t, "the timeout suspends it", func() bool { return b.CurrentState() == "suspended" })
			// The command below wakes it.
			Must(Shared.Update(ctx, b.ID, client.UpdateRequest{TimeoutSeconds: new(3600)}))(t)
		default:
			Shared.RunCLI(t, "suspend", b.ID)
			Eventually(t, "its machine is gone", func() bool { return len(Processes(b.ID)) == 0 })
			Shared.RequireCountedUseIsReal(t)
			assert.Equal(t, "running", b.Resume().State)
		}
		require.Equal(t, round+2, b.Count())
		require.Equal(t, strconv.Itoa(round+1), b.Sh("cat /tmp/round-* | sort -u | wc -l"))
	}
	assert.Equal(t, identity, b.Sh("hostname; cat /etc/machine-id; getent hosts good.cdn.test"))
	slack := Deadline(2*time.Second, 20*time.Second)
	assert.InDelta(t, time.Now().Unix(), Must(strconv.Atoi(b.Sh("date +%s")))(t), slack.Seconds())
	assert.Equal(t, "yes "+GoodReply+"403", b.Sh(`echo $KEPT $(curl -s https://good.cdn.test
		curl -so /dev/null -w '%{http_code}' http://bad.cdn.test)`))
	Eventually(t, "only the last snapshot is kept", func() bool { return len(Shared.SavedStates()) == 1 })
	require.NoError(t, Shared.Delete(ctx, b.ID))
	Eventually(t, "that one is collected too", func() bool { return len(Shared.SavedStates()) == 0 })
}

func TestPauseFreezesInMemory(t *testing.T) {
	b := NewBox(t)
	s := b.Start(client.CommandRequest{Shell: "while :; do echo >> /tmp/ticks; echo tick; sleep 0.05; done"})
	ReadUntil(t, s, "tick")
	assert.Equal(t, "paused", Must(Shared.Pause(ctx, b.ID))(t).State)
	var ticks strings.Builder
	assert.Contains(t, Refused(t, "sandbox_not_running", ErrorOf(s.Copy(&ticks, &ticks))), "paused")
	assert.Contains(t, Refused(t, "sandbox_not_running", ErrorOf(Shared.Commands(ctx, b.ID))), "paused")
	Shared.Stop(t, syscall.SIGKILL)
	require.NoError(t, Shared.Launch())
	time.Sleep(2 * time.Second)
	assert.Equal(t, "paused", b.CurrentState())
	b.Resume()
	assert.Less(t, Must(strconv.Atoi(b.Sh("wc -l < /tmp/ticks")))(t), ticks.Len()/5+20)
	ReadUntil(t, Must(Shared.Attach(ctx, b.ID, s.Command.ID, nil))(t), strings.Repeat("tick\n", ticks.Len()/5+22))
}

func TestForksShareThePastAndNotTheFuture(t *testing.T) {
	StartOrigin(t, CDNIP, OriginCA, nil)
	parent := Shared.NewBox(t, client.CreateRequest{
		Env:     map[string]string{"KEPT": "yes"},
		Network: new(Allowing("good.cdn.test")),
	})
	parent.StartCounter()
	parent.Write("state", "parent")
	s := parent.Start(client.CommandRequest{Argv: []string{"cat"}, OpenStdin: true})
	req := client.ForkRequest{Count: new(Scaled(10, 3)), TimeoutSeconds: new(3600), IdempotencyKey: "forks"}
	family := []Box{parent}
	for _, sb := range Must(Shared.Fork(ctx, parent.ID, req))(t).Sandboxes {
		family = append(family, Shared.Own(t, &sb))
	}
	require.Len(t, family, *req.Count+1)
	require.NoError(t, Shared.Input(ctx, parent.ID, s.Command.ID, strings.NewReader("the stream goes on"), false))
	ReadUntil(t, s, "the stream goes on")

	seen := map[string]bool{}
	for _, b := range family {
		assert.Equal(t, 2, b.Count())
		facts := b.Sh("echo $HOSTNAME $KEPT >> state; hostname; cat /etc/machine-id; head -c 16 /dev/urandom | base64")
		for _, line := range strings.Split(facts, "\n") {
			assert.False(t, seen[line], line)
			seen[line] = true
		}
	}
	for _, b := range family {
		assert.Equal(t, "parent"+b.ID+" yes\n", b.Read("state"))
	}
	assert.Contains(t, family[1].Curl("http://good.cdn.test http://bad.cdn.test"), GoodReply+"Hearth refused")
	assert.Equal(t, family[1].ID, Must(Shared.Fork(ctx, parent.ID, req))(t).Sandboxes[0].ID, "a retry makes no more")

	require.NoError(t, Shared.Delete(ctx, parent.ID))
	family[2].Suspend()
	grandchild := Shared.Own(t, &Must(Shared.Fork(ctx, family[2].ID, client.ForkRequest{}))(t).Sandboxes[0])
	assert.Equal(t, 3, grandchild.Count())
}

func TestSnapshotWorksAsATemplate(t *testing.T) {
	b := Shared.NewBox(t, client.CreateRequest{Env: map[string]string{"A": "old", "B": "old"}})
	b.StartCounter()
	id := strings.TrimSpace(Shared.RunCLI(t, "snapshot", "create", b.ID, "counted:v1"))
	assert.Equal(t, 2, b.Count())
	require.NoError(t, Shared.Delete(ctx, b.ID))
	stored := Must(Shared.Snapshots(ctx, b.ID, ""))(t).Snapshots[0]
	assert.Equal(t, []string{"counted:v1"}, stored.Names)
	assert.Less(t, stored.StoredBytes, int64(b.MemoryMiB)<<20*3/4, "stored memory is sparse")

	child := Shared.NewBox(t, client.CreateRequest{Template: "counted:v1", Env: map[string]string{"B": "new"}})
	_, err := Shared.Create(ctx, client.CreateRequest{Template: id, Size: Small})
	assert.Contains(t, Refused(t, "invalid_request", err), "own size")
	Shared.RunCLI(t, "snapshot", "rm", id)
	Refused(t, "template_not_found", ErrorOf(Shared.Create(ctx, client.CreateRequest{Template: id})))
	child.Suspend()
	child.Resume()
	assert.Equal(t, "old new", child.Sh("echo $A $B"))
	assert.Equal(t, 2, child.Count())
}

func TestConcurrentLifecycleCallsEndInAValidState(t *testing.T) {
	b := NewBox(t)
	b.StartCounter()
	Concurrently(4, func(i int) {
		random := rand.New(rand.NewPCG(uint64(i), 4))
		for range Scaled(8, 2) {
			var err error
			switch random.IntN(5) {
			case 0:
				_, err = Shared.Pause(ctx, b.ID)
			case 1:
				_, err = Shared.Suspend(ctx, b.ID)
			case 2:
				_, err = Shared.Commands(ctx, b.ID)
			default:
				_, err = Shared.Resume(ctx, b.ID, client.ResumeRequest{})
			}
			if err != nil {
				assert.Equal(t, 409, err.(*client.Error).Status, err) //nolint:errorlint // anything else should panic
			}
		}
	})
	b.Resume()
	assert.Equal(t, 2, b.Count())

	var racing atomic.Int32
	race := func(call func() error) {
		racing.Add(1)
		go func() {
			defer racing.Add(-1)
			_ = call() // it may lose
		}()
		time.Sleep(30 * time.Millisecond)
	}
	for state, enter := range map[string]func(Box){
		"paused":     func(b Box) { Must(Shared.Pause(ctx, b.ID))(t) },
		"suspended":  Box.Suspend,
		"pausing":    func(b Box) { race(func() error { return ErrorOf(Shared.Pause(ctx, b.ID)) }) },
		"suspending": func(b Box) { race(func() error { return ErrorOf(Shared.Suspend(ctx, b.ID)) }) },
		"resuming": func(b Box) {
			b.Suspend()
			race(func() error { return ErrorOf(Shared.Resume(ctx, b.ID, client.ResumeRequest{})) })
		},
	} {
		b := NewBox(t)
		enter(b)
		require.NoError(t, Shared.Delete(ctx, b.ID), state)
		Refused(t, "sandbox_not_found", ErrorOf(Shared.Resume(ctx, b.ID, client.ResumeRequest{})))
		Eventually(t, state+" comes to an end", func() bool { return racing.Load() == 0 })
		Eventually(t, state+" leaves nothing", func() bool {
			return !strings.Contains(fmt.Sprint(Shared.Instances()), b.ID)
		})
	}
	Shared.RequireCountedUseIsReal(t)
}

func TestDaemonKilledDuringASuspendLosesNothing(t *testing.T) {
	b := NewBox(t)
	b.StartCounter()
	start := time.Now()
	b.Suspend()
	took, steps := time.Since(start), Scaled(8, 2)
	b.Resume()
	states := map[string]int{}
	for i := range steps {
		done := make(chan error)
		go func(c *client.Client) { done <- ErrorOf(c.Suspend(ctx, b.ID)) }(Shared.Client)
		time.Sleep(took * time.Duration(2*i+1) / time.Duration(Scaled(13, 4)))
		Shared.Stop(t, syscall.SIGKILL)
		acknowledged := <-done == nil
		require.NoError(t, Shared.Launch())
		state := b.CurrentState()
		states[state]++
		require.True(t, state == "suspended" || state == "running" && !acknowledged, state)
		b.Resume()
		require.Equal(t, i+2, b.Count())
	}
	t.Log("states after the kills:", states)
	Shared.RequireCountedUseIsReal(t)
}

func TestUnusableSnapshotIsRefusedByNameAndKept(t *testing.T) {
	b := NewBox(t)
	b.StartCounter()
	b.Suspend()
	dir := b.SnapshotDir()
	state := filepath.Join(dir, map[string]string{"gvisor": "checkpoint.img", "firecracker": "vmstate"}[Runtime])
	replace := func(from, to string) func([]byte) []byte {
		return func(text []byte) []byte { return []byte(strings.Replace(string(text), from, to, 1)) }
	}
	for _, c := range []struct {
		file, mention string
		damage        func([]byte) []byte
	}{
		{state, "does not match its checksum", func(data []byte) []byte {
			data[len(data)/2] ^= 1
			return data
		}},
		{dir + "/manifest.json", "format version 99", replace(`"format": 2`, `"format": 99`)},
		{
			dir + "/manifest.json", "CPU features that the host lacks: warp",
			replace(`"cpu_features": [`, `"cpu_features": ["warp",`),
		},
		{dir + "/manifest.json", "taken under other", replace(`"runtime": "`, `"runtime": "other`)},
	} {
		whole := Must(os.ReadFile(c.file))(t)
		require.NoError(t, os.WriteFile(c.file, c.damage(Must(os.ReadFile(c.file))(t)), 0o444))
		message := Refused(t, "snapshot_unusable", ErrorOf(Shared.Resume(ctx, b.ID, client.ResumeRequest{})))
		assert.Contains(t, message, c.mention)
		assert.Contains(t, message, filepath.Base(dir))
		assert.Equal(t, "suspended", b.CurrentState())
		require.NoError(t, os.WriteFile(c.file, whole, 0o444))
	}
	b.Resume()
	assert.Equal(t, 2, b.Count())
}

func TestOnBtrfsClonesShareBlocksAndAFullDiskLosesNothing(t *testing.T) {
	database := "--database-url=" + Shared.NewDatabase(t)
	n, image := NewNode("up", "btrfs/node", database, "--pool-min=0", "--pool-max=0"), WorkDir+"/btrfs.img"
	mount := filepath.Dir(n.Dir)
	host := func(script string) string {
		out, err := exec.Command("sh", "-ec", script, "sh", image, mount).CombinedOutput()
		require.NoError(t, err, string(out))
		return string(out)
	}
	host(`truncate -s 3G "$1"; mkfs.btrfs -q "$1"; mkdir "$2"; mount -o loop "$1" "$2"`)
	t.Cleanup(func() { host(`umount -l "$2"; rm "$1"`) })
	n.StartFor(t)

	b := n.NewBox(t, client.CreateRequest{})
	b.StartCounter()
	b.Sh("head -c 16M /dev/urandom > data; sync")
	b.Suspend()
	b.Resume()
	assert.Contains(t, host(`filefrag -v "$2"/node/disks/machines/*-2/disk`), "shared")
	assert.NoFileExists(t, n.Dir+"/disks.img")
	require.NoError(t, sparse.Clone(n.Artifacts("images", "*/root.erofs")[0], mount+"/clone", 0o600))
	assert.Contains(t, host(`filefrag -v "$2/clone"`), "shared")

	upload := Must(n.Upload(ctx, Tar(t, Busybox(t)...)))(t)
	host(`sync; free=$(df --output=avail -B1 "$2" | tail -1); fallocate -l $((free - 8000000)) "$2/filler"`)
	Refused(t, "disk_full", ErrorOf(n.Suspend(ctx, b.ID)))
	assert.Equal(t, 2, b.Count())
	build := n.TryBuild(t, client.BuildRequest{Name: "full", Dockerfile: "FROM scratch\nCOPY . /", Context: upload.ID})
	assert.Equal(t, "failed", build.Status)
	Refused(t, "template_not_found", ErrorOf(n.Create(ctx, client.CreateRequest{Template: "full"})))
	host(`rm "$2/filler"; btrfs filesystem sync "$2"`)
	b.Suspend()
	b.Resume()
	assert.Equal(t, 3, b.Count())
}
