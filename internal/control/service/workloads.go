package service

import (
	"context"

	"github.com/hearth-sandbox/hearth/apitype"
	"github.com/hearth-sandbox/hearth/internal/control/mint"
	"github.com/hearth-sandbox/hearth/internal/hostrpc"
)

// PublishedIdentity is for the services that verify sandboxes' identities, which have no key.
func (s *Service) PublishedIdentity(ctx context.Context) (*mint.Published, error) {
	return s.publish(ctx)
}

// WorkloadIdentity describes the issuer of sandboxes' identities.
func (s *Service) WorkloadIdentity(ctx context.Context, c Caller) (*apitype.WorkloadIdentity, error) {
	if err := c.Require(Viewer); err != nil {
		return nil, err
	}
	published, err := s.publish(ctx)
	if err != nil {
		return nil, err
	}
	return &published.WorkloadIdentity, nil
}

// RotateIdentity changes the key that signs them. Running sandboxes use the new one from their next request.
func (s *Service) RotateIdentity(
	ctx context.Context, c Caller, req apitype.RotateIdentityRequest,
) (*apitype.WorkloadIdentity, error) {
	if err := c.Require(Operator); err != nil {
		return nil, err
	}
	if err := s.issuer.Rotate(ctx, c.actor(), req.Revoke); err != nil {
		return nil, err
	}
	s.tellHosts(ctx, hostrpc.Host.Reload)
	return s.WorkloadIdentity(ctx, c)
}
