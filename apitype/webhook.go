package apitype

import "time"

// The events of a template's build or an image's pull. Only webhooks get them.
const (
	EventBuildStart = "build.start"
	EventBuildReady = "build.ready"
	EventBuildFail  = "build.fail"
)

// WebhookRequest has the events of the caller's tenant, and of those below it, sent to a URL.
type WebhookRequest struct {
	URL    string   `json:"url"`
	Events []string `json:"events,omitempty" doc:"Such as sandbox.create and build.ready. Default: all."`

	IdempotencyKey string `json:"-"`
}

// Webhook describes one.
type Webhook struct {
	ID        string    `json:"id"`
	Tenant    string    `json:"tenant"`
	URL       string    `json:"url"`
	Events    []string  `json:"events"`
	CreatedAt time.Time `json:"created_at"`
	Secret    string    `json:"secret,omitempty" doc:"Verifies the signatures. Shown only when it is made."`
	Error     string    `json:"error,omitempty" doc:"Why its newest attempt failed, if that did."`
}

// WebhookList is the webhooks in the caller's subtree.
type WebhookList struct {
	Webhooks []Webhook `json:"webhooks"`
}

// Delivery is one event on its way to one webhook.
type Delivery struct {
	ID            string     `json:"id" doc:"The header webhook-id, which is the same for each attempt."`
	Type          string     `json:"type"`
	Subject       string     `json:"subject" doc:"The sandbox or the build."`
	Status        string     `json:"status" doc:"pending, delivered or failed."`
	Attempts      int        `json:"attempts"`
	Error         string     `json:"error,omitempty" doc:"Why the last attempt failed."`
	CreatedAt     time.Time  `json:"created_at"`
	NextAttemptAt *time.Time `json:"next_attempt_at,omitempty"`
}

// DeliveryList is one page of deliveries, newest first.
type DeliveryList struct {
	Deliveries []Delivery `json:"deliveries"`
	Next       string     `json:"next,omitempty"`
}
