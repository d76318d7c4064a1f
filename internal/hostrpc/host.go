// Package hostrpc is what a host and the control plane ask of each other, as plain interfaces.
// In one process they are called directly. Between processes they are the schema of package rpc,
// whose connections come from package peer for a Host, and from package uplink for a Relay.
package hostrpc

import (
	"context"
	"io"

	"github.com/hearth-sandbox/hearth/apitype"
	"github.com/hearth-sandbox/hearth/internal/guest/wire"
	"github.com/hearth-sandbox/hearth/internal/lifecycle"
	"github.com/hearth-sandbox/hearth/internal/model"
	"github.com/hearth-sandbox/hearth/internal/recipe"
	"github.com/hearth-sandbox/hearth/internal/volume"
)

// CodeNotHere is the error code for a sandbox that a host does not run, or not for that caller.
// The call has done nothing, and the database knows more.
const CodeNotHere = "not_here"

// Host is what the control plane asks of a host.
type Host interface {
	Sandboxes
	Builds
	Volumes
	// FlushLogs writes the audit entries, commands and egress decisions that are waiting.
	FlushLogs(ctx context.Context) error
	// Reload returns once the host has taken up changed secrets, ceilings and pools.
	Reload(ctx context.Context) error
	// SharesSnapshots reports whether other hosts can restore what this one saves.
	SharesSnapshots(ctx context.Context) (bool, error)
}

// Ref names a sandbox on behalf of a caller who may see the tenant Scope and those below it.
type Ref struct {
	ID    string      `json:"id"`
	Scope model.Scope `json:"scope"`
	Who   model.Actor `json:"who"`
}

// Sandboxes acts on the sandboxes of one host, which checks the caller's scope itself.
// A change of state runs to its end even if its caller leaves.
type Sandboxes interface {
	// Open starts a call to a sandbox's agent.
	Open(ctx context.Context, ref Ref, req *wire.Request) (*wire.Call, error)
	// AwaitMounts returns once a new sandbox has its volumes. If a mount fails, the sandbox's row says why.
	AwaitMounts(ctx context.Context, ref Ref) error
	Pause(ctx context.Context, ref Ref) error
	Unpause(ctx context.Context, ref Ref) error
	Suspend(ctx context.Context, ref Ref, how Suspension) error
	// Needs says what another host must have to resume a sandbox, were it suspended now.
	Needs(ctx context.Context, ref Ref) (model.Needs, error)
	// Capture saves a sandbox as a start point, and lets it go on.
	Capture(ctx context.Context, ref Ref, build Capture) error
	// Rollback replaces a sandbox's machine with one that is restored from a snapshot of it.
	Rollback(ctx context.Context, ref Ref, snapshot string) error
	// EnforcePolicy returns once the policy and the idle time in the sandbox's row hold.
	EnforcePolicy(ctx context.Context, ref Ref) error
	// Metrics returns the samples that the host has of a sandbox, oldest first, and one of now if it is running.
	Metrics(ctx context.Context, ref Ref) ([]apitype.Sample, error)
	// FlushHistory returns once the commands that have ended in a sandbox are in its history.
	FlushHistory(ctx context.Context, ref Ref) error
	// Disown tells a host what it no longer owns, sooner than the database does or when it cannot reach that.
	Disown(ctx context.Context, ended []model.Holding) error
}

// Suspension describes a suspend.
type Suspension struct {
	// Reason is set when Hearth suspends a sandbox on its own.
	Reason   lifecycle.Reason
	DiskOnly bool
}

// Capture describes the start point that a snapshot or a fork makes.
type Capture struct {
	ID       string
	Kind     string
	Names    []string
	DiskOnly bool
	Labels   model.Labels
}

// Builds makes templates on one host, from archives that were uploaded to it.
type Builds interface {
	PutUpload(ctx context.Context, tenant, name string, body io.Reader) error
	HasUpload(ctx context.Context, tenant, name string) (bool, error)
	// StartBuild begins a build whose row is waiting.
	StartBuild(ctx context.Context, who model.Actor, id string, order BuildOrder) error
	// CancelBuild stops the work on a build whose row has been failed.
	CancelBuild(ctx context.Context, id string) error
	// ResolveImage returns the digest that a registry gives a reference now.
	ResolveImage(ctx context.Context, lookup ImageLookup) (string, error)
}

// ImageLookup brings its credentials along, since a host may ask for a tenant's only while it builds for that tenant.
type ImageLookup struct {
	Tenant string
	Image  string
	Login  *Login
}

// BuildOrder is what a build does. Setup holds its commands and its network.
type BuildOrder struct {
	Recipe recipe.Recipe
	// Parent is its start point, if it has one.
	Parent string
	Setup  model.Setup
}

// Volumes reads and writes volumes with no sandbox.
type Volumes interface {
	CallVolume(ctx context.Context, call VolumeCall) (volume.Reply, error)
	// UploadToVolume replaces a file once all of content has arrived. If the caller goes away, nothing is left.
	UploadToVolume(ctx context.Context, upload VolumeUpload, content io.Reader) (volume.Entry, error)
}

// VolumeUpload names a file to write, in a volume that the API has found the caller may use.
type VolumeUpload struct {
	ID         string
	Limit      int64
	Path       string
	Attributes volume.Attributes
}

// VolumeCall is one request to a volume that the API has found the caller may use.
type VolumeCall struct {
	ID      string
	Limit   int64
	Request volume.Request
}
