package service

import (
	"cmp"
	"context"
	"encoding/pem"
	"strings"

	"golang.org/x/net/http/httpguts"

	"github.com/hearth-sandbox/hearth/apitype"
	"github.com/hearth-sandbox/hearth/egress"
	"github.com/hearth-sandbox/hearth/internal/hostrpc"
	"github.com/hearth-sandbox/hearth/internal/lib/fault"
	"github.com/hearth-sandbox/hearth/internal/lib/ident"
	"github.com/hearth-sandbox/hearth/internal/model"
	"github.com/hearth-sandbox/hearth/store"
)

const maxSecretBytes = 8 << 10

func viewSecret(s *store.Secret) apitype.Secret {
	return apitype.Secret{
		ID: s.ID, Tenant: s.Tenant, Name: s.Name, Hosts: s.Hosts, Metadata: s.Metadata, Version: s.Version,
		CreatedAt: s.CreatedAt.UTC(), UpdatedAt: s.UpdatedAt.UTC(), Owner: s.Owner,
	}
}

func checkSecretName(name string) error {
	if !egress.SecretName.MatchString(name) {
		return invalid("%.200q is not a secret's name: up to 128 letters, digits, _, . and -", name)
	}
	return nil
}

func checkSecretValue(v string) error {
	block, _ := pem.Decode([]byte(v))
	fitsHeader := v != "" && v == strings.TrimSpace(v) && httpguts.ValidHeaderFieldValue(v)
	if len(v) > maxSecretBytes || !fitsHeader && block == nil {
		return invalid("value must be a key in PEM, or fit in a header: from 1 to %d bytes, "+
			"with no line break, control character or surrounding space", maxSecretBytes)
	}
	return nil
}

// secretRef names a secret that the caller may change. Below an admin that is only its own, as a member's always is.
func (c Caller) secretRef(owner, name string) (model.SecretRef, error) {
	if err := c.Require(Member); err != nil {
		return model.SecretRef{}, err
	}
	scope, err := c.scopeOf(owner)
	if err == nil && scope.Owner != c.Owner {
		err = c.Require(Admin)
	}
	return model.SecretRef{Tenant: c.Tenant, Owner: scope.Owner, Name: name}, cmp.Or(err, checkSecretName(name))
}

// PutSecret stores a value, for the tenant or for one owner in it. Running sandboxes use it from their next request.
func (s *Service) PutSecret(
	ctx context.Context, c Caller, owner, name string, req apitype.SecretRequest,
) (*apitype.Secret, error) {
	ref, err := c.secretRef(owner, name)
	err = cmp.Or(
		err,
		checkSecretValue(req.Value),
		egress.CheckHosts(req.Hosts),
		checkPairs("metadata", req.Metadata, maxMetadataBytes),
	)
	if err != nil {
		return nil, err
	}
	secret := store.Secret{
		ID: ident.New(), Tenant: ref.Tenant, Owner: ref.Owner, Name: name, Hosts: req.Hosts, Metadata: req.Metadata,
	}
	secret.Sealed, err = s.cfg.Keys.Seal(secret.Label(), []byte(req.Value))
	if err != nil {
		return nil, err
	}
	row, err := s.store.PutSecret(ctx, c.actor(), secret, req.IfVersion)
	if err != nil {
		return nil, err
	}
	s.tellHosts(ctx, hostrpc.Host.Reload)
	return new(viewSecret(row)), nil
}

// DeleteSecret removes a secret. Requests that need it are refused from then on.
func (s *Service) DeleteSecret(ctx context.Context, c Caller, owner, name string) error {
	ref, err := c.secretRef(owner, name)
	if err != nil {
		return err
	}
	if err := s.store.DeleteSecret(ctx, c.actor(), ref); err != nil {
		return err
	}
	s.tellHosts(ctx, hostrpc.Host.Reload)
	return nil
}

// Secrets lists the secrets that the caller's sandboxes can use. An admin also sees those of other owners.
func (s *Service) Secrets(ctx context.Context, c Caller) (*apitype.SecretList, error) {
	if err := c.Require(Viewer); err != nil {
		return nil, err
	}
	scope := model.Scope{Tenant: c.Tenant}
	if c.Role < Admin {
		scope.Owner = c.Owner
	}
	rows, err := s.store.Secrets(ctx, scope)
	if err != nil {
		return nil, err
	}
	return &apitype.SecretList{Secrets: convert(rows, viewSecret)}, nil
}

// Reseal moves every sealed value to the newest master key.
func (s *Service) Reseal(ctx context.Context, c Caller) (*apitype.Resealed, error) {
	if err := c.Require(Operator); err != nil {
		return nil, err
	}
	count, err := s.store.Reseal(ctx, c.actor(), func(label string, sealed []byte) ([]byte, error) {
		plain, err := s.cfg.Keys.Open(label, sealed)
		if err != nil {
			return nil, fault.New(apitype.CodeConflict, "%v", err)
		}
		return s.cfg.Keys.Seal(label, plain)
	})
	if err != nil {
		return nil, err
	}
	return &apitype.Resealed{Count: count}, nil
}
