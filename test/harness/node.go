package harness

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

type Node struct {
	*client.Client
	Role, Dir   string
	URL, APIKey string
	Program     string
	Args        []string
	RootTLS     *tls.Config
	// Enter, if set, is a command that runs the node, for example in another namespace.
	Enter []string
	// BeforeHosts is for an API node that is started while its cluster has no host, and so is not ready.
	BeforeHosts bool
	Cmd         *exec.Cmd
	Exited      chan struct{}
	// logStart is where the newest process began in the log.
	logStart int
}

func FreeAddress() string {
	l, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		panic(err)
	}
	defer l.Close()
	return l.Addr().String()
}

// NewBareNode has a data folder, an address, and only the flags that it is given. role is up, api or host.
func NewBareNode(role, name string, args ...string) *Node {
	address := FreeAddress()
	n := &Node{Role: role, Dir: filepath.Join(WorkDir, name), URL: "http://" + address, Program: defaultProgram()}
	n.Args = append([]string{role, "--data-dir", n.Dir, "--listen", address}, args...)
	return n
}

// NewNode has small sandboxes, the suite's internet, and time limits that suit the machine.
func NewNode(role, name string, args ...string) *Node {
	n := NewBareNode(role, name,
		"--master-key-file", WorkDir+"/master.key", "--default-memory-mib=256", "--default-disk-mib=2048",
		"--egress-resolver", Resolver.Address, "--egress-ca", OriginsFile(),
		"--egress-allow-private", openedRange,
		"--database-timeout", Deadline(2*time.Second, 10*time.Second).String(),
		"--ack-timeout", Deadline(2*time.Second, 15*time.Second).String(),
		"--start-timeout", Deadline(3*time.Minute, 20*time.Minute).String(),
	)
	if role != "host" {
		n.Args = append(n.Args, "--host-timeout", Deadline(time.Minute, 5*time.Minute).String())
	}
	if role != "api" {
		n.Args = append(n.Args, "--runtime", Runtime, "--overcommit=64", "--pool-idle=2s",
			"--auto-pool-percent=0") // or a test's machines would depend on how fast it had run
	}
	n.Args = append(n.Args, args...)
	return n
}

// StartNode runs another node for one test.
func StartNode(t *testing.T, role string, args ...string) *Node {
	t.Helper()
	n := NewNode(role, fmt.Sprint(role, time.Now().UnixNano()), args...)
	n.StartFor(t)
	return n
}

// StartFor runs the node until the test ends.
func (n *Node) StartFor(t *testing.T) {
	t.Helper()
	n.TearDownAfter(t)
	require.NoError(t, n.Launch())
}

// TearDownAfter removes the node and its sandboxes when the test ends.
func (n *Node) TearDownAfter(t *testing.T) {
	t.Cleanup(func() {
		require.NoError(t, n.TearDown())
		if t.Failed() {
			t.Logf("log of the %s node (%s):\n%s", n.Role, n.ending(), Tail(n.LogText(), 4000))
		}
	})
}

// ending says how a removed node's process ended, because one that was killed logs nothing.
func (n *Node) ending() string {
	if n.Cmd == nil {
		return "never started"
	}
	return n.Cmd.ProcessState.String()
}

// defaultProgram prefers the build with the race detector, whose reports fail remove.
func defaultProgram() string {
	program := filepath.Join(BinDir, "hearth-race")
	if _, err := os.Stat(program); err != nil || Runtime != "gvisor" {
		return filepath.Join(BinDir, "hearth")
	}
	return program
}

// Launch starts the node's process, waits until it is ready, and connects with its admin key.
func (n *Node) Launch(extra ...string) error {
	if err := n.Spawn(extra...); err != nil {
		return err
	}
	probe, err := client.New(n.URL, "")
	if err != nil {
		return err
	}
	probe.TLS = n.RootTLS
	defer probe.Close()
	if err := n.Await(func() bool { return n.isUp(probe) }); err != nil {
		return err
	}
	key, _ := os.ReadFile(n.Dir + "/admin.key")
	n.APIKey = strings.TrimSpace(string(key))
	n.Client, err = client.New(n.URL, n.APIKey)
	return err
}

