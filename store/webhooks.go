package store

import (
	"context"
	"errors"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/hearth-sandbox/hearth/apitype"
	"github.com/hearth-sandbox/hearth/internal/lib/fault"
	"github.com/hearth-sandbox/hearth/internal/model"
)

const (
	maxWebhooks          = 1000
	maxWebhooksPerTenant = 16
)

// Webhook is a row of webhooks.
type Webhook struct {
	ID, Tenant, URL string
	Events          []string
	CreatedAt       time.Time
	// Error is that of the newest delivery that has been tried.
	Error string
}

// AddWebhook subscribes it to the events that come after this. One whose id is stored already stays as it is.
func (s *Store) AddWebhook(ctx context.Context, who model.Actor, w Webhook) error {
	entry := model.Entry{Actor: who, Tenant: w.Tenant, Action: "webhook.create", Target: w.ID}
	tooMany := fault.New(apitype.CodeLimitExceeded,
		"a tenant may have %d webhooks, and a cluster %d", maxWebhooksPerTenant, maxWebhooks)
	errRepeated := errors.New("it is stored already")
	err := s.changeCatalog(ctx, entry, func(tx querier) error {
		if err := requireTenant(ctx, tx, w.Tenant); err != nil {
			return err
		}
		err := requireRow(ctx, tx, errRepeated, `SELECT 1 WHERE NOT EXISTS (SELECT FROM webhooks WHERE id = @id)`,
			args{"id": w.ID})
		if err != nil {
			return err
		}
		return requireRow(ctx, tx, tooMany, `
			INSERT INTO webhooks (id, tenant, url, events, after_event)
			SELECT @id, @tenant, @url, @events, (SELECT coalesce(max(id), 0) FROM events)
			FROM webhooks HAVING count(*) < @most AND count(*) FILTER (WHERE tenant = @tenant::text) < @most_own
			RETURNING 1`,
			args{
				"id": w.ID, "tenant": w.Tenant, "url": w.URL, "events": w.Events,
				"most": maxWebhooks, "most_own": maxWebhooksPerTenant,
			})
	})
	if errors.Is(err, errRepeated) {
		return nil
	}
	return err
}

// Webhooks lists those in scope, or the one with that id.
func (s *Store) Webhooks(ctx context.Context, scope, id string) ([]Webhook, error) {
	return query(ctx, s.db, pgx.RowToStructByPos[Webhook], `
		SELECT id, tenant, url, events, created_at, coalesce((
			SELECT error FROM deliveries d WHERE d.webhook = w.id AND (d.status <> 'pending' OR d.error <> '')
			ORDER BY d.id DESC LIMIT 1), '')
		FROM webhooks w
		WHERE within(tenant, @scope) AND @id IN ('', id) ORDER BY created_at, id`, args{"scope": scope, "id": id})
}

// DeleteWebhook removes its deliveries too.
func (s *Store) DeleteWebhook(ctx context.Context, who model.Actor, w Webhook) error {
	entry := model.Entry{Actor: who, Tenant: w.Tenant, Action: "webhook.delete", Target: w.ID}
	// Most of them go first, so that creates do not wait for that.
	if err := exec(ctx, s.db, `DELETE FROM deliveries WHERE webhook = @id`, args{"id": w.ID}); err != nil {
		return err
	}
	return s.changeCatalog(ctx, entry, func(tx querier) error {
		return exec(ctx, tx, `DELETE FROM webhooks WHERE id = @id`, args{"id": w.ID})
	})
}
