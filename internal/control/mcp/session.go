package mcp

import (
	"context"
	"slices"
	"time"

	"github.com/hearth-sandbox/hearth/apitype"
	"github.com/hearth-sandbox/hearth/internal/control/pipeline"
	"github.com/hearth-sandbox/hearth/internal/control/service"
	"github.com/hearth-sandbox/hearth/internal/lib/fault"
	"github.com/hearth-sandbox/hearth/internal/lib/ident"
)

const (
	// keepSeconds is how long a sandbox whose client has gone quiet stays suspended, before it is deleted.
	keepSeconds = 7 * 24 * 3600
	// maxSuccessors bounds the sandboxes that one session has in the day that an idempotency key lasts.
	maxSuccessors = 100
)

// lifetimes are the seconds from a call to the suspend of its session's sandbox: the first that its limits allow.
var lifetimes = []int{1800, 900, 300, 60}

// session is a client's connection. Its id opens nothing by itself: a call needs a key that sees the sandbox.
type session struct {
	service *service.Service
	caller  service.Caller
	id      string
	// template and image are what its sandbox starts from.
	template, image string
}

func (d dialect) sessionOf(r *pipeline.Request) (session, error) {
	s := session{
		service: d.service, caller: r.Caller, id: r.Header(sessionHeader),
		template: r.Query("template"), image: r.Query("image"),
	}
	if err := r.Caller.Require(service.Member); err != nil {
		return s, err
	}
	for name := range r.HTTP.QueryArgs().All() {
		if !slices.Contains([]string{"template", "image"}, string(name)) {
			return s, invalid("unknown query parameter %.100q", name)
		}
	}
	if s.id != "" && !ident.Valid(s.id) {
		return s, fault.New(apitype.CodeNotFound, "there is no session %.40q", s.id)
	}
	return s, nil
}

func (s session) metadata() map[string]string { return map[string]string{service.MCPSessionKey: s.id} }

func (s session) callName(requestID []byte) string { return "mcp " + s.id + " " + string(requestID) }

func (s session) sandboxes(ctx context.Context) ([]service.Sandbox, error) {
	all, _, err := s.service.List(ctx, s.caller, service.ListRequest{Metadata: s.metadata()})
	isAnothers := func(sb service.Sandbox) bool { return sb.Tenant != s.caller.Tenant }
	return slices.DeleteFunc(all, isAnothers), err
}

// sandbox returns the session's own, and creates it if the session has none that is alive.
func (s session) sandbox(ctx context.Context) (id string, isNew bool, _ error) {
	if s.id == "" {
		return "", false, invalid("name a sandbox, or send the %s header of the reply to initialize", sessionHeader)
	}
	own, err := s.sandboxes(ctx)
	if err != nil {
		return "", false, err
	}
	own = slices.DeleteFunc(own, func(sb service.Sandbox) bool { return sb.State == apitype.StateLost })
	if len(own) > 0 {
		return own[0].ID, false, s.wake(ctx, &own[0])
	}
	created, err := s.create(ctx)
	if err != nil {
		return "", false, err
	}
	s.renew(ctx, created)
	return created.ID, true, nil
}

// create gives concurrent calls the same sandbox. A key that has been used names its successor's.
func (s session) create(ctx context.Context) (*service.Sandbox, error) {
	req := apitype.CreateRequest{
		Template: s.template, Image: s.image, Metadata: s.metadata(), AutoResume: true, IdempotencyKey: "mcp " + s.id,
		OnTimeout: apitype.OnTimeoutSuspend, KeepSuspendedSeconds: keepSeconds,
	}
	for range maxSuccessors {
		sb, err := s.service.Create(ctx, s.caller, req, nil)
		if err != nil || sb.State == apitype.StateRunning {
			return sb, err
		}
		req.IdempotencyKey = "mcp " + sb.ID
	}
	return nil, fault.New(apitype.CodeLimitExceeded, "this connection has had %d sandboxes already", maxSuccessors)
}

// wake is needed because not every tool's call resumes a sandbox by itself.
func (s session) wake(ctx context.Context, sb *service.Sandbox) error {
	if sb.State == apitype.StateSuspended {
		resumed, _, err := s.service.Resume(ctx, s.caller, sb.ID, apitype.ResumeRequest{})
		if err != nil {
			return err
		}
		sb = resumed
	}
	s.renew(ctx, sb)
	return nil
}

// renew leaves a sandbox alone that has most of its time left. If it fails, the call may well succeed all the same.
func (s session) renew(ctx context.Context, sb *service.Sandbox) {
	for _, seconds := range lifetimes {
		if time.Until(sb.ExpiresAt).Seconds() > 0.9*float64(seconds) {
			return
		}
		_, err := s.service.Update(ctx, s.caller, sb.ID, apitype.UpdateRequest{TimeoutSeconds: &seconds})
		if !fault.Is(err, apitype.CodeLimitExceeded) {
			return
		}
	}
}

func (s session) close(ctx context.Context) error {
	if s.id == "" {
		return invalid("the header %s is required", sessionHeader)
	}
	own, err := s.sandboxes(ctx)
	if err != nil {
		return err
	}
	for _, sb := range own {
		err := s.service.Delete(ctx, s.caller, sb.ID)
		if err != nil && !fault.Is(err, apitype.CodeSandboxNotFound) {
			return err
		}
	}
	return nil
}
