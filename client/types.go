package client

import "time"

// The types in this file are also the server's, and its OpenAPI document is made from them.

// CreateRequest asks for a sandbox. Every field is optional.
type CreateRequest struct {
	Template       string            `json:"template,omitempty" doc:"Default: base."`
	TimeoutSeconds *int              `json:"timeout_seconds,omitempty" doc:"Lifetime. Default: 300."`
	OnTimeout      string            `json:"on_timeout,omitempty" doc:"delete, the default, or suspend."`
	AutoResume     bool              `json:"auto_resume,omitempty" doc:"Let a command, a file call or a request to a port wake it."`
	Env            map[string]string `json:"env,omitempty" doc:"Given to every command, and never returned."`
	Metadata       map[string]string `json:"metadata,omitempty"`
	Size
	Runtime string          `json:"runtime,omitempty" doc:"firecracker or gvisor. Default: any."`
	Ports   Ports           `json:"ports,omitzero"`
	Network *Network        `json:"network,omitempty" doc:"Default: the public internet."`
	Volumes []Mount         `json:"volumes,omitempty"`
	Command *CommandRequest `json:"command,omitempty" doc:"Run at once, saving a round trip. With Accept: text/event-stream, the reply is a sandbox event and then the command's."`

	// IdempotencyKey makes a retry return the same sandbox. It travels as a header.
	IdempotencyKey string `json:"-"`
}

// Ports says how HTTP requests reach servers in a sandbox.
type Ports struct {
	Public bool   `json:"public,omitempty" doc:"Serve requests that carry no traffic token."`
	Host   string `json:"host,omitempty" doc:"The Host header that the guest sees; ${PORT} is replaced."`
}

// Size is a sandbox's share of its host. In a request, zero means the template's default.
type Size struct {
	VCPUs     int `json:"vcpus,omitempty"`
	MemoryMiB int `json:"memory_mib,omitempty"`
	DiskMiB   int `json:"disk_mib,omitempty"`
}

// Sandbox describes a sandbox.
type Sandbox struct {
	ID       string `json:"id"`
	State    string `json:"state" doc:"running, paused, suspended or lost."`
	Reason   string `json:"reason,omitempty" doc:"Why it was lost, such as oom."`
	Source   string `json:"source" doc:"warm, restore or boot."`
	Runtime  string `json:"runtime"`
	Host     string `json:"host"`
	Tenant   string `json:"tenant" doc:"Empty for the root tenant."`
	Template string `json:"template"`
	Size
	Metadata     map[string]string `json:"metadata"`
	OnTimeout    string            `json:"on_timeout"`
	Ports        Ports             `json:"ports"`
	Network      *Network          `json:"network,omitempty"`
	AutoResume   bool              `json:"auto_resume"`
	Volumes      []Mount           `json:"volumes,omitempty"`
	TrafficToken string            `json:"traffic_token,omitempty" doc:"Opens its ports. Not in listings, and not for viewers."`
	CreatedAt    time.Time         `json:"created_at"`
	ExpiresAt    time.Time         `json:"expires_at" doc:"A suspended sandbox does not expire."`
	Result       *CommandResult    `json:"result,omitempty" doc:"Of the command that the create carried."`
}

// UpdateRequest changes the fields that are set.
type UpdateRequest struct {
	TimeoutSeconds *int              `json:"timeout_seconds,omitempty" doc:"Counted from now."`
	OnTimeout      *string           `json:"on_timeout,omitempty"`
	Metadata       map[string]string `json:"metadata,omitzero" doc:"Replaces all metadata."`
}

// SandboxList is one page of sandboxes, newest first.
type SandboxList struct {
	Sandboxes []Sandbox `json:"sandboxes"`
	Next      string    `json:"next,omitempty" doc:"The cursor of the next page, if there is one."`
}

