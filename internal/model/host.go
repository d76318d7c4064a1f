package model

import (
	"strconv"
	"time"

	"github.com/hearth-sandbox/hearth/internal/lib/ident"
	"github.com/hearth-sandbox/hearth/internal/lifecycle"
	"github.com/hearth-sandbox/hearth/internal/platform"
)

// Host is a row of hosts.
type Host struct {
	ID, Runtime, Address string
	MemoryMiB, FreeMiB   int
	platform.Platform
	// The rest is only read.
	Alive, Draining bool
	Sandboxes, Warm int

	// ClosedReason is written too. It says why the host takes no new sandboxes, if it has closed itself.
	ClosedReason string
	// Cores is only written.
	Cores int `db:"-"`
	// PublicKey is set for a host that has joined with a token. It is only read, as Revoked is.
	PublicKey []byte
	Revoked   bool
	// VolumeFolders has the ids in the label of its volume folder.
	VolumeFolders []string
}

// Holding is the database's view of one thing on a host. State is empty for a warm sandbox.
type Holding struct {
	ID                   string
	Generation, Revision int
	State                lifecycle.State
	ExpiresAt            time.Time `json:"-"`
}

// Needs is what a host must have to restore a sandbox's memory.
type Needs struct {
	// Kit is empty for a sandbox that will be booted from its disk.
	Kit      string
	Platform platform.Platform
}

// Pool is how many sandboxes each host keeps warm for a template at one size.
type Pool struct {
	Tenant, Template string
	Spec
	Min, Max int
	// The rest is only read. Ready counts all live hosts.
	Ready int
	// OnlyHost is set if one host alone has the start point.
	OnlyHost string
	// Next marks a second row, for the start point that the pool's tag is about to move to.
	Next bool
}

// Ceiling is a tenant's network policy.
type Ceiling struct{ Tenant, Network string }

// Membership says which cluster a database holds, and whether a node has been in it.
type Membership struct {
	// Founded is when the cluster's database was made. It is zero for an empty database.
	Founded time.Time
	Known   bool
}

// Cluster is the cluster's id, or empty for an empty database.
// It is derived, so that every schema has it, and a backup from before an upgrade is still the same cluster's.
func (m Membership) Cluster() string {
	if m.Founded.IsZero() {
		return ""
	}
	return ident.From("cluster", strconv.FormatInt(m.Founded.UnixMicro(), 10))
}
