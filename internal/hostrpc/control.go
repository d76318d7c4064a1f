package hostrpc

import (
	"context"
	"time"

	"github.com/hearth-sandbox/hearth/apitype"
	"github.com/hearth-sandbox/hearth/internal/lifecycle"
	"github.com/hearth-sandbox/hearth/internal/model"
	"github.com/hearth-sandbox/hearth/internal/platform"
)

// ControlPlane is what a host asks of the control plane. It is bound to that host, which so never names itself.
// Each of a host's services takes only its own part.
//
// An error with the code apitype.CodeUnavailable means that no answer came: a write may have been committed.
type ControlPlane interface {
	// Membership says which cluster this is, and whether the host has been in it before.
	Membership(ctx context.Context) (model.Membership, error)
	// ReportKits tells which kit the host boots new machines with, and the digest of the programs in each that it has.
	// A trusted host's are registered.
	ReportKits(ctx context.Context, present string, programs map[string]string) error

	HeartbeatControl
	SandboxControl
	ImageControl
	BuildControl
	NetworkControl
	RecordControl
	VolumeControl
	CollectorControl
	TrustControl
}

// Relay is all that a joined host asks of the API node that it is connected to.
type Relay interface {
	ControlPlane
	// NodeKeys has the public keys of the nodes that may call the host.
	NodeKeys(ctx context.Context) (map[string][]byte, error)
	// SignIntermediate and SignLeaf are those of egress.Signer.
	SignIntermediate(ctx context.Context, publicKey []byte) ([][]byte, error)
	SignLeaf(ctx context.Context, publicKey []byte, host string) ([]byte, error)
	// HasObjectStore reports whether GrantObject can work.
	HasObjectStore(ctx context.Context) (bool, error)
	// GrantObject signs a request to the object store, if the host's work needs it.
	GrantObject(ctx context.Context, request model.ObjectRequest) (model.ObjectGrant, error)
}

// Notifications are hints that the tables have changed, and any of them may be lost.
// A subscriber is called on the goroutine that receives them, and must not block.
type Notifications interface {
	// OnAssigned reports sandboxes that have become this host's.
	OnAssigned(fn func(ids []string))
	// OnEnded reports a sandbox that no longer is, up to that generation.
	OnEnded(fn func(id string, generation int))
	// OnDeadline reports sandboxes that expire sooner than they did.
	OnDeadline(fn func(ids []string))
	// OnCatalogChange reports a change of tenants, secrets, pools, templates or drains.
	OnCatalogChange(fn func())
	// OnReconnect reports that notifications may have been missed.
	OnReconnect(fn func())
	// Connected reports whether notifications are arriving.
	Connected() bool
}

// HeartbeatControl keeps a host known to placement.
type HeartbeatControl interface {
	Notifications
	Heartbeat(ctx context.Context, beat Heartbeat) error
}

// Heartbeat registers a host or renews its lease.
type Heartbeat struct {
	Runtime string
	// Address is where API nodes reach the host.
	Address   string
	MemoryMiB int
	FreeMiB   int
	Cores     int
	Platform  platform.Platform
	// VolumeFolders has the ids in the label of the host's volume folder.
	VolumeFolders []string
	// ClosedReason says why the host takes no new sandboxes. It is empty if it takes them.
	ClosedReason string
	// Lease is zero to withdraw the host.
	Lease time.Duration
}

