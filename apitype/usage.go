package apitype

import "time"

// Usage is what one tenant itself, or one group in a subtree, has used.
type Usage struct {
	Tenant         string  `json:"tenant"`
	SandboxSeconds float64 `json:"sandbox_seconds"`
	VCPUSeconds    float64 `json:"vcpu_seconds"`
	GiBSeconds     float64 `json:"gib_seconds"`

	StorageGiBSeconds float64 `json:"storage_gib_seconds"`
	SentBytes         int64   `json:"sent_bytes" doc:"From the gateway to origins."`
	ReceivedBytes     int64   `json:"received_bytes"`

	Group string `json:"group,omitempty" doc:"An owner or a value of metadata. Empty for what has none."`
}

// UsageReport covers a subtree over a period.
type UsageReport struct {
	Tenants []Usage `json:"tenants"`
	Groups  []Usage `json:"groups,omitempty" doc:"Only with group_by."`
	Total   Usage   `json:"total"`
}

// UsageOptions selects a report. Zero fields mean the caller's subtree, from its beginning until now.
type UsageOptions struct {
	Tenant       string
	Since, Until time.Time
	// GroupBy is owner or metadata.KEY.
	GroupBy string
}
