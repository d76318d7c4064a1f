package cluster

import (
	"bytes"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/hearth-sandbox/hearth/client"
	. "github.com/hearth-sandbox/hearth/test/harness"
)

func TestSandboxesOutliveTheDaemon(t *testing.T) {
	for _, signal := range []syscall.Signal{syscall.SIGKILL, syscall.SIGTERM} {
		t.Run(signal.String(), func(t *testing.T) {
			b, dies := Shared.NewBox(t, client.CreateRequest{Env: map[string]string{"KEPT": "yes"}}), NewBox(t)
			command := b.Background(`echo before; until [ -e /tmp/go ]; do sleep 0.1; done; echo after`)
			Shared.AwaitPool(t, 2)
			name, orphans := Shared.MachineName(t), Shared.WarmIDs(t)
			if signal == syscall.SIGKILL {
				// A sandbox that was deleted unseen, and another caught in mid-restore.
				unseen := NewBox(t)
				orphans = append(orphans, unseen.ID)
				Eventually(t, "a refill is under way", func() bool { return len(Shared.Instances()) == 5 })
				require.NoError(t, Shared.Cmd.Process.Signal(syscall.SIGSTOP))
				Shared.SQL(t, fmt.Sprintf(`SELECT transition_all('{%s}', ARRAY['{"actor": "test"}'::jsonb],
					ARRAY['[{"from": ["running"], "to": "deleted", "guards": [], "charge": -1, "event": ""}]'::jsonb],
					'{1}', '{""}', '{""}', '{""}', '{""}')`, unseen.ID))
			}
			Shared.Stop(t, signal)
			Crash(t, dies.ID)
			require.NoError(t, Shared.Launch())

			assert.Equal(t, "yes", b.Sh("touch /tmp/go; echo $KEPT"))
			var out bytes.Buffer
			assert.Zero(t, Must(Must(Shared.Attach(ctx, b.ID, command, nil))(t).Copy(&out, &out))(t))
			assert.Equal(t, "before\nafter\n", out.String())
			assert.Equal(t, "lost", dies.CurrentState())

			Shared.AwaitPool(t, 2)
			want := []string{b.ID + "-1"}
			for _, id := range Shared.WarmIDs(t) {
				assert.NotContains(t, orphans, id)
				want = append(want, id+"-1")
			}
			assert.ElementsMatch(t, want, Shared.Instances())
			const spareCount = 2
			Eventually(t, "no process is left outside a known sandbox", func() bool {
				spares := Shared.Spares()
				known := 0
				for _, instance := range slices.Concat(want, spares) {
					known += len(Processes(instance))
				}
				return len(spares) == spareCount && len(Processes(name)) == known
			})
			assert.LessOrEqual(t, len(Must(os.ReadDir("/run/"+name+"/slots"))(t)), len(want)+spareCount+4)
			Shared.RequireCountedUseIsReal(t)

			Crash(t, b.ID)
			Eventually(t, "an adopted sandbox's death is noticed", func() bool { return b.CurrentState() == "lost" })
		})
	}
}

// The host's own account of a death races the database's notice of it, so this takes many.
func TestCallsCutByADeathSayWhy(t *testing.T) {
	for range Scaled(4, 1) {
		boxes := make([]Box, Scaled(8, 2))
		streams := make([]*client.Stream, len(boxes))
		for i := range boxes {
			boxes[i] = NewBox(t)
			streams[i] = boxes[i].Start(client.CommandRequest{Shell: "sleep 1000"})
		}
		Concurrently(len(boxes), func(i int) { Crash(t, boxes[i].ID) })
		for i, s := range streams {
			_, err := s.Copy(io.Discard, io.Discard)
			assert.Contains(t, Refused(t, "sandbox_not_running", err), "is lost: crashed")
			assert.Equal(t, "lost", boxes[i].CurrentState())
		}
	}
}

func TestCreatesRecoverAfterPostgresRestarts(t *testing.T) {
	b := NewBox(t)
	// A clean shutdown, and then one that needs crash recovery.
	for _, signal := range []syscall.Signal{syscall.SIGINT, syscall.SIGQUIT} {
		s := b.Start(client.CommandRequest{Argv: []string{"cat"}, OpenStdin: true})
		justMade := NewBox(t)
		pid := Must(strconv.Atoi(Shared.Postmaster(t)[0]))(t)
		require.NoError(t, syscall.Kill(pid, signal))

		require.NoError(t, Shared.Input(ctx, b.ID, s.Command.ID, strings.NewReader("no database needed"), true))
		ReadUntil(t, s, "no database needed")
		Eventually(t, "the old server has gone", func() bool { return !Alive(fmt.Sprint("/proc/", pid)) })
		Eventually(t, "a create succeeds", func() bool {
			sb, err := Shared.Create(ctx, client.CreateRequest{})
			if err != nil {
				require.Equal(t, 503, err.(*client.Error).Status, err) //nolint:errorlint // anything else should panic
				return false
			}
			return Shared.Own(t, sb).Sh("echo new") == "new"
		})
		Eventually(t, "the last acknowledgement stands", func() bool { return justMade.CurrentState() == "running" })
		assert.Equal(t, "here", justMade.Sh("echo here"))
		Shared.AwaitPool(t, 2)
		assert.Equal(t, "warm", NewBox(t).Source)
	}
	Shared.RequireCountedUseIsReal(t)
}

