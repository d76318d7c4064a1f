package apitype

import "time"

// SuspendRequest stores a sandbox.
type SuspendRequest struct {
	Memory *bool `json:"memory,omitempty" doc:"False keeps only the disk, from which a resume boots."`
}

// ResumeRequest wakes a paused or suspended sandbox.
type ResumeRequest struct {
	TimeoutSeconds *int  `json:"timeout_seconds,omitempty" doc:"Lifetime from now. Default if suspended: its last one."`
	Memory         *bool `json:"memory,omitempty" doc:"False boots a suspended sandbox from its disk alone."`
	// Size is for a sandbox that was suspended without memory. Zero fields stay as they are.
	Size
}

// ForkRequest copies a sandbox, memory and all.
type ForkRequest struct {
	Count          *int `json:"count,omitempty" doc:"From 1, the default, to 100."`
	TimeoutSeconds *int `json:"timeout_seconds,omitempty" doc:"Default: the parent's, counted from now."`

	IdempotencyKey string `json:"-"`
}

// SnapshotRequest saves a sandbox and lets it go on.
type SnapshotRequest struct {
	Name   string `json:"name,omitempty" doc:"A name or name:tag to use as a template, beside the snapshot's id."`
	Memory *bool  `json:"memory,omitempty" doc:"False keeps only the disk, which boots at any size."`

	// Metadata is a pointer so that requests can be compared with ==.
	Metadata *map[string]string `json:"metadata,omitempty"`

	ExpiresSeconds int `json:"expires_seconds,omitempty" doc:"Default: its tenant's retention, or never."`

	IdempotencyKey string `json:"-"`
}

// SnapshotUpdate changes the fields that are present.
type SnapshotUpdate struct {
	Metadata       map[string]string `json:"metadata,omitzero" doc:"Replaces all of it."`
	ExpiresSeconds *int              `json:"expires_seconds,omitempty" doc:"From now. 0 is the retention, or never."`
}

// SnapshotFilter selects snapshots. Zero fields select everything.
type SnapshotFilter struct {
	Sandbox, Name, Owner string
	Metadata             map[string]string
}

// RollbackRequest puts a sandbox back to how it was. Its volumes stay as they are.
type RollbackRequest struct {
	Snapshot string `json:"snapshot" doc:"The id or the name of one of its own snapshots."`
}

// Snapshot is a saved sandbox. Its id works as a template.
type Snapshot struct {
	ID      string   `json:"id"`
	Names   []string `json:"names"`
	Tenant  string   `json:"tenant"`
	Sandbox string   `json:"sandbox"`
	Runtime string   `json:"runtime"`
	Memory  bool     `json:"memory" doc:"False if it has only the disk."`
	Size
	StoredBytes int64     `json:"stored_bytes" doc:"Without the pages that are charged to another snapshot."`
	CreatedAt   time.Time `json:"created_at"`

	Owner     string            `json:"owner,omitempty" doc:"The owner of the key that took it."`
	Metadata  map[string]string `json:"metadata,omitempty"`
	ExpiresAt *time.Time        `json:"expires_at,omitempty"`
}

// SnapshotList is one page of snapshots, newest first.
type SnapshotList struct {
	Snapshots []Snapshot `json:"snapshots"`
	Next      string     `json:"next,omitempty"`
}
