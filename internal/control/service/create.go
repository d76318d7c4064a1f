package service

import (
	"cmp"
	"context"
	"encoding/json"
	"maps"
	"strings"
	"time"

	"golang.org/x/net/http/httpguts"

	"github.com/hearth-sandbox/hearth/apitype"
	"github.com/hearth-sandbox/hearth/internal/guest/wire"
	"github.com/hearth-sandbox/hearth/internal/hostrpc"
	"github.com/hearth-sandbox/hearth/internal/lib/fault"
	"github.com/hearth-sandbox/hearth/internal/lib/tracing"
	"github.com/hearth-sandbox/hearth/internal/lifecycle"
	"github.com/hearth-sandbox/hearth/internal/model"
)

// Create returns a running sandbox. dialect, if set, is stored with it.
func (s *Service) Create(
	ctx context.Context, c Caller, req apitype.CreateRequest, dialect json.RawMessage,
) (*Sandbox, error) {
	if err := c.Require(Member); err != nil {
		return nil, err
	}
	began := time.Now()
	_, span := tracing.Start(ctx, "resolve")
	plan, err := s.planCreate(ctx, c, req, dialect)
	span.End(err)
	if err != nil {
		return nil, err
	}
	resolve := time.Since(began)
	created, err := s.startPlanned(ctx, c, req, plan, c.goneUnless(req.IdempotencyKey))
	if err != nil {
		return nil, err
	}
	created.Timing.Resolve = resolve
	return created, nil
}

// createPlan is a create whose names have been resolved.
type createPlan struct {
	claim model.Claim
	// entrypoint, if set, is started once the sandbox is there.
	entrypoint *wire.Exec
}

// planCreate checks a request, and resolves the names in it.
func (s *Service) planCreate(
	ctx context.Context, c Caller, req apitype.CreateRequest, dialect json.RawMessage,
) (createPlan, error) {
	if err := checkCreate(req); err != nil {
		return createPlan{}, err
	}
	b, err := s.resolveSource(ctx, c, req)
	if err != nil {
		return createPlan{}, err
	}
	template := cmp.Or(req.Template, b.Setup.Reference, apitype.BaseTemplate)
	boot := b.Kind != model.KindTemplate && !valueOr(req.Memory, true)
	if boot {
		b = withoutMemory(b)
	}
	spec, err := specOf(b, req.Size)
	if err != nil {
		return createPlan{}, err
	}
	entrypoint, err := entrypointOf(b, req)
	if err != nil {
		return createPlan{}, err
	}
	inherited, err := s.inheritedMounts(ctx, c, b.Setup)
	if err != nil {
		return createPlan{}, err
	}
	mounts, err := s.resolveMounts(ctx, c, inherited, req.Volumes)
	if err != nil {
		return createPlan{}, err
	}
	want := &model.Sandbox{
		Tenant: c.Tenant, Runtime: req.Runtime, Template: template, Spec: spec, Env: req.Env, Metadata: req.Metadata,
		OnTimeout: cmp.Or(req.OnTimeout, apitype.OnTimeoutDelete), Network: encodeNetwork(req.Network),
		Options: model.Options{
			AutoResume: req.AutoResume, IdleSeconds: req.IdleSeconds,
			KeepSuspendedSeconds: req.KeepSuspendedSeconds,
			PublicPorts:          req.Ports.Public, PortHost: req.Ports.Host,
			Rates: req.Rates, SuspendsDiskOnly: !valueOr(req.SuspendMemory, true),
			Volumes: mounts, Dialect: dialect, Image: b.Setup.Reference, ImageDigest: b.Setup.Digest,
		},
	}
	if req.IdempotencyKey != "" {
		want.IdempotencyKey = req.IdempotencyKey
		req.PullWaitSeconds = nil // a retry may be more patient
		want.RequestHash = requestHash(req)
	}
	if b.Kind != model.KindTemplate {
		if err := inherit(want, b); err != nil {
			return createPlan{}, err
		}
	}
	if req.Rates.LimitsDisk() {
		if want.Runtime == "gvisor" {
			return createPlan{}, invalid("only Firecracker can limit the rates of a disk")
		}
		want.Runtime = "firecracker"
	}
	want.Options.SoftTimeout = true
	claim := claimFor(c, want, req.TimeoutSeconds, seconds(defaultTimeout))
	claim.Boot = boot
	return createPlan{claim, entrypoint}, nil
}

