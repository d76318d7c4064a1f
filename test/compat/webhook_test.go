//go:build compat

package compat

import (
	"encoding/json"
	"io"
	"net/http"
	"sync"
	"sync/atomic"
	"testing"

	standardwebhooks "github.com/standard-webhooks/standard-webhooks/libraries/go"
	"github.com/stretchr/testify/require"

	"github.com/hearth-sandbox/hearth/client"
	. "github.com/hearth-sandbox/hearth/test/harness"
)

// storedWebhook is for pauses. Its receiver is down while the release runs, so a delivery is left pending.
type storedWebhook struct {
	tenant  api
	id      string
	pending client.Delivery

	verifier *standardwebhooks.Webhook
	isUp     atomic.Bool
	// paused has the sandboxes whose event came with a valid signature.
	paused sync.Map
}

func storeWebhook(t *testing.T, c api, o *origin) *storedWebhook {
	request := client.WebhookRequest{URL: "https://" + originName + "/hook", Events: []string{"sandbox.pause"}}
	made := Must(c.CreateWebhook(ctx, request))(t)
	s := &storedWebhook{tenant: c, id: made.ID, verifier: Must(standardwebhooks.NewWebhook(made.Secret))(t)}
	o.HandleFunc("/hook", s.receive)
	return s
}

func (s *storedWebhook) receive(w http.ResponseWriter, r *http.Request) {
	body, _ := io.ReadAll(r.Body)
	var event struct{ Data struct{ Sandbox string } }
	if !s.isUp.Load() || s.verifier.Verify(body, r.Header) != nil || json.Unmarshal(body, &event) != nil {
		w.WriteHeader(http.StatusServiceUnavailable)
		return
	}
	s.paused.Store(event.Data.Sandbox, true)
}

func (s *storedWebhook) awaitRefusal(t *testing.T) {
	Eventually(t, "a delivery has failed once", func() bool {
		deliveries := Must(s.tenant.Deliveries(ctx, s.id, ""))(t).Deliveries
		if len(deliveries) == 0 {
			return false
		}
		s.pending = deliveries[0]
		return s.pending.Error != ""
	})
	require.Equal(t, "pending", s.pending.Status)
}

func (s *storedWebhook) check(t *testing.T, runningSandbox string) {
	s.isUp.Store(true)
	Must(s.tenant.RetryDelivery(ctx, s.id, s.pending.ID))(t)
	s.tenant.pause(t, runningSandbox)
	for _, sandbox := range []string{s.pending.Subject, runningSandbox} {
		Eventually(t, "the pause of "+sandbox+" is delivered", func() bool {
			_, delivered := s.paused.Load(sandbox)
			return delivered
		})
	}
}
