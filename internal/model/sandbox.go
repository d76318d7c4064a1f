package model

import (
	"encoding/json"
	"time"

	"github.com/hearth-sandbox/hearth/apitype"
	"github.com/hearth-sandbox/hearth/internal/lifecycle"
)

// Spec is what makes warm sandboxes interchangeable.
type Spec struct {
	StartPoint string `json:"build" db:"build"`
	apitype.Shape
}

// Options are a sandbox's settings that have no column.
type Options struct {
	// Owner never changes. A builder has none, nor has a sandbox that an earlier release made.
	Owner       string        `json:"owner,omitempty"`
	AutoResume  bool          `json:"auto_resume,omitempty"`
	IdleSeconds int           `json:"idle_seconds,omitempty"`
	PublicPorts bool          `json:"public_ports,omitempty"`
	PortHost    string        `json:"port_host,omitempty"`
	Volumes     []Mount       `json:"volumes,omitempty"`
	Rates       apitype.Rates `json:"rates,omitzero"`
	// SoftTimeout marks a timeout that nobody chose, which counts from the sandbox's last use.
	SoftTimeout bool `json:"soft_timeout,omitempty"`
	// KeepSuspendedSeconds, if set, is how long after a suspend the sandbox is deleted.
	KeepSuspendedSeconds int `json:"keep_suspended_seconds,omitempty"`
	// KeptUntil is when that, or its tenant's retention, runs out. Each suspend sets it.
	KeptUntil time.Time `json:"kept_until,omitzero"`
	// Displaced is the state that its last suspend found it in, if that was for lifecycle.MemoryPressure.
	Displaced lifecycle.State `json:"displaced,omitempty"`
	// SuspendsDiskOnly is for a suspend on timeout or when idle.
	SuspendsDiskOnly bool `json:"suspends_disk_only,omitempty"`
	// BootGeneration is the last generation that was asked to start from a snapshot's disk alone.
	BootGeneration int `json:"boot_generation,omitempty"`
	// Numbering is for Sandbox.Epoch.
	Numbering Numbering `json:"numbering,omitzero"`
	// Image and ImageDigest are set if it descends from a create that named an image.
	Image       string `json:"image,omitempty"`
	ImageDigest string `json:"image_digest,omitempty"`
	// Member is set for a service of a Compose project. A fork's copy is none, and keeps the three fields below.
	Member *Member `json:"member,omitempty"`
	// Offline refuses every connection through the gateway, whatever the policy.
	Offline bool `json:"offline,omitempty"`
	// User and Workdir win over those of the start point.
	User    string `json:"user,omitempty"`
	Workdir string `json:"workdir,omitempty"`
	// Builder marks the sandbox in which a template's steps run.
	Builder bool `json:"builder,omitempty"`
	// TraceParent is set if the create was traced, so that the host can add its span.
	TraceParent string `json:"traceparent,omitempty"`
	// Dialect is what an API dialect keeps so that it can describe the sandbox in its own terms.
	Dialect json.RawMessage `json:"dialect,omitempty"`
}

// Mount is a volume in a sandbox.
type Mount struct {
	ID    string `json:"id"`
	Name  string `json:"name"`
	Path  string `json:"path"`
	Limit int64  `json:"limit"`
}

// Sandbox is a row of sandboxes. The JSON form is what a claim sends.
type Sandbox struct {
	ID         string          `json:"-"`
	Seq        int64           `json:"-"`
	Tenant     string          `json:"tenant"`
	State      lifecycle.State `json:"-"`
	Reason     string          `json:"-"`
	Detail     string          `json:"-"`
	Host       string          `json:"-"`
	Generation int             `json:"-"`
	Ticket     string          `json:"ticket"`
	Runtime    string          `json:"runtime"`
	Source     string          `json:"-"`
	Template   string          `json:"template"`
	Spec
	Snapshot  string            `json:"-"`
	Env       map[string]string `json:"env,omitempty"`
	Metadata  map[string]string `json:"metadata,omitempty"`
	OnTimeout string            `json:"on_timeout"`
	Options   Options           `json:"options"`
	// Network is the egress policy as its owner wrote it, or nil.
	Network        json.RawMessage `json:"network,omitempty"`
	Revision       int             `json:"-"`
	IdempotencyKey string          `json:"idempotency_key,omitempty"`
	RequestHash    string          `json:"request_hash"`
	CreatedAt      time.Time       `json:"-"`
	AssignedAt     time.Time       `json:"-"`
	ExpiresAt      time.Time       `json:"-"`
}

// IsDisplaced reports whether the sandbox is suspended only because its host needed the memory. Its timeout still runs.
func (s *Sandbox) IsDisplaced() bool {
	return s.Options.Displaced != "" && (s.State == lifecycle.Suspended || s.State == lifecycle.Resuming)
}

// WakesOnUse reports whether the sandbox would be running if it had not been displaced.
func (s *Sandbox) WakesOnUse() bool {
	return s.IsDisplaced() && s.Options.Displaced == lifecycle.Running && time.Now().Before(s.ExpiresAt)
}

// DescribeTimeout names a timeout that has passed, for an error.
func (s *Sandbox) DescribeTimeout() string {
	at := s.ExpiresAt.UTC().Format(time.RFC3339)
	if s.Options.SoftTimeout {
		return "its default timeout (" + at + "), which waits for work only within the tenant's lifetime_seconds"
	}
	return "its timeout (" + at + ")"
}

// Numbering is what a host needs in order to give out ids and event numbers that a sandbox has never used.
type Numbering struct {
	// Epoch is that of every generation up to Through that restores the memory of the last suspend.
	Epoch   int `json:"epoch,omitempty"`
	Through int `json:"through,omitempty"`
	// PlainBefore is set if older commands were given their agent's own ids, which they keep.
	PlainBefore time.Time `json:"plain_before,omitzero"`
}

// Epoch rises whenever a sandbox may have gone back on what it has told a client: at a rollback, a boot from its disk,
// and a resume that follows one which was given up. It does not change within a generation that is running.
func (s *Sandbox) Epoch() int {
	booted := s.Source == "boot" || s.Options.BootGeneration == s.Generation
	if s.Generation <= s.Options.Numbering.Through && !booted {
		return s.Options.Numbering.Epoch
	}
	return s.Generation - 1
}

// LastUse is a host's report that one of its sandboxes was last in use IdleFor ago.
type LastUse struct {
	Sandbox    string
	Generation int
	IdleFor    time.Duration
}
