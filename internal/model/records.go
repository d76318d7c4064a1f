package model

import (
	"time"
)

// Entry is a row of audit.
type Entry struct {
	ID     int64     `json:"-"`
	Time   time.Time `json:"at"`
	Tenant string    `json:"tenant"`
	Actor
	Action  string `json:"action"`
	Target  string `json:"target"`
	Outcome string `json:"outcome"`
	Detail  string `json:"detail"`
}

// Decision is a row of decisions.
type Decision struct {
	Time    time.Time `json:"at"`
	Kind    string    `json:"kind"`
	Target  string    `json:"target"`
	Allowed bool      `json:"allowed"`
	Rule    string    `json:"rule"`
}

// SandboxDecision is a Decision on its way to the table.
type SandboxDecision struct {
	Sandbox string `json:"sandbox"`
	Decision
	// Allow is the entry that the sandbox's own policy lacks for it, if there is one.
	Allow string `json:"allow"`
}

// CommandRecord is the start of a command, or its end. With Survey it is neither.
type CommandRecord struct {
	Sandbox string    `json:"sandbox"`
	Time    time.Time `json:"at"`
	ID      string    `json:"command_id"`
	Line    string    `json:"line"`
	User    string    `json:"guest_user"`
	Actor   string    `json:"actor"`
	CommandEnd
	// Detail says why it could not start.
	Detail string `json:"detail"`

	Survey *CommandSurvey `json:"survey,omitempty"`
}

// CommandEnd is how a command ended. The rest counts only if Ended is set.
type CommandEnd struct {
	Ended      bool   `json:"ended"`
	ExitCode   int32  `json:"exit_code"`
	DurationMS int64  `json:"duration_ms"`
	Reason     string `json:"reason"`
}

// CommandSurvey is all the commands that a guest knows. It settles those that began before its record's Time.
type CommandSurvey struct {
	Known []KnownCommand `json:"known,omitempty"`
}

// KnownCommand is running or has ended.
type KnownCommand struct {
	ID string `json:"id"`
	CommandEnd
}

// LogLine is a row of build_logs. Seq counts from 1.
type LogLine struct {
	Build string    `json:"build"`
	Seq   int       `json:"seq"`
	Time  time.Time `json:"at"`
	Text  string    `json:"text"`
}

// Traffic is a row of traffic.
type Traffic struct {
	Time     time.Time `json:"at"`
	Sandbox  string    `json:"sandbox"`
	Tenant   string    `json:"tenant"`
	Sent     int64     `json:"sent"`
	Received int64     `json:"received"`
}
