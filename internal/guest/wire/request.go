package wire

import (
	"encoding/json"
	"time"
)

// Request opens a call. Each operation reads only the fields listed beside it.
type Request struct {
	Op      Op       `json:"op"`
	User    string   `json:"user,omitempty"`
	Prepare *Prepare `json:"prepare,omitempty"`
	Trust   *Trust   `json:"trust,omitempty"`
	Exec    *Exec    `json:"exec,omitempty"`
	Mounts  []Mount  `json:"mounts,omitempty"`
	Service *Service `json:"service,omitempty"`
	Await   *Await   `json:"await,omitempty"`
	Command string   `json:"command,omitempty"`
	// PID names a running command when Command is empty. Attaching by it starts at its next output.
	PID      int               `json:"pid,omitempty"`
	Wait     bool              `json:"wait,omitempty"`
	Labels   map[string]string `json:"labels,omitempty"`
	After    *uint64           `json:"after,omitempty"`
	Close    bool              `json:"close,omitempty"`
	Stderr   bool              `json:"stderr,omitempty"`
	Terminal *Terminal         `json:"terminal,omitempty"`
	Signal   int               `json:"signal,omitempty"`
	Path     string            `json:"path,omitempty"`
	Mode     *uint32           `json:"mode,omitempty"`
	Single   bool              `json:"single,omitempty"`
	Depth    int               `json:"depth,omitempty"`
	Port     int               `json:"port,omitempty"`
	// Modified is for OpWrite. An older agent leaves the file with the time of the write.
	Modified   time.Time   `json:"modified,omitzero"`
	Exclude    []string    `json:"exclude,omitempty"`
	Comparison *Comparison `json:"comparison,omitempty"`
	Cursor     []byte      `json:"cursor,omitempty"`
	Limit      int         `json:"limit,omitempty"`
	// Since is a snapshot, for the host, which turns it into a Comparison. No agent sees it.
	Since string `json:"since,omitempty"`
	// Epoch is for the host, which refuses the call if the sandbox is in another. No agent sees it.
	Epoch *int `json:"epoch,omitempty"`

	// Destination is where OpMove puts Path.
	Destination string `json:"-"`
	// MountSource is where in the guest the runtime has put the volume for OpMount, if it has.
	MountSource string `json:"-"`
	// HomeUser is the user from whose home OpUnpack resolves a relative Path.
	HomeUser string `json:"-"`
}

// requestFields is Request without its methods.
type requestFields Request

// encodedRequest is a Request on the wire, where protocol 1 gave three fields the one name "to".
type encodedRequest struct {
	*requestFields
	To string `json:"to,omitempty"`
}

// toField returns the field that travels as "to" for this operation, or nil.
func (r *Request) toField() *string {
	switch r.Op {
	case OpMove:
		return &r.Destination
	case OpMount:
		return &r.MountSource
	case OpUnpack:
		return &r.HomeUser
	}
	return nil
}

// MarshalJSON implements json.Marshaler.
func (r Request) MarshalJSON() ([]byte, error) {
	encoded := encodedRequest{requestFields: (*requestFields)(&r)}
	if field := r.toField(); field != nil {
		encoded.To = *field
	}
	return json.Marshal(encoded)
}

// UnmarshalJSON implements json.Unmarshaler.
func (r *Request) UnmarshalJSON(data []byte) error {
	encoded := encodedRequest{requestFields: (*requestFields)(r)}
	if err := json.Unmarshal(data, &encoded); err != nil {
		return err
	}
	if field := r.toField(); field != nil {
		*field = encoded.To
	}
	return nil
}

// hasBody reports whether the caller goes on sending after the request.
func (r *Request) hasBody() bool {
	switch r.Op {
	case OpInput, OpWrite, OpUnpack, OpTunnel, OpContainers, OpExtract:
		return true
	}
	return r.Comparison != nil
}
