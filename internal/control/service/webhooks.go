package service

import (
	"cmp"
	"context"
	"net/netip"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/hearth-sandbox/hearth/apitype"
	"github.com/hearth-sandbox/hearth/internal/control/webhooks"
	"github.com/hearth-sandbox/hearth/internal/lib/fault"
	"github.com/hearth-sandbox/hearth/internal/lib/ident"
	"github.com/hearth-sandbox/hearth/internal/lib/redact"
	"github.com/hearth-sandbox/hearth/internal/lifecycle"
	"github.com/hearth-sandbox/hearth/store"
)

const maxURLBytes = 2048

var webhookEvents = append(lifecycle.EventTypes(),
	apitype.EventBuildStart, apitype.EventBuildReady, apitype.EventBuildFail)

func viewWebhook(w *store.Webhook) apitype.Webhook {
	return apitype.Webhook{
		ID: w.ID, Tenant: w.Tenant, URL: redact.Text(w.URL), Events: w.Events, CreatedAt: w.CreatedAt.UTC(),
		Error: w.Error,
	}
}

func viewDelivery(d *store.Delivery) apitype.Delivery {
	v := apitype.Delivery{
		ID: webhooks.MessageID(d), Type: d.Type, Subject: d.Subject, Status: d.Status,
		Attempts: d.Attempts, Error: d.Error, CreatedAt: d.Time.UTC(),
	}
	if d.Status == store.DeliveryPending {
		v.NextAttemptAt = new(d.DueAt.UTC())
	}
	return v
}

// checkWebhookURL can judge only an address. A name is judged at each delivery, by what it then resolves to.
func (s *Service) checkWebhookURL(text string) error {
	u, err := url.Parse(text)
	if err != nil || u.Scheme != "http" && u.Scheme != "https" || u.Hostname() == "" {
		return invalid("url is %.200q; it must begin with https:// or http:// and a host", text)
	}
	if u.User != nil {
		return invalid("url must have no user or password; the signature says who has sent a request")
	}
	if addr, err := netip.ParseAddr(u.Hostname()); err == nil {
		if why := s.cfg.Gateway.Objection(addr); why != "" {
			return invalid("url cannot be used: %s", why)
		}
	}
	return checkText("url", text, maxURLBytes)
}

// CreateWebhook subscribes a URL to the events of the caller's subtree.
func (s *Service) CreateWebhook(ctx context.Context, c Caller, req apitype.WebhookRequest) (*apitype.Webhook, error) {
	if err := c.Require(Admin); err != nil {
		return nil, err
	}
	if err := s.checkWebhookURL(req.URL); err != nil {
		return nil, err
	}
	id := newID(c, req.IdempotencyKey, req)
	row := store.Webhook{ID: id, Tenant: c.Tenant, URL: req.URL, Events: webhookEvents, CreatedAt: time.Now()}
	if len(req.Events) > 0 {
		row.Events = slices.Compact(slices.Sorted(slices.Values(req.Events)))
	}
	for _, event := range row.Events {
		if err := checkChoice("an event", cmp.Or(event, " "), webhookEvents...); err != nil {
			return nil, err
		}
	}
	if err := s.store.AddWebhook(ctx, c.actor(), row); err != nil {
		return nil, err
	}
	created := viewWebhook(&row)
	created.Secret = webhooks.Secret(s.cfg.TokenKey, row.ID)
	return &created, nil
}

// Webhooks lists those in the caller's subtree.
func (s *Service) Webhooks(ctx context.Context, c Caller) (*apitype.WebhookList, error) {
	if err := c.Require(Admin); err != nil {
		return nil, err
	}
	rows, err := s.store.Webhooks(ctx, c.Tenant, "")
	if err != nil {
		return nil, err
	}
	return &apitype.WebhookList{Webhooks: convert(rows, viewWebhook)}, nil
}

// webhookRow also checks the caller's role.
func (s *Service) webhookRow(ctx context.Context, c Caller, id string) (*store.Webhook, error) {
	if err := c.Require(Admin); err != nil {
		return nil, err
	}
	missing := fault.New(apitype.CodeNotFound, "there is no webhook %.64q", id)
	if !ident.Valid(id) {
		return nil, missing
	}
	rows, err := s.store.Webhooks(ctx, c.Tenant, id)
	if err != nil {
		return nil, err
	}
	if len(rows) == 0 {
		return nil, missing
	}
	return &rows[0], nil
}

// DeleteWebhook removes a webhook, and the deliveries that it has not had yet.
func (s *Service) DeleteWebhook(ctx context.Context, c Caller, id string) error {
	row, err := s.webhookRow(ctx, c, id)
	if err != nil {
		return err
	}
	return s.store.DeleteWebhook(ctx, c.actor(), *row)
}

// Deliveries lists a page of a webhook's.
func (s *Service) Deliveries(ctx context.Context, c Caller, id string, page Page) (*apitype.DeliveryList, error) {
	if _, err := s.webhookRow(ctx, c, id); err != nil {
		return nil, err
	}
	before, limit, err := page.parse()
	if err != nil {
		return nil, err
	}
	rows, err := s.store.Deliveries(ctx, id, before, limit+1)
	if err != nil {
		return nil, err
	}
	rows, next := paginate(rows, limit, func(d store.Delivery) int64 { return d.ID })
	return &apitype.DeliveryList{Deliveries: convert(rows, viewDelivery), Next: next}, nil
}

// RetryDelivery has one sent again now, even if it has been delivered.
func (s *Service) RetryDelivery(ctx context.Context, c Caller, id, delivery string) (*apitype.Delivery, error) {
	if _, err := s.webhookRow(ctx, c, id); err != nil {
		return nil, err
	}
	number, _ := strconv.ParseInt(strings.TrimPrefix(delivery, id+"_"), 10, 64) // no delivery has zero
	row, err := s.store.RetryDelivery(ctx, id, number)
	if err != nil {
		return nil, err
	}
	if row == nil {
		return nil, fault.New(apitype.CodeNotFound, "the webhook has no delivery %.64q", delivery)
	}
	return new(viewDelivery(row)), nil
}
