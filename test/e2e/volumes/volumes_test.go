package volumes

import (
	"io"
	"os"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/hearth-sandbox/hearth/client"
	. "github.com/hearth-sandbox/hearth/test/harness"
)

func TestVolumes(t *testing.T) {
	v := Must(Shared.CreateVolume(ctx, client.VolumeRequest{Name: "work", SizeMiB: 8}))(t)
	Refused(t, "already_exists", ErrorOf(Shared.CreateVolume(ctx, client.VolumeRequest{Name: "work"})))
	large := strings.Repeat("0123456789", 250_000)
	Must(Shared.WriteVolumeFile(ctx, "work", "in/large", strings.NewReader(large)))(t)
	Shared.AwaitPool(t, 2)
	req := client.CreateRequest{Volumes: []client.Mount{{Name: "work", Path: "/mnt/work"}}}
	a, b := Shared.NewBox(t, req), Shared.NewBox(t, req)
	assert.Equal(t, "warm", a.Source)

	t.Run("is shared by sandboxes and the API", func(t *testing.T) {
		a, b := a.With(t), b.With(t)
		assert.True(t, a.Read("/mnt/work/in/large") == large)
		a.Sh("echo one > /mnt/work/log")
		b.Sh("echo two >> /mnt/work/log")
		assert.Equal(t, "one\ntwo", a.Sh("cat /mnt/work/log"))
		assert.Equal(t, "one\ntwo\n", Shared.ReadVolume(t, "work", "/log"))
		require.NoError(t, Shared.RemoveVolumeFile(ctx, "work", "in"))
		assert.Equal(t, "log", b.Sh("ls /mnt/work"))
	})
	t.Run("runs git and programs", func(t *testing.T) {
		assert.Equal(t, "ran\nremoved but open\nfirst", a.With(t).Sh(`set -e
			cd /mnt/work; git init -q --template= repo; cd repo; cp /bin/echo .; ./echo ran
			echo removed but open > f; exec 3<f; rm f; cat <&3
			git add .; git -c user.name=t -c user.email=t@example.com commit -qm first; git fsck; git log --format=%s`))
		echo := client.CommandRequest{Argv: []string{"./echo", "-n", "ran"}, Cwd: "/mnt/work/repo"}
		assert.Equal(t, "ran", b.With(t).Run(echo).Stdout)
	})
	t.Run("holds its limit", func(t *testing.T) {
		assert.Contains(t, a.With(t).AsRoot("dd if=/dev/zero of=/mnt/work/fill bs=64k count=1000"), "No space left")
		Refused(t, "disk_full", ErrorOf(Shared.WriteVolumeFile(ctx, "work", "log", strings.NewReader(large))))
		assert.InDelta(t, 8<<20, *Must(Shared.Volume(ctx, "work"))(t).UsedBytes, 1<<17)
		out := b.With(t).Sh("rm /mnt/work/fill; head -c 1M /dev/zero > /mnt/work/again; cat /mnt/work/log")
		assert.Equal(t, "one\ntwo", out)
	})
	t.Run("has no link that leads out", func(t *testing.T) {
		outside := t.TempDir()
		require.NoError(t, os.WriteFile(outside+"/file", []byte("the host's"), 0o644))
		a.With(t).Sh("cd /mnt/work; ln -s " + outside + " out; ln -s ../../../../../../../.." + outside + " up")
		for _, path := range []string{"out/file", "up/file", "../../../../../../.." + outside + "/file", "../usage"} {
			assert.Error(t, ErrorOf(Shared.ReadVolumeFile(ctx, "work", path)), path)
			_, _ = Shared.WriteVolumeFile(ctx, "work", path, strings.NewReader("changed"))
			_ = Shared.RemoveVolumeFile(ctx, "work", path)
		}
		assert.Equal(t, "the host's", string(Must(os.ReadFile(outside+"/file"))(t)))
		assert.NotContains(t, a.With(t).AsRoot("cat /mnt/work/{out,up}/file"), "host's")
	})

	writer := a.Start(client.CommandRequest{Shell: "echo open; cat >> /mnt/work/log", OpenStdin: true})
	ReadUntil(t, writer, "open")
	a.Suspend()
	assert.Contains(t, Refused(t, "conflict", Shared.DeleteVolume(ctx, "work")), "is mounted in")
	Shared.Stop(t, syscall.SIGKILL)
	require.NoError(t, Shared.Launch())
	b.Sh("echo three >> /mnt/work/log")
	a.Resume()
	require.NoError(t, Shared.Input(ctx, a.ID, writer.Command.ID, strings.NewReader("four\n"), true))
	assert.Zero(t, Must(Must(Shared.Attach(ctx, a.ID, writer.Command.ID, nil))(t).Copy(io.Discard, io.Discard))(t))
	fork := Shared.Own(t, &Must(Shared.Fork(ctx, a.ID, client.ForkRequest{}))(t).Sandboxes[0])
	for _, box := range []Box{a, b, fork} {
		assert.Equal(t, "one two three four", box.Sh("echo $(cat /mnt/work/log)"))
		require.NoError(t, Shared.Delete(ctx, box.ID))
	}
	Shared.RunCLI(t, "volume", "rm", "work")
	Eventually(t, "its files are removed", func() bool {
		return os.IsNotExist(ErrorOf(os.Stat(Shared.Dir + "/volumes/" + v.ID)))
	})
}

