package service

import (
	"cmp"
	"context"
	"crypto/sha256"
	"slices"
	"strings"
	"time"

	"github.com/hearth-sandbox/hearth/apitype"
	"github.com/hearth-sandbox/hearth/internal/lib/apikey"
	"github.com/hearth-sandbox/hearth/internal/lib/fault"
	"github.com/hearth-sandbox/hearth/internal/lib/ident"
	"github.com/hearth-sandbox/hearth/internal/model"
	"github.com/hearth-sandbox/hearth/store"
)

// APIKey is checked against memory, so bad keys cost the database nothing.
type APIKey struct {
	Secret string
	// Tenant, if set, narrows the key to a tenant below its own.
	Tenant string
}

func (k APIKey) authenticate(s *Service) (Caller, error) {
	if k.Secret == "" {
		return Caller{}, unauthorized("the request has no API key")
	}
	hash, wellFormed := apikey.Hash(k.Secret)
	key, known := (*s.keys.Load())[hash]
	if !wellFormed || !known {
		return Caller{}, unauthorized("the API key is not valid")
	}
	c := key.caller
	if err := context.Cause(c.Valid); err != nil {
		return c, err
	}
	if k.Tenant == "" {
		return c, nil
	}
	_, err := s.tenants.Get(scopedName{c.Tenant, k.Tenant}, func() (*store.Tenant, error) {
		return s.tenantRow(c.Valid, c, k.Tenant)
	})
	if err != nil {
		return c, err
	}
	c.Tenant = k.Tenant
	return c, nil
}

// liveKey is a key that has not been revoked.
type liveKey struct {
	caller Caller
	revoke func()
}

type keyring map[[sha256.Size]byte]liveKey

func (s *Service) newLiveKey(key store.Key) liveKey {
	c := Caller{Name: key.ID, Tenant: key.Tenant, Role: roleOf(key), Owner: ownerOf(&key), key: &key}
	expired, revoked := unauthorized("the API key has expired"), unauthorized("the API key has been revoked")
	if key.Session {
		c.Name = key.Owner
		expired, revoked = errSessionEnded, errSessionEnded
	}
	valid, cancel := context.WithCancelCause(s.serving)
	stopTimer := func() {}
	if key.ExpiresAt != nil {
		valid, stopTimer = context.WithDeadlineCause(valid, *key.ExpiresAt, expired)
	}
	c.Valid = valid
	revoke := func() {
		cancel(revoked)
		stopTimer()
	}
	return liveKey{caller: c, revoke: revoke}
}

// ownerOf adds the id to a key's name, which need not be unique.
func ownerOf(key *store.Key) string {
	switch {
	case key.Owner != "":
		return key.Owner
	case key.Name != "":
		return key.Name + "/" + key.ID
	}
	return key.ID
}

func (s *Service) reloadKeys(ctx context.Context) error {
	s.reloadMu.Lock() // or an older read could replace a newer one
	defer s.reloadMu.Unlock()
	rows, err := s.store.Keys(ctx)
	if err != nil {
		return err
	}
	before := *s.keys.Load()
	now := keyring{}
	for _, row := range rows {
		hash := [sha256.Size]byte(row.Hash)
		key, known := before[hash]
		if !known {
			key = s.newLiveKey(row)
		}
		now[hash] = key
	}
	s.keys.Store(&now)
	for hash, key := range before {
		if _, kept := now[hash]; !kept {
			key.revoke()
		}
	}
	return nil
}

func viewKey(k *store.Key) apitype.Key {
	return apitype.Key{
		ID: k.ID, Tenant: k.Tenant, Role: k.Role, Name: k.Name, CreatedAt: k.CreatedAt.UTC(), ExpiresAt: k.ExpiresAt,
		Owner: ownerOf(k), Session: k.Session,
	}
}

