package relay

import (
	"context"
	"maps"
	"math"
	"slices"
	"time"

	"github.com/hearth-sandbox/hearth/apitype"
	"github.com/hearth-sandbox/hearth/internal/hostrpc"
	"github.com/hearth-sandbox/hearth/internal/hostrpc/uplink"
	"github.com/hearth-sandbox/hearth/internal/lib/fault"
	"github.com/hearth-sandbox/hearth/internal/lib/ident"
	"github.com/hearth-sandbox/hearth/internal/lifecycle"
	"github.com/hearth-sandbox/hearth/internal/model"
)

const (
	longestLease = time.Minute
	mostCores    = 4096
)

var (
	errNotYours   = fault.New(apitype.CodeForbidden, "this host has no work that needs that")
	errMalformed  = fault.New(apitype.CodeInvalid, "the host's report is not valid")
	errNoListener = fault.New(apitype.CodeUnavailable, "the relay has no database")
)

// joined is the session of a host that is not trusted. It reaches only what the work that it was given needs,
// and nothing that it sends can fail a statement that it shares with other hosts.
// A method that it does not override must be safe as it is, which a test lists.
type joined struct{ *session }

// Admit returns the session of a host that has joined, or that joins now with a token.
func (r *Relay) Admit(ctx context.Context, a uplink.Applicant) (uplink.Session, error) {
	if !ident.Valid(a.Host) {
		return nil, errMalformed
	}
	if !r.cfg.Store.Listening() {
		return nil, errNoListener
	}
	admit := func() error {
		return r.cfg.Store.AdmitHost(ctx, model.Actor{Name: a.Host, Address: a.Address}, a.Host, a.Key, a.TokenHash)
	}
	if err := admit(); err != nil {
		return nil, err
	}
	h := joined{r.newSession(a.Host)}
	// It may be revoked while no notification can arrive, as is so until Listen has taken effect.
	recheck := func() {
		if err := admit(); err != nil {
			h.drop()
		}
	}
	h.OnReconnect(func() { go recheck() })
	return h, nil
}

func (h joined) Dropped() <-chan struct{} { return h.dropped }

func (h joined) Close() { h.unsubscribe() }

func (h joined) NodeKeys(ctx context.Context) (map[string][]byte, error) {
	return h.relay.nodeKeys(ctx)
}

func fitsColumn(numbers ...int) bool {
	return !slices.ContainsFunc(numbers, func(n int) bool { return n < math.MinInt32 || n > math.MaxInt32 })
}

func isPrintable(texts ...string) bool {
	unfit := func(text string) bool { return len(text) > 255 || text != model.Printable(text) }
	return !slices.ContainsFunc(texts, unfit)
}

func (h joined) Heartbeat(ctx context.Context, beat hostrpc.Heartbeat) error {
	if !fitsColumn(beat.FreeMiB) || !isPrintable(beat.VolumeFolders...) {
		return errMalformed
	}
	beat.Lease = min(max(beat.Lease, 0), longestLease)
	beat.Cores = min(beat.Cores, mostCores)
	return h.session.Heartbeat(ctx, beat)
}

func (h joined) Acknowledge(ctx context.Context, ack hostrpc.Acknowledgement) ([]model.Sandbox, error) {
	if len(ack.IDs) > model.MaxBatch || len(ack.IDs) != len(ack.Generations) ||
		!isPrintable(ack.IDs...) || !isPrintable(ack.Source) {
		return nil, errMalformed
	}
	return h.session.Acknowledge(ctx, ack)
}

func (h joined) OfferWarm(ctx context.Context, offer hostrpc.WarmOffer) error {
	spec := offer.Spec
	if !ident.Valid(offer.ID) || !isPrintable(offer.Runtime, spec.StartPoint) ||
		!fitsColumn(spec.VCPUs, spec.MemoryMiB, spec.DiskMiB) {
		return errMalformed
	}
	if !model.BuiltIn(spec.StartPoint) {
		b, err := h.StartPoint(ctx, spec.StartPoint)
		if err != nil {
			return err
		}
		if b == nil {
			return errNotYours
		}
	}
	return h.session.OfferWarm(ctx, offer)
}

func (h joined) StartPoint(ctx context.Context, id string) (*model.StartPoint, error) {
	return h.store.StartPointFor(ctx, h.id, id)
}

func (h joined) Secret(ctx context.Context, ref model.SecretRef) (*hostrpc.Secret, error) {
	needed, err := h.store.NeedsSecret(ctx, h.id, ref)
	if err != nil {
		return nil, err
	}
	if !needed {
		return nil, errNotYours
	}
	return h.session.Secret(ctx, ref)
}

