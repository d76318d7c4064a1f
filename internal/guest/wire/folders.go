package wire

// The operations on whole folders. All take Path and User, and all but OpIndex take Exclude.
const (
	// OpArchive sends an event, and then a tar as data. With a Comparison, the tar has only what has changed.
	OpArchive Op = "archive"
	// OpExtract takes a tar as its body.
	OpExtract Op = "extract"
	// OpIndex sends, as data, a description of each file that only another agent reads.
	OpIndex Op = "index"
	// OpCompare takes a Comparison, Cursor and Limit → Differences.
	OpCompare Op = "compare"
)

// Comparison says that a request's body is what OpIndex has given for a snapshot.
type Comparison struct {
	// SavedAt is when the snapshot was taken, in nanoseconds since 1970, or zero if that is not known.
	SavedAt int64 `json:"saved_at,omitempty"`
}

// Difference is a file that is not as it was. Kind is one of apitype's kinds of change.
type Difference struct {
	Path string `json:"path"`
	Kind string `json:"kind"`
}

// Differences is one page of them. Next is the Cursor of the next, if there is one.
type Differences struct {
	Changes []Difference `json:"changes"`
	Next    []byte       `json:"next,omitempty"`
}
