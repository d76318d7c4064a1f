package apitype

import "time"

// AuditEntry is one change or refusal.
type AuditEntry struct {
	ID        int64     `json:"id"`
	Time      time.Time `json:"time"`
	Tenant    string    `json:"tenant"`
	Actor     string    `json:"actor" doc:"A person, a key's id, system, token, anonymous, or a secret's sandbox."`
	Action    string    `json:"action"`
	Target    string    `json:"target"`
	Outcome   string    `json:"outcome" doc:"ok or denied."`
	Address   string    `json:"address"`
	RequestID string    `json:"request_id"`
	Detail    string    `json:"detail"`
	ActorName string    `json:"actor_name,omitempty" doc:"The key's name, if it is of the caller's subtree."`
}

// AuditPage is entries, newest first.
type AuditPage struct {
	Entries []AuditEntry `json:"entries"`
	Next    string       `json:"next,omitempty"`
}

// AuditOptions selects entries. Zero fields select everything.
type AuditOptions struct {
	Tenant, Actor, Action, Target, Outcome string
	Since, Until                           time.Time
	Cursor                                 string
	Limit                                  int
}
