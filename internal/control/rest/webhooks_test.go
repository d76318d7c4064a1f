package rest_test

import (
	"encoding/json"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	standardwebhooks "github.com/standard-webhooks/standard-webhooks/libraries/go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/hearth-sandbox/hearth/apitype"
	ct "github.com/hearth-sandbox/hearth/internal/control/controltest"
	"github.com/hearth-sandbox/hearth/internal/lib/ident"
	"github.com/hearth-sandbox/hearth/internal/model"
)

type message struct {
	ID   string
	Type string
	Data map[string]string
}

// receiver is an endpoint that checks signatures as a user's would.
type receiver struct {
	*apitype.Webhook
	got    chan message
	status atomic.Int64
}

func subscribe(t *testing.T, n *ct.Node, events ...string) *receiver {
	r := &receiver{got: make(chan message, 1000)}
	r.status.Store(http.StatusNoContent)
	var verifier atomic.Pointer[standardwebhooks.Webhook]
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		body, _ := io.ReadAll(req.Body)
		assert.NoError(t, verifier.Load().Verify(body, req.Header))
		m := message{ID: req.Header.Get("webhook-id")}
		assert.NoError(t, json.Unmarshal(body, &m))
		w.Header().Set("Location", "/elsewhere")
		w.WriteHeader(int(r.status.Load()))
		r.got <- m
	}))
	t.Cleanup(server.Close)
	r.Webhook = ct.Must(n.CreateWebhook(t.Context(), apitype.WebhookRequest{URL: server.URL, Events: events}))(t)
	verifier.Store(ct.Must(standardwebhooks.NewWebhook(r.Secret))(t))
	return r
}

func (r *receiver) next(t *testing.T) message {
	t.Helper()
	select {
	case m := <-r.got:
		return m
	case <-time.After(ct.Patience):
		t.Fatal("no delivery came")
		return message{}
	}
}

func awaitDelivery(t *testing.T, n *ct.Node, webhook string, done func(apitype.Delivery) bool) (d apitype.Delivery) {
	t.Helper()
	await(t, "the delivery has got that far", func() bool {
		for _, d = range ct.Must(n.Deliveries(t.Context(), webhook, ""))(t).Deliveries {
			return done(d)
		}
		return false
	})
	return d
}

func TestAWebhookGetsItsOwnTenantsEventsOnce(t *testing.T) {
	n, ctx := ct.Start(t), t.Context()
	n.StartPeer(t)
	n.AddHost(t, 0)
	acme, below, other := n.As(t, "acme", "admin"), n.As(t, "acme/ci", "user"), n.As(t, "other", "admin")
	earlier := acme.NewSandbox(t)
	r := subscribe(t, acme, "sandbox.create", "build.fail")
	other.NewSandbox(t)
	require.NoError(t, acme.Delete(ctx, earlier.ID))
	sb := below.NewSandbox(t)
	got := r.next(t)
	assert.Equal(t, "sandbox.create", got.Type)
	assert.Equal(t, map[string]string{"tenant": "acme/ci", "sandbox": sb.ID, "detail": "base"}, got.Data)

	build := model.StartPoint{ID: ident.New(), Tenant: "acme", Kind: model.KindTemplate, Status: model.Building}
	require.NoError(t, n.Store.AddStartPoint(ctx, model.System, &build))
	require.NoError(t, n.Store.FailBuilds(ctx, build.ID, "a step failed"))
	assert.Equal(t, map[string]string{"tenant": "acme", "build": build.ID, "detail": "a step failed"}, r.next(t).Data)
	awaitDelivery(t, acme, r.ID, func(d apitype.Delivery) bool { return d.Status == "delivered" })
	assert.Len(t, ct.Must(acme.Deliveries(ctx, r.ID, ""))(t).Deliveries, 2)
	assert.Empty(t, r.got)

	assert.Empty(t, ct.Must(acme.Webhooks(ctx))(t).Webhooks[0].Secret)
	ct.Refused(t, "not_found", other.DeleteWebhook(ctx, r.ID))
	require.NoError(t, acme.DeleteWebhook(ctx, r.ID))
	assert.Empty(t, ct.Must(n.Webhooks(ctx))(t).Webhooks)
}

