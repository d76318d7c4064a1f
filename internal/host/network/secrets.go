package network

import (
	"context"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/hearth-sandbox/hearth/egress"
	"github.com/hearth-sandbox/hearth/internal/hostrpc"
	"github.com/hearth-sandbox/hearth/internal/lib/memo"
	"github.com/hearth-sandbox/hearth/internal/model"
)

// useInterval is how often one sandbox's use of one secret at one host is audited.
const useInterval = time.Minute

// Secret returns errors that are shown to the guest.
func (s *Service) Secret(ctx context.Context, ref model.SecretRef) (egress.Secret, error) {
	secret, err := s.secrets.Get(ref, func() (*egress.Secret, error) { return s.readSecret(ctx, ref) })
	if err != nil {
		return egress.Secret{}, fmt.Errorf("the secret %s %w", ref.Name, egress.ErrUnreadable)
	}
	if secret == nil {
		return egress.Secret{}, fmt.Errorf("there is no secret %s", ref.Name)
	}
	return *secret, nil
}

func (s *Service) readSecret(ctx context.Context, ref model.SecretRef) (*egress.Secret, error) {
	secret, err := s.cfg.Control.Secret(ctx, ref)
	if err != nil || secret == nil {
		return nil, err
	}
	return &egress.Secret{Value: secret.Value, Hosts: secret.Hosts}, nil
}

// secretAuditor returns what the gateway calls when it has put a secret into one of a sandbox's requests.
func (s *Service) secretAuditor(row *model.Sandbox) func(secret, host string) {
	var lastWindows memo.Cache[string, *atomic.Int64]
	return func(secret, host string) {
		last, _ := lastWindows.Get(secret+" "+host, func() (*atomic.Int64, error) { return new(atomic.Int64), nil })
		window := time.Now().UnixNano() / int64(useInterval)
		if last.Swap(window) == window {
			return
		}
		s.cfg.Records.Audit(model.Entry{
			Time:    time.Now(),
			Tenant:  row.Tenant,
			Actor:   model.Actor{Name: row.ID},
			Action:  hostrpc.SecretUse,
			Target:  secret,
			Outcome: "ok",
			Detail:  host,
		})
	}
}
