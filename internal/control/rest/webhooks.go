package rest

import (
	"net/http"

	"github.com/hearth-sandbox/hearth/apitype"
	"github.com/hearth-sandbox/hearth/internal/control/service"
)

func (d dialect) webhookRoutes() []route {
	return []route{
		{
			pattern: "POST /webhooks",
			name:    "createWebhook",
			summary: "Have lifecycle and build events sent to a URL",
			role:    service.Admin,
			status:  http.StatusCreated,
			headers: []string{idempotencyKey},
			handler: typed(d.createWebhook),
		},
		{
			pattern: "GET /webhooks",
			name:    "listWebhooks",
			summary: "List webhooks, without their secrets",
			role:    service.Admin,
			handler: typed(d.listWebhooks),
		},
		{
			pattern: "DELETE /webhooks/{webhook}",
			name:    "deleteWebhook",
			summary: "Delete a webhook and its deliveries",
			role:    service.Admin,
			status:  http.StatusNoContent,
			handler: typed(d.deleteWebhook),
		},
		{
			pattern: "GET /webhooks/{webhook}/deliveries",
			name:    "listDeliveries",
			summary: "List a webhook's deliveries, newest first",
			role:    service.Admin,
			query:   []string{"cursor", "limit"},
			handler: typed(d.listDeliveries),
		},
		{
			pattern: "POST /webhooks/{webhook}/deliveries/{delivery}/retry",
			name:    "retryDelivery",
			summary: "Send a delivery again now",
			role:    service.Admin,
			handler: typed(d.retryDelivery),
		},
	}
}

func (d dialect) createWebhook(r *request, in apitype.WebhookRequest) (*apitype.Webhook, error) {
	in.IdempotencyKey = r.Header(idempotencyKey)
	return d.service.CreateWebhook(r.Ctx, r.Caller, in)
}

func (d dialect) listWebhooks(r *request, _ none) (*apitype.WebhookList, error) {
	return d.service.Webhooks(r.Ctx, r.Caller)
}

func (d dialect) deleteWebhook(r *request, _ none) (*none, error) {
	return nil, d.service.DeleteWebhook(r.Ctx, r.Caller, r.Param("webhook"))
}

func (d dialect) listDeliveries(r *request, _ none) (*apitype.DeliveryList, error) {
	page, err := parsePage(r)
	if err != nil {
		return nil, err
	}
	return d.service.Deliveries(r.Ctx, r.Caller, r.Param("webhook"), page)
}

func (d dialect) retryDelivery(r *request, _ none) (*apitype.Delivery, error) {
	return d.service.RetryDelivery(r.Ctx, r.Caller, r.Param("webhook"), r.Param("delivery"))
}
