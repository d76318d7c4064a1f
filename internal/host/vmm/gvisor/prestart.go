package gvisor

import (
	"context"
	"encoding/json"
	"errors"
	"os"

	"golang.org/x/sys/unix"

	"github.com/hearth-sandbox/hearth/internal/host/vmm"
)

// order is what `runsc prestart`, in tools/gvisor, waits for.
type order struct {
	origin
	Bundle, PIDFile, DiskFile string
	// LoadingDisk, if set, is what the sentry fills the DiskFile from.
	LoadingDisk string
	MemoryBytes uint64
}

// prestarted is a runsc whose sentry has no root yet, and has run nothing.
type prestarted struct {
	orders *os.File
	log    string
	// err is runsc's, once exited is closed.
	err    error
	exited chan struct{}
}

func (p *prestarted) Done() <-chan struct{} { return p.exited }

// Close makes a runsc that is still waiting end its sentry.
func (p *prestarted) Close() { _ = p.orders.Close() }

// Prestart implements vmm.Runtime.
func (r *Runtime) Prestart(ctx context.Context, cfg vmm.Config) (vmm.Prestarted, error) {
	if !hasPatch(cfg.Kit, lateRootPatch) {
		return nil, errors.ErrUnsupported
	}
	p, err := r.machine(cfg).prestart()
	if err != nil {
		return nil, err
	}
	defer context.AfterFunc(ctx, p.Close)()
	ready := make([]byte, 1)
	if _, err := p.orders.Read(ready); err != nil {
		p.Close()
		return nil, errors.Join(err, p.wait(ctx))
	}
	return p, nil
}

// prestart does not wait for runsc to be ready. Its bundle and log are where a renamed Dir does not move them.
func (m *machine) prestart() (*prestarted, error) {
	if err := os.MkdirAll(m.state, 0o700); err != nil {
		return nil, err
	}
	if err := writeSpec(placeholderSpec(m.cfg), m.state); err != nil {
		return nil, err
	}
	ends, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, 0)
	if err != nil {
		return nil, err
	}
	p := &prestarted{
		orders: os.NewFile(uintptr(ends[0]), "orders"), log: m.state + "/start.log", exited: make(chan struct{}),
	}
	theirs := os.NewFile(uintptr(ends[1]), "orders")
	defer theirs.Close()
	cmd := m.runsc(p.log, "prestart", m.state, container)
	cmd.ExtraFiles = []*os.File{theirs}
	if err := m.cfg.Group.Start(cmd, nil); err != nil {
		p.Close()
		return nil, err
	}
	go func() {
		p.err = cmd.Wait()
		close(p.exited)
	}()
	return p, nil
}

// wait leaves runsc running if ctx ends first. It goes with the machine's cgroup.
func (p *prestarted) wait(ctx context.Context) error {
	select {
	case <-ctx.Done():
		return context.Cause(ctx)
	case <-p.exited:
	}
	if p.err != nil {
		return explain("prestart", p.log, p.err)
	}
	return nil
}

// startByOrder starts a sandbox that has a gofer only if it has volumes.
func (m *machine) startByOrder(ctx context.Context, from origin) (err error) {
	cfg := m.cfg
	p, wasAhead := cfg.Prestarted.(*prestarted)
	if !wasAhead {
		p, err = m.prestart()
		if err != nil {
			return err
		}
	}
	defer p.Close()
	spec := goferlessSpec(cfg)
	if hasMountPoints(cfg) {
		spec.Mounts = append(spec.Mounts, volumesBind(cfg))
	}
	if err := writeBundle(spec, cfg); err != nil {
		return err
	}
	o := order{
		origin: from, Bundle: cfg.Dir, PIDFile: pidFile(cfg), MemoryBytes: uint64(cfg.MemoryMiB) << 20,
		DiskFile: cfg.DiskFile, LoadingDisk: cfg.LoadingDisk,
	}
	_ = json.NewEncoder(p.orders).Encode(o) // if runsc has gone, its log says why
	return p.wait(ctx)
}