// CreateKey makes a key. It cannot outlast the caller's own, or an expiring key could make itself a lasting one.
// A session's end only has a person sign in again, and so does not count.
func (s *Service) CreateKey(ctx context.Context, c Caller, req apitype.KeyRequest) (*apitype.Key, error) {
	if err := c.Require(Admin); err != nil {
		return nil, err
	}
	tenant, err := s.tenantRow(ctx, c, valueOr(req.Tenant, c.Tenant))
	if err != nil {
		return nil, err
	}
	if err := checkKey(req); err != nil {
		return nil, err
	}
	own := c.key.ExpiresAt
	if own != nil && !c.key.Session && (req.ExpiresAt == nil || req.ExpiresAt.After(*own)) {
		req.ExpiresAt = own
	}
	key := store.Key{
		ID: ident.New(), Tenant: tenant.Path, Role: req.Role, Name: req.Name, Owner: req.Owner,
		ExpiresAt: req.ExpiresAt,
	}
	if req.IdempotencyKey == "" {
		return s.addKey(ctx, c.actor(), key, apikey.New())
	}
	// Only the same key, with the same request, can have the secret again.
	seed := requestHash(c.key.Hash, req.IdempotencyKey, tenant.Path, req)
	return s.addKey(ctx, c.actor(), key, apikey.From(s.signToken(keySeed, seed)))
}

// addKey returns the key that has that secret already, if there is one.
func (s *Service) addKey(ctx context.Context, who model.Actor, key store.Key, secret string) (*apitype.Key, error) {
	hash, _ := apikey.Hash(secret)
	key.Hash = hash[:]
	if err := s.store.AddKey(ctx, who, key); err != nil {
		return nil, err
	}
	if err := s.reloadKeys(ctx); err != nil {
		return nil, err
	}
	stored, live := (*s.keys.Load())[hash]
	if !live {
		return nil, fault.New(apitype.CodeConflict, "the key that this request made has been revoked")
	}
	view := viewKey(stored.caller.key)
	view.Key = secret
	return &view, nil
}

func checkKey(req apitype.KeyRequest) error {
	_, roleErr := parseRole(req.Role)
	err := cmp.Or(roleErr, checkText("name", req.Name, maxNameBytes), checkText("owner", req.Owner, maxOwnerBytes))
	if err != nil {
		return err
	}
	if req.Owner == apitype.OwnerMe {
		return invalid("no owner can be called %q, which stands for the caller in a filter", req.Owner)
	}
	if req.ExpiresAt != nil && req.ExpiresAt.Before(time.Now()) {
		return invalid("expires_at is in the past")
	}
	return nil
}

// Identity describes the caller's own key.
func (s *Service) Identity(c Caller) (*apitype.Identity, error) {
	if err := c.Require(Viewer); err != nil {
		return nil, err
	}
	return &apitype.Identity{
		ID: c.key.ID, Name: c.key.Name, Tenant: c.Tenant, Role: c.key.Role, Operator: c.Role == Operator,
		ExpiresAt: c.key.ExpiresAt, Owner: c.Owner, Session: c.key.Session,
	}, nil
}

// Keys lists the keys in the caller's subtree.
func (s *Service) Keys(ctx context.Context, c Caller) (*apitype.KeyList, error) {
	if err := c.Require(Admin); err != nil {
		return nil, err
	}
	rows, err := s.store.Keys(ctx)
	if err != nil {
		return nil, err
	}
	rows = slices.DeleteFunc(rows, func(k store.Key) bool { return !model.Within(k.Tenant, c.Tenant) })
	slices.SortStableFunc(rows, func(a, b store.Key) int { return strings.Compare(a.Tenant, b.Tenant) })
	return &apitype.KeyList{Keys: convert(rows, viewKey)}, nil
}

// RevokeKey ends a key, and through a notification its streams on every node.
func (s *Service) RevokeKey(ctx context.Context, c Caller, id string) error {
	if err := c.Require(Admin); err != nil {
		return err
	}
	return s.revokeKey(ctx, c, id)
}

func (s *Service) revokeKey(ctx context.Context, c Caller, id string) error {
	missing := fault.New(apitype.CodeNotFound, "there is no key %.64q", id)
	if !ident.Valid(id) {
		return missing
	}
	ctx = context.WithoutCancel(ctx) // if the key is the caller's own, the commit cancels the call
	if err := s.store.RevokeKey(ctx, c.actor(), c.Tenant, id, missing); err != nil {
		return err
	}
	return s.reloadKeys(ctx)
}