// CommandRequest starts a process. Exactly one of Argv and Shell is required.
type CommandRequest struct {
	Argv           []string          `json:"argv,omitempty"`
	Shell          string            `json:"shell,omitempty" doc:"Run by bash -c, or by sh -c where there is no bash."`
	Env            map[string]string `json:"env,omitempty"`
	Cwd            string            `json:"cwd,omitempty"`
	User           string            `json:"user,omitempty"`
	Stdin          string            `json:"stdin,omitempty"`
	OpenStdin      bool              `json:"open_stdin,omitempty" doc:"Keep standard input open for the input route."`
	Terminal       *Terminal         `json:"terminal,omitempty" doc:"Run on a pseudo-terminal. All output is then stdout."`
	TimeoutSeconds float64           `json:"timeout_seconds,omitempty" doc:"Kills the whole process tree. Default: none."`
	Background     bool              `json:"background,omitempty" doc:"Reply as soon as the process has started."`
}

// Terminal is the size of a pseudo-terminal.
type Terminal struct {
	Cols uint16 `json:"cols"`
	Rows uint16 `json:"rows"`
}

// Exit is how a command ended.
type Exit struct {
	ExitCode *int `json:"exit_code" doc:"Null while it runs; 128 plus the number after a signal."`
	Signal   int  `json:"signal,omitempty"`
	TimedOut bool `json:"timed_out,omitempty"`
}

// CommandResult is the reply to a command that is not streamed.
type CommandResult struct {
	ID  string `json:"id"`
	PID int    `json:"pid"`
	Exit
	Stdout       string `json:"stdout"`
	Stderr       string `json:"stderr"`
	StdoutBase64 []byte `json:"stdout_base64,omitempty" doc:"The exact bytes, present only when they are not UTF-8."`
	StderrBase64 []byte `json:"stderr_base64,omitempty"`
	Truncated    bool   `json:"truncated" doc:"A stream passed 1 MiB, and only its start is here."`
}

// Command describes a running or recently ended command.
type Command struct {
	ID        string    `json:"id"`
	PID       int       `json:"pid"`
	Argv      []string  `json:"argv"`
	Cwd       string    `json:"cwd"`
	User      string    `json:"user"`
	Terminal  bool      `json:"terminal"`
	StartedAt time.Time `json:"started_at"`
	Exit
	Truncated bool `json:"truncated,omitempty" doc:"In a start event: the oldest output is no longer kept."`
}

// CommandList is every command that a sandbox remembers, oldest first.
type CommandList struct {
	Commands []Command `json:"commands"`
}

// SignalRequest names a signal, such as SIGTERM.
type SignalRequest struct {
	Signal string `json:"signal"`
}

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
}

// FileList is a directory's content, depth first and in name order.
type FileList struct {
	Files []File `json:"files"`
}

// PoolRequest sets how many sandboxes each host keeps warm.
type PoolRequest struct {
	Min int  `json:"min"`
	Max *int `json:"max,omitempty" doc:"Default: min."`
	Size
}

// Pool describes the warm sandboxes of one template at one size.
type Pool struct {
	Template string `json:"template"`
	Size
	Min   int `json:"min"`
	Max   int `json:"max"`
	Ready int `json:"ready" doc:"Across all hosts."`
}

// PoolList is every pool that the caller may see.
type PoolList struct {
	Pools []Pool `json:"pools"`
}

// Host describes a machine that runs sandboxes.
type Host struct {
	ID        string `json:"id"`
	Runtime   string `json:"runtime"`
	Address   string `json:"address"`
	Alive     bool   `json:"alive"`
	Draining  bool   `json:"draining"`
	MemoryMiB int    `json:"memory_mib"`
	FreeMiB   int    `json:"free_mib" doc:"What creates could still be given, overcommit included."`
	Sandboxes int    `json:"sandboxes"`
	Warm      int    `json:"warm"`
}

// HostList is every host.
type HostList struct {
	Hosts []Host `json:"hosts"`
}

// Floor is one timing of a durable commit with a NOTIFY there and back.
type Floor struct {
	Nanoseconds int64 `json:"nanoseconds"`
}

// Error is the server's refusal.
type Error struct {
	Code    string `json:"code"`
	Message string `json:"message"`
	// Status is zero for an error that ended a stream.
	Status int `json:"-"`
}

func (e *Error) Error() string { return e.Message }
