// Package service is what Hearth does for a caller, whichever HTTP dialect
// asked: it checks the request, and passes it to placement, the store or a host.
package service

import (
	"context"
	"crypto/sha256"
	"log/slog"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hearth-sandbox/hearth/internal/apikey"
	"github.com/hearth-sandbox/hearth/internal/fault"
	"github.com/hearth-sandbox/hearth/internal/loop"
	"github.com/hearth-sandbox/hearth/internal/memo"
	"github.com/hearth-sandbox/hearth/internal/seal"
	"github.com/hearth-sandbox/hearth/internal/vmm"
	"github.com/hearth-sandbox/hearth/placement"
	"github.com/hearth-sandbox/hearth/store"
)

const catalogInterval = 30 * time.Second

// Config is what a Service is built on.
type Config struct {
	Store  *store.Store
	Placer *placement.Placer
	Log    *slog.Logger
	Keys   *seal.Keyring
	// BaseShape is the base template's default size.
	BaseShape vmm.Shape
	// Remote returns the way to a host in another process.
	Remote func(store.Host) Host
}

// Service serves the requests of one API node.
type Service struct {
	cfg    Config
	store  *store.Store
	router router

	catalog     atomic.Pointer[catalog]
	reloadMu    sync.Mutex
	kickCatalog loop.Kick
	// These map a tenant and a name to what it means there.
	templates memo.Cache[[2]string, *store.Build]
	volumes   memo.Cache[[2]string, *store.Volume]
}

// catalog is what requests need without a trip to Postgres. It is replaced whole and never changed.
type catalog struct {
	keys map[[sha256.Size]byte]store.Key
}

// New returns a Service whose catalog stays fresh while Run runs.
func New(ctx context.Context, cfg Config) (*Service, error) {
	s := &Service{cfg: cfg, store: cfg.Store, kickCatalog: loop.NewKick()}
	for _, topic := range []store.Topic{store.Catalog, store.Reconnected} {
		s.store.On(topic, func([]string) {
			s.templates.Clear()
			s.volumes.Clear()
			s.kickCatalog.Raise()
		})
	}
	return s, s.reload(ctx)
}

// Run returns when ctx ends.
func (s *Service) Run(ctx context.Context) {
	loop.Run(ctx, catalogInterval, s.kickCatalog, func() {
		if err := s.reload(ctx); err != nil && loop.Sleep(ctx, 250*time.Millisecond) {
			s.kickCatalog.Raise()
		}
	})
}

func (s *Service) reload(ctx context.Context) error {
	s.reloadMu.Lock() // or an older read could replace a newer one
	defer s.reloadMu.Unlock()
	keys, err := s.store.Keys(ctx)
	if err != nil {
		return err
	}
	c := &catalog{keys: map[[sha256.Size]byte]store.Key{}}
	for _, key := range keys {
		c.keys[[sha256.Size]byte(key.Hash)] = key
	}
	s.catalog.Store(c)
	return nil
}

// Role is what a key may do within its tenant's subtree. Each includes the ones before it.
type Role int

// The roles. Operator is an admin of the root tenant.
const (
	Viewer Role = iota + 1
	User
	Admin
	Operator
)

var roleNames = map[Role]string{Viewer: "viewer", User: "user", Admin: "admin", Operator: "root tenant's admin"}

func (r Role) String() string { return roleNames[r] }

func roleOf(key store.Key) Role {
	for _, role := range []Role{Viewer, User, Admin} {
		if key.Role != role.String() {
			continue
		}
		if role == Admin && key.Tenant == "" {
			return Operator
		}
		return role
	}
	return 0
}

// Caller is an authenticated request.
type Caller struct {
	store.Actor
	Tenant string
	Role   Role
}

// Authenticate checks a key against memory, so bad keys cost the database nothing.
func (s *Service) Authenticate(secret string) (Caller, error) {
	if secret == "" {
		return Caller{}, fault.New(fault.Unauthorized, "the request has no API key")
	}
	hash, ok := apikey.Hash(secret)
	key, known := s.catalog.Load().keys[hash]
	if !ok || !known {
		return Caller{}, fault.New(fault.Unauthorized, "the API key is not valid")
	}
	if key.ExpiresAt != nil && time.Now().After(*key.ExpiresAt) {
		return Caller{}, fault.New(fault.Unauthorized, "the API key has expired")
	}
	return Caller{Actor: store.Actor{Name: key.ID}, Tenant: key.Tenant, Role: roleOf(key)}, nil
}

// Require refuses a caller below role.
func (c Caller) Require(role Role) error {
	if c.Role < role {
		return fault.New(fault.Forbidden, "this needs the role %s, and the key has %s", role, c.Role)
	}
	return nil
}

// Ready says why creates cannot succeed, if they cannot.
func (s *Service) Ready(ctx context.Context) error {
	if !s.store.Listening() {
		return fault.New(fault.Unavailable, "the database is unavailable")
	}
	hosts, err := s.store.Hosts(ctx, "")
	if err == nil && !slices.ContainsFunc(hosts, func(h store.Host) bool { return h.Alive }) {
		return fault.New(fault.Unavailable, "no host is alive")
	}
	return err
}
