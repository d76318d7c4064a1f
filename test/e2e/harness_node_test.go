package e2e

import (
	"crypto/tls"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/hearth-sandbox/hearth/client"
)

type node struct {
	*client.Client
	role, dir string
	url, key  string
	program   string
	args      []string
	tls       *tls.Config
	// enter, if set, is a command that runs the node, for example in another namespace.
	enter []string
	// beforeHosts is for an API node that is started while its cluster has no host, and so is not ready.
	beforeHosts bool
	cmd         *exec.Cmd
	exited      chan struct{}
}

func freeAddress() string {
	l, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		panic(err)
	}
	defer l.Close()
	return l.Addr().String()
}

func newNode(role, name string, args ...string) *node {
	address := freeAddress()
	n := &node{role: role, dir: filepath.Join(workDir, name), url: "http://" + address}
	n.program = defaultProgram()
	n.args = []string{
		role, "--data-dir", n.dir, "--listen", address,
		"--master-key-file", workDir + "/master.key", "--default-memory-mib=256", "--default-disk-mib=2048",
		"--egress-resolver", resolver.Address, "--egress-ca", workDir + "/origins.pem",
		"--egress-allow-private", openedRange,
		"--database-timeout", deadline(2*time.Second, 10*time.Second).String(),
		"--ack-timeout", deadline(2*time.Second, 15*time.Second).String(),
		"--start-timeout", deadline(3*time.Minute, 20*time.Minute).String(),
	}
	if role != "host" {
		n.args = append(n.args, "--host-timeout", deadline(time.Minute, 5*time.Minute).String())
	}
	if role != "api" {
		n.args = append(n.args, "--runtime", runtimeName, "--overcommit=64", "--pool-idle=2s",
			"--auto-pool-percent=0") // or a test's machines would depend on how fast it had run
	}
	n.args = append(n.args, args...)
	return n
}

// startNode runs another node for one test.
func startNode(t *testing.T, role string, args ...string) *node {
	t.Helper()
	n := newNode(role, fmt.Sprint(role, time.Now().UnixNano()), args...)
	n.start(t)
	return n
}

func (n *node) start(t *testing.T) {
	t.Helper()
	t.Cleanup(func() {
		require.NoError(t, n.remove())
		if t.Failed() {
			t.Logf("log of the %s node (%s):\n%s", n.role, n.ending(), tail(n.logText(), 4000))
		}
	})
	require.NoError(t, n.launch())
}

// ending says how a removed node's process ended, because one that was killed logs nothing.
func (n *node) ending() string {
	if n.cmd == nil {
		return "never started"
	}
	return n.cmd.ProcessState.String()
}

// defaultProgram prefers the build with the race detector, whose reports fail remove.
func defaultProgram() string {
	program := filepath.Join(binDir, "hearth-race")
	if _, err := os.Stat(program); err != nil || runtimeName != "gvisor" {
		return filepath.Join(binDir, "hearth")
	}
	return program
}

func (n *node) launch(extra ...string) error {
	logFile, err := os.OpenFile(n.logPath(), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		return err
	}
	defer logFile.Close()
	argv := slices.Concat(n.enter, []string{n.program}, n.args, extra)
	cmd, exited := exec.Command(argv[0], argv[1:]...), make(chan struct{})
	cmd.Stdout, cmd.Stderr = logFile, logFile
	if err := cmd.Start(); err != nil {
		return err
	}
	n.cmd, n.exited = cmd, exited
	go func() {
		_ = cmd.Wait()
		close(exited)
	}()
	probe, _ := client.New(n.url, "")
	probe.TLS = n.tls
	defer probe.Close()
	giveUp := time.Now().Add(stretched(15 * time.Minute)) // a first start builds the base image
	for !n.isUp(probe) {
		select {
		case <-exited:
			return fmt.Errorf("hearth %s exited:\n%s", n.role, tail(n.logText(), 4000))
		case <-time.After(scaled(20*time.Millisecond, 500*time.Millisecond)):
		}
		if time.Now().After(giveUp) {
			return fmt.Errorf("hearth %s never became ready", n.role)
		}
	}
	key, _ := os.ReadFile(n.dir + "/admin.key")
	n.key = strings.TrimSpace(string(key))
	n.Client, err = client.New(n.url, n.key)
	return err
}

func (n *node) isUp(probe *client.Client) bool {
	err := probe.Ready(ctx)
	return err == nil || n.beforeHosts && strings.Contains(err.Error(), "no host")
}

func (n *node) stop(t *testing.T, signal syscall.Signal) {
	t.Helper()
	require.NoError(t, n.cmd.Process.Signal(signal))
	select {
	case <-n.exited:
	case <-time.After(patience):
		t.Fatalf("hearth did not exit after %v", signal)
	}
}

// restartWith gives the node extra flags for the rest of the test.
func (n *node) restartWith(t *testing.T, extra ...string) {
	t.Helper()
	n.stop(t, syscall.SIGTERM)
	require.NoError(t, n.launch(extra...))
	t.Cleanup(func() {
		n.stop(t, syscall.SIGTERM)
		require.NoError(t, n.launch())
	})
}

func (n *node) logPath() string { return filepath.Join(workDir, filepath.Base(n.dir)+".log") }

func (n *node) logText() string {
	text, _ := os.ReadFile(n.logPath())
	return string(text)
}

func (n *node) remove() error {
	if n.cmd == nil {
		return nil
	}
	_ = n.cmd.Process.Signal(syscall.SIGCONT)
	if out, err := n.command("down", "--discard").CombinedOutput(); err != nil {
		return fmt.Errorf("hearth down: %w: %s", err, out)
	}
	<-n.exited
	for _, sign := range []string{"DATA RACE", "panic"} {
		if _, report, found := strings.Cut(n.logText(), sign); found {
			return fmt.Errorf("the node logged %s%.6000s", sign, report)
		}
	}
	return os.RemoveAll(n.dir)
}
