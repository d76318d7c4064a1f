package network

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"golang.org/x/sync/singleflight"
	"golang.org/x/time/rate"

	"github.com/hearth-sandbox/hearth/apitype"
	"github.com/hearth-sandbox/hearth/egress"
	"github.com/hearth-sandbox/hearth/internal/hostrpc"
	"github.com/hearth-sandbox/hearth/internal/lib/fault"
	"github.com/hearth-sandbox/hearth/internal/lib/memo"
)

const (
	// tokenTimeout outlasts the control plane's wait for a token endpoint.
	tokenTimeout = 20 * time.Second
	// maxEarlier bounds the replaced tokens that are still masked.
	maxEarlier = 8
)

var errNoToken = fmt.Errorf("the token %w", egress.ErrUnreadable)

// tokens has those of one sandbox.
type tokens struct {
	service *Service
	sandbox string
	slots   memo.Cache[[sha256.Size]byte, *atomic.Pointer[heldToken]]
	asking  singleflight.Group
	// pace bounds the work that one guest can give the control plane.
	pace *rate.Limiter
}

func (s *Service) newTokens(sandbox string) *tokens {
	return &tokens{service: s, sandbox: sandbox, pace: rate.NewLimiter(10, 100)}
}

// heldToken changes only by being rejected.
type heldToken struct {
	expiring
	earlier []expiring
	renewAt time.Time
	// epoch is the service's when it was asked for.
	epoch    int64
	rejected atomic.Bool
}

type expiring struct {
	value     string
	expiresAt time.Time
}

func (e expiring) hasExpired() bool { return time.Now().After(e.expiresAt) }

// isCurrent reports whether nothing that the token was made from can have changed.
func (t *tokens) isCurrent(held *heldToken) bool {
	return held != nil && held.epoch == t.service.epoch.Load()
}

func (t *tokens) get(ctx context.Context, source egress.TokenSource, host string) (egress.Token, error) {
	req := hostrpc.TokenRequest{Sandbox: t.sandbox, Audience: source.Audience, OAuth2: source.OAuth2, Host: host}
	text, _ := json.Marshal(req) // it holds only strings
	key := sha256.Sum256(text)
	slot, _ := t.slots.Get(key, func() (*atomic.Pointer[heldToken], error) {
		return new(atomic.Pointer[heldToken]), nil
	})
	held := slot.Load()
	isRejected := held != nil && held.rejected.Load() && source.OAuth2 != nil // a new identity would be no better
	if t.isCurrent(held) && time.Now().Before(held.renewAt) && !isRejected {
		return held.token(), nil
	}
	// A request that comes after a change must not share a call that began before it.
	flight := fmt.Sprintf("%d %x", t.service.epoch.Load(), key)
	select {
	case result := <-t.asking.DoChan(flight, func() (any, error) { return t.renew(slot, req) }):
		if result.Err != nil {
			return egress.Token{}, result.Err
		}
		return result.Val.(*heldToken).token(), nil
	case <-ctx.Done():
		return egress.Token{}, errNoToken
	}
}

// renew's errors are shown to the guest.
func (t *tokens) renew(slot *atomic.Pointer[heldToken], req hostrpc.TokenRequest) (*heldToken, error) {
	ctx, cancel := context.WithTimeout(context.Background(), tokenTimeout)
	defer cancel()
	if t.pace.Wait(ctx) != nil {
		return nil, errNoToken
	}
	last := slot.Load()
	if last != nil && last.rejected.Load() {
		req.Rejected = last.value
	}
	next := &heldToken{epoch: t.service.epoch.Load()}
	minted, err := t.service.cfg.Control.Token(ctx, req)
	switch {
	case fault.Is(err, apitype.CodeForbidden), fault.Is(err, apitype.CodeLimitExceeded):
		return nil, err
	case err != nil && t.isCurrent(last) && !last.hasExpired():
		slot.Store(last.postponed())
		return last, nil
	case err != nil:
		t.service.daemon.Log.Warn("cannot get a token", "sandbox", t.sandbox, "error", err)
		return nil, errNoToken
	}
	next.expiring = expiring{minted.Value, time.Now().Add(minted.ExpiresIn)}
	next.renewAt = time.Now().Add(minted.RenewIn)
	if last != nil {
		all := append([]expiring{last.expiring}, last.earlier...)
		all = slices.DeleteFunc(all, func(e expiring) bool { return e.value == next.value || e.hasExpired() })
		next.earlier = all[:min(len(all), maxEarlier)]
	}
	slot.Store(next)
	return next, nil
}

// postponed lets the token serve for half of the time that it has left, while the control plane is away.
func (h *heldToken) postponed() *heldToken {
	renewAt := time.Now().Add(time.Until(h.expiresAt) / 2)
	return &heldToken{expiring: h.expiring, earlier: h.earlier, renewAt: renewAt, epoch: h.epoch}
}

func (h *heldToken) token() egress.Token {
	token := egress.Token{Value: h.value, Rejected: func() { h.rejected.Store(true) }}
	for _, e := range h.earlier {
		token.Earlier = append(token.Earlier, e.value)
	}
	return token
}
