package model

// ObjectRequest is a request to the object store that a host without credentials wants to make.
type ObjectRequest struct {
	Method string
	// Kind, Artifact and File name the object.
	Kind, Artifact, File string
	Query                map[string]string
}

// ObjectGrant is that request, signed for a short time.
type ObjectGrant struct {
	URL    string
	Header map[string]string
}

// Standing is what a host has to do with an artifact.
type Standing struct {
	// MayRead is set if its work needs the artifact, or lately did.
	MayRead bool
	// HasWork is set if it has a sandbox or a build, of which it may make artifacts.
	HasWork bool
	// IsUnneeded is set if no start point has the artifact.
	IsUnneeded bool
}
