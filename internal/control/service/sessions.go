package service

import (
	"cmp"
	"context"
	"crypto/rand"
	"fmt"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/hearth-sandbox/hearth/apitype"
	"github.com/hearth-sandbox/hearth/internal/control/signin"
	"github.com/hearth-sandbox/hearth/internal/lib/apikey"
	"github.com/hearth-sandbox/hearth/internal/lib/fault"
	"github.com/hearth-sandbox/hearth/internal/lib/ident"
	"github.com/hearth-sandbox/hearth/internal/model"
	"github.com/hearth-sandbox/hearth/store"
)

const (
	// CallbackPath is where the provider sends the browser back to.
	CallbackPath = "/signin/callback"
	// StateFormat is a loopback port, or 0 for the console, and a random word.
	StateFormat = "%d.%s"
	// OperatorName is the name and the owner of a node's own key.
	OperatorName = "operator"
)

var errSessionEnded = unauthorized("the session has ended; sign in again")

// SignIn is how people get sessions. Its zero value lets nobody.
type SignIn struct {
	Provider *signin.Provider
	Grants   []Grant
	Lifetime time.Duration
}

// Stranger is the credential of a request that is to sign in. It has no role.
type Stranger struct{}

var _ Credential = Stranger{}

func (Stranger) authenticate(s *Service) (Caller, error) { return Caller{Valid: s.serving}, nil }

// SignInOptions tells a client whether to offer a sign-in.
func (s *Service) SignInOptions() apitype.SignInOptions {
	return apitype.SignInOptions{OIDC: s.cfg.SignIn.Provider != nil}
}

// admitSignIn rations the requests that strangers can have sent to the provider.
func (s *Service) admitSignIn() error {
	if s.cfg.SignIn.Provider == nil {
		return fault.New(apitype.CodeNotFound, "this server has no --oidc-issuer, and so takes only keys")
	}
	if !s.signIns.Allow() {
		return unavailable("too many people are signing in at once")
	}
	return nil
}

// callbackAt takes a client's word for the server's URL, since the provider accepts only those that are registered.
func callbackAt(server string) string { return strings.TrimRight(server, "/") + CallbackPath }

// BeginSignIn says where to send a person's browser.
func (s *Service) BeginSignIn(ctx context.Context, req apitype.SignInRequest) (*apitype.SignInAttempt, error) {
	if err := cmp.Or(s.admitSignIn(), checkRange("loopback_port", req.LoopbackPort, 0, math.MaxUint16)); err != nil {
		return nil, err
	}
	state := fmt.Sprintf(StateFormat, req.LoopbackPort, rand.Text())
	return s.cfg.SignIn.Provider.Begin(ctx, callbackAt(req.Server), state)
}

// CreateSession gives the person whom the provider vouches for a key with the role of one of their groups.
// who has no name yet.
func (s *Service) CreateSession(
	ctx context.Context, who model.Actor, req apitype.SessionRequest,
) (*apitype.Session, error) {
	if err := s.admitSignIn(); err != nil {
		return nil, err
	}
	person, err := s.cfg.SignIn.Provider.Finish(ctx, callbackAt(req.Server), req.Code, req.Verifier)
	if err != nil {
		return nil, err
	}
	if err := checkPersonName(person.Name); err != nil {
		return nil, err
	}
	who.Name = person.Name
	own := grantsFor(s.cfg.SignIn.Grants, person.Groups)
	grant, granted := chooseGrant(own, req.Tenant)
	if !granted {
		refusal := noGrant(person, req.Tenant)
		s.record(model.Entry{Actor: who, Action: "session.create", Outcome: outcomeDenied, Detail: refusal.Error()})
		return nil, refusal
	}
	session := store.Key{
		ID: ident.New(), Tenant: grant.Tenant, Role: grant.Role.String(), Name: person.Name, Owner: person.Name,
		ExpiresAt: new(time.Now().Add(s.cfg.SignIn.Lifetime)), Session: true,
	}
	key, err := s.addKey(ctx, who, session, apikey.New())
	if err != nil {
		return nil, err
	}
	return &apitype.Session{Key: *key, OtherTenants: otherTenants(own, grant)}, nil
}

func noGrant(person signin.Person, tenant *string) error {
	where := "here"
	if tenant != nil {
		where = fmt.Sprintf("in the tenant %.255q", *tenant)
	}
	return fault.New(apitype.CodeForbidden, "%s is in no group that has a role %s; the provider has named %.300s",
		person.Name, where, cmp.Or(strings.Join(person.Groups, ", "), "none"))
}

// checkPersonName keeps a person from being taken for another actor or owner.
func checkPersonName(name string) error {
	reserved := []string{model.System.Name, "token", "anonymous", OperatorName, apitype.OwnerMe}
	lastPart := name[strings.LastIndex(name, "/")+1:]
	isKeysOwner := ident.Valid(lastPart)
	if slices.Contains(reserved, name) || isKeysOwner || len(name) > maxNameBytes || name != model.Printable(name) {
		return fault.New(apitype.CodeForbidden, "%.255q cannot be a person's name here; see --oidc-name-claim", name)
	}
	return nil
}

// EndSession revokes the caller's key if that is a session, and otherwise does nothing.
func (s *Service) EndSession(ctx context.Context, c Caller) error {
	if err := c.Require(Viewer); err != nil || !c.key.Session {
		return err
	}
	c.Tenant = c.key.Tenant
	return s.revokeKey(ctx, c, c.key.ID)
}
