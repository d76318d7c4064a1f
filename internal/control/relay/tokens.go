package relay

import (
	"context"

	"github.com/hearth-sandbox/hearth/egress"
	"github.com/hearth-sandbox/hearth/internal/control/mint"
	"github.com/hearth-sandbox/hearth/internal/hostrpc"
	"github.com/hearth-sandbox/hearth/internal/model"
	"github.com/hearth-sandbox/hearth/store"
)

// Token holds every host to its own sandboxes, and to what their policies name.
func (h *session) Token(ctx context.Context, req hostrpc.TokenRequest) (model.Token, error) {
	if !isPrintable(req.Sandbox) {
		return model.Token{}, errMalformed
	}
	workload, err := h.store.Workload(ctx, h.id, req.Sandbox)
	if err != nil {
		return model.Token{}, err
	}
	if workload == nil {
		return model.Token{}, errNotYours
	}
	if err := checkSource(workload, req); err != nil {
		return model.Token{}, err
	}
	if req.OAuth2 == nil {
		issuer := mint.Issuer{Store: h.store, Keys: h.relay.cfg.Keys}
		return issuer.Sign(ctx, workload.Tenant, req.Sandbox, req.Audience)
	}
	return h.relay.accessToken(ctx, workload, req)
}

// checkSource takes a host's word for the policy of what it is building, as StageBuild will.
func checkSource(workload *store.Workload, req hostrpc.TokenRequest) error {
	source := egress.TokenSource{Audience: req.Audience, OAuth2: req.OAuth2}
	if !source.IsValid() {
		return errMalformed
	}
	if workload.Building {
		return nil
	}
	policy, err := egress.CompileStored(workload.Network)
	if err != nil {
		return err
	}
	if !policy.Names(source, req.Host) {
		return errNotYours
	}
	return nil
}

// accessToken asks the endpoint under the tenant's ceilings. The sandbox's own policy need not allow it.
func (r *Relay) accessToken(ctx context.Context, w *store.Workload, req hostrpc.TokenRequest) (model.Token, error) {
	ceilings, err := r.ceilings(ctx)
	if err != nil {
		return model.Token{}, err
	}
	policy, err := egress.CompileUnder(ceilings, w.Tenant, nil)
	if err != nil {
		return model.Token{}, err
	}
	transport := r.cfg.Gateway.Transport(policy)
	defer transport.CloseIdleConnections()
	return mint.Broker{Store: r.cfg.Store, Keys: r.cfg.Keys}.Token(ctx, mint.Order{
		Tenant: w.Tenant, Owner: w.Owner, Rule: req.OAuth2, Host: req.Host, Rejected: req.Rejected,
		Transport: transport,
	})
}
