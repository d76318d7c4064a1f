package sandboxes

import (
	"archive/tar"
	"bytes"
	"fmt"
	"io"
	"strings"
	"testing"
	"time"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/hearth-sandbox/hearth/client"
	. "github.com/hearth-sandbox/hearth/test/harness"
)

// The tests in this file expect what Docker or a local shell gives.

func TestOutputThatComesJustAfterTheEndIsKept(t *testing.T) {
	b := NewBox(t)
	for _, script := range []string{
		`exec > >(tee /tmp/log) 2>&1; echo hello`,
		`exec > >(sleep 0.6; cat); echo hello`,
		`echo hello > >(sort | tr a-z A-Z | tr A-Z a-z)`,
		`exec > >(for i in 1 2 3 4 5; do sleep 0.5; read -rn1 letter; echo -n $letter; done; echo); echo hello`,
	} {
		assert.Equal(t, "hello\n", b.Run(client.CommandRequest{Shell: script}).Stdout, script)
	}
	assert.Equal(t, "oops\n", b.Run(client.CommandRequest{Shell: `exec 2> >(tee /tmp/log >&2); echo oops >&2`}).Stderr)

	t.Run("a daemon holds no call", func(t *testing.T) {
		b := b.With(t)
		for _, daemon := range []string{`sleep 600 &`, `sleep 600 | cat &`, `echo | sleep 600 &`, `yes >&2 &`} {
			began := time.Now()
			result := b.Run(client.CommandRequest{Shell: daemon + " echo started"})
			assert.Equal(t, "started\n", result.Stdout, daemon)
			assert.Less(t, time.Since(began), Deadline(10*time.Second, 45*time.Second), daemon)
			require.NoError(t, Shared.Signal(ctx, b.ID, result.ID, "SIGKILL"))
		}
	})

	t.Run("a slow reader loses none", func(t *testing.T) {
		// The shell ends while the reader, and so the filter, is held up.
		const script = `exec > >(tee /tmp/all); timeout 1 head -c 40M /dev/zero; exit 0`
		b := b.With(t)
		s := b.Start(client.CommandRequest{Shell: script})
		time.Sleep(4 * time.Second)
		var out bytes.Buffer
		require.Zero(t, Must(s.Copy(&out, io.Discard))(t))
		assert.Equal(t, b.Sh("while pgrep -x tee >&2; do sleep 0.1; done; wc -c < /tmp/all"), fmt.Sprint(out.Len()))
	})
}

func TestAnImageWithDanglingLinksStarts(t *testing.T) {
	dangling := []TarEntry{TarFile("etc/passwd", "root:x:0:0::/root:\napp:x:1234:1234::/home/app:\n", 0o644)}
	for name, target := range map[string]string{
		"home": "var/home", "root": "var/roothome", "tmp": "var/tmp", "usr/local": "../var/usrlocal",
		"mnt": "/var/mnt", "srv": "var/srv", "app": "srv/app", "etc/ssl": "/var/ssl", "etc/opt": "opt",
		"etc/sudoers.d/hearth-trust": "/no/such/file", "etc/resolv.conf": "../run/resolv.conf", "note": "var/notes/1",
	} {
		dangling = append(dangling, TarLink(tar.TypeSymlink, name, target))
	}
	dangling = append(dangling, TarFile("etc/chromium", "a file in place of a folder", 0o644))
	img := Image(t, v1.Config{User: "app", WorkingDir: "/app"}, Busybox(t), dangling)
	reference := StartRegistry(t).Push(t, "dangling", img)
	t.Cleanup(func() { _ = Shared.DeleteImage(ctx, reference) })
	Must(Shared.CreateVolume(ctx, client.VolumeRequest{Name: "dangling", SizeMiB: 16}))(t)
	t.Cleanup(func() { _ = Shared.DeleteVolume(ctx, "dangling") })
	Must(Shared.WriteVolumeFile(ctx, "dangling", "/file", strings.NewReader("mounted")))(t)
	b := Shared.NewBox(t, client.CreateRequest{
		Image: reference, Size: Tiny, PullWaitSeconds: new(3600),
		Volumes: []client.Mount{{Name: "dangling", Path: "/mnt/data"}},
	})
	assert.Equal(t, "/var/srv/app mounted", b.Sh(`echo > /tmp/file && echo $(pwd -P) $(cat /mnt/data/file)`))
	b.Sh(`grep -q CERTIFICATE "$SSL_CERT_FILE" && grep -q CERTIFICATE "$NODE_EXTRA_CA_CERTS"`)

	b.Write("~/written", "at home")
	b.Write("/note", "through a link")
	assert.Equal(t, "at homethrough a link", b.Sh("test -L /note && cat /var/home/app/written /var/notes/1"))
	assert.Equal(t, "0\n1234", b.Sh("stat -c %u /var /var/home/app"))

	t.Run("and so does what is saved of it", func(t *testing.T) {
		b := b.With(t)
		const replace = `cd /etc; rm hostname hosts machine-id; ln -s /no/such hostname; mkdir hosts
			ln -s /dev/null machine-id`
		require.Zero(t, *b.Run(client.CommandRequest{Shell: replace, User: "root"}).ExitCode)
		b.Suspend()
		b.Resume()
		assert.Equal(t, "at home", b.Sh("cat ~/written"))
	})

	t.Run("and a step mounts through them", func(t *testing.T) {
		dockerfile := "FROM " + reference + "\nRUN --mount=type=tmpfs,target=/mnt/cache echo > /mnt/cache/file\n"
		Shared.MustBuild(t, client.BuildRequest{Name: "dangling", Dockerfile: dockerfile})
	})
}

