package service

import (
	"context"
	"encoding/json"

	"github.com/hearth-sandbox/hearth/apitype"
	"github.com/hearth-sandbox/hearth/egress"
	"github.com/hearth-sandbox/hearth/internal/hostrpc"
	"github.com/hearth-sandbox/hearth/internal/lib/fault"
	"github.com/hearth-sandbox/hearth/internal/lifecycle"
	"github.com/hearth-sandbox/hearth/internal/model"
	"github.com/hearth-sandbox/hearth/store"
)

// editAttempts bounds how often an edit starts again because the policy has changed under it.
const editAttempts = 8

func checkNetwork(n *apitype.Network) error {
	if n == nil {
		return nil
	}
	_, err := egress.Compile(n)
	return err
}

// encodeNetwork returns a policy as it is stored.
func encodeNetwork(n *apitype.Network) json.RawMessage {
	if n == nil {
		return nil
	}
	stored, _ := json.Marshal(n) // it holds only strings
	return stored
}

func viewNetwork(stored []byte) *apitype.Network {
	if stored == nil {
		return nil
	}
	var n apitype.Network
	if err := json.Unmarshal(stored, &n); err != nil {
		return nil
	}
	return new(egress.Redact(n))
}

// SetNetwork replaces a policy and returns once it is enforced. dialect, if set, is stored with it.
func (s *Service) SetNetwork(
	ctx context.Context, c Caller, id string, n apitype.Network, dialect json.RawMessage,
) (*apitype.Network, error) {
	if err := c.Require(Member); err != nil {
		return nil, err
	}
	if err := checkNetwork(&n); err != nil {
		return nil, err
	}
	stored := encodeNetwork(&n)
	row, err := s.update(ctx, c, id, store.SandboxUpdate{Network: stored, Dialect: dialect})
	if err != nil {
		return nil, err
	}
	if err := s.enforcePolicy(ctx, c, row); err != nil {
		return nil, err
	}
	return viewNetwork(stored), nil
}

// AllowHost opens one host in a policy. A client cannot do that itself, since it is not shown the whole policy.
func (s *Service) AllowHost(
	ctx context.Context, c Caller, id string, req apitype.AllowRequest,
) (*apitype.Network, error) {
	if err := c.Require(Member); err != nil {
		return nil, err
	}
	return s.editPolicy(ctx, c, id, func(policy apitype.Network, _ int) (apitype.Network, error) {
		return egress.Allow(policy, req.Host)
	})
}

// EditNetwork replaces what a policy allows and denies. It keeps the credentials, which a client is not shown whole.
func (s *Service) EditNetwork(
	ctx context.Context, c Caller, id string, req apitype.NetworkEdit,
) (*apitype.Network, error) {
	if err := c.Require(Member); err != nil {
		return nil, err
	}
	return s.editPolicy(ctx, c, id, func(policy apitype.Network, revision int) (apitype.Network, error) {
		if valueOr(req.IfRevision, revision) != revision {
			return policy, fault.New(apitype.CodeConflict,
				"the policy of sandbox %s has been changed since it was read; read it again", id)
		}
		policy.Default, policy.Allow, policy.Deny = req.Default, req.Allow, req.Deny
		return policy, checkNetwork(&policy)
	})
}

type policyEdit func(policy apitype.Network, revision int) (apitype.Network, error)

func (s *Service) editPolicy(ctx context.Context, c Caller, id string, edit policyEdit) (*apitype.Network, error) {
	for range editAttempts {
		row, err := s.tryEdit(ctx, c, id, edit)
		if err != nil {
			return nil, err
		}
		if row == nil {
			continue
		}
		if err := s.enforcePolicy(ctx, c, row); err != nil {
			return nil, err
		}
		return viewNetwork(row.Network), nil
	}
	return nil, fault.New(apitype.CodeConflict, "the policy of sandbox %s keeps changing; try again", id)
}

// tryEdit returns nil if the sandbox has changed between its read and its write.
func (s *Service) tryEdit(ctx context.Context, c Caller, id string, edit policyEdit) (*model.Sandbox, error) {
	row, err := s.sandboxRow(ctx, c, id)
	if err != nil {
		return nil, err
	}
	if row.State == lifecycle.Lost {
		return nil, notRunning(row)
	}
	var policy apitype.Network
	if row.Network != nil {
		if err := json.Unmarshal(row.Network, &policy); err != nil {
			return nil, err
		}
	}
	policy, err = edit(policy, row.Revision)
	if err != nil {
		return nil, err
	}
	update := store.SandboxUpdate{Network: encodeNetwork(&policy), IfRevision: &row.Revision}
	return s.updateWithPeers(ctx, c, id, update)
}

func (s *Service) enforcePolicy(ctx context.Context, c Caller, row *model.Sandbox) error {
	if row.State != lifecycle.Running && row.State != lifecycle.Paused {
		return nil // a resume reads the row
	}
	err := s.onHost(ctx, c, row.ID, leaveAsleep, func(h hostrpc.Host, ref hostrpc.Ref) error {
		return h.EnforcePolicy(ctx, ref)
	})
	switch {
	case fault.Is(err, apitype.CodeNotRunning): // it was suspended meanwhile
		return nil
	case fault.Is(err, apitype.CodeUnavailable):
		return unavailable("the policy is stored but not yet enforced: %v", err)
	}
	return err
}

// EgressLog returns the newest decisions about a sandbox, which may have ended.
func (s *Service) EgressLog(ctx context.Context, c Caller, id string) (*apitype.DecisionList, error) {
	if err := c.Require(Viewer); err != nil {
		return nil, err
	}
	row, err := s.pastSandboxRow(ctx, c, id)
	if err != nil {
		return nil, err
	}
	if host, err := s.hostByID(ctx, row.Host); err == nil {
		_ = host.FlushLogs(ctx) // otherwise the last moment is missing
	}
	rows, err := s.store.Decisions(ctx, id)
	if err != nil {
		return nil, err
	}
	decisions := convert(rows, func(d *model.Decision) apitype.Decision { return apitype.Decision(*d) })
	return &apitype.DecisionList{Decisions: decisions}, nil
}