func TestVolumeChangesHappenOnceWhateverCutsIn(t *testing.T) {
	Must(Shared.CreateVolume(ctx, client.VolumeRequest{Name: "busy"}))(t)
	b := Shared.NewBox(t, client.CreateRequest{Volumes: []client.Mount{{Name: "busy", Path: "/v"}}})
	// Several writers keep a change in progress nearly all the time.
	b.Write("busy.py", `import os, threading
def append(name):
    fd, n = os.open(name, os.O_WRONLY | os.O_CREAT | os.O_APPEND), 0
    while not os.path.exists("/tmp/stop"):
        os.write(fd, b"%d\n" % (n := n + 1))
def lock():
    while not os.path.exists("/tmp/stop"):
        os.mkdir("/v/lock"), os.rename("/v/lock", "/v/held"), os.rmdir("/v/held")
for name in "abc":
    threading.Thread(target=append, args=["/v/" + name]).start()
lock()
`)
	writer := b.Background("python3 busy.py")
	goesOn := func() {
		before := b.Sh("stat -c %s /v/c 2>/dev/null || true")
		Eventually(t, "the writers go on", func() bool { return b.Sh("stat -c %s /v/c 2>/dev/null || true") != before })
	}
	for range 3 {
		goesOn()
		Must(Shared.Pause(ctx, b.ID))(t)
		b.Resume()
		goesOn()
		b.Suspend()
		b.Resume()
		goesOn()
		Shared.Stop(t, syscall.SIGKILL)
		require.NoError(t, Shared.Launch())
	}
	goesOn()
	b.Sh("touch /tmp/stop")
	var output strings.Builder
	assert.Zero(t, Must(Must(Shared.Attach(ctx, b.ID, writer, nil))(t).Copy(&output, &output))(t))
	assert.Empty(t, output.String())
	for _, name := range []string{"a", "b", "c"} {
		for i, line := range strings.Fields(Shared.ReadVolume(t, "busy", name)) {
			require.Equal(t, strconv.Itoa(i+1), line, name)
		}
	}
	require.NoError(t, Shared.Delete(ctx, b.ID))
	require.NoError(t, Shared.DeleteVolume(ctx, "busy"))
}

// A host that cannot acknowledge a resume cannot know whether another has been asked instead.
func TestResumeInDoubtDoesNotWriteToItsVolumes(t *testing.T) {
	Must(Shared.CreateVolume(ctx, client.VolumeRequest{Name: "doubt"}))(t)
	b := Shared.NewBox(t, client.CreateRequest{Volumes: []client.Mount{{Name: "doubt", Path: "/v"}}})
	b.Sh("touch /v/ticks")
	b.Background("exec 3<> <(:); while :; do echo >> /v/ticks; read -t 0.1 -u 3; done")
	writing := func() bool {
		before := Shared.ReadVolume(t, "doubt", "ticks")
		time.Sleep(Scaled(time.Second, 5*time.Second))
		return Shared.ReadVolume(t, "doubt", "ticks") != before
	}
	Eventually(t, "it writes", writing)
	b.Suspend()
	saved := Shared.ReadVolume(t, "doubt", "ticks")
	Shared.SQL(t, `CREATE SEQUENCE refusals;
		CREATE FUNCTION refuse() RETURNS trigger LANGUAGE plpgsql AS
			$$ BEGIN PERFORM nextval('refusals'), pg_sleep(0.2); RAISE 'not now'; END $$;
		CREATE TRIGGER refuse BEFORE UPDATE ON sandboxes FOR EACH ROW
			WHEN (OLD.state = 'resuming' AND NEW.state = 'running') EXECUTE FUNCTION refuse()`)
	stopRefusing := func() {
		Shared.SQL(t, `DROP FUNCTION IF EXISTS refuse CASCADE; DROP SEQUENCE IF EXISTS refusals`)
	}
	defer stopRefusing()
	resumed := make(chan error, 1)
	go func() { resumed <- ErrorOf(Shared.Resume(ctx, b.ID, client.ResumeRequest{})) }()
	Eventually(t, "the host tries to acknowledge", func() (tried bool) {
		Shared.SQL(t, `SELECT is_called FROM refusals`, &tried)
		return tried
	})
	assert.False(t, writing())
	assert.Equal(t, saved, Shared.ReadVolume(t, "doubt", "ticks"))
	stopRefusing()
	require.NoError(t, <-resumed)
	assert.Equal(t, "awake", b.Sh("echo awake"))
	Eventually(t, "it writes again", writing)
	require.NoError(t, Shared.Delete(ctx, b.ID))
	require.NoError(t, Shared.DeleteVolume(ctx, "doubt"))
}