// SandboxControl is the record of a host's sandboxes.
type SandboxControl interface {
	Notifications
	PoolControl
	ImageControl

	// Sandbox returns a row in any state, or nil if there is none or it was last assigned to another host.
	Sandbox(ctx context.Context, id string) (*model.Sandbox, error)
	// Holdings lists, as of one instant, all that the host should have.
	Holdings(ctx context.Context) ([]model.Holding, error)
	// StartedSandboxes lists those that are running or paused.
	StartedSandboxes(ctx context.Context) ([]model.Sandbox, error)
	// Unrecorded returns those of the sandboxes that the database has never seen reach their generation.
	Unrecorded(ctx context.Context, sandboxes []model.Holding) ([]model.Holding, error)

	// Acknowledge marks assignments as running and wakes those who wait for them.
	// It returns the rows that were still the host's to take.
	Acknowledge(ctx context.Context, ack Acknowledgement) ([]model.Sandbox, error)
	// Apply reports false if the sandbox is in another state or a guard does not hold.
	Apply(ctx context.Context, who model.Actor, change lifecycle.Change) (bool, error)
	// ApplySuspend is Apply for a lifecycle.Suspend, which also records the snapshot. It is safe to repeat.
	ApplySuspend(ctx context.Context, who model.Actor, change lifecycle.Change, saved model.StartPoint) (bool, error)
	// ApplyRollback is Apply for a lifecycle.Rollback. It is safe to repeat.
	ApplyRollback(ctx context.Context, who model.Actor, change lifecycle.Change) (bool, error)
	// PostponeTimeout has a soft timeout count from that use, and reports whether the sandbox then has time left.
	PostponeTimeout(ctx context.Context, use model.LastUse) (bool, error)
	// AddCapture records a snapshot or a fork of a sandbox that goes on running.
	AddCapture(ctx context.Context, who model.Actor, saved model.StartPoint) error
}

// Acknowledgement answers a batch of assignments.
type Acknowledgement struct {
	IDs []string
	// Generations has one entry for each of IDs.
	Generations []int
	// Source, if set, corrects how the rows say that their machines were started.
	Source string
}

// PoolControl is the record of a host's warm sandboxes.
type PoolControl interface {
	// Pools lists the pools that the host should fill: those that it can start, and none while it drains.
	Pools(ctx context.Context) ([]model.Pool, error)
	// OfferWarm lets placement claim a sandbox.
	OfferWarm(ctx context.Context, offer WarmOffer) error
	// WithdrawWarm takes an offer back. It reports false if a claim came first.
	WithdrawWarm(ctx context.Context, id string) (bool, error)
	WithdrawAllWarm(ctx context.Context) error
}

// WarmOffer describes a sandbox that is ready for an owner.
type WarmOffer struct {
	ID      string
	Runtime string
	Spec    model.Spec
}

// ImageControl says what sandboxes start from.
type ImageControl interface {
	// StartPoint returns a row in any status, or nil.
	StartPoint(ctx context.Context, id string) (*model.StartPoint, error)
	// IsKitRetired reports whether the operator has forbidden restores under a kit.
	IsKitRetired(ctx context.Context, kit string) (bool, error)
}

// BuildControl is the record of the templates that a host is building.
type BuildControl interface {
	LayerIndex
	// Login returns the credentials that a tenant's pulls from a repository, which is HOST/PATH, use, or nil.
	Login(ctx context.Context, tenant, repository string) (*Login, error)
	// TenantCreatedAt tells the tenant that has a path now from earlier ones. It fails if there is none.
	TenantCreatedAt(ctx context.Context, tenant string) (time.Time, error)
	// BeginBuild reports false unless the build was waiting.
	BeginBuild(ctx context.Context, id string) (bool, error)
	// CreateBuilder places the sandbox that a build's steps run in, and returns once it is running.
	CreateBuilder(ctx context.Context, claim model.Claim) (*model.Sandbox, error)
	// DeleteBuilder ends that sandbox, whatever has become of it.
	DeleteBuilder(ctx context.Context, builder *model.Sandbox) error
	// StageBuild records what a build has made, after which hosts can warm it.
	StageBuild(ctx context.Context, b *model.StartPoint) error
	// TagBuild points a staged build's names at it, once their pools have warm sandboxes of it.
	TagBuild(ctx context.Context, who model.Actor, b *model.StartPoint) error
	FailBuild(ctx context.Context, id, why string) error
	// FailAllBuilds fails those that the host has begun and not finished.
	FailAllBuilds(ctx context.Context, why string) error
}

// Login is a registry's credentials.
type Login struct {
	Username string `json:"username"`
	Password string `json:"password"`
}