// Spawn starts the node's process, and does not wait for it.
func (n *Node) Spawn(extra ...string) error {
	n.logStart = len(n.LogText())
	logFile, err := os.OpenFile(n.LogPath(), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		return err
	}
	defer logFile.Close()
	argv := slices.Concat(n.Enter, []string{n.Program}, n.Args, extra)
	cmd, exited := exec.Command(argv[0], argv[1:]...), make(chan struct{})
	cmd.Stdout, cmd.Stderr = logFile, logFile
	if err := cmd.Start(); err != nil {
		return err
	}
	n.Cmd, n.Exited = cmd, exited
	go func() {
		_ = cmd.Wait()
		close(exited)
	}()
	return nil
}

// Await waits until the newest process has got somewhere. If it exits first, the error holds what it printed.
func (n *Node) Await(reached func() bool) error {
	giveUp := time.After(Stretched(15 * time.Minute)) // a first start builds the base image
	for !reached() {
		select {
		case <-n.Exited:
			return fmt.Errorf("hearth %s exited:\n%s", n.Role, Tail(n.NewestLog(), 4000))
		case <-giveUp:
			return fmt.Errorf("hearth %s never became ready", n.Role)
		case <-time.After(Scaled(20*time.Millisecond, 500*time.Millisecond)):
		}
	}
	return nil
}

// HasExited says whether the newest process has ended.
func (n *Node) HasExited() bool {
	select {
	case <-n.Exited:
		return true
	default:
		return false
	}
}

// NewestLog is what the newest process has printed.
func (n *Node) NewestLog() string { return n.LogText()[n.logStart:] }

func (n *Node) isUp(probe *client.Client) bool {
	err := probe.Ready(ctx)
	return err == nil || n.BeforeHosts && strings.Contains(err.Error(), "no host")
}

func (n *Node) Stop(t *testing.T, signal syscall.Signal) {
	t.Helper()
	require.NoError(t, n.Cmd.Process.Signal(signal))
	select {
	case <-n.Exited:
	case <-time.After(Patience):
		t.Fatalf("hearth did not exit after %v", signal)
	}
}

// RestartWith gives the node extra flags for the rest of the test.
func (n *Node) RestartWith(t *testing.T, extra ...string) {
	t.Helper()
	n.Stop(t, syscall.SIGTERM)
	require.NoError(t, n.Launch(extra...))
	t.Cleanup(func() {
		n.Stop(t, syscall.SIGTERM)
		require.NoError(t, n.Launch())
	})
}

func (n *Node) LogPath() string { return filepath.Join(WorkDir, filepath.Base(n.Dir)+".log") }

func (n *Node) LogText() string {
	text, _ := os.ReadFile(n.LogPath())
	return string(text)
}

func (n *Node) TearDown() error {
	if n.Cmd == nil {
		return nil
	}
	_ = n.Cmd.Process.Signal(syscall.SIGCONT)
	if out, err := n.CLI("down", "--discard").CombinedOutput(); err != nil {
		return fmt.Errorf("hearth down: %w: %s", err, out)
	}
	<-n.Exited
	for _, sign := range []string{"DATA RACE", "panic"} {
		if _, report, found := strings.Cut(n.LogText(), sign); found {
			return fmt.Errorf("the node logged %s%.6000s", sign, report)
		}
	}
	return os.RemoveAll(n.Dir)
}

func ProgramWithFailpoints(t *testing.T) string {
	if program := defaultProgram(); filepath.Base(program) == "hearth-race" {
		return program
	}
	program := filepath.Join(BinDir, "hearth-failpoints")
	require.FileExists(t, program, "run `make build-failpoints`")
	return program
}

// NewJoinedHost is a host that has neither the database's URL nor the master key.
func NewJoinedHost(name, token string, relays ...*Node) *Node {
	host := NewNode("host", name, "--join-token", token)
	masterKey := slices.Index(host.Args, "--master-key-file")
	host.Args = slices.Delete(host.Args, masterKey, masterKey+2)
	for _, relay := range relays {
		host.Args = append(host.Args, "--join", relay.URL)
	}
	return host
}
