package wire

import (
	"context"
	"slices"

	"github.com/hearth-sandbox/hearth/apitype"
	"github.com/hearth-sandbox/hearth/internal/lib/fault"
)

// Bounds on what an untrusted agent can make a host keep in a manifest.
const (
	maxCapabilities    = 256
	maxCapabilityBytes = 64
)

// protocol1 is what every agent of version 1 serves. It never changes.
var protocol1 = []string{
	"hello", "prepare", "trust", "exec", "attach", "list", "input", "resize", "signal", "read", "write", "stat",
	"readdir", "mkdir", "move", "remove", "mount", "diff", "unpack", "watch", "changes", "stats", "tunnel",
}

// addedSinceProtocol1 is where a new operation is named, and a new field that an older agent would ignore.
var addedSinceProtocol1 = []string{
	string(OpStep), string(OpContainers), string(OpFreeMemory), string(OpHoldDisk), string(OpDropCaches),
	string(OpClosePipe), string(OpArchive), string(OpExtract), string(OpIndex), string(OpCompare),
	"make-cwd", "entrypoint", string(OpSetUpService), string(OpAwaitService),
}

// Hello is what an agent says of itself.
type Hello struct {
	Version int `json:"version"`
	// Capabilities names the operations and features that it serves. An agent of version 1 sends none.
	Capabilities []string `json:"capabilities,omitempty"`
}

// CurrentHello describes the agent that is built from this code.
func CurrentHello() Hello {
	return Hello{Version: Version, Capabilities: slices.Concat(protocol1, addedSinceProtocol1)}
}

// FirstHello describes an agent of protocol 1.
func FirstHello() Hello {
	return Hello{Version: 1, Capabilities: slices.Clone(protocol1)}
}

// Require returns an error for the caller unless the agent has that capability.
func (h Hello) Require(capability string) error {
	if slices.Contains(h.Capabilities, capability) {
		return nil
	}
	return fault.New(apitype.CodeAgentTooOld,
		"this sandbox's agent (protocol %d) is too old for %q. A sandbox keeps its agent through every snapshot "+
			"and resume; for a newer one, create a sandbox from a template on an upgraded host",
		h.Version, capability)
}

func (h Hello) wellFormed() bool {
	tooLong := func(name string) bool { return len(name) > maxCapabilityBytes }
	return h.Version >= 1 && len(h.Capabilities) <= maxCapabilities && !slices.ContainsFunc(h.Capabilities, tooLong)
}

// Greet asks the agent what it serves. From then on the client refuses any other operation without sending it.
func (c *Client) Greet(ctx context.Context) (Hello, error) {
	var hello Hello
	if err := c.Do(ctx, &Request{Op: OpHello}, &hello); err != nil {
		return Hello{}, err
	}
	if !hello.wellFormed() {
		return Hello{}, errMalformedReply
	}
	if hello.Version == 1 {
		hello = FirstHello()
	}
	c.SetAgent(hello)
	return hello, nil
}

// SetAgent stands in for Greet when the agent cannot be asked, as in a paused machine.
func (c *Client) SetAgent(hello Hello) { c.agent.Store(&hello) }

// Agent is what Greet or SetAgent has established, and zero before either.
func (c *Client) Agent() Hello {
	if hello := c.agent.Load(); hello != nil {
		return *hello
	}
	return Hello{}
}

// checkSupported passes everything while the peer is unknown. A host that relays a call checks it itself.
func (c *Client) checkSupported(req *Request) error {
	hello := c.agent.Load()
	if hello == nil || req == nil || req.Op == OpHello {
		return nil
	}
	return hello.Require(string(req.Op))
}
