package model

import (
	"encoding/json"
	"net/netip"
)

// Member makes a sandbox one service of a Compose project.
type Member struct {
	Project string `json:"project"`
	Service string `json:"service"`
	// Default is its x-default, by which a framework knows the service that its agent works in.
	Default bool `json:"default,omitempty"`
	// Pinned is set if the project has other services. All run on one host.
	Pinned bool `json:"pinned,omitempty"`
	// Host is where a pinned sandbox must be created. It is empty for the first, which may go anywhere.
	Host string `json:"host,omitempty"`
	// Routes lead to the services that share a network with this one.
	Routes []Route `json:"routes,omitempty"`
}

// Route has the addresses that two services have on one network.
type Route struct {
	Service string     `json:"service"`
	Local   netip.Addr `json:"local"`
	Remote  netip.Addr `json:"remote"`
}

// IsPinned reports whether the sandbox must stay on the host of its project's other services.
func (s *Sandbox) IsPinned() bool { return s.Options.Member != nil && s.Options.Member.Pinned }

// Policy is the egress policy that applies to the sandbox, or nil.
func (s *Sandbox) Policy() json.RawMessage {
	if s.Options.Offline {
		return json.RawMessage(`{"default":"deny"}`)
	}
	return s.Network
}
