package relay

import (
	"context"

	"github.com/hearth-sandbox/hearth/apitype"
	"github.com/hearth-sandbox/hearth/internal/lib/fault"
	"github.com/hearth-sandbox/hearth/internal/model"
)

var errNoObjectStore = fault.New(apitype.CodeUnavailable, "the host's API node has no --object-store")

// ObjectStore signs the requests of hosts that have no credentials.
type ObjectStore interface {
	Grant(ctx context.Context, request model.ObjectRequest, standing model.Standing) (model.ObjectGrant, error)
}

func (h joined) HasObjectStore(context.Context) (bool, error) { return h.relay.cfg.Objects != nil, nil }

func (h joined) GrantObject(ctx context.Context, request model.ObjectRequest) (model.ObjectGrant, error) {
	objects := h.relay.cfg.Objects
	if objects == nil {
		return model.ObjectGrant{}, errNoObjectStore
	}
	if !isPrintable(request.Artifact) {
		return model.ObjectGrant{}, errMalformed
	}
	standing, err := h.store.StandingOf(ctx, h.id, request.Artifact)
	if err != nil {
		return model.ObjectGrant{}, err
	}
	return objects.Grant(ctx, request, standing)
}
