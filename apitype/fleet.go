package apitype

import "time"

// Drained says what became of a host's sandboxes.
type Drained struct {
	Moved int `json:"moved"`
	// Failed maps each sandbox that is not running elsewhere to why. It is still on the host, or suspended.
	// One that waits for room is moved, or resumed, as soon as there is some.
	Failed map[string]string `json:"failed"`
}

// PoolRequest sets how many sandboxes each host keeps warm.
type PoolRequest struct {
	Min int  `json:"min"`
	Max *int `json:"max,omitempty" doc:"Default: min."`
	Size
}

// Pool describes the warm sandboxes of one template at one size.
type Pool struct {
	Template string `json:"template" doc:"For an image's pool, the image."`
	Image    string `json:"image,omitempty"`
	Tenant   string `json:"tenant,omitempty" doc:"Whose template or image it is. Absent for the root."`
	Size
	Min   int `json:"min"`
	Max   int `json:"max"`
	Ready int `json:"ready" doc:"Across all hosts."`
}

// PoolList is every pool that the caller may see.
type PoolList struct {
	Pools []Pool `json:"pools"`
}

// Host describes a machine that runs sandboxes.
type Host struct {
	ID        string `json:"id"`
	Runtime   string `json:"runtime"`
	Address   string `json:"address"`
	Alive     bool   `json:"alive"`
	Draining  bool   `json:"draining"`
	MemoryMiB int    `json:"memory_mib"`
	FreeMiB   int    `json:"free_mib" doc:"What creates could still be given, overcommit included."`
	Sandboxes int    `json:"sandboxes"`
	Warm      int    `json:"warm"`

	ClosedReason string `json:"closed_reason,omitempty" doc:"Why it takes no new sandboxes, such as a full disk."`
	Joined       bool   `json:"joined,omitempty" doc:"It came with a join token, and has no access to the database."`
	Revoked      bool   `json:"revoked,omitempty"`
	NoDrain      bool   `json:"no_drain,omitempty" doc:"It is the API node's own, and has no object store."`
}

// JoinTokenRequest asks for a JoinToken.
type JoinTokenRequest struct {
	ExpiresSeconds *int `json:"expires_seconds,omitempty" doc:"Default: 3600."`
}

// JoinToken lets any number of hosts join until it expires. A host that has joined no longer needs it.
type JoinToken struct {
	ID        string    `json:"id" doc:"The audit log names it by this."`
	Token     string    `json:"token" doc:"Shown only now."`
	ExpiresAt time.Time `json:"expires_at"`
}

// SameToken lists the other hosts that joined with one host's token, and have not been revoked.
type SameToken struct {
	Hosts []string `json:"hosts"`
}

// HostList is every host.
type HostList struct {
	Hosts []Host `json:"hosts"`
}

// Floor is one timing of a durable commit with a NOTIFY there and back.
type Floor struct {
	Nanoseconds int64 `json:"nanoseconds"`
}
