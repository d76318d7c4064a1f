package apitype

import "time"

// BuildRequest builds a template from at most one of Image, Archive and From,
// which then stands in for the FROM that the Dockerfile's target descends from.
type BuildRequest struct {
	Name    string   `json:"name" doc:"name, or name:tag. The default tag is default."`
	Tags    []string `json:"tags,omitempty" doc:"More tags for the same name."`
	Image   string   `json:"image,omitempty" doc:"An image in a registry."`
	Archive string   `json:"archive,omitempty" doc:"An upload: an OCI archive, or what docker save writes."`
	From    string   `json:"from,omitempty" doc:"Another template."`

	Dockerfile string            `json:"dockerfile,omitempty" doc:"Its text."`
	Context    string            `json:"context,omitempty" doc:"An upload: the tar that COPY reads."`
	Target     string            `json:"target,omitempty" doc:"The stage to build. The default is the last."`
	BuildArgs  map[string]string `json:"build_args,omitempty"`
	Secrets    map[string][]byte `json:"secrets,omitempty" doc:"For secret mounts, by id, in base64. Never stored."`
	NoCache    bool              `json:"no_cache,omitempty"`
	Registry   *RegistryAuth     `json:"registry,omitempty"`
	Network    *Network          `json:"network,omitempty" doc:"The policy for steps and for the start command."`

	StartCommand string `json:"start_command,omitempty" doc:"Started before the snapshot, so running in every sandbox."`
	ReadyCommand string `json:"ready_command,omitempty" doc:"Repeated until it succeeds; then the snapshot is taken."`
	ClaimCommand string `json:"claim_command,omitempty" doc:"Run in each new sandbox, with its env, before any call."`

	UseEntrypoint bool `json:"use_entrypoint,omitempty" doc:"Start ENTRYPOINT and CMD, and wait for HEALTHCHECK."`
	Size

	IdempotencyKey string `json:"-"`
}

// RegistryAuth is used for one build and never stored.
type RegistryAuth struct {
	Username string `json:"username"`
	Password string `json:"password" doc:"May hold ${secret:NAME}."`
	Host     string `json:"host,omitempty" doc:"Their registry. Needed if the build pulls from several."`
}

// Build describes a template's build, which never changes once it is ready.
type Build struct {
	ID     string   `json:"id"`
	Names  []string `json:"names"`
	Image  string   `json:"image,omitempty" doc:"Set for a pull, which has no names."`
	Tenant string   `json:"tenant"`
	Status string   `json:"status" doc:"waiting, building, ready or failed."`
	Error  string   `json:"error,omitempty"`
	Size
	StoredBytes int64     `json:"stored_bytes"`
	CreatedAt   time.Time `json:"created_at"`
}

// LogLine is a line of a build's log.
type LogLine struct {
	Time time.Time `json:"time"`
	Text string    `json:"text"`
}

// Template is one tag of a name.
type Template struct {
	Name   string `json:"name"`
	Tag    string `json:"tag"`
	Tenant string `json:"tenant"`
	Build  string `json:"build"`
	Size
	UpdatedAt time.Time `json:"updated_at,omitzero" doc:"Absent for a built-in template."`
	Snapshot  bool      `json:"snapshot,omitempty" doc:"It names a snapshot, whose id is in build."`
}

// TemplateList is the templates that the caller can start from.
type TemplateList struct {
	Templates []Template `json:"templates"`
}

// TagRequest points a name at a build.
type TagRequest struct {
	Target string `json:"target" doc:"A name, a name:tag or a build's id."`
}

// Upload names a stored archive.
type Upload struct {
	ID string `json:"id"`
}
