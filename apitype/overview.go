package apitype

import "time"

// Overview is how the caller's sandboxes are doing. Its creates are those that one API node has served lately.
type Overview struct {
	Since     time.Time        `json:"since" doc:"Creates are counted from then: at most 15 minutes ago."`
	Creates   CreateStats      `json:"creates"`
	Intervals []CreateInterval `json:"intervals" doc:"The same creates in steps of 30 seconds, oldest first."`
	Failures  []CreateFailure  `json:"failures"`
	Pools     []PoolDemand     `json:"pools" doc:"Also what was asked for and has no pool, with a max of 0."`
	Sandboxes map[string]int   `json:"sandboxes" doc:"How many are in each state, in the whole cluster."`

	StaleImages []StaleImage `json:"stale_images,omitempty" doc:"The 20 whose lookups have failed for longest."`
}

// StaleImage is a tenant's image that may be out of date.
type StaleImage struct {
	Tenant string `json:"tenant"`
	Image  string `json:"image"`
	LookupFailure
}

// CreateStats sums up some creates.
type CreateStats struct {
	Started int     `json:"started"`
	Warm    int     `json:"warm" doc:"Those of the started that came from a pool."`
	Failed  int     `json:"failed"`
	P50MS   float64 `json:"p50_ms" doc:"Of the started, from the end of the checks to the host's answer."`
	P90MS   float64 `json:"p90_ms"`
}

// CreateInterval is the creates that ended in the 30 seconds from Time.
type CreateInterval struct {
	Time time.Time `json:"time"`
	CreateStats
}

// CreateFailure counts the creates that passed their checks and then failed with one code.
type CreateFailure struct {
	Code    string `json:"code"`
	Message string `json:"message" doc:"That of the latest."`
	Count   int    `json:"count"`
}

// PoolDemand is a pool, and the creates that have asked for its template at its size.
type PoolDemand struct {
	Pool
	Creates int `json:"creates"`
	Misses  int `json:"misses" doc:"Those of the creates that found no warm sandbox."`

	Short   bool `json:"short,omitempty" doc:"Over a tenth of the creates have missed since the pool was last set."`
	Unnamed bool `json:"unnamed,omitempty" doc:"It is a snapshot or a build, which cannot have a pool."`
}
