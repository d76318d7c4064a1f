// Package wire is the protocol between a host and the agent in a guest.
//
// A connection carries one call at a time: a request frame, an optional body,
// any number of reply frames, and a final result or error. Separate calls use
// separate connections, so the kernel does the flow control. The agent is
// frozen into snapshots: fields and operations may be added, never changed.
package wire

import "time"

// Version is 2 since Hello lists capabilities. A later addition is announced as a capability.
const Version = 2

// Op names a call.
type Op string

// The operations of version 1.
const (
	OpHello   Op = "hello"   // → Hello
	OpPrepare Op = "prepare" // Prepare
	OpTrust   Op = "trust"   // Trust
	OpExec    Op = "exec"    // Exec → Command event, output, Command
	OpAttach  Op = "attach"  // Command, After → as OpExec
	OpList    Op = "list"    // → []Command
	OpInput   Op = "input"   // Command, Close, a body
	OpResize  Op = "resize"  // Command, Terminal
	OpSignal  Op = "signal"  // Command, Signal
	OpRead    Op = "read"    // Path → Entry event, data
	OpWrite   Op = "write"   // Path, Mode, Modified, a body → Entry
	OpStat    Op = "stat"    // Path → Entry
	OpReadDir Op = "readdir" // Path, Depth → Entry events
	OpMkdir   Op = "mkdir"   // Path → Entry
	OpMove    Op = "move"    // Path, Destination → Entry
	OpRemove  Op = "remove"  // Path
	OpMount   Op = "mount"   // Path, and MountSource or Port
	OpDiff    Op = "diff"    // → data: a layer of what has changed since the last one
	OpUnpack  Op = "unpack"  // a body; for files rather than a layer, Path, HomeUser, Mode and Single
	OpWatch   Op = "watch"   // Path, and Depth above 1 for the whole tree → a watcher's id
	OpChanges Op = "changes" // Command: that id; Wait or Close → []Change
	OpStats   Op = "stats"   // → Stats
	// OpFreeMemory kills what uses the most memory.
	OpFreeMemory Op = "free-memory"
	OpTunnel     Op = "tunnel" // Port → an event, then data both ways
)

// OpContainers makes a guest that has just booted fit to run Docker. Its body is a tar of kernel modules.
const OpContainers Op = "containers"

// OpDropCaches frees a microVM's page cache.
const OpDropCaches Op = "drop-caches"

// OpHoldDisk flushes a microVM's disk, and holds further writes back until the next OpPrepare.
const OpHoldDisk Op = "hold-disk"

// Prepare makes a restored clone its own machine.
type Prepare struct {
	Hostname  string    `json:"hostname"`
	MachineID string    `json:"machine_id"`
	Entropy   []byte    `json:"entropy"`
	Now       time.Time `json:"now"`
	// Rebooted is set after a boot from a disk that has been in use.
	Rebooted bool `json:"rebooted,omitempty"`
}

// Trust is a CA for the guest's trust stores.
type Trust struct {
	PEM []byte `json:"pem"`
	// NSS holds the files of a database that trusts it, for Chromium.
	NSS map[string][]byte `json:"nss,omitempty"`
}

// Terminal is the size of a pseudo-terminal.
type Terminal struct {
	Cols uint16 `json:"cols"`
	Rows uint16 `json:"rows"`
}

// Exec describes a process to start.
type Exec struct {
	Argv  []string          `json:"argv,omitempty"`
	Shell string            `json:"shell,omitempty"`
	Env   map[string]string `json:"env,omitempty"`
	// BaseEnv is the template's and the sandbox's; unlike Env it is never listed back.
	BaseEnv    map[string]string `json:"base_env,omitempty"`
	Cwd        string            `json:"cwd,omitempty"`
	Stdin      []byte            `json:"stdin,omitempty"`
	OpenStdin  bool              `json:"open_stdin,omitempty"`
	Terminal   *Terminal         `json:"terminal,omitempty"`
	Timeout    time.Duration     `json:"timeout,omitempty"`
	Background bool              `json:"background,omitempty"`
	// MakeCwd has a missing Cwd made for the user. An older agent refuses the command instead.
	MakeCwd bool `json:"make_cwd,omitempty"`
	// Entrypoint needs Background. An older agent starts the command at each call, and never again by itself.
	Entrypoint *Entrypoint `json:"entrypoint,omitempty"`
	// Unlisted is for the host's own commands.
	Unlisted bool `json:"unlisted,omitempty"`
}

// Command is the state of a started process.
type Command struct {
	ID        string            `json:"id"`
	PID       int               `json:"pid"`
	Argv      []string          `json:"argv,omitempty"`
	Env       map[string]string `json:"env,omitempty"`
	Cwd       string            `json:"cwd,omitempty"`
	User      string            `json:"user,omitempty"`
	Terminal  bool              `json:"terminal,omitempty"`
	StartedAt time.Time         `json:"started_at"`
	// Background is never set by an agent of protocol 1.
	Background bool `json:"background,omitempty"`
	// After is the number of the last output before this stream's first.
	After uint64 `json:"after,omitempty"`
	// Truncated means that the oldest output was gone when this stream began.
	Truncated bool  `json:"truncated,omitempty"`
	Exit      *Exit `json:"exit,omitempty"`
	// RanFor comes with Exit. An older agent gives it only in a list, and one of protocol 1 never.
	RanFor time.Duration `json:"ran_for,omitempty"`
	// Epoch is added by the host, for Request.Epoch.
	Epoch int `json:"epoch,omitempty"`
}

// Exit is how a process ended. After a signal, Code is 128 plus its number.
type Exit struct {
	Code     int  `json:"code"`
	Signal   int  `json:"signal,omitempty"`
	TimedOut bool `json:"timed_out,omitempty"`
	// OutOfMemory is never set by an agent of protocol 1.
	OutOfMemory bool `json:"out_of_memory,omitempty"`
}

// Entry describes a file. For a symbolic link, Target is set and Dir describes what it points to.
type Entry struct {
	Path     string    `json:"path"`
	Dir      bool      `json:"dir,omitempty"`
	Size     int64     `json:"size"`
	Mode     uint32    `json:"mode"`
	Owner    string    `json:"owner"`
	Group    string    `json:"group"`
	Modified time.Time `json:"modified"`
	Target   string    `json:"target,omitempty"`
	// Resolved is the absolute path at the end of all links. It is empty for a broken link, and from an old agent.
	Resolved string `json:"resolved,omitempty"`
	// Labels are the file's metadata.
	Labels map[string]string `json:"labels,omitempty"`
}

// ChangesPerReply keeps a reply to OpChanges within one frame.
const ChangesPerReply = 200

// Change is something that happened below a watched folder. Kind is create, write, remove, rename or chmod.
type Change struct {
	Kind  string `json:"kind"`
	Name  string `json:"name"`
	Entry *Entry `json:"entry,omitempty"`
}

// Stats is a guest's use of its share, in cores and bytes.
type Stats struct {
	Cores       float64 `json:"cores"`
	MemoryUsed  int64   `json:"memory_used"`
	MemoryCache int64   `json:"memory_cache"`
	MemoryTotal int64   `json:"memory_total"`
	DiskUsed    int64   `json:"disk_used"`
	DiskTotal   int64   `json:"disk_total"`
}
