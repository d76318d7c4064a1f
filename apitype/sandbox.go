package apitype

import "time"

// CreateRequest asks for a sandbox. Every field is optional.
type CreateRequest struct {
	Template       string `json:"template,omitempty" doc:"Default: base."`
	Image          string `json:"image,omitempty" doc:"An image in a registry, in place of a template."`
	TimeoutSeconds *int   `json:"timeout_seconds,omitempty" doc:"A hard lifetime. Default: 300 from its last use."`
	OnTimeout      string `json:"on_timeout,omitempty" doc:"delete, the default, or suspend."`

	AutoResume  bool `json:"auto_resume,omitempty" doc:"Let a command, a file call or a request to a port wake it."`
	IdleSeconds int  `json:"idle_seconds,omitempty" doc:"Suspend it after this long unused."`

	KeepSuspendedSeconds int `json:"keep_suspended_seconds,omitempty" doc:"Delete it once suspended for this long."`

	Memory        *bool `json:"memory,omitempty" doc:"False boots a snapshot from its disk alone."`
	SuspendMemory *bool `json:"suspend_memory,omitempty" doc:"False has a timeout or idleness keep only the disk."`

	Env      map[string]string `json:"env,omitempty" doc:"Given to every command, and never returned."`
	Metadata map[string]string `json:"metadata,omitempty"`
	Size
	Runtime string          `json:"runtime,omitempty" doc:"firecracker or gvisor. Default: any."`
	Ports   Ports           `json:"ports,omitzero"`
	Rates   Rates           `json:"rates,omitzero"`
	Network *Network        `json:"network,omitempty" doc:"Default: the public internet."`
	Volumes []Mount         `json:"volumes,omitempty"`
	Command *CommandRequest `json:"command,omitempty" doc:"Run at once, saving a round trip."`

	Entrypoint bool `json:"entrypoint,omitempty" doc:"Start the image's ENTRYPOINT and CMD as a background command."`

	// PullWaitSeconds is how long to wait for the image's first pull, which goes on in any case.
	PullWaitSeconds *int `json:"pull_wait_seconds,omitempty" doc:"The longest wait for a pull. Default: 55."`

	// IdempotencyKey makes a retry return the same sandbox. It travels as a header.
	IdempotencyKey string `json:"-"`
}

// Ports says how HTTP requests reach servers in a sandbox.
type Ports struct {
	Public bool   `json:"public,omitempty" doc:"Serve requests that carry no traffic token."`
	Host   string `json:"host,omitempty" doc:"The Host header that the guest sees; ${PORT} is replaced."`
}

// Size is a sandbox's share of its host. In a request, zero means the template's default.
type Size struct {
	VCPUs     int `json:"vcpus,omitempty"`
	MemoryMiB int `json:"memory_mib,omitempty"`
	DiskMiB   int `json:"disk_mib,omitempty"`
}

