package client

import (
	"bytes"
	"context"
	"encoding/json"
	"io"
	"strconv"
)

// Run runs a command and returns its exit code and output, or only starts it if req.Background is set.
// If ctx ends first, the command is killed.
func (c *Client) Run(ctx context.Context, sandbox string, req CommandRequest) (*CommandResult, error) {
	r := request{
		method: "POST", path: path("sandboxes", sandbox, "commands"), json: req,
		headers: map[string]string{"X-Hearth-On-Disconnect": "kill"}, endsAtHangUp: !req.Background,
	}
	return undoable(ctx, c, r, call[CommandResult], func(ctx context.Context, started *CommandResult) error {
		return c.Signal(ctx, sandbox, started.ID, "SIGKILL")
	})
}

// Commands lists a sandbox's running and recently ended commands.
func (c *Client) Commands(ctx context.Context, sandbox string) (*CommandList, error) {
	return call[CommandList](ctx, c, request{method: "GET", path: path("sandboxes", sandbox, "commands")})
}

func commandRequest(sandbox, command, route string) request {
	return request{method: "POST", path: path("sandboxes", sandbox, "commands", command, route)}
}

// Input sends data to a command's standard input or terminal, and then closes it if asked.
func (c *Client) Input(ctx context.Context, sandbox, command string, data io.Reader, thenClose bool) error {
	r := commandRequest(sandbox, command, "input")
	r.body, r.query = data, params("close", strconv.FormatBool(thenClose))
	return c.send(ctx, r)
}

// Resize changes the size of a command's terminal.
func (c *Client) Resize(ctx context.Context, sandbox, command string, size Terminal) error {
	r := commandRequest(sandbox, command, "resize")
	r.json = size
	return c.send(ctx, r)
}

// Signal signals a command's process group. SIGKILL ends its whole process tree.
func (c *Client) Signal(ctx context.Context, sandbox, command, signal string) error {
	r := commandRequest(sandbox, command, "signal")
	r.json = SignalRequest{Signal: signal}
	return c.send(ctx, r)
}

// ClosePipe closes the reading end of a command's "stdout" or "stderr", so that a process which writes to it gets
// SIGPIPE or EPIPE.
func (c *Client) ClosePipe(ctx context.Context, sandbox, command, pipe string) error {
	r := commandRequest(sandbox, command, "signal")
	r.json = SignalRequest{Signal: "SIGPIPE", Pipe: pipe}
	return c.send(ctx, r)
}

// Stream is a command's output as it happens. Closing it leaves the command running.
type Stream struct {
	// Sandbox is set only by CreateAndStart.
	Sandbox *Sandbox
	Command Command
	// Exit is set once Next has returned io.EOF.
	Exit   Exit
	events *events
}

// Start runs a command and streams its output.
func (c *Client) Start(ctx context.Context, sandbox string, req CommandRequest) (*Stream, error) {
	r := request{method: "POST", path: path("sandboxes", sandbox, "commands"), json: req}
	return c.start(ctx, r, func(ctx context.Context, s *Stream) error {
		return c.Signal(ctx, sandbox, s.Command.ID, "SIGKILL")
	})
}

// CreateAndStart creates a sandbox and streams req.Command, in one round trip.
func (c *Client) CreateAndStart(ctx context.Context, req CreateRequest) (*Stream, error) {
	r := request{method: "POST", path: path("sandboxes"), json: req, endsAtHangUp: true}
	return c.start(ctx, r, func(ctx context.Context, s *Stream) error { return c.Delete(ctx, s.Sandbox.ID) })
}

// start calls undo if ctx ends before the command's first event. After that, the end of ctx only cuts the stream.
func (c *Client) start(ctx context.Context, r request, undo func(context.Context, *Stream) error) (*Stream, error) {
	begin := func(starting context.Context, c *Client, r request) (*Stream, error) {
		s, err := c.follow(starting, r, "")
		if err != nil {
			return nil, err
		}
		body := s.events.body.(*reply)
		body.stop()
		body.endWith(ctx)
		return s, nil
	}
	return undoable(ctx, c, r, begin, func(ctx context.Context, s *Stream) error {
		s.Close()
		return undo(ctx, s)
	})
}

// Attach streams a command's output after the piece numbered after. With nil it starts at the oldest that is kept.
func (c *Client) Attach(ctx context.Context, sandbox, command string, after *uint64) (*Stream, error) {
	r, lastID := commandRequest(sandbox, command, "events"), ""
	r.method = "GET"
	if after != nil {
		lastID = strconv.FormatUint(*after, 10)
	}
	return c.follow(ctx, r, lastID)
}

func (c *Client) follow(ctx context.Context, r request, lastID string) (*Stream, error) {
	events, err := c.subscribe(ctx, r, lastID)
	if err != nil {
		return nil, err
	}
	s := &Stream{events: events}
	if err := s.readStart(); err != nil {
		s.Close()
		return nil, err
	}
	return s, nil
}

// readStart reads the start event, and the sandbox event that a create sends before it.
func (s *Stream) readStart() error {
	e, err := s.events.next()
	if err != nil {
		return err
	}
	if e.name == "sandbox" {
		if err := json.Unmarshal(e.data, &s.Sandbox); err != nil {
			return err
		}
		e, err = s.events.next()
		if err != nil {
			return err
		}
	}
	return json.Unmarshal(e.data, &s.Command)
}

// Next returns the next piece, or io.EOF once the command has ended.
func (s *Stream) Next() (Output, error) {
	out, err := s.next()
	out.Data = bytes.Clone(out.Data)
	return out, err
}

// next returns data that is valid only until the next call.
func (s *Stream) next() (Output, error) {
	for s.Exit.ExitCode == nil {
		e, err := s.events.next()
		if err != nil {
			return Output{}, err
		}
		switch e.name {
		case "stdout", "stderr":
			out := Output{Stderr: e.name == "stderr"}
			out.Seq, _ = strconv.ParseUint(e.id, 10, 64)
			if e.binary {
				out.Data = e.data
				return out, nil
			}
			err := json.Unmarshal(e.data, &out)
			return out, err
		case "exit":
			if err := json.Unmarshal(e.data, &s.Exit); err != nil {
				return Output{}, err
			}
			s.events.finish()
		}
	}
	return Output{}, io.EOF
}

// Copy writes all remaining output and returns the exit code.
func (s *Stream) Copy(stdout, stderr io.Writer) (int, error) {
	for {
		out, err := s.next()
		if err == io.EOF {
			return *s.Exit.ExitCode, nil
		}
		if err != nil {
			return 0, err
		}
		w := stdout
		if out.Stderr {
			w = stderr
		}
		if _, err := w.Write(out.Data); err != nil {
			return 0, err
		}
	}
}

// Close ends the stream.
func (s *Stream) Close() { _ = s.events.body.Close() }
