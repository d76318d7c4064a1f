package placement

import (
	"context"
	"time"

	"github.com/hearth-sandbox/hearth/apitype"
	"github.com/hearth-sandbox/hearth/internal/lib/fault"
	"github.com/hearth-sandbox/hearth/internal/lib/loop"
	"github.com/hearth-sandbox/hearth/internal/lib/tracing"
	"github.com/hearth-sandbox/hearth/internal/lifecycle"
	"github.com/hearth-sandbox/hearth/internal/model"
	"github.com/hearth-sandbox/hearth/store"
)

// awaitHostOrUndo takes the sandbox back if its client goes meanwhile.
func (p *Placer) awaitHostOrUndo(
	ctx context.Context, sb *model.Sandbox, who model.Actor, answer chan store.Topic,
) (*model.Sandbox, error) {
	_, span := tracing.Start(ctx, "await host")
	span.Set("hearth.sandbox", sb.ID)
	span.Set("hearth.host", sb.Host)
	answered, err := p.awaitHost(ctx, sb, answer)
	span.End(err)
	if !isGone(ctx) {
		return answered, err
	}
	if _, err := p.store.Apply(context.WithoutCancel(ctx), who, lifecycle.Undo(sb.ID, sb.Tenant)); err != nil {
		p.log.Warn("a cancelled create's sandbox lasts until its timeout", "sandbox", sb.ID, "error", err)
	}
	return nil, errGone
}

// awaitHost returns the row once its host has answered, or once a silent host has been fenced off.
func (p *Placer) awaitHost(ctx context.Context, sb *model.Sandbox, answer chan store.Topic) (*model.Sandbox, error) {
	start := time.Now()
	warm := sb.Source == "warm"
	phase, limit := "start", p.cfg.StartTimeout
	if warm {
		phase, limit = "ack", p.cfg.AckTimeout
	}
	defer p.observe(phase, start)
	if warm {
		ack := store.Ack{Host: sb.Host, ID: sb.ID, Generation: sb.Generation}
		defer p.store.ExpectAck(ack, func() { wake(answer, store.Ready) })()
	}
	check := time.NewTicker(p.cfg.AckTimeout)
	defer check.Stop()
	for {
		overdue := false
		select {
		case <-ctx.Done():
			return nil, context.Cause(ctx)
		case why := <-answer:
			if why == store.Ready && warm {
				sb.State = lifecycle.Running
				return sb, nil
			}
		case <-check.C:
			overdue = time.Since(start) >= limit || !p.alive(ctx, sb.Host)
		}
		if overdue {
			detail := ""
			if !warm && time.Since(start) >= limit {
				detail = "it took longer than --start-timeout"
			}
			abandon := lifecycle.Abandon(sb.ID, sb.Generation, lifecycle.HostSilent, detail)
			if _, err := p.store.Apply(ctx, model.System, abandon); err != nil {
				return nil, err
			}
		}
		now, err := p.reread(ctx, sb)
		if err != nil || !now.State.Starting() || now.Generation != sb.Generation {
			return now, err
		}
	}
}

func (p *Placer) alive(ctx context.Context, host string) bool {
	hosts, err := p.store.HostsUncounted(ctx, host)
	return err != nil || len(hosts) == 1 && hosts[0].Alive
}

func (p *Placer) reread(ctx context.Context, sb *model.Sandbox) (*model.Sandbox, error) {
	now, err := p.store.Sandbox(ctx, sb.ID)
	if err == nil && now == nil {
		err = store.NoSandbox(sb.ID)
	}
	return now, err
}

// awaitFirstAttempt lets a retry share the fate of the request that it repeats, which may be on another node.
func (p *Placer) awaitFirstAttempt(ctx context.Context, sb *model.Sandbox) (_ *model.Sandbox, err error) {
	ctx, cancel := context.WithTimeout(ctx, 2*p.cfg.StartTimeout+p.cfg.AckTimeout+sweepInterval)
	defer cancel()
	backoff := loop.Backoff{First: 2 * time.Millisecond, Max: maxPause}
	for sb.State.Starting() {
		if !backoff.Wait(ctx) {
			return nil, fault.New(apitype.CodeUnavailable, "an earlier request for this sandbox has not finished")
		}
		sb, err = p.reread(ctx, sb)
		if err != nil {
			return nil, err
		}
	}
	return sb, nil
}
