//go:build clients

package clients

import (
	"bufio"
	"crypto/rand"
	"io"
	"net"
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/creack/pty"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	. "github.com/hearth-sandbox/hearth/test/harness"
)

// openSSH returns a way to make ssh, sftp or scp with what `hearth ssh --config` prints, in a folder of its own.
func openSSH(t *testing.T) (dir string, command func(program string, args ...string) *exec.Cmd) {
	dir = t.TempDir()
	require.NoError(t, os.WriteFile(dir+"/config", []byte(Shared.RunCLI(t, "ssh", "--config")), 0o600))
	return dir, func(program string, args ...string) *exec.Cmd {
		cmd := exec.Command(program, append([]string{"-F", "config"}, args...)...)
		cmd.Dir = dir
		return cmd
	}
}

func succeed(t *testing.T, cmd *exec.Cmd, stdin string) string {
	t.Helper()
	cmd.Stdin = strings.NewReader(stdin)
	stdout, stderr, code := Capture(t, cmd)
	require.Zero(t, code, "%v: %s", cmd.Args, stderr)
	return stdout
}

func TestClientsSSHCommands(t *testing.T) {
	b := NewBox(t)
	const script = "echo $USER $A; echo e >&2; exit 3"
	stdout, stderr, code := Capture(t, Shared.CLI("ssh", b.ID, "-o", "SetEnv A=1", script))
	assert.Equal(t, []any{"user 1\n", "e\n", 3}, []any{stdout, stderr, code})
	assert.Equal(t, "root\n", succeed(t, Shared.CLI("ssh", "root@"+b.ID), "whoami"))
	_, stderr, code = Capture(t, Shared.CLI("ssh", "ghost@"+b.ID, "true"))
	assert.Equal(t, []any{"hearth: the sandbox has no user \"ghost\"\r\n", 255}, []any{stderr, code})

	shell := Shared.CLI("ssh", b.ID)
	terminal := Must(pty.StartWithSize(shell, &pty.Winsize{Rows: 33, Cols: 111}))(t)
	defer terminal.Close()
	defer Kill(shell)
	screen := bufio.NewScanner(terminal)
	await := func(text string) {
		for !strings.Contains(screen.Text(), text) {
			require.True(t, screen.Scan(), "the terminal never showed %q", text)
		}
	}
	Must(io.WriteString(terminal, "for i in {1..300}; do stty size; sleep 1; done; exit\n"))(t)
	await("33 111")
	require.NoError(t, pty.Setsize(terminal, &pty.Winsize{Rows: 44, Cols: 122}))
	await("44 122")
	require.NoError(t, shell.Process.Kill())
	Eventually(t, "the shell is hung up on", func() bool { return b.Sh("pgrep -xf '/bin/bash -l' || true") == "" })
}

func TestClientsSSHIntoAClosedPipe(t *testing.T) {
	b := NewBox(t)
	assert.Equal(t, 141, ReadFirstLine(t, Shared.CLI("ssh", b.ID, "while echo x; do sleep 1; done")))
	for _, script := range EndlessWriters {
		assert.Zero(t, ReadFirstLine(t, Shared.CLI("ssh", b.ID, script)))
		b.Sh("rm went-on")
	}
}

func TestClientsSSHFiles(t *testing.T) {
	// This image has no part of OpenSSH.
	b := Shared.FromImage(t, StartRegistry(t).Push(t, "bare", Image(t, v1.Config{WorkingDir: "/tmp"}, Busybox(t))))
	host := b.ID + ".hearth"
	dir, command := openSSH(t)
	content := make([]byte, Scaled(16<<20, 256<<10))
	Must(rand.Read(content))(t)
	require.NoError(t, os.MkdirAll(dir+"/tree/deep", 0o755))
	require.NoError(t, os.WriteFile(dir+"/tree/deep/a b", content, 0o750))

	succeed(t, command("scp", "-rp", "tree", host+":"), "")
	assert.Equal(t, "750", b.Sh("stat -c %a '/tmp/tree/deep/a b'"))
	succeed(t, command("sftp", "-b-", host), "rename 'tree/deep/a b' moved\nln -s moved link\nget link back\n")
	assert.True(t, string(content) == string(Must(os.ReadFile(dir+"/back"))(t)))

	other := NewBox(t)
	assert.True(t, string(content) == succeed(t, command("ssh", other.ID+".hearth", "cat"), string(content)))
	_, stderr, _ := Capture(t, command("scp", "config", other.ID+".hearth:/etc/x"))
	assert.Contains(t, stderr, "Permission denied", "files are moved as the user")
}

func TestClientsSSHForwarding(t *testing.T) {
	b := NewBox(t)
	b.Background(MirrorServer)
	b.Sh("until (: >/dev/tcp/127.0.0.1/8000) 2>/dev/null; do sleep 0.2; done")
	_, command := openSSH(t)
	address := FreeAddress()
	forwarder := command("ssh", "-N", "-L", address+":localhost:8000", b.ID+".hearth")
	require.NoError(t, forwarder.Start())
	defer Kill(forwarder)
	var conn net.Conn
	Eventually(t, "ssh listens", func() bool {
		conn, _ = net.Dial("tcp", address)
		return conn != nil
	})
	defer conn.Close()
	Must(io.WriteString(conn, "GET /forwarded HTTP/1.0\r\n\r\n"))(t)
	assert.Regexp(t, "(?s)^HTTP/1.0 202.*GET /forwarded", string(Must(io.ReadAll(conn))(t)))

	for option, refusal := range map[string]string{
		"-Wlocalhost:9":       "nothing in the sandbox listens on port 9",
		"-Wgood.cdn.test:80":  "only the sandbox's own ports",
		"-R9000:localhost:81": "remote port forwarding failed",
	} {
		ssh := command("ssh", "-N", "-oLogLevel=INFO", "-oExitOnForwardFailure=yes", option, b.ID+".hearth")
		_, stderr, _ := Capture(t, ssh)
		assert.Contains(t, stderr, refusal)
	}
}
