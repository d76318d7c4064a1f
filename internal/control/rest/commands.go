package rest

import (
	"net/http"
	"syscall"

	"github.com/hearth-sandbox/hearth/apitype"
	"github.com/hearth-sandbox/hearth/internal/control/httpio"
	"github.com/hearth-sandbox/hearth/internal/control/service"
	"github.com/hearth-sandbox/hearth/internal/guest/wire"
	"github.com/hearth-sandbox/hearth/internal/lib/fault"
)

func (d dialect) commandRoutes() []route {
	return []route{
		{
			pattern: "POST /sandboxes/{id}/commands",
			name:    "runCommand",
			summary: "Run a command. With Accept: text/event-stream, " +
				"the reply is the events start, stdout, stderr, and exit or error",
			role:    service.Member,
			handler: typed(d.runCommand),
		},
		{
			pattern: "GET /sandboxes/{id}/commands",
			name:    "listCommands",
			summary: "List running and recently ended commands",
			role:    service.Member,
			handler: typed(d.listCommands),
		},
		{
			pattern: "GET /sandboxes/{id}/commands/{command}/events",
			name:    "attachCommand",
			summary: "Stream a command's events",
			role:    service.Member,
			headers: []string{lastEventID},
			handler: typed(d.attachCommand),
		},
		{
			pattern: "POST /sandboxes/{id}/commands/{command}/input",
			name:    "sendInput",
			summary: "Write to a command's standard input or terminal",
			role:    service.Member,
			status:  http.StatusNoContent,
			query:   []string{"close"},
			handler: typed(d.sendInput),
		},
		{
			pattern: "POST /sandboxes/{id}/commands/{command}/resize",
			name:    "resizeTerminal",
			summary: "Resize a command's terminal",
			role:    service.Member,
			status:  http.StatusNoContent,
			handler: typed(d.resizeTerminal),
		},
		{
			pattern: "POST /sandboxes/{id}/commands/{command}/signal",
			name:    "signalCommand",
			summary: "Signal a command. SIGKILL ends its whole process tree",
			role:    service.Member,
			status:  http.StatusNoContent,
			handler: typed(d.signalCommand),
		},
	}
}

// call makes a plain call to the agent of the route's sandbox.
func (d dialect) call(r *request, req *wire.Request, result any) error {
	return d.service.Do(r.Ctx, r.Caller, r.Param("id"), req, result)
}

// upload is call with the request's body.
func (d dialect) upload(r *request, req *wire.Request, result any) error {
	call, err := d.service.Open(r.Ctx, r.Caller, r.Param("id"), req)
	if err != nil {
		return err
	}
	return call.Upload(httpio.Body(r.HTTP), result)
}

func viewExit(e *wire.Exit) apitype.Exit {
	if e == nil {
		return apitype.Exit{}
	}
	return apitype.Exit{ExitCode: &e.Code, Signal: e.Signal, TimedOut: e.TimedOut, OutOfMemory: e.OutOfMemory}
}

func viewCommand(c wire.Command) apitype.Command {
	return apitype.Command{
		ID: c.ID, PID: c.PID, Argv: c.Argv, Cwd: c.Cwd, User: c.User, Terminal: c.Terminal,
		StartedAt: c.StartedAt, Exit: viewExit(c.Exit), Truncated: c.Truncated,
	}
}

func (d dialect) runCommand(r *request, in apitype.CommandRequest) (*apitype.CommandResult, error) {
	req, err := service.ExecRequest(in)
	if err != nil {
		return nil, err
	}
	return d.run(r, r.Param("id"), req, nil)
}

// run returns no result if it has made the reply a stream. That begins with created, if it is set.
func (d dialect) run(
	r *request, id string, req *wire.Request, created *apitype.Sandbox,
) (*apitype.CommandResult, error) {
	switch {
	case req.Exec.Background:
		var started wire.Command
		if err := d.service.Do(r.Ctx, r.Caller, id, req, &started); err != nil {
			return nil, err
		}
		return &apitype.CommandResult{ID: started.ID, PID: started.PID}, nil
	case accepts(r, textEvents), accepts(r, apitype.BinaryEvents):
		return nil, d.streamOutput(r, id, req, created)
	default:
		return d.collectOutput(r, id, req)
	}
}

func (d dialect) listCommands(r *request, _ none) (*apitype.CommandList, error) {
	var commands []wire.Command
	if err := d.call(r, &wire.Request{Op: wire.OpList}, &commands); err != nil {
		return nil, err
	}
	list := &apitype.CommandList{Commands: make([]apitype.Command, len(commands))}
	for i, c := range commands {
		list.Commands[i] = viewCommand(c)
	}
	return list, nil
}

func (d dialect) attachCommand(r *request, _ none) (*commandStream, error) {
	after, err := parseLastEventID(r)
	if err != nil {
		return nil, err
	}
	req := &wire.Request{Op: wire.OpAttach, Command: r.Param("command"), After: after}
	return nil, d.streamOutput(r, r.Param("id"), req, nil)
}

func (d dialect) sendInput(r *request, _ rawBytes) (*none, error) {
	thenClose, err := parseBool(r, "close")
	if err != nil {
		return nil, err
	}
	return nil, d.upload(r, &wire.Request{Op: wire.OpInput, Command: r.Param("command"), Close: thenClose}, nil)
}

func (d dialect) resizeTerminal(r *request, in apitype.Terminal) (*none, error) {
	req := &wire.Request{Op: wire.OpResize, Command: r.Param("command"), Terminal: (*wire.Terminal)(&in)}
	return nil, d.call(r, req, nil)
}

func (d dialect) signalCommand(r *request, in apitype.SignalRequest) (*none, error) {
	signal, err := service.ParseSignal(in.Signal)
	if err != nil {
		return nil, err
	}
	if in.Pipe != "" {
		if signal != int(syscall.SIGPIPE) || in.Pipe != "stdout" && in.Pipe != "stderr" {
			return nil, invalid("pipe must be stdout or stderr, and goes only with SIGPIPE")
		}
		req := &wire.Request{Op: wire.OpClosePipe, Command: r.Param("command"), Stderr: in.Pipe == "stderr"}
		if err := d.call(r, req, nil); !fault.Is(err, apitype.CodeAgentTooOld) {
			return nil, err
		}
	}
	return nil, d.call(r, &wire.Request{Op: wire.OpSignal, Command: r.Param("command"), Signal: signal}, nil)
}