// LayerIndex remembers what registries' blobs were converted to, for all hosts.
// What a joined host has added counts only for the tenant that it pulled for, and for that host.
type LayerIndex interface {
	// LayerOf returns a layer's name, or nothing. The layer may have been collected since.
	LayerOf(ctx context.Context, blob Blob) (string, error)
	AddLayer(ctx context.Context, blob Blob, layer string) error
}

// Blob names one in a registry.
type Blob struct {
	Registry, Digest string
	// Tenant is the one that it is being pulled for.
	Tenant string
}

// NetworkControl is what a host's gateway enforces.
type NetworkControl interface {
	Notifications
	// Ceilings lists the tenants that have a policy, from the root down.
	Ceilings(ctx context.Context) ([]model.Ceiling, error)
	// Secret returns nil if there is none.
	Secret(ctx context.Context, ref model.SecretRef) (*Secret, error)
	// Token mints one that a sandbox's policy names. An error with the code forbidden is fit for its guest.
	Token(ctx context.Context, req TokenRequest) (model.Token, error)
	// PackageCaches lists the tenants that have one.
	PackageCaches(ctx context.Context) ([]model.PackageCache, error)
}

// TokenRequest is for an OAuth 2 access token if it has that rule, and else for the sandbox's identity.
type TokenRequest struct {
	Sandbox  string
	Audience string
	OAuth2   *apitype.OAuth2Credential
	// Host is where the token will be sent, with its port.
	Host string
	// Rejected is the last token, if that host has answered it with a 401.
	Rejected string
}

// Secret is a value, and the hosts that it is bound to if there are any.
type Secret struct {
	Value string
	Hosts []string
}

// RecordControl takes a host's logs.
type RecordControl interface {
	AddAuditEntries(ctx context.Context, batch []model.Entry) error
	AddDecisions(ctx context.Context, batch []model.SandboxDecision) error
	AddCommands(ctx context.Context, batch []model.CommandRecord) error
	// AddTraffic and AddBuildLog are safe to repeat.
	AddTraffic(ctx context.Context, batch []model.Traffic) error
	AddBuildLog(ctx context.Context, batch []model.LogLine) error
}

// VolumeControl says where volumes' files are, and which are to be removed.
type VolumeControl interface {
	ChoreControl
	// LocateVolumes records that volumes have files in the host's folder, and returns those that are in another.
	LocateVolumes(ctx context.Context, folders, ids []string) ([]string, error)
	// DeletedVolumes lists the ids of some deleted volumes that may have files in the host's folder.
	DeletedVolumes(ctx context.Context) ([]string, error)
	// ForgetVolume records that the files of a deleted volume are gone.
	ForgetVolume(ctx context.Context, id string) error
	// VolumeHeldSince returns a time before which no sandbox or snapshot that still exists opened the volume's files.
	VolumeHeldSince(ctx context.Context, id string) (time.Time, error)
}

// ArtifactControl is what the database knows of artifacts. Package store documents each method.
type ArtifactControl interface {
	Unneeded(ctx context.Context, artifacts []string) ([]string, error)
	Recorded(ctx context.Context, artifacts []string) ([]string, error)
	Disposable(ctx context.Context, artifacts []string, setAsideFor time.Duration) ([]string, error)
	BeginPush(ctx context.Context, artifacts []string) (bool, error)
	BeginRemoval(ctx context.Context, artifacts []string, pushedBefore time.Time) ([]string, error)
	EndRemoval(ctx context.Context, artifacts []string) error
}

// CollectorControl says which artifacts are to be removed.
type CollectorControl interface {
	ChoreControl
	Notifications
	ArtifactControl
	// Refetchable returns those that the host can lose, and get again from the object store or a registry.
	Refetchable(ctx context.Context, artifacts []string) ([]string, error)
	// ForgetImages gives up the idle pulled images that have one of the artifacts, if no other host can get them.
	ForgetImages(ctx context.Context, artifacts []string) error
}