func (s *Service) startPlanned(
	ctx context.Context, c Caller, req apitype.CreateRequest, plan createPlan, gone func() bool,
) (*Sandbox, error) {
	claim := plan.claim
	began := time.Now()
	created, err := s.start(ctx, c, claim, gone)
	s.creates.add(newCreateRecord(claim.Sandbox, began, created, err))
	if err != nil {
		return nil, err
	}
	if created.Source != "warm" {
		created.PoolMiss = s.explainMiss(ctx, claim)
	}
	if req.Image != "" {
		created.ImageLookupFailure = s.lookupFailure(ctx, c, imageName(claim.Sandbox.Options.Image))
	}
	if len(req.Volumes) > 0 {
		if err := s.checkMounts(ctx, c, created.ID); err != nil {
			return nil, err
		}
	}
	if plan.entrypoint != nil {
		if err := s.startEntrypointOrUndo(ctx, c, created.ID, *plan.entrypoint); err != nil {
			return nil, err
		}
	}
	return created, nil
}

// withoutMemory returns a copy, since builds are cached.
func withoutMemory(snapshot *model.StartPoint) *model.StartPoint {
	diskOnly := *snapshot
	diskOnly.Setup.DiskOnly = true
	return &diskOnly
}

// resolveSource finds the template, the snapshot or the image that a create starts from.
func (s *Service) resolveSource(ctx context.Context, c Caller, req apitype.CreateRequest) (*model.StartPoint, error) {
	if req.Image == "" {
		return s.resolveTemplate(ctx, c, cmp.Or(req.Template, apitype.BaseTemplate))
	}
	if req.Template != "" {
		return nil, invalid("a create takes only one of template and image")
	}
	image, err := parseImage(req.Image)
	wait := valueOr(req.PullWaitSeconds, defaultPullWait)
	// The size is checked here too, so that a mistake in it does not cost a pull.
	shape := fillShape(req.Size, s.cfg.BaseShape)
	err = cmp.Or(err, checkRange("pull_wait_seconds", wait, 0, maxPullWait), CheckShape(shape))
	if err != nil {
		return nil, err
	}
	return s.resolveImage(ctx, c, image, seconds(wait))
}

// checkMounts takes back a create whose volumes could not be mounted, since only the guest can judge a path.
// If the host gives no answer the create stands, and the host finishes it.
func (s *Service) checkMounts(ctx context.Context, c Caller, id string) error {
	err := s.onHost(ctx, c, id, leaveAsleep, func(h hostrpc.Host, ref hostrpc.Ref) error {
		return h.AwaitMounts(ctx, ref)
	})
	if !fault.Is(err, apitype.CodeNotRunning) {
		return nil
	}
	row, err := s.sandboxRow(ctx, c, id)
	if err != nil {
		return err
	}
	if lifecycle.Reason(row.Reason) != lifecycle.VolumeFailed {
		return nil
	}
	if _, err := s.store.Apply(ctx, c.actor(), lifecycle.Undo(id, c.Tenant)); err != nil {
		return err
	}
	switch row.Detail {
	case "":
		return fault.New(apitype.CodeStartFailed, "host %s could not mount a volume; its log says why", row.Host)
	case lifecycle.DetailDiskFull:
		return fault.New(apitype.CodeDiskFull, "host %s could not mount a volume: %s", row.Host, row.Detail)
	}
	return invalid("%s", row.Detail)
}

