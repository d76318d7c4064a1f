package apitype

import "time"

// Limits cap a tenant together with all below it. One that is absent is no limit.
type Limits struct {
	Sandboxes        *int64   `json:"sandboxes,omitempty" doc:"Running or paused at once."`
	VCPUs            *int64   `json:"vcpus,omitempty"`
	MemoryMiB        *int64   `json:"memory_mib,omitempty"`
	StorageMiB       *int64   `json:"storage_mib,omitempty"`
	CreatesPerSecond *float64 `json:"creates_per_second,omitempty"`

	LifetimeSeconds *int64 `json:"lifetime_seconds,omitempty" doc:"From a create or a resume to a sandbox's timeout."`
}

// Use is what a tenant and all below it hold now.
type Use struct {
	Sandboxes  int64 `json:"sandboxes"`
	VCPUs      int64 `json:"vcpus"`
	MemoryMiB  int64 `json:"memory_mib"`
	StorageMiB int64 `json:"storage_mib"`
}

// TenantRequest replaces a tenant's limits and its policy.
type TenantRequest struct {
	Limits  Limits   `json:"limits"`
	Network *Network `json:"network,omitempty" doc:"A ceiling for every sandbox at or below it."`

	HideCommands *bool `json:"hide_commands,omitempty" doc:"Keep command lines out of history. Default: unchanged."`
	PackageCache *bool `json:"package_cache,omitempty" doc:"Keep its own packages on each host. Default: unchanged."`

	IfVersion *int `json:"if_version,omitempty" doc:"Refuse the write unless this is its version. 0 is a new tenant's."`
}

// Retention is how long a tenant, and all below it, keep what they store from now on.
// In a request an absent field stays as it is, and 0 is for ever.
type Retention struct {
	SnapshotSeconds  *int `json:"snapshot_seconds,omitempty"`
	SuspendedSeconds *int `json:"suspended_seconds,omitempty"`
}

// Tenant is a node of the tree.
type Tenant struct {
	Path string `json:"path"`
	TenantRequest
	Use       Use       `json:"use"`
	CreatedAt time.Time `json:"created_at"`
	Retention Retention `json:"retention,omitzero"`
	Version   int       `json:"version,omitempty" doc:"Counts the writes of its limits and its policy."`
}

// TenantList is one page of tenants, in order of path.
type TenantList struct {
	Tenants []Tenant `json:"tenants"`
	Next    string   `json:"next,omitempty"`
}

// KeyRequest makes an API key for a tenant and all below it.
type KeyRequest struct {
	Tenant    *string    `json:"tenant,omitempty" doc:"Default: the caller's."`
	Role      string     `json:"role" doc:"admin, user, member or viewer."`
	Name      string     `json:"name,omitempty"`
	ExpiresAt *time.Time `json:"expires_at,omitempty"`
	Owner     string     `json:"owner,omitempty" doc:"Who owns what it makes. Default: the key alone."`

	IdempotencyKey string `json:"-"`
}

// Key describes an API key.
type Key struct {
	ID        string     `json:"id"`
	Key       string     `json:"key,omitempty" doc:"Shown only when it is made."`
	Tenant    string     `json:"tenant"`
	Role      string     `json:"role"`
	Name      string     `json:"name"`
	CreatedAt time.Time  `json:"created_at"`
	ExpiresAt *time.Time `json:"expires_at,omitempty"`
	Owner     string     `json:"owner,omitempty"`
	Session   bool       `json:"session,omitempty" doc:"A person got it by signing in."`
}

// KeyList is the keys in the caller's subtree.
type KeyList struct {
	Keys []Key `json:"keys"`
}

// Identity describes the key that a request was made with.
type Identity struct {
	ID        string     `json:"id"`
	Name      string     `json:"name"`
	Tenant    string     `json:"tenant" doc:"The one that it acts as."`
	Role      string     `json:"role" doc:"admin, user, member or viewer."`
	Operator  bool       `json:"operator" doc:"It is an admin's key of the root tenant."`
	ExpiresAt *time.Time `json:"expires_at,omitempty"`
	Owner     string     `json:"owner,omitempty"`
	Session   bool       `json:"session,omitempty" doc:"A person got it by signing in."`
}
