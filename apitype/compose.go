package apitype

// ComposeRequest starts the services of a Compose file, each in a sandbox. The server reads no file and no variable
// of its own. It asks for the caller's in its reply, and the caller repeats the request with those inputs.
type ComposeRequest struct {
	Files    []string          `json:"files,omitempty" doc:"Merged in order. Default: compose.yaml and its override."`
	Texts    map[string]string `json:"texts,omitempty" doc:"The text of files that are not on the caller's disk."`
	Env      map[string]string `json:"env,omitempty" doc:"Variables for the files. They win over the caller's own."`
	Profiles []string          `json:"profiles,omitempty"`

	Inputs map[string]ComposeInput `json:"inputs,omitempty" doc:"What earlier replies have asked for, by key."`

	// Size is that of the services that set no limit.
	Size
	TimeoutSeconds *int   `json:"timeout_seconds,omitempty" doc:"Default: 300 from the last use of any service."`
	OnTimeout      string `json:"on_timeout,omitempty" doc:"delete, the default, or suspend."`
	AutoResume     bool   `json:"auto_resume,omitempty" doc:"Let a call to any service wake them all."`

	KeepSuspendedSeconds int `json:"keep_suspended_seconds,omitempty" doc:"Delete it once suspended for this long."`

	Metadata map[string]string `json:"metadata,omitempty" doc:"Given to each sandbox."`
	Network  *Network          `json:"network,omitempty" doc:"For all services. Default: the public internet."`

	BuildOnly bool `json:"build_only,omitempty" doc:"Start nothing. The reply is empty once every image is there."`

	WaitSeconds *int `json:"wait_seconds,omitempty" doc:"The longest wait for the services to be ready. Default: 300."`
}

// The kinds of ComposeNeed.
const (
	// NeedVariable is an environment variable. Its input has Text.
	NeedVariable = "variable"
	// NeedText is a small text file. Its input has Text.
	NeedText = "text"
	// NeedContext is a tar of a build's context, less what its ignore file names. Its input has Digest.
	NeedContext = "context"
	// NeedMount is a tar of a folder, or of one file under the name MountedFile. Its input has Digest and IsFile.
	NeedMount = "mount"
)

// MountedFile is the name of the only entry in the tar of a bind mount whose source is a file.
const MountedFile = "file"

// ComposeNeed asks for something that only the caller has.
type ComposeNeed struct {
	Key        string `json:"key"`
	Kind       string `json:"kind" doc:"variable, text, context or mount."`
	Name       string `json:"name" doc:"A variable's name, or a path from the project's folder."`
	Dockerfile string `json:"dockerfile,omitempty" doc:"For a context: the Dockerfile, whose own ignore file counts."`
	Upload     bool   `json:"upload,omitempty" doc:"The tar's digest is new, so upload the tar too."`
}

// ComposeInput answers a ComposeNeed.
type ComposeInput struct {
	Missing bool   `json:"missing,omitempty" doc:"There is no such variable or path."`
	Text    string `json:"text,omitempty"`
	Digest  string `json:"digest,omitempty" doc:"The SHA-256 of the tar."`
	Upload  string `json:"upload,omitempty" doc:"The id of the tar's upload."`
	IsFile  bool   `json:"is_file,omitempty"`
}

// ComposeReply has at most one of its fields. Until that is Project, no sandbox has been made.
type ComposeReply struct {
	Needs   []ComposeNeed `json:"needs,omitempty" doc:"Add these to the inputs, and ask again."`
	Builds  []string      `json:"builds,omitempty" doc:"Wait for these builds and pulls, and ask again."`
	Project *Project      `json:"project,omitempty"`
}

// Project is the sandboxes that run one Compose file.
type Project struct {
	ID       string             `json:"id"`
	Services map[string]Sandbox `json:"services"`
}