// Sandbox describes a sandbox.
type Sandbox struct {
	ID       string `json:"id"`
	State    string `json:"state" doc:"running, paused, suspended or lost; in a listing of ended ones, also deleted."`
	Reason   string `json:"reason,omitempty" doc:"Why it ended, as oom, or was suspended, as memory_pressure."`
	Source   string `json:"source" doc:"warm, restore or boot."`
	PoolMiss string `json:"pool_miss,omitempty" doc:"In the reply to a create, why it was not a warm one."`
	Runtime  string `json:"runtime"`
	Host     string `json:"host"`
	Tenant   string `json:"tenant" doc:"Empty for the root tenant."`
	Owner    string `json:"owner,omitempty" doc:"The owner of the key that made it."`
	Template string `json:"template"`
	Image    string `json:"image,omitempty" doc:"The image that it, or the sandbox that it is a copy of, came from."`
	Digest   string `json:"image_digest,omitempty" doc:"What that image's tag stood for then."`
	Size
	Metadata    map[string]string `json:"metadata"`
	OnTimeout   string            `json:"on_timeout"`
	Ports       Ports             `json:"ports"`
	Network     *Network          `json:"network,omitempty"`
	AutoResume  bool              `json:"auto_resume"`
	IdleSeconds int               `json:"idle_seconds,omitempty"`
	Volumes     []Mount           `json:"volumes,omitempty"`
	Rates       Rates             `json:"rates,omitzero" doc:"Those that it asked for. Its host may have lower ones."`

	Project string `json:"project,omitempty" doc:"The Compose project that it ends with."`
	Service string `json:"service,omitempty" doc:"Its name in that project."`
	Default bool   `json:"default_service,omitempty" doc:"Its Compose file marks it with x-default."`
	Offline bool   `json:"offline,omitempty" doc:"Its Compose file gives it no way out, whatever network says."`

	SoftTimeout bool `json:"soft_timeout,omitempty" doc:"Nobody chose its timeout, so use postpones expires_at."`

	KeepSuspendedSeconds int `json:"keep_suspended_seconds,omitempty"`

	KeptUntil *time.Time `json:"kept_until,omitempty" doc:"When it is deleted, if it stays suspended."`
	EndedAt   *time.Time `json:"ended_at,omitempty" doc:"Only in a listing of ended ones."`
	EndedBy   string     `json:"ended_by,omitempty" doc:"Likewise: a person, a key's owner, or system."`
	Revision  int        `json:"revision,omitempty" doc:"Rises when its policy changes."`

	TrafficToken string `json:"traffic_token,omitempty" doc:"Opens its ports. Not in listings, and not for viewers."`

	CreatedAt time.Time      `json:"created_at"`
	ExpiresAt time.Time      `json:"expires_at" doc:"It does not apply while the sandbox is suspended."`
	Result    *CommandResult `json:"result,omitempty" doc:"Of the command that the create carried."`

	ImageLookupFailure *LookupFailure `json:"image_lookup_failure,omitempty" doc:"Only in the reply to a create."`
}

// The values of Sandbox.PoolMiss.
const (
	// MissPoolEmpty means that creates have come faster than the pool is refilled.
	MissPoolEmpty = "pool_empty"
	// MissOtherSize means that the template has a pool only at other sizes.
	MissOtherSize = "other_size"
	// MissNoPool means that none has been set. An automatic one may have been empty.
	MissNoPool = "no_pool"
	// MissDiskOnly means that a snapshot was booted from its disk, which is never done ahead.
	MissDiskOnly = "disk_only"
)

// BatchRequest asks for sandboxes that are alike. If one cannot be started, none is left.
type BatchRequest struct {
	Count   int           `json:"count" doc:"1 to 1,000."`
	Sandbox CreateRequest `json:"sandbox,omitzero" doc:"It takes no command."`

	// IdempotencyKey makes a retry return the same sandboxes. It travels as a header.
	IdempotencyKey string `json:"-"`
}

// Deleted counts the sandboxes that a filter has matched.
type Deleted struct {
	Deleted int `json:"deleted"`
}

// UpdateRequest changes the fields that are set.
type UpdateRequest struct {
	TimeoutSeconds *int              `json:"timeout_seconds,omitempty" doc:"Counted from now, and hard."`
	OnTimeout      *string           `json:"on_timeout,omitempty"`
	IdleSeconds    *int              `json:"idle_seconds,omitempty" doc:"0 turns it off."`
	Metadata       map[string]string `json:"metadata,omitzero" doc:"Replaces all metadata."`
	Ports          *Ports            `json:"ports,omitempty" doc:"Replaces both settings."`
}

// SandboxList is one page of sandboxes, newest first.
type SandboxList struct {
	Sandboxes []Sandbox `json:"sandboxes"`
	Next      string    `json:"next,omitempty" doc:"The cursor of the next page, if there is one."`
	Total     *int      `json:"total,omitempty" doc:"How many match on all pages, up to 100,000. Only with total=true."`
}

// Shape is a Size in which every field is set. A snapshot restores only at the shape that it was taken at.
type Shape struct {
	VCPUs     int `json:"vcpus"`
	MemoryMiB int `json:"memory_mib"`
	DiskMiB   int `json:"disk_mib"`
}

// GuestPIDs is how many processes and threads one command may have. It follows
// memory so that a fork bomb meets this limit before the memory limit.
func (s Shape) GuestPIDs() int { return min(s.MemoryMiB/2, 8192) }
