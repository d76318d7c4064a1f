package apitype

import "time"

// MaxVolumes is how many volumes one sandbox may mount.
const MaxVolumes = 8

// Mount puts a volume in a sandbox.
type Mount struct {
	Name string `json:"name"`
	Path string `json:"path"`
}

// VolumeRequest creates a volume.
type VolumeRequest struct {
	Name    string `json:"name"`
	SizeMiB int    `json:"size_mib,omitempty" doc:"Default: 10240."`

	IdempotencyKey string `json:"-"`
}

// Volume is a folder that outlives sandboxes.
type Volume struct {
	ID        string    `json:"id"`
	Name      string    `json:"name"`
	Tenant    string    `json:"tenant"`
	SizeMiB   int       `json:"size_mib"`
	UsedBytes *int64    `json:"used_bytes,omitempty" doc:"Not in listings."`
	CreatedAt time.Time `json:"created_at"`
	Owner     string    `json:"owner,omitempty"`
}

// VolumeList is a tenant's volumes.
type VolumeList struct {
	Volumes []Volume `json:"volumes"`
}
