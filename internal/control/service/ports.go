package service

import (
	"context"
	"strconv"
	"strings"

	"github.com/hearth-sandbox/hearth/apitype"
	"github.com/hearth-sandbox/hearth/internal/guest/wire"
	"github.com/hearth-sandbox/hearth/internal/lib/fault"
	"github.com/hearth-sandbox/hearth/internal/lib/ident"
	"github.com/hearth-sandbox/hearth/internal/model"
	"github.com/hearth-sandbox/hearth/store"
)

// PortAccess opens a sandbox's ports if they are public, or with either of its tokens.
type PortAccess struct {
	Sandbox      string
	TrafficToken string
	AccessToken  string
	// Previews are tried if nothing else opens the port.
	Previews []PreviewAccess
	// NeedsToken is for a request that even a public port must not serve to strangers.
	NeedsToken bool
}

func (p PortAccess) authenticate(s *Service) (Caller, error) {
	options, err := s.portOptions(p.Sandbox)
	if err != nil {
		return Caller{}, err
	}
	opens := func(kind TokenKind, token string) bool {
		subject, err := s.verifyToken(kind, token)
		return err == nil && subject == p.Sandbox
	}
	public := options.PublicPorts && !p.NeedsToken
	if public || opens(trafficToken, p.TrafficToken) || opens(AccessToken, p.AccessToken) {
		return s.tokenCaller(p.Sandbox), nil
	}
	refusal := fault.New(apitype.CodeForbidden, "the sandbox's traffic token is missing or not valid")
	for _, preview := range p.Previews {
		c, err := preview.authenticate(s)
		if err == nil {
			return c, nil
		}
		refusal = err
	}
	return Caller{}, refusal
}

// portOptions is for requests that have shown no key. Misses are rationed.
func (s *Service) portOptions(id string) (model.Options, error) {
	if !ident.Valid(id) {
		return model.Options{}, store.NoSandbox(id)
	}
	return s.ports.Get(id, func() (model.Options, error) {
		if !s.anonymousReads.Allow() {
			return model.Options{}, unavailable("too many requests name sandboxes that this node has not seen")
		}
		row, err := s.sandboxRow(s.serving, Caller{}, id)
		if err != nil {
			return model.Options{}, err
		}
		return row.Options, nil
	})
}

// PortHost returns the Host header that the sandbox of a PortAccess wants on a port, or "" for the client's own.
func (s *Service) PortHost(c Caller, port int) (string, error) {
	if err := c.Require(Member); err != nil {
		return "", err
	}
	options, err := s.portOptions(c.Subject)
	if err != nil {
		return "", err
	}
	return strings.ReplaceAll(options.PortHost, "${PORT}", strconv.Itoa(port)), nil
}

// Tunnel connects to a TCP port in a sandbox.
func (s *Service) Tunnel(ctx context.Context, c Caller, id string, port int) (*wire.Tunnel, error) {
	call, err := s.Begin(ctx, c, id, &wire.Request{Op: wire.OpTunnel, Port: port}, nil)
	if err != nil {
		return nil, err
	}
	return call.Tunnel(), nil
}
