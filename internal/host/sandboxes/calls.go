package sandboxes

import (
	"cmp"
	"context"
	"maps"
	"strings"
	"time"

	"github.com/hearth-sandbox/hearth/internal/guest/wire"
	"github.com/hearth-sandbox/hearth/internal/host/history"
	"github.com/hearth-sandbox/hearth/internal/hostrpc"
	"github.com/hearth-sandbox/hearth/internal/lib/fault"
	"github.com/hearth-sandbox/hearth/internal/lib/runes"
	"github.com/hearth-sandbox/hearth/internal/model"
)

func notHere(id string) error {
	return fault.New(hostrpc.CodeNotHere, "sandbox %s is not running on this host", id)
}

// resolve returns a live sandbox that the caller may see, and its row. It waits for one that is being bound.
func (s *Service) resolve(ctx context.Context, ref hostrpc.Ref) (*sandbox, *model.Sandbox, error) {
	sb := s.find(ref.ID)
	if sb == nil || s.phaseOf(sb) < binding && sb.restarted == nil {
		return nil, nil, notHere(ref.ID)
	}
	select {
	case <-sb.bound:
	case <-time.After(s.daemon.StartTimeout):
	case <-s.daemon.Context().Done():
	case <-ctx.Done():
	}
	if s.phaseOf(sb) != live {
		return nil, nil, notHere(ref.ID)
	}
	row := sb.row.Load()
	if !ref.Scope.Covers(row.Tenant, row.Options.Owner) {
		return nil, nil, notHere(ref.ID)
	}
	return sb, row, nil
}

// Guest returns the client of a sandbox's agent, for the host's own calls. They have no defaults and are not audited.
func (s *Service) Guest(ctx context.Context, id string) (*wire.Client, error) {
	sb, _, err := s.resolve(ctx, hostrpc.Ref{ID: id})
	if err != nil {
		return nil, err
	}
	return sb.inst.Guest, nil
}

// Open starts a call to a sandbox's agent, with the sandbox's defaults filled in.
func (s *Service) Open(ctx context.Context, ref hostrpc.Ref, req *wire.Request) (*wire.Call, error) {
	if req.Since != "" {
		return s.openComparison(ctx, ref, req)
	}
	sb, row, err := s.resolve(ctx, ref)
	if err != nil {
		return nil, err
	}
	if err := s.shareGate(ctx, sb); err != nil {
		return nil, err
	}
	defer sb.gate.unshare()
	if sb.paused || s.phaseOf(sb) != live {
		return nil, notHere(sb.id)
	}
	if req.Exec != nil {
		s.pools.Busy()
	}
	s.audit(ref.Who, row, req)
	req = withDefaults(req, withOwnDefaults(sb.setup, row), row.Env)
	ids := newRenumbering(sb, row, req.Op)
	if err := ids.toAgent(ctx, req); err != nil {
		return nil, err
	}
	call, err := sb.inst.Guest.Open(ctx, req)
	if err != nil {
		return nil, err
	}
	call.Rewrite(ids.toClient)
	if req.Op == wire.OpExec && req.Exec != nil {
		write := func(record model.CommandRecord) {
			record.ID = model.Printable(ids.followed())
			s.cfg.Records.Command(record)
		}
		call.Observe(sb.commands.Track(history.Start{Sandbox: sb.id, Actor: ref.Who.Name, Request: req, Write: write}))
	}
	if req.Op == wire.OpAttach {
		call.Observe(sb.commands.Attached())
	}
	return call, nil
}

// FlushHistory implements hostrpc.Sandboxes.
func (s *Service) FlushHistory(ctx context.Context, ref hostrpc.Ref) error {
	if sb := s.find(ref.ID); sb != nil && sb.row.Load() != nil {
		recordEndedCommands(ctx, sb)
	}
	return s.cfg.Records.Flush(ctx)
}

func recordEndedCommands(ctx context.Context, sb *sandbox) {
	ctx, cancel := context.WithTimeout(ctx, sampleInterval)
	defer cancel()
	sb.commands.Poll(ctx, sb.inst.Guest)
}

// inheritCommands has the history learn how the commands from a sandbox's earlier machine, or daemon, end.
func (s *Service) inheritCommands(sb *sandbox, row *model.Sandbox) {
	sb.commands.Inherit(history.Earlier{
		Sandbox: sb.id,
		Before:  time.Now(),
		ID:      newRenumbering(sb, row, wire.OpList).commandID,
		Write:   s.cfg.Records.Command,
	})
}

// shareGate waits for the change that is in progress, if there is one.
func (s *Service) shareGate(ctx context.Context, sb *sandbox) error {
	if sb.gate.tryShare() {
		return nil
	}
	ctx, cancel := context.WithTimeoutCause(ctx, s.changeTimeout(), unfinished(sb))
	defer cancel()
	if !sb.gate.share(ctx) {
		return context.Cause(ctx)
	}
	return nil
}

// withDefaults fills in what a request leaves to its template and to its sandbox's env.
func withDefaults(req *wire.Request, setup model.Setup, env map[string]string) *wire.Request {
	filled := *req
	filled.User = cmp.Or(req.User, setup.User, "root")
	if req.Exec == nil {
		return &filled
	}
	exec := *req.Exec
	if exec.Cwd == "" && setup.Workdir != "" {
		exec.Cwd = setup.Workdir
		exec.MakeCwd = true
	}
	exec.BaseEnv = env
	if len(setup.Env) > 0 {
		exec.BaseEnv = maps.Clone(setup.Env)
		maps.Copy(exec.BaseEnv, env)
	}
	filled.Exec = &exec
	return &filled
}

func (s *Service) audit(who model.Actor, row *model.Sandbox, req *wire.Request) {
	action, ok := hostrpc.CallActions[req.Op]
	if !ok {
		return
	}
	detail := req.Path
	if req.Exec != nil {
		detail = program(req.Exec)
	}
	s.cfg.Records.Audit(model.Entry{
		Time:    time.Now(),
		Tenant:  row.Tenant,
		Actor:   who,
		Action:  action,
		Target:  row.ID,
		Outcome: "ok",
		Detail:  model.Printable(detail),
	})
}

// program is what the audit log keeps of a command. Its arguments and its env may hold secrets.
func program(e *wire.Exec) string {
	words := e.Argv
	if len(words) == 4 && words[2] == "-c" { // a login shell, as E2B's SDKs run everything in
		words = strings.Fields(runes.Prefix(words[3], 256))
	} else if e.Shell != "" {
		words = strings.Fields(runes.Prefix(e.Shell, 256))
	}
	if len(words) == 0 || strings.Contains(words[0], "=") {
		return "shell"
	}
	return runes.Prefix(words[0], 128)
}
