package apitype

import "time"

// File describes a file, a directory or a symbolic link.
type File struct {
	Path       string    `json:"path"`
	Type       string    `json:"type" doc:"file, directory or symlink."`
	Size       int64     `json:"size"`
	Mode       string    `json:"mode" doc:"Octal, such as 0644."`
	Owner      string    `json:"owner"`
	Group      string    `json:"group"`
	ModifiedAt time.Time `json:"modified_at"`
	Target     string    `json:"target,omitempty"`
	Resolved   string    `json:"resolved,omitempty" doc:"Where a link leads in the end, unless it is broken."`
}

// FileList is a directory's content, depth first and in name order.
type FileList struct {
	Files []File `json:"files"`
	Next  string `json:"next,omitempty" doc:"The cursor of a volume listing's next page, if there is one."`
}

// The kinds of FileChange.
const (
	ChangeAdded    = "added"
	ChangeModified = "modified"
	ChangeDeleted  = "deleted"
)

// FileChange is a file that is not as it was in a snapshot.
type FileChange struct {
	Path string `json:"path"`
	Kind string `json:"kind" doc:"added, modified or deleted."`
}

// FileChangeList is a page of changes, depth first and in name order.
type FileChangeList struct {
	Changes []FileChange `json:"changes"`
	Next    string       `json:"next,omitempty" doc:"The cursor of the next page, if there is one."`
}

// BinaryEvents is the media type of a command's events when its output is not encoded. It is text/event-stream,
// except that an event of output has a length in place of its data, and that many bytes follow the event.
const BinaryEvents = "application/vnd.hearth.binary-events"
