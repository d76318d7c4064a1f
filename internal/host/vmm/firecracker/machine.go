package firecracker

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/firecracker-microvm/firecracker-go-sdk/client"
	"github.com/firecracker-microvm/firecracker-go-sdk/client/models"
	ops "github.com/firecracker-microvm/firecracker-go-sdk/client/operations"
	httptransport "github.com/go-openapi/runtime/client"
	"golang.org/x/sys/unix"

	"github.com/hearth-sandbox/hearth/internal/host/vmm"
	"github.com/hearth-sandbox/hearth/internal/lib/tail"
)

const vsockHandshakeTimeout = 30 * time.Second

type machine struct {
	root rootDrives
	*vmm.Process
	cfg     vmm.Config
	api     ops.ClientIface
	http    *http.Client
	console *tail.Buffer
}

func attach(cfg vmm.Config, console *tail.Buffer) (*machine, error) {
	process, err := vmm.Watch(jailRoot(cfg)+"/firecracker.pid", cfg.Group)
	if err != nil {
		return nil, err
	}
	m := &machine{Process: process, cfg: cfg, console: console}
	transport := httptransport.New(client.DefaultHost, client.DefaultBasePath, client.DefaultSchemes)
	transport.Transport = &http.Transport{
		DisableKeepAlives: true,
		DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) {
			return m.dialSocket(ctx, apiSocket)
		},
	}
	m.http = &http.Client{Transport: transport.Transport}
	m.api = client.New(transport, nil).Operations
	return m, nil
}

// put is for the requests that the SDK's models are too old for.
func (m *machine) put(ctx context.Context, path string, body any) error {
	text, err := json.Marshal(body)
	if err != nil {
		return err
	}
	req, err := http.NewRequestWithContext(ctx, http.MethodPut, "http://localhost"+path, bytes.NewReader(text))
	if err != nil {
		return err
	}
	resp, err := m.http.Do(req)
	if err != nil {
		return err
	}
	defer resp.Body.Close()
	if resp.StatusCode == http.StatusNoContent {
		return nil
	}
	refusal, _ := io.ReadAll(io.LimitReader(resp.Body, 2048))
	return fmt.Errorf("PUT %s: %s", path, refusal)
}

func (m *machine) explain(step string, err error) error {
	return fmt.Errorf("firecracker: %s: %w: %s", step, err, m.console)
}

// dialSocket goes through a descriptor: the jail's path may be too long for
// a socket address, and a VMM must not redirect the daemon with a symbolic link.
func (m *machine) dialSocket(ctx context.Context, name string) (net.Conn, error) {
	f, err := os.OpenFile(filepath.Join(jailRoot(m.cfg), name), unix.O_PATH|unix.O_NOFOLLOW, 0)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	return new(net.Dialer).DialContext(ctx, "unix", fmt.Sprint("/proc/self/fd/", f.Fd()))
}

func (m *machine) Dial(ctx context.Context, port int) (net.Conn, error) {
	conn, err := m.dialSocket(ctx, vsockFile)
	if err != nil {
		return nil, m.explain("dial the guest", err)
	}
	_ = conn.SetDeadline(time.Now().Add(vsockHandshakeTimeout))
	defer context.AfterFunc(ctx, func() { _ = conn.Close() })()
	if err := vsockHandshake(conn, port); err != nil {
		_ = conn.Close()
		return nil, m.explain("dial the guest", err)
	}
	return conn, conn.SetDeadline(time.Time{})
}

func vsockHandshake(conn net.Conn, port int) error {
	if _, err := fmt.Fprintf(conn, "CONNECT %d\n", port); err != nil {
		return err
	}
	// The agent speaks only when spoken to, so this read cannot swallow its bytes.
	reply := make([]byte, 32)
	if _, err := conn.Read(reply); err != nil {
		return err
	}
	if !strings.HasPrefix(string(reply), "OK ") {
		return errors.New("unexpected vsock handshake")
	}
	return nil
}

func (m *machine) setState(ctx context.Context, state string) error {
	if _, err := m.api.PatchVM(ops.NewPatchVMParamsWithContext(ctx).WithBody(&models.VM{State: &state})); err != nil {
		return m.explain("set the state to "+state, err)
	}
	return nil
}

func (m *machine) Pause(ctx context.Context) error  { return m.setState(ctx, models.VMStatePaused) }
func (m *machine) Resume(ctx context.Context) error { return m.setState(ctx, models.VMStateResumed) }

func (m *machine) Capture(ctx context.Context, dir string, onlyChanges bool) ([]vmm.PagedFile, error) {
	if err := m.Pause(ctx); err != nil {
		return nil, err
	}
	if err := m.writeMemory(ctx, dir, onlyChanges); err != nil {
		return nil, err
	}
	disk, err := m.liveDisk()
	if err != nil {
		return nil, err
	}
	memory := vmm.PagedFile{Name: memoryFile, Path: filepath.Join(dir, memoryFile), OnlyChanges: onlyChanges}
	return []vmm.PagedFile{memory, disk}, nil
}

func (m *machine) writeMemory(ctx context.Context, dir string, onlyChanges bool) error {
	kind := models.SnapshotCreateParamsSnapshotTypeFull
	if onlyChanges {
		kind = models.SnapshotCreateParamsSnapshotTypeDiff
	}
	// New names, because the plain ones are the snapshot that this machine runs from.
	const prefix = "new-"
	root := jailRoot(m.cfg)
	discard := func() {
		_ = os.Remove(filepath.Join(root, prefix+memoryFile))
		_ = os.Remove(filepath.Join(root, prefix+stateFile))
	}
	discard()
	defer discard()
	_, err := m.api.CreateSnapshot(ops.NewCreateSnapshotParamsWithContext(ctx).WithBody(&models.SnapshotCreateParams{
		MemFilePath: new(prefix + memoryFile), SnapshotPath: new(prefix + stateFile), SnapshotType: kind,
	}))
	if err != nil {
		return m.explain("snapshot", err)
	}
	for _, name := range []string{memoryFile, stateFile} {
		if err := takeFromJail(filepath.Join(root, prefix+name), filepath.Join(dir, name)); err != nil {
			return err
		}
	}
	return nil
}

func takeFromJail(from, to string) error {
	if err := os.Rename(from, to); err != nil {
		return err
	}
	if err := requireRegular(to); err != nil {
		return err
	}
	return os.Lchown(to, 0, 0)
}

func requireRegular(path string) error {
	info, err := os.Lstat(path)
	if err == nil && !info.Mode().IsRegular() {
		return fmt.Errorf("the VMM left something other than a file at %s", path)
	}
	return err
}
