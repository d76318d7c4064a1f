package service

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/hearth-sandbox/hearth/apitype"
	"github.com/hearth-sandbox/hearth/internal/lifecycle"
	"github.com/hearth-sandbox/hearth/internal/model"
	"github.com/hearth-sandbox/hearth/store"
)

// ListRequest selects sandboxes.
type ListRequest struct {
	States              []string
	ID, Owner, Template string
	Metadata            map[string]string
	// Since and OldestFirst are by the time of creation.
	Since       time.Time
	OldestFirst bool
	Page
}

// List returns a page of the caller's sandboxes, and the next cursor.
func (s *Service) List(ctx context.Context, c Caller, req ListRequest) ([]Sandbox, string, error) {
	filter, err := s.sandboxFilter(ctx, c, req)
	if err != nil {
		return nil, "", err
	}
	position, limit, err := req.parse()
	if err != nil {
		return nil, "", err
	}
	filter.Position = position
	filter.Limit = limit + 1
	rows, err := s.store.Sandboxes(ctx, filter)
	if err != nil {
		return nil, "", err
	}
	rows, next := paginate(rows, limit, func(row model.Sandbox) int64 { return row.Seq })
	sandboxes := convert(rows, viewSandbox)
	if !slices.Contains(req.States, apitype.StateEnded) {
		return sandboxes, next, nil
	}
	return sandboxes, next, s.addEndings(ctx, c, sandboxes)
}

// Count is how many sandboxes List has on all its pages.
func (s *Service) Count(ctx context.Context, c Caller, req ListRequest) (int, error) {
	filter, err := s.sandboxFilter(ctx, c, req)
	if err != nil {
		return 0, err
	}
	return s.store.CountMatching(ctx, filter)
}

func (s *Service) sandboxFilter(ctx context.Context, c Caller, req ListRequest) (f store.SandboxFilter, _ error) {
	if err := c.Require(Viewer); err != nil {
		return f, err
	}
	scope, scopeErr := c.scopeOf(req.Owner)
	states, statesErr := parseStates(req.States)
	err := cmp.Or(
		scopeErr,
		checkText("id", req.ID, maxNameBytes),
		checkText("template", req.Template, maxNameBytes),
		checkPairs("metadata", req.Metadata, maxMetadataBytes),
		statesErr,
	)
	if err != nil {
		return f, err
	}
	f = store.SandboxFilter{
		Scope: scope, States: states, Template: req.Template, Metadata: req.Metadata, Since: req.Since,
		Ascending: req.OldestFirst,
	}
	if req.ID != "" {
		f.IDs = []string{req.ID}
	}
	if slices.Contains(states, lifecycle.Deleted) {
		f.Since, err = s.visibleSince(ctx, c, c.Tenant, req.Since)
	}
	return f, err
}

var listedStates = []string{
	apitype.StateRunning, apitype.StatePaused, apitype.StateSuspended, apitype.StateLost, apitype.StateEnded,
}

// parseStates returns the stored states that clients know by these names.
func parseStates(names []string) ([]lifecycle.State, error) {
	var states []lifecycle.State
	for _, name := range names {
		if err := checkChoice("state", name, listedStates...); err != nil {
			return nil, err
		}
		switch name {
		case apitype.StateSuspended:
			states = append(states, lifecycle.Suspended, lifecycle.Resuming)
		case apitype.StateEnded:
			states = append(states, lifecycle.Lost, lifecycle.Deleted)
		default:
			states = append(states, lifecycle.State(name))
		}
	}
	return states, nil
}

// addEndings says of each ended sandbox when, why and by whom.
func (s *Service) addEndings(ctx context.Context, c Caller, sandboxes []Sandbox) error {
	endings, err := s.store.Endings(ctx, convert(sandboxes, func(sb *Sandbox) string { return sb.ID }))
	if err != nil {
		return err
	}
	actors := convert(sandboxes, func(sb *Sandbox) string { return endings[sb.ID].Actor })
	keys, err := s.store.KeysByID(ctx, c.Tenant, actors)
	if err != nil {
		return err
	}
	for i := range sandboxes {
		sb := &sandboxes[i]
		ending, known := endings[sb.ID]
		if !known || sb.State != apitype.StateLost && sb.State != apitype.StateDeleted {
			continue
		}
		sb.EndedAt = new(ending.Time.UTC())
		sb.EndedBy = ending.Actor
		sb.Reason = ending.Reason
		if key, isKey := keys[ending.Actor]; isKey {
			sb.EndedBy = ownerOf(&key)
		}
	}
	return nil
}