func checkCreate(req apitype.CreateRequest) error {
	return cmp.Or(
		checkTimeout(req.TimeoutSeconds),
		checkIdle(req.IdleSeconds),
		checkRange("keep_suspended_seconds", req.KeepSuspendedSeconds, 0, maxTimeout),
		checkNetwork(req.Network),
		CheckRates(req.Rates),
		checkOnTimeout(req.OnTimeout),
		checkChoice("runtime", req.Runtime, "firecracker", "gvisor"),
		checkPairs("env", req.Env, maxEnvBytes),
		checkPairs("metadata", req.Metadata, maxMetadataBytes),
		checkPortHost(req.Ports.Host),
		checkText("Idempotency-Key", req.IdempotencyKey, maxNameBytes),
	)
}

// CheckRates refuses a rate that is negative or beyond any hardware.
func CheckRates(r apitype.Rates) error {
	const most = 10_000_000
	return cmp.Or(
		checkRange("rates.disk_mib_per_second", r.DiskMiBPerSecond, 0, most),
		checkRange("rates.disk_iops", r.DiskIOPS, 0, most),
		checkRange("rates.network_mib_per_second", r.NetworkMiBPerSecond, 0, most),
	)
}

func checkIdle(seconds int) error { return checkRange("idle_seconds", seconds, 0, maxTimeout) }

func checkOnTimeout(action string) error {
	return checkChoice("on_timeout", action, apitype.OnTimeoutDelete, apitype.OnTimeoutSuspend)
}

func checkPortHost(host string) error {
	if len(host) > maxNameBytes || !httpguts.ValidHostHeader(strings.ReplaceAll(host, "${PORT}", "80")) {
		return invalid("ports.host is %.100q; it must be a host name, in which ${PORT} may stand for the port", host)
	}
	return nil
}

// inherit gives a sandbox what its snapshot's had, unless its own request says otherwise.
func inherit(want *model.Sandbox, snapshot *model.StartPoint) error {
	if want.Runtime != "" && want.Runtime != snapshot.Runtime {
		return invalid("the snapshot was taken under %s, and restores under no other runtime", snapshot.Runtime)
	}
	want.Runtime = snapshot.Runtime
	if want.Network == nil {
		want.Network = snapshot.Setup.Network
	}
	env := map[string]string{}
	maps.Copy(env, snapshot.Setup.SandboxEnv)
	maps.Copy(env, want.Env)
	want.Env = env
	return checkPairs("env", env, maxEnvBytes)
}

// claimFor asks for a new sandbox. A timeout that the caller has chosen is hard.
// Without one the sandbox gets fallback, shortened to fit its tenant's limit.
func claimFor(c Caller, want *model.Sandbox, chosenSeconds *int, fallback time.Duration) model.Claim {
	timeout := fallback
	if chosenSeconds != nil {
		timeout = seconds(*chosenSeconds)
	}
	if chosenSeconds != nil || c.HardTimeouts {
		want.Options.SoftTimeout = false
	}
	want.Options.Owner = c.Owner
	want.IdempotencyKey = c.ownKey(want.IdempotencyKey)
	return model.Claim{Sandbox: want, Who: c.actor(), TimeoutMS: timeout.Milliseconds(), Flexible: chosenSeconds == nil}
}

// start leaves no sandbox if gone reports true while it waits. gone may be nil.
func (s *Service) start(ctx context.Context, c Caller, claim model.Claim, gone func() bool) (*Sandbox, error) {
	row, timing, err := s.cfg.Placer.CreateUnless(ctx, claim, gone)
	if err != nil {
		return nil, err
	}
	s.router.remember(row)
	started := s.describe(c, row)
	started.Timing.Timing = timing
	return started, nil
}

func (s *Service) place(ctx context.Context, claim model.Claim) (*model.Sandbox, error) {
	row, err := s.cfg.Placer.Create(ctx, claim)
	if err != nil {
		return nil, err
	}
	s.router.remember(row)
	if claim.TimeoutMS > 0 && row.Options.SoftTimeout { // the resume has chosen one
		if err := s.store.HardenTimeout(ctx, row.ID); err != nil {
			return nil, err
		}
		row.Options.SoftTimeout = false
	}
	return row, nil
}