func TestDownLeavesNothingBehind(t *testing.T) {
	for name, down := range map[string]func(*testing.T) string{
		"a running node": func(t *testing.T) string { return Shared.RunCLI(t, "down") },
		"a crashed node": func(t *testing.T) string {
			Shared.Stop(t, syscall.SIGKILL)
			return Shared.RunCLI(t, "down", "--discard")
		},
		"Ctrl-C": func(t *testing.T) string {
			Shared.Stop(t, syscall.SIGINT)
			return Tail(Shared.LogText(), 300)
		},
	} {
		t.Run(name, func(t *testing.T) {
			b, key := NewBox(t), Shared.APIKey
			machine, postgres := Shared.MachineName(t), "/proc/"+Shared.Postmaster(t)[0]
			pids := Processes(machine)
			require.NotEmpty(t, pids)
			discarded := name == "a crashed node"
			report := "Suspended 1 running sandbox"
			if discarded {
				report = "Deleted 1 running sandbox"
			}
			assert.Contains(t, down(t), report)
			<-Shared.Exited

			for _, pid := range pids {
				assert.False(t, Alive(fmt.Sprint("/proc/", pid)))
			}
			assert.False(t, Alive(postgres))
			assert.Empty(t, Must(os.ReadDir(Shared.Dir+"/sandboxes"))(t))
			assert.NoDirExists(t, "/run/"+machine)
			mounts := Must(os.ReadFile("/proc/self/mountinfo"))(t)
			assert.NotContains(t, string(mounts), machine, "mounts and pinned namespaces")
			assert.Empty(t, Must(filepath.Glob("/sys/fs/cgroup/"+machine))(t))
			assert.Empty(t, Must(filepath.Glob("/sys/fs/cgroup/*/"+machine))(t))
			Shared.RunCLI(t, "down") // a second one has nothing to do

			require.NoError(t, Shared.Launch())
			assert.Equal(t, key, Shared.APIKey)
			if discarded {
				Refused(t, "sandbox_not_found", ErrorOf(Shared.Get(ctx, b.ID)))
			} else {
				assert.Equal(t, "suspended", b.CurrentState())
			}
			Shared.RequireCountedUseIsReal(t)
		})
	}
}

func TestAHangUpStopsANodeExceptUnderNohup(t *testing.T) {
	database := "--database-url=" + Shared.DatabaseURL(t)
	detached, attached := NewNode("api", "detached", database), NewNode("api", "attached", database)
	detached.Enter = []string{"nohup"}
	attached.Enter = []string{"env", "--default-signal=HUP"} // the tests may be under nohup themselves
	detached.StartFor(t)
	attached.StartFor(t)

	require.NoError(t, detached.Cmd.Process.Signal(syscall.SIGHUP))
	attached.Stop(t, syscall.SIGHUP)
	assert.Zero(t, attached.Cmd.ProcessState.ExitCode())
	assert.NoError(t, detached.Ready(ctx))
}

func TestSeveralHostsAndAPINodes(t *testing.T) {
	database := "--database-url=" + Shared.DatabaseURL(t)
	api, host := StartNode(t, "api", database), StartNode(t, "host", database)
	Shared.AwaitPool(t, 4)

	byHost := map[string][]Box{}
	for range 4 {
		b := api.NewBox(t, client.CreateRequest{Env: map[string]string{"FROM": "afar"}})
		byHost[b.Host] = append(byHost[b.Host], b)
		b.Write("file", strings.Repeat("x", 300_000))
		b.Node = Shared // any API node reaches any sandbox
		assert.Equal(t, "afar 300000", b.Sh("echo $FROM $(wc -c < file)"))
		_, err := api.WriteFile(ctx, b.File("/etc"), strings.NewReader(strings.Repeat("x", 300_000)), "")
		Refused(t, "invalid_request", err)
		assert.Len(t, b.Read("file"), 300_000)
	}
	require.Len(t, byHost, 2)

	// A silent host loses its assignments to the other, and gives them up when it wakes.
	Shared.AwaitPool(t, 4)
	require.NoError(t, host.Cmd.Process.Signal(syscall.SIGSTOP))
	for range 3 {
		assert.Equal(t, "served", api.NewBox(t, client.CreateRequest{}).Sh("echo served"))
	}
	var abandoned string
	Shared.SQL(t, `SELECT id FROM sandboxes WHERE reason = 'host_silent' ORDER BY seq DESC LIMIT 1`, &abandoned)
	require.Contains(t, host.Instances(), abandoned+"-1")
	require.NoError(t, host.Cmd.Process.Signal(syscall.SIGCONT))
	Eventually(t, "the fenced sandbox is destroyed", func() bool { return len(Processes(abandoned)) == 0 })
	Shared.AwaitPool(t, 4)
	Shared.RequireCountedUseIsReal(t)
}
