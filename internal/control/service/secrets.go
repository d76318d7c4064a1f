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
	"github.com/hearth-sandbox/hearth/store"
)

const maxSecretBytes = 8 << 10

func viewSecret(s *store.Secret) apitype.Secret {
	return apitype.Secret{
		ID: s.ID, Tenant: s.Tenant, Name: s.Name, Hosts: s.Hosts, Metadata: s.Metadata, Version: s.Version,
		CreatedAt: s.CreatedAt.UTC(), UpdatedAt: s.UpdatedAt.UTC(),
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

// PutSecret stores a value. Running sandboxes use it from their next request.
func (s *Service) PutSecret(
	ctx context.Context, c Caller, name string, req apitype.SecretRequest,
) (*apitype.Secret, error) {
	if err := c.Require(Admin); err != nil {
		return nil, err
	}
	err := cmp.Or(
		checkSecretValue(req.Value),
		checkSecretName(name),
		egress.CheckHosts(req.Hosts),
		checkPairs("metadata", req.Metadata, maxMetadataBytes),
	)
	if err != nil {
		return nil, err
	}
	secret := store.Secret{ID: ident.New(), Tenant: c.Tenant, Name: name, Hosts: req.Hosts, Metadata: req.Metadata}
	secret.Sealed, err = s.cfg.Keys.Seal(secret.Label(), []byte(req.Value))
	if err != nil {
		return nil, err
	}
	row, err := s.store.PutSecret(ctx, c.actor(), secret)
	if err != nil {
		return nil, err
	}
	s.tellHosts(ctx, hostrpc.Host.Reload)
	return new(viewSecret(row)), nil
}

// DeleteSecret removes a secret. Requests that need it are refused from then on.
func (s *Service) DeleteSecret(ctx context.Context, c Caller, name string) error {
	if err := c.Require(Admin); err != nil {
		return err
	}
	if err := checkSecretName(name); err != nil {
		return err
	}
	if err := s.store.DeleteSecret(ctx, c.actor(), c.Tenant, name); err != nil {
		return err
	}
	s.tellHosts(ctx, hostrpc.Host.Reload)
	return nil
}

// Secrets lists the secrets that the caller's sandboxes can use.
func (s *Service) Secrets(ctx context.Context, c Caller) (*apitype.SecretList, error) {
	if err := c.Require(Viewer); err != nil {
		return nil, err
	}
	rows, err := s.store.Secrets(ctx, c.Tenant, "")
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
