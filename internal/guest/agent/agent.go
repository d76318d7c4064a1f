// Package agent is the agent that runs as PID 1 in a sandbox. It starts
// processes, moves files and opens tunnels for the host, and holds nothing
// that the sandbox's owner may not see.
package agent

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/mdlayher/vsock"

	"github.com/hearth-sandbox/hearth/apitype"
	"github.com/hearth-sandbox/hearth/internal/guest/guestnet"
	"github.com/hearth-sandbox/hearth/internal/guest/layer"
	"github.com/hearth-sandbox/hearth/internal/guest/wire"
	"github.com/hearth-sandbox/hearth/internal/lib/bulk"
	"github.com/hearth-sandbox/hearth/internal/lib/fault"
)

// Config is fixed at boot.
type Config struct {
	// MicroVM is set under Firecracker, where the agent must do all of an init's work.
	MicroVM bool
	MaxPIDs int
	// Plan says what the root is made of. It is empty if the runtime has made the root itself.
	Plan string
}

type agent struct {
	cfg      Config
	commands *commands
	watchers watchers

	entrypoint entrypoint
	// broken is why set-up failed. It is told to the host, which may have no console to read.
	broken error
	// root is nil if the runtime has made it.
	root *overlay
	// hasDocker is set once the host has had the guest made fit for it.
	hasDocker atomic.Bool
	diskHold  diskHold

	seenMu sync.Mutex
	seen   layer.State
}

// Run sets the machine up and serves the host. It returns only on failure.
func Run(cfg Config) error {
	if os.Getpid() != 1 {
		return errors.New("this program runs only as PID 1 of a sandbox")
	}
	surviveSignals(cfg.MicroVM)
	syscall.Umask(0o022)
	bulk.MaxBuffers = 16 // they count against the sandbox's memory

	a := &agent{cfg: cfg, watchers: watchers{all: map[string]*listedWatcher{}}}
	listener, err := a.bootAndListen()
	if err != nil {
		return err
	}
	a.broken = a.setUp()
	for {
		conn, err := listener.Accept()
		if err != nil {
			time.Sleep(10 * time.Millisecond) // out of descriptors or memory, for now
			continue
		}
		// The agent is root, so it must not serve the guest's own processes.
		if addr, ok := conn.RemoteAddr().(*net.TCPAddr); ok && !addr.IP.Equal(guestnet.GatewayIP) {
			_ = conn.Close()
			continue
		}
		go a.serve(wire.NewConn(conn))
	}
}

func (a *agent) bootAndListen() (_ net.Listener, err error) {
	if !a.cfg.MicroVM {
		config := net.ListenConfig{KeepAlive: -1}
		return config.Listen(context.Background(), "tcp4", fmt.Sprintf("%s:%d", guestnet.GuestIP, guestnet.AgentPort))
	}
	a.root, err = bootMicroVM(a.cfg.Plan)
	if err != nil {
		return nil, err
	}
	const anyContextID = 0xffffffff
	return vsock.ListenContextID(anyContextID, guestnet.AgentPort, nil)
}

func (a *agent) serve(conn *wire.Conn) {
	defer conn.Close()
	for {
		f, err := conn.ReadFrame()
		var req wire.Request
		if err != nil || f.Kind != wire.KindRequest || json.Unmarshal(f.Payload, &req) != nil {
			return
		}
		body := conn.Body(&req)
		err = conn.Answer(func(ctx context.Context) (any, error) {
			result, err := a.handle(ctx, conn, &req, body)
			return result, describe(err)
		})
		if err != nil || req.Op == wire.OpTunnel {
			return
		}
		// Closing with data unread would reset the connection and lose the answer.
		if _, err := io.Copy(io.Discard, body); err != nil {
			return
		}
	}
}

func (a *agent) handle(ctx context.Context, conn *wire.Conn, req *wire.Request, body io.Reader) (any, error) {
	if a.broken != nil {
		return nil, a.broken
	}
	switch req.Op {
	case wire.OpHello:
		return wire.CurrentHello(), nil
	case wire.OpPrepare:
		return nil, a.prepare(req.Prepare)
	case wire.OpTrust:
		return nil, trust(req.Trust)
	case wire.OpContainers:
		return nil, a.allowContainers(body)
	case wire.OpHoldDisk:
		return nil, a.diskHold.begin(a.root)
	case wire.OpExec:
		if req.Exec.Entrypoint != nil {
			return a.entrypoint.start(a.commands, req)
		}
		return a.commands.exec(ctx, conn, req)
	case wire.OpSetUpService:
		return nil, a.setUpService(req.Service, req.Mounts)
	case wire.OpAwaitService:
		return nil, a.awaitService(ctx, req)
	case wire.OpStep:
		return a.step(ctx, conn, req)
	case wire.OpList:
		return a.commands.list(), nil
	case wire.OpAttach, wire.OpInput, wire.OpResize, wire.OpSignal:
		return a.commands.control(ctx, conn, req, body)
	case wire.OpClosePipe:
		return nil, a.commands.closePipe(req)
	case wire.OpRead, wire.OpWrite, wire.OpStat, wire.OpReadDir, wire.OpMkdir, wire.OpMove, wire.OpRemove:
		return fileOp(conn, req, body)
	case wire.OpArchive, wire.OpExtract, wire.OpIndex, wire.OpCompare:
		return folderOp(conn, req, body)
	case wire.OpWatch:
		return a.watchers.add(req)
	case wire.OpChanges:
		return a.watchers.read(ctx, req)
	case wire.OpFreeMemory:
		a.commands.groups.freeMemory()
		return nil, nil
	case wire.OpDropCaches:
		return nil, dropCaches()
	case wire.OpStats:
		return stats()
	case wire.OpDiff:
		return nil, a.diff(conn)
	case wire.OpUnpack:
		return nil, unpack(req, body)
	case wire.OpMount:
		return nil, a.mountVolume(req.Path, req.MountSource, req.Port)
	case wire.OpTunnel:
		return nil, tunnel(ctx, conn, req.Port, body)
	}
	return nil, fault.New(apitype.CodeAgentTooOld, "this sandbox's agent is too old for the operation %q", req.Op)
}

var errnoCodes = map[syscall.Errno]string{
	syscall.ENOENT: apitype.CodeFileNotFound,
	syscall.EEXIST: apitype.CodeExists,
	syscall.ENOSPC: apitype.CodeDiskFull,
	syscall.EDQUOT: apitype.CodeDiskFull,
	syscall.EAGAIN: apitype.CodeGuestBusy,
	syscall.ENOMEM: apitype.CodeGuestBusy,
	syscall.EMFILE: apitype.CodeGuestBusy,
}

// describe gives a system error the code that fits it. The rest, such as EISDIR, are the request's fault.
func describe(err error) error {
	errno, ok := errors.AsType[syscall.Errno](err)
	if !ok {
		return err
	}
	code, ok := errnoCodes[errno]
	if !ok {
		code = apitype.CodeInvalid
	}
	return fault.New(code, "%v", err)
}
