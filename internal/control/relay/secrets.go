package relay

import (
	"context"

	"github.com/hearth-sandbox/hearth/apitype"
	"github.com/hearth-sandbox/hearth/internal/hostrpc"
	"github.com/hearth-sandbox/hearth/internal/lib/fault"
	"github.com/hearth-sandbox/hearth/internal/lib/seal"
	"github.com/hearth-sandbox/hearth/internal/model"
	"github.com/hearth-sandbox/hearth/store"
)

func (h *session) Ceilings(ctx context.Context) ([]model.Ceiling, error) {
	return h.relay.ceilings(ctx)
}

func (h *session) PackageCaches(ctx context.Context) ([]model.PackageCache, error) {
	return h.relay.packageCaches(ctx)
}

func (h *session) Secret(ctx context.Context, ref model.SecretRef) (*hostrpc.Secret, error) {
	row, err := h.store.Secret(ctx, ref)
	if row == nil {
		return nil, err
	}
	value, err := h.relay.cfg.Keys.Open(row.Label(), row.Sealed)
	if err != nil {
		h.relay.cfg.Log.Error("cannot open a secret", "error", err)
		return nil, fault.New(apitype.CodeConflict, "the secret %s cannot be read", ref.Name)
	}
	return &hostrpc.Secret{Value: string(value), Hosts: row.Hosts}, nil
}

func (h *session) Login(ctx context.Context, tenant, repository string) (*hostrpc.Login, error) {
	return Login(ctx, h.store, h.relay.cfg.Keys, tenant, repository)
}

// Login opens the credentials that a tenant's pulls from a repository use. It returns nil if there are none.
func Login(
	ctx context.Context, st *store.Store, keys *seal.Keyring, tenant, repository string,
) (*hostrpc.Login, error) {
	row, err := st.RegistryFor(ctx, tenant, repository)
	if row == nil {
		return nil, err
	}
	password, err := keys.Open(row.Label(), row.Sealed)
	if err != nil {
		return nil, fault.New(apitype.CodeConflict, "the master key does not open the credentials for %s", row.Host)
	}
	return &hostrpc.Login{Username: row.Username, Password: string(password)}, nil
}