func TestUserMeansWhatItMeansToDocker(t *testing.T) {
	accounts := []TarEntry{
		TarFile("etc/passwd", "root:x:0:0::/root:\napp:x:1234:1234::/app:\n", 0o644),
		TarFile("etc/group", "root:x:0:\napp:x:1234:\nstaff:x:50:\nextra:x:77:app\n", 0o644),
	}
	reference := StartRegistry(t).Push(t, "users", Image(t, v1.Config{User: "app:staff"}, Busybox(t), accounts))
	b := Shared.FromImage(t, reference)
	const ids = `echo $(id -u) $(id -g) $(grep Groups /proc/self/status) $HOME`
	for user, want := range map[string]string{
		"":        "1234 50 Groups: 50 /app",
		"app":     "1234 1234 Groups: 77 1234 /app",
		"app:":    "1234 1234 Groups: 77 1234 /app",
		"1234":    "1234 1234 Groups: 77 1234 /app",
		"app:app": "1234 1234 Groups: 1234 /app",
		"1234:9":  "1234 9 Groups: 9 /app",
		":staff":  "0 50 Groups: 50 /root",
		"555":     "555 0 Groups: 0 /",
	} {
		got := b.Run(client.CommandRequest{Shell: ids, User: user}).Stdout
		assert.ElementsMatch(t, strings.Fields(want), strings.Fields(got), user) // kernels order groups differently
	}
	dockerfile := "FROM " + reference + "\nRUN " + ids + "\nUSER :extra\nRUN " + ids + "\n"
	log := Shared.MustBuild(t, client.BuildRequest{Name: "users", Dockerfile: dockerfile}).Log
	assert.Regexp(t, `(?s)1234 50 Groups: 50 /app\n.*0 77 Groups: 77 /root\n`, log)
}

func TestAUsersOwnProgramsAreOnThePath(t *testing.T) {
	const install = `mkdir -p ~/.local/bin && ln -s /bin/echo ~/.local/bin/installed`
	b := NewBox(t)
	b.Sh(install)
	assert.Equal(t, "found", b.Sh("installed found"))
	assert.Equal(t, "found\n", b.Run(client.CommandRequest{Argv: []string{"installed", "found"}}).Stdout)
	assert.NotContains(t, b.AsRoot("echo $PATH"), ".local", "root runs nothing of a user's by accident")

	dockerfile := "FROM base\nRUN " + install + "\nRUN installed found\n"
	Shared.MustBuild(t, client.BuildRequest{Name: "own-programs", Dockerfile: dockerfile})
}

func TestAMissingWorkingDirectoryIsMadeWhereDockerMakesIt(t *testing.T) {
	assert.Equal(t, "/work/space\n", Shared.RunCLI(t, "run", "-w", "/work/space", "--", "sh", "-c", "touch f && pwd"))
	_, stderr, _ := Capture(t, Shared.CLI("run", "-w", "/etc/passwd", "--", "pwd"))
	assert.Contains(t, stderr, "/etc/passwd is not a folder")

	const dockerfile = "FROM base\nUSER root\nWORKDIR /app\nRUN rmdir /app\nRUN touch file && rm -r /app\n"
	Shared.MustBuild(t, client.BuildRequest{Name: "no-workdir", Dockerfile: dockerfile})
	b := Shared.NewBox(t, client.CreateRequest{Template: "no-workdir"})
	assert.Equal(t, "/app", b.Sh("pwd"))
	_, stderr, _ = Capture(t, Shared.CLI("exec", "-w", "/work/space", b.ID, "--", "pwd"))
	assert.Contains(t, stderr, "/work/space is not a folder", "as with docker exec")
}

func TestStatKnowsAFilesSizeWhenItAsksOnlyForItsType(t *testing.T) {
	const script = `echo x > new; : > empty; stat -c %F /etc/passwd new empty - < /etc/passwd`
	assert.Equal(t, "regular file\nregular file\nregular empty file\nregular file", NewBox(t).Sh(script))
}