func TestADeliveryIsRepeatedUntilItFailsAndCanBeRetried(t *testing.T) {
	n := ct.Start(t)
	n.AddHost(t, 0)
	r := subscribe(t, n)
	r.status.Store(http.StatusTemporaryRedirect)
	n.NewSandbox(t)
	first := r.next(t)
	assert.Equal(t, first, r.next(t), "a repeat has the same id")
	awaitDelivery(t, n, r.ID, func(d apitype.Delivery) bool { return d.Attempts >= 2 })

	// As if the node that was making the last attempt but one had died, and its lease had ended.
	n.DB.SQL(t, `UPDATE deliveries SET attempts = 8, due_at = now()`)
	failed := awaitDelivery(t, n, r.ID, func(d apitype.Delivery) bool { return d.Status == "failed" })
	assert.Equal(t, []string{first.ID, "it answered 307"}, []string{failed.ID, failed.Error})

	r.status.Store(http.StatusOK)
	ct.Must(n.RetryDelivery(t.Context(), r.ID, failed.ID))(t)
	assert.Empty(t, awaitDelivery(t, n, r.ID, func(d apitype.Delivery) bool { return d.Status == "delivered" }).Error)
	ct.Refused(t, "not_found", ct.Err(n.RetryDelivery(t.Context(), r.ID, "x")))
}

func TestADeadEndpointDelaysNoOther(t *testing.T) {
	n := ct.Start(t)
	n.AddHost(t, 0)
	var stuck atomic.Int64
	dead := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {
		stuck.Add(1)
		<-t.Context().Done()
	}))
	t.Cleanup(dead.Close)
	ct.Must(n.CreateWebhook(t.Context(), apitype.WebhookRequest{URL: dead.URL}))(t)
	r := subscribe(t, n)
	const count = 40
	ct.Must(n.CreateBatch(t.Context(), apitype.BatchRequest{Count: count}))(t)
	for range count {
		r.next(t)
	}
	assert.Less(t, stuck.Load(), int64(count))
}

// Only 127.0.0.1 is opened to these nodes. The guard refuses before it sends a packet.
func TestAWebhookPassesTheAddressGuard(t *testing.T) {
	n := ct.Start(t)
	for url, cause := range map[string]string{
		"http://127.0.0.2/":                            "private or reserved",
		"http://[::ffff:127.0.0.2]:8080/":              "private or reserved",
		"ftp://127.0.0.1/":                             "must begin with",
		"127.0.0.1/hook":                               "must begin with",
		"http://me:secret@127.0.0.1/":                  "no user or password",
		"http://127.0.0.1/" + strings.Repeat("x", 3e3): "url",
	} {
		err := ct.Err(n.CreateWebhook(t.Context(), apitype.WebhookRequest{URL: url}))
		assert.Contains(t, ct.Refused(t, "invalid_request", err), cause)
	}
	for _, event := range []string{"", "sandbox.created"} {
		req := apitype.WebhookRequest{URL: "http://127.0.0.1/", Events: []string{event}}
		err := ct.Err(n.CreateWebhook(t.Context(), req))
		assert.Contains(t, ct.Refused(t, "invalid_request", err), "sandbox.create")
	}

	n.AddHost(t, 0)
	n.DB.SQL(t, `INSERT INTO webhooks VALUES (repeat('a', 20), '', 'http://127.0.0.2:9/', '{sandbox.create}', 0);
		NOTIFY hearth, 'catalog'`)
	n.NewSandbox(t)
	refused := awaitDelivery(t, n, strings.Repeat("a", 20), func(d apitype.Delivery) bool { return d.Error != "" })
	assert.Contains(t, refused.Error, "private or reserved")
}
