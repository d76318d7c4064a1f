package service

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"time"

	"github.com/hearth-sandbox/hearth/apitype"
	"github.com/hearth-sandbox/hearth/internal/lib/fault"
	"github.com/hearth-sandbox/hearth/internal/model"
)

const (
	defaultPreviewSeconds = 3600
	maxPreviewSeconds     = 7 * 24 * 3600
	// previewGrant is a sandbox, a port and a Unix time. It must be safe in a URL and in a cookie.
	previewGrant = "%20s-%d-%d"
)

// PreviewToken opens one port of one sandbox.
type PreviewToken struct {
	Text      string
	ExpiresAt time.Time
}

// CreatePreview grants a browser one port.
func (s *Service) CreatePreview(
	ctx context.Context, c Caller, id string, req apitype.PreviewRequest,
) (*PreviewToken, error) {
	if err := c.Require(Member); err != nil {
		return nil, err
	}
	life := valueOr(req.ExpiresSeconds, defaultPreviewSeconds)
	err := cmp.Or(
		checkRange("port", req.Port, 1, math.MaxUint16),
		checkRange("expires_seconds", life, 1, maxPreviewSeconds),
	)
	if err != nil {
		return nil, err
	}
	row, err := s.sandboxRow(ctx, c, id)
	if err != nil {
		return nil, err
	}
	expiresAt := time.Now().Add(seconds(life + 1)).Truncate(time.Second).UTC()
	s.record(model.Entry{
		Tenant: row.Tenant, Actor: c.actor(), Action: "preview.create", Target: id, Outcome: outcomeOK,
		Detail: fmt.Sprint("port ", req.Port),
	})
	grant := fmt.Sprintf(previewGrant, id, req.Port, expiresAt.Unix())
	return &PreviewToken{Text: s.signToken(previewToken, grant), ExpiresAt: expiresAt}, nil
}

// PreviewAccess is a token that a browser shows for a port.
type PreviewAccess struct {
	Sandbox string
	Port    int
	Token   string
}

// authenticate returns a caller whose context ends with the link, and so ends its WebSockets.
func (p PreviewAccess) authenticate(s *Service) (Caller, error) {
	errInvalid := fault.New(apitype.CodeForbidden, "this preview link is not valid here")
	grant, err := s.verifyToken(previewToken, p.Token)
	if err != nil {
		return Caller{}, errInvalid
	}
	var sandbox string
	var port int
	var expiry int64
	_, _ = fmt.Sscanf(grant, previewGrant, &sandbox, &port, &expiry) // its signature shows who wrote it
	if sandbox != p.Sandbox || port != p.Port {
		return Caller{}, errInvalid
	}
	if time.Now().Unix() >= expiry {
		return Caller{}, errPreviewExpired
	}
	c := s.tokenCaller(sandbox)
	c.Valid, _ = s.previews.Get(expiry, func() (context.Context, error) {
		ctx, cancel := context.WithDeadlineCause(s.serving, time.Unix(expiry, 0), errPreviewExpired)
		context.AfterFunc(ctx, cancel)
		return ctx, nil
	})
	return c, nil
}

var errPreviewExpired = fault.New(apitype.CodeForbidden, "this preview link has expired")
