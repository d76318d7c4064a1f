package mint

import (
	"context"
	"net/http"
	"time"

	"github.com/hearth-sandbox/hearth/apitype"
	"github.com/hearth-sandbox/hearth/internal/lib/fault"
	"github.com/hearth-sandbox/hearth/internal/lib/loop"
	"github.com/hearth-sandbox/hearth/internal/lib/seal"
	"github.com/hearth-sandbox/hearth/internal/model"
	"github.com/hearth-sandbox/hearth/store"
)

const (
	// exchangeTimeout is well within renewalLease, so that no two nodes spend one refresh token.
	exchangeTimeout = 15 * time.Second
	renewalLease    = time.Minute
	// failurePause is how long an attempt that has failed is not repeated.
	failurePause = 5 * time.Second
	// minRejectedAge keeps an API that answers all with a 401 from causing a renewal for each request.
	minRejectedAge = time.Minute
	// saveTimeout is how long a new token waits in memory for the database.
	saveTimeout  = 15 * time.Minute
	pollInterval = 50 * time.Millisecond
	// A token is renewed in the last quarter of its life, or for this long if that is shorter.
	maxRenewalMargin = 5 * time.Minute
)

// Broker gets each OAuth 2 token once for the whole cluster.
type Broker struct {
	Store *store.Store
	Keys  *seal.Keyring
}

// Order is a sandbox's need of a token.
type Order struct {
	Tenant, Owner string
	Rule          *apitype.OAuth2Credential
	// Host is where the token will be sent, with its port.
	Host string
	// Rejected is a token that has been answered with a 401, if there is one.
	Rejected string
	// Transport must hold the address guard.
	Transport http.RoundTripper
}

// issued is what an endpoint has answered. It is stored sealed.
type issued struct {
	Access, Refresh     string
	IssuedAt, ExpiresAt time.Time
}

func (t issued) renewAt() time.Time {
	return t.ExpiresAt.Add(-min(t.ExpiresAt.Sub(t.IssuedAt)/4, maxRenewalMargin))
}

func (t issued) isDue(rejected string) bool {
	return time.Now().After(t.renewAt()) || t.Access == rejected && time.Since(t.IssuedAt) > minRejectedAge
}

func (t issued) isValid() bool { return time.Now().Before(t.ExpiresAt) }

func (t issued) token() model.Token {
	left := time.Until(t.ExpiresAt)
	// One that is overdue serves while its renewal fails, and is asked for no more often than that is tried.
	renewIn := time.Until(t.renewAt())
	if renewIn <= 0 {
		renewIn = min(failurePause, left/2)
	}
	return model.Token{Value: t.Access, RenewIn: renewIn, ExpiresIn: left}
}

// Token returns a valid token, which it renews if that is due. Its errors are shown to the guest.
func (b Broker) Token(ctx context.Context, order Order) (model.Token, error) {
	g, err := b.openGrant(ctx, order)
	if err != nil {
		return model.Token{}, err
	}
	for {
		token, err := b.try(ctx, g, order.Rejected)
		if err != nil {
			return model.Token{}, err
		}
		if token != nil {
			return token.token(), nil
		}
		if !loop.Sleep(ctx, pollInterval) {
			return model.Token{}, fault.New(apitype.CodeUnavailable, "the token is still being renewed")
		}
	}
}

// try returns nil if it must wait for another's renewal.
func (b Broker) try(ctx context.Context, g *grant, rejected string) (*issued, error) {
	row, err := b.Store.AccessToken(ctx, g.ID)
	if err != nil {
		return nil, err
	}
	var held issued
	if row.Sealed != nil {
		if err := openJSON(b.Keys, store.AccessTokenLabel(g.ID), row.Sealed, &held); err != nil {
			return nil, err
		}
	}
	if !held.isDue(rejected) {
		return &held, nil
	}
	var renewed *issued
	if row.Busy && row.Failure != "" && row.Attempt == g.Attempt {
		err = refusal("%s", row.Failure)
	} else {
		// It goes on if its caller leaves, or a rotated refresh token would be lost.
		renewed, err = b.renew(context.WithoutCancel(ctx), g, held, row.Sealed)
	}
	awaitsReplacement := err == nil && held.Access == rejected
	if renewed == nil && held.isValid() && !awaitsReplacement {
		return &held, nil
	}
	return renewed, err
}

// renew returns nil if another node has the lease.
func (b Broker) renew(ctx context.Context, g *grant, held issued, seen []byte) (*issued, error) {
	leased, err := b.Store.BeginRenewal(ctx, g.Renewing, seen, renewalLease)
	if !leased {
		return nil, err
	}
	token, err := g.exchange(ctx, held.Refresh)
	if err != nil {
		_ = b.Store.FailRenewal(ctx, g.Renewing, err.Error(), failurePause) // or the lease runs out
		return nil, err
	}
	return &token, b.save(ctx, g, token)
}

func (b Broker) save(ctx context.Context, g *grant, token issued) error {
	sealed, err := sealJSON(b.Keys, store.AccessTokenLabel(g.ID), token)
	if err != nil {
		return err
	}
	expiresAt := &token.ExpiresAt
	if token.Refresh != "" {
		expiresAt = nil
	}
	ctx, cancel := context.WithTimeout(ctx, saveTimeout)
	defer cancel()
	for {
		err := b.Store.FinishRenewal(ctx, g.Renewing, sealed, expiresAt)
		if !fault.Is(err, apitype.CodeUnavailable) || !loop.Sleep(ctx, pollInterval) {
			return err
		}
	}
}

func refusal(format string, args ...any) error {
	return fault.New(apitype.CodeForbidden, format, args...)
}
