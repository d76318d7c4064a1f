package host

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"sync"
	"time"

	"golang.org/x/sync/singleflight"

	"github.com/hearth-sandbox/hearth/internal/fault"
	"github.com/hearth-sandbox/hearth/internal/ident"
	"github.com/hearth-sandbox/hearth/internal/instance"
	"github.com/hearth-sandbox/hearth/internal/wire"
	"github.com/hearth-sandbox/hearth/pool"
	"github.com/hearth-sandbox/hearth/snapshot"
	"github.com/hearth-sandbox/hearth/store"
)

const baseUser = "user"

// templates remembers the snapshots that have been verified since the daemon started.
type templates struct {
	checked sync.Map // name → *snapshot.Artifact
	making  singleflight.Group
}

// Prepare makes sure that spec has its snapshot, which also proves that the runtime works.
func (h *Host) Prepare(ctx context.Context, spec store.Spec) error {
	_, _, err := h.templateSnapshot(ctx, spec)
	return err
}

// templateSnapshot returns the snapshot that sandboxes of spec are restored from, booting once to make it if need be.
func (h *Host) templateSnapshot(ctx context.Context, spec store.Spec) (_ *snapshot.Artifact, booted bool, _ error) {
	parts := instance.Parts{Kit: h.cfg.Kit, Image: h.cfg.BaseImage, Shape: spec.Shape}
	name := fmt.Sprintf("template-%.12x", sha256.Sum256(fmt.Appendln(nil, parts.Kit, parts.Image, parts.Shape, h.cfg.Launcher.Gateway.CA())))
	if known, ok := h.templates.checked.Load(name); ok {
		return known.(*snapshot.Artifact), false, nil
	}
	type made struct {
		artifact *snapshot.Artifact
		booted   bool
	}
	done := h.templates.making.DoChan(name, func() (any, error) {
		var m made
		finished := make(chan error, 1)
		// The work belongs to the host, since it serves every waiter and not just the first.
		if !h.spawn(func() {
			var err error
			m.artifact, m.booted, err = h.loadOrBoot(name, parts)
			finished <- err
		}) {
			return nil, errStopping
		}
		err := <-finished
		return m, err
	})
	select {
	case r := <-done:
		if r.Err != nil {
			return nil, false, r.Err
		}
		return r.Val.(made).artifact, r.Val.(made).booted, nil
	case <-ctx.Done():
		return nil, false, context.Cause(ctx)
	}
}

func (h *Host) loadOrBoot(name string, parts instance.Parts) (a *snapshot.Artifact, booted bool, err error) {
	artifacts := h.cfg.Launcher.Artifacts
	if a, err = artifacts.Get(snapshot.Snapshot, name); err == nil {
		err = errors.Join(a.Compatible(h.runtime()), a.Verify())
	}
	if booted = err != nil; booted {
		if !errors.Is(err, fs.ErrNotExist) {
			h.log.Warn("remaking a template's snapshot", "cause", err) // it holds nothing of a user's
		}
		if err = artifacts.Remove(snapshot.Snapshot, name); err == nil {
			a, err = h.bootAndSave(name, parts)
		}
	}
	if err == nil {
		h.templates.checked.Store(name, a)
	}
	return a, booted, err
}

func (h *Host) bootAndSave(name string, parts instance.Parts) (*snapshot.Artifact, error) {
	ctx, cancel := context.WithTimeoutCause(h.ctx, h.cfg.StartTimeout, errSlowStart)
	defer cancel()
	defer h.observe("boot", time.Now())
	h.log.Info("booting a template to take its snapshot", "image", parts.Image, "vcpus", parts.Shape.VCPUs, "memory_mib", parts.Shape.MemoryMiB)
	inst, err := h.cfg.Launcher.Boot(ctx, "boot-"+ident.New(), parts)
	if err != nil {
		return nil, fmt.Errorf("boot the template: %w", err)
	}
	defer inst.Destroy() //nolint:errcheck // the next start collects what is left
	if err := cmp.Or(inst.Prepare(ctx, "template"), h.trust(ctx, inst)); err != nil {
		return nil, err
	}
	// What these read stays in the guest's page cache, and so is shared by every clone.
	_, _ = inst.Run(ctx, baseUser, wire.Exec{Shell: "/bin/echo; python3 -c 1; node -v"}, nil)
	inst.Guest.Close(errors.New("taking a snapshot"))
	return inst.Save(ctx, name)
}

// clone restores a snapshot as a machine of its own, with its own entropy, clock and identity.
func (h *Host) clone(ctx context.Context, sb *sandbox, from *snapshot.Artifact, priority instance.Priority) (*instance.Instance, error) {
	start := time.Now()
	inst, err := h.cfg.Launcher.Restore(ctx, instanceName(sb.id, sb.generation), from, priority)
	if err != nil {
		h.templates.checked.Delete(from.Name) // have the next attempt verify it again
		return nil, err
	}
	h.observe("restore", start)
	defer h.observe("prepare", time.Now())
	err = inst.Prepare(ctx, sb.id)
	if err == nil && priority == instance.Background {
		// Faults in what a first command needs. An image may lack the program, which is no failure.
		if _, err = inst.Run(ctx, baseUser, wire.Exec{Argv: []string{"/bin/echo"}}, nil); fault.Is(err, fault.CannotStart) {
			err = nil
		}
	}
	if err = cmp.Or(err, inst.Promote()); err != nil {
		return nil, errors.Join(err, inst.Destroy())
	}
	return inst, nil
}

func (h *Host) configurePools(ctx context.Context) error {
	rows, err := h.store.Pools(ctx)
	if err != nil {
		return err
	}
	bounds := map[store.Spec]pool.Bounds{}
	for _, p := range rows { // two names for one build share its sandboxes
		b := bounds[p.Spec]
		bounds[p.Spec] = pool.Bounds{Min: max(b.Min, p.Min), Max: max(b.Max, p.Max)}
	}
	h.pools.Configure(bounds)
	return nil
}

// withDefaults fills in what a request leaves to its sandbox and its template.
func (h *Host) withDefaults(_ context.Context, row *store.Sandbox, req *wire.Request) (*wire.Request, error) {
	filled := *req
	filled.User = cmp.Or(req.User, baseUser)
	if req.Exec != nil {
		exec := *req.Exec
		exec.BaseEnv, filled.Exec = row.Env, &exec
	}
	return &filled, nil
}
