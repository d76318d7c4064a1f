package placement

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/hearth-sandbox/hearth/apitype"
	"github.com/hearth-sandbox/hearth/internal/lib/fault"
	"github.com/hearth-sandbox/hearth/internal/lifecycle"
	"github.com/hearth-sandbox/hearth/internal/model"
	"github.com/hearth-sandbox/hearth/store"
)

// closedWait is how long a create waits for a host with a full disk to open, however long it would wait for memory.
const closedWait = 500 * time.Millisecond

// refusal returns nil while a create that has found no room for so long should go on waiting.
func (p *Placer) refusal(ctx context.Context, req *request, onlyHost string) error {
	waited := time.Since(req.began)
	if waited < min(closedWait, p.cfg.CapacityWait) {
		return nil
	}
	err := p.explainFull(ctx, req, onlyHost)
	if waited < p.cfg.CapacityWait && !fault.Is(err, apitype.CodeDiskFull) {
		return nil
	}
	return err
}

func explainFailure(sb *model.Sandbox) error {
	rescue := ""
	if sb.State == lifecycle.Suspended && sb.Options.BootGeneration != sb.Generation {
		rescue = ". It stays suspended, and a resume with memory set to false, or --disk-only, boots it from its files"
	}
	silent := lifecycle.Reason(sb.Reason) == lifecycle.HostSilent
	if silent && sb.Detail == "" {
		return fault.New(apitype.CodeUnavailable, "host %s did not answer in time", sb.Host)
	}
	if silent {
		return fault.New(apitype.CodeUnavailable, "host %s did not start the sandbox: %s%s", sb.Host, sb.Detail, rescue)
	}
	if sb.Detail == lifecycle.DetailDiskFull {
		return fault.New(apitype.CodeDiskFull, "the disk of host %s is too full to start the sandbox", sb.Host)
	}
	return fault.New(apitype.CodeStartFailed, "the sandbox could not be started: %s%s", sb.Detail, rescue)
}

// explainFull says why no host has taken a create. That is a lack of room only if it is nothing else.
func (p *Placer) explainFull(ctx context.Context, req *request, onlyHost string) error {
	if req.failed != nil { // its own attempt has used up its wait, and may have shut that host out
		return explainFailure(req.failed)
	}
	want := req.claim.Sandbox
	hosts, err := p.store.HostsUncounted(ctx, onlyHost)
	if err != nil {
		return err
	}
	silentHosts, err := p.store.SilentHosts(ctx)
	if err != nil {
		return err
	}
	saved, err := p.startsFrom(ctx, req.claim)
	if err != nil {
		return err
	}
	var silent, mismatch string
	largest := 0
	var closed *model.Host
	for _, h := range hosts {
		switch {
		case !h.Alive, h.Draining, want.Runtime != "" && h.Runtime != want.Runtime:
		case cannotRestore(h, saved, req.claim.Boot) != "":
			mismatch = cannotRestore(h, saved, req.claim.Boot)
		case h.ClosedReason != "":
			closed = &h
		case slices.Contains(silentHosts, h.ID):
			silent = h.ID
		default:
			largest = max(largest, h.MemoryMiB)
		}
	}
	switch {
	case closed != nil && largest == 0 && closed.ClosedReason == store.ClosedByRetirement:
		return fault.New(apitype.CodeNoCapacity, "host %s takes no new sandboxes: %s", closed.ID, closed.ClosedReason)
	case closed != nil && largest < min(want.MemoryMiB, closed.MemoryMiB), closed != nil && largest == 0:
		return fault.New(apitype.CodeDiskFull, "host %s takes no new sandboxes: %s", closed.ID, closed.ClosedReason)
	case largest == 0 && silent != "":
		return fault.New(apitype.CodeUnavailable, "host %s has stopped answering", silent)
	case largest == 0 && mismatch != "":
		return fault.New(apitype.CodeSnapshotUnusable, "no live host can restore the snapshot: %s", mismatch)
	case largest == 0 && onlyHost != "":
		return fault.New(apitype.CodeNoCapacity,
			"only host %s has the files to start from, and it takes no sandboxes now", onlyHost)
	case largest == 0 && want.Runtime != "":
		return fault.New(apitype.CodeNoCapacity, "no live host runs %s", want.Runtime)
	case largest == 0:
		return fault.New(apitype.CodeNoCapacity, "no host is alive")
	case largest < want.MemoryMiB:
		return fault.New(apitype.CodeNoCapacity,
			"memory_mib is %d, and the largest host has %d", want.MemoryMiB, largest)
	}
	return fault.New(apitype.CodeNoCapacity,
		"every host is full: none had %d MiB free within %s", want.MemoryMiB, p.cfg.CapacityWait)
}

// startsFrom is nil for a built-in template.
func (p *Placer) startsFrom(ctx context.Context, claim model.Claim) (*model.StartPoint, error) {
	if claim.Resume == "" {
		return p.store.StartPoint(ctx, claim.Sandbox.StartPoint)
	}
	row, err := p.store.Sandbox(ctx, claim.Resume)
	if err != nil || row == nil {
		return nil, err
	}
	return p.store.StartPoint(ctx, cmp.Or(row.Snapshot, row.StartPoint))
}

// cannotRestore says why a host is no match for a snapshot, if it is not. The snapshot's own host judges for itself.
func cannotRestore(h model.Host, saved *model.StartPoint, boot bool) string {
	if saved == nil || saved.Kind == model.KindTemplate || saved.Host == h.ID {
		return ""
	}
	if saved.Runtime != "" && saved.Runtime != h.Runtime {
		return fmt.Sprintf("it was taken under %s, and host %s runs %s", saved.Runtime, h.ID, h.Runtime)
	}
	if err := h.Accept(saved.ForDisk()); err != nil {
		return fmt.Sprintf("on host %s, %v", h.ID, err)
	}
	if err := h.Accept(saved.Platform); err != nil && !boot {
		return fmt.Sprintf("on host %s, %v. With memory set to false, or --disk-only, it boots on any CPU", h.ID, err)
	}
	return ""
}
