package model

import (
	"encoding/json"
	"strings"
	"time"

	"github.com/hearth-sandbox/hearth/apitype"
	"github.com/hearth-sandbox/hearth/internal/platform"
)

// The kinds of start point.
const (
	KindTemplate = "template"
	KindSnapshot = "snapshot"
	KindFork     = "fork"
	KindSuspend  = "suspend"
	KindBackup   = "backup"
)

// The statuses of a start point. Only templates have any but Built.
const (
	Waiting     = "waiting"
	Building    = "building"
	Built       = "ready"
	BuildFailed = "failed"
)

// Setup is what sandboxes inherit from their start point.
type Setup struct {
	// Image names the root file system.
	Image   string            `json:"image,omitempty"`
	User    string            `json:"user,omitempty"`
	Workdir string            `json:"workdir,omitempty"`
	Env     map[string]string `json:"env,omitempty"`
	Start   string            `json:"start,omitempty"`
	Ready   string            `json:"ready,omitempty"`
	Claim   string            `json:"claim,omitempty"`

	// StartArgv and ReadyArgv stand in for Start and Ready, and need no shell.
	StartArgv []string     `json:"start_argv,omitempty"`
	ReadyArgv []string     `json:"ready_argv,omitempty"`
	Docker    DockerConfig `json:"docker,omitzero"`

	// Reference is set for an image that is stored under its own name, and Digest if that came from a registry.
	Reference string `json:"reference,omitempty"`
	Digest    string `json:"digest,omitempty"`

	// Network is the policy that Start runs under. For a snapshot, it and the rest are its sandbox's.
	Network    json.RawMessage   `json:"network,omitempty"`
	SandboxEnv map[string]string `json:"sandbox_env,omitempty"`
	Volumes    []Mount           `json:"volumes,omitempty"`
	// DiskOnly marks a snapshot that has no memory.
	DiskOnly bool `json:"disk_only,omitempty"`
	// SavedAt is a moment at which a snapshot's sandbox was frozen for it, in nanoseconds since 1970.
	SavedAt int64 `json:"saved_at,omitempty"`
}

// DockerConfig is what an image's config passes on to the builds that start from it, in that config's forms.
type DockerConfig struct {
	Entrypoint  []string `json:"entrypoint,omitempty"`
	Cmd         []string `json:"cmd,omitempty"`
	Healthcheck []string `json:"healthcheck,omitempty"`
	Shell       []string `json:"shell,omitempty"`
	OnBuild     []string `json:"on_build,omitempty"`
}

// StartPoint is what a sandbox can start from: a template's build, a pull, a snapshot, a fork or a suspend.
// Its table is named builds.
type StartPoint struct {
	ID                          string
	Seq                         int64
	Tenant, Kind, Status, Error string
	Names                       []string
	Sandbox, Host               string
	Shared                      bool
	Runtime                     string
	platform.Platform
	apitype.Shape
	StoredBytes int64
	Artifacts   []string
	Setup       Setup
	CreatedAt   time.Time
	Deleted     bool
	Labels
	// SharedBytes is only written. It has the sizes of the Artifacts that a tenant pays for once, however many
	// of its start points have them. StoredBytes is written without them, and read with those charged to this one.
	SharedBytes map[string]int64 `db:"-"`
}

// Labels say whose a start point is, and for how long it is kept.
type Labels struct {
	Owner     string
	Metadata  map[string]string
	ExpiresAt *time.Time
}

// HasExpired reports that the sweep is about to delete it.
func (l Labels) HasExpired() bool { return l.ExpiresAt != nil && l.ExpiresAt.Before(time.Now()) }

// ImagePrefix starts the name of a pulled image's tag, and the image's reference follows. Such an image is
// a template in all but its name, which no template can have, and in that only its own tenant sees it.
const ImagePrefix = "image/"

// PulledImage returns the image's reference if the start point is a pull, and otherwise nothing.
func (b *StartPoint) PulledImage() string {
	if len(b.Names) != 1 || !strings.HasPrefix(b.Names[0], ImagePrefix) {
		return ""
	}
	return strings.TrimPrefix(b.Names[0], ImagePrefix)
}
