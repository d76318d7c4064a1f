package wire

import "time"

// The operations that make a sandbox a service of a Compose project.
const (
	// OpSetUpService takes Service, and Mounts that stay.
	OpSetUpService Op = "set-up-service"
	// OpAwaitService takes Await, and the health check as Exec. It fails if the entrypoint does.
	OpAwaitService Op = "await-service"
)

// StagingDir holds what a service's mounts are made of. Only root may enter it.
const StagingDir = "/.hearth"

// Entrypoint marks an Exec as the sandbox's main command. An agent starts only the first, so a call may be repeated.
type Entrypoint struct {
	// Restarts is how often it is started again after a failure. If negative, there is no limit.
	Restarts int `json:"restarts,omitempty"`
	// Always has it started again after a success too.
	Always bool `json:"always,omitempty"`
}

// Service is what a sandbox needs before its entrypoint starts.
type Service struct {
	Hostname string `json:"hostname"`
	// Hosts are lines for /etc/hosts.
	Hosts   []string `json:"hosts,omitempty"`
	Volumes []Volume `json:"volumes,omitempty"`
}

// Volume is a folder in StagingDir that starts with the content of another, which is made if it is missing.
type Volume struct {
	Dir  string `json:"dir"`
	From string `json:"from,omitempty"`
	// Shared means that Dir is a mounted volume, which gets a copy unless another service has filled it.
	Shared bool `json:"shared,omitempty"`
}

// Condition is what OpAwaitService waits for.
type Condition string

// The conditions.
const (
	// Started holds once the entrypoint listens on a port, has gone quiet, or has had some seconds.
	Started Condition = "started"
	// Healthy holds once the health check has passed.
	Healthy Condition = "healthy"
	// Completed holds once the entrypoint has exited with 0.
	Completed Condition = "completed"
)

// Await describes a wait for a service.
type Await struct {
	Until Condition `json:"until"`
	// Interval is the health check's own.
	Interval time.Duration `json:"interval,omitempty"`
	Limit    time.Duration `json:"limit"`
}