func (h joined) ApplySuspend(
	ctx context.Context, who model.Actor, change lifecycle.Change, saved model.StartPoint,
) (bool, error) {
	saved.Sandbox = change.Sandbox
	saved.Kind = model.KindSuspend
	recorded, err := h.checkSaved(ctx, &saved)
	if recorded || err != nil {
		return recorded, err
	}
	if change.Action != lifecycle.ActionSuspend && change.Action != lifecycle.ActionSuspendOnTimeout {
		return false, errMalformed
	}
	return h.session.ApplySuspend(ctx, who, change, saved)
}

func (h joined) AddCapture(ctx context.Context, who model.Actor, saved model.StartPoint) error {
	if saved.Kind != model.KindSnapshot && saved.Kind != model.KindFork {
		return errMalformed
	}
	recorded, err := h.checkSaved(ctx, &saved)
	if recorded || err != nil {
		return err
	}
	return h.session.AddCapture(ctx, who, saved)
}

// checkSaved gives a snapshot its sandbox's tenant. It reports true if this host has recorded the snapshot already.
func (h joined) checkSaved(ctx context.Context, saved *model.StartPoint) (recorded bool, _ error) {
	if !ident.Valid(saved.ID) {
		return false, errMalformed
	}
	earlier, err := h.store.StartPoint(ctx, saved.ID)
	if err != nil {
		return false, err
	}
	if earlier != nil && (earlier.Host != h.id || earlier.Sandbox != saved.Sandbox) {
		return false, errNotYours
	}
	if earlier != nil {
		return true, nil
	}
	row, err := h.Sandbox(ctx, saved.Sandbox)
	if err != nil {
		return false, err
	}
	if row == nil || row.State != lifecycle.Running && row.State != lifecycle.Paused {
		return false, fault.New(hostrpc.CodeNotHere, "sandbox %.64s is not on this host", saved.Sandbox)
	}
	saved.Tenant = row.Tenant
	saved.Status = model.Built
	saved.Setup.Volumes = row.Options.Volumes // the host that restores it will mount them
	return false, nil
}

func (h joined) AddDecisions(ctx context.Context, batch []model.SandboxDecision) error {
	own, err := keepOwn(ctx, h, batch, func(d model.SandboxDecision) string { return d.Sandbox })
	if err != nil {
		return err
	}
	return h.session.AddDecisions(ctx, own)
}

func (h joined) AddCommands(ctx context.Context, batch []model.CommandRecord) error {
	own, err := keepOwn(ctx, h, batch, func(c model.CommandRecord) string { return c.Sandbox })
	if err != nil {
		return err
	}
	return h.session.AddCommands(ctx, own)
}

func (h joined) AddTraffic(ctx context.Context, batch []model.Traffic) error {
	const mostBytes = 1 << 44 // in one report, so that no sum overflows
	owners, err := ownersOf(ctx, h, batch, func(t model.Traffic) string { return t.Sandbox })
	if err != nil {
		return err
	}
	unfit := func(t model.Traffic) bool {
		tenant, own := owners[t.Sandbox]
		return !own || tenant != t.Tenant || min(t.Sent, t.Received) < 0 || max(t.Sent, t.Received) > mostBytes
	}
	return h.session.AddTraffic(ctx, slices.DeleteFunc(batch, unfit))
}

func keepOwn[T any](ctx context.Context, h joined, records []T, sandbox func(T) string) ([]T, error) {
	owners, err := ownersOf(ctx, h, records, sandbox)
	foreign := func(record T) bool {
		_, own := owners[sandbox(record)]
		return !own
	}
	return slices.DeleteFunc(records, foreign), err
}

// AddAuditEntries takes only what happened in the host's own sandboxes: a call to a guest, or the use of a secret.
func (h joined) AddAuditEntries(ctx context.Context, batch []model.Entry) error {
	calls := slices.Collect(maps.Values(hostrpc.CallActions))
	sandbox := func(e model.Entry) string {
		switch {
		case e.Action == hostrpc.SecretUse:
			return e.Name
		case slices.Contains(calls, e.Action):
			return e.Target
		}
		return ""
	}
	owners, err := ownersOf(ctx, h, batch, sandbox)
	if err != nil {
		return err
	}
	foreign := func(e model.Entry) bool {
		tenant, own := owners[sandbox(e)]
		return !own || tenant != e.Tenant
	}
	return h.session.AddAuditEntries(ctx, slices.DeleteFunc(batch, foreign))
}

func ownersOf[T any](ctx context.Context, h joined, records []T, sandbox func(T) string) (map[string]string, error) {
	ids := make([]string, len(records))
	for i, record := range records {
		ids[i] = sandbox(record)
	}
	return h.store.Owners(ctx, h.id, ids)
}
