package controltest

import (
	"context"
	"crypto/ed25519"
	"log/slog"
	"net/url"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/hearth-sandbox/hearth/apitype"
	"github.com/hearth-sandbox/hearth/internal/hostrpc"
	"github.com/hearth-sandbox/hearth/internal/hostrpc/uplink"
	"github.com/hearth-sandbox/hearth/internal/lib/ident"
	"github.com/hearth-sandbox/hearth/internal/lib/loop"
	"github.com/hearth-sandbox/hearth/internal/model"
	"github.com/hearth-sandbox/hearth/internal/node/pgtest"
)

// JoinedHost speaks the real protocol to a real relay, and starts no machine.
type JoinedHost struct {
	*uplink.Client
	Config uplink.Config
	// Ended gets what the client's Run has returned.
	Ended chan error
}

// JoinToken returns a new one.
func (n Node) JoinToken(t *testing.T) uplink.Token {
	t.Helper()
	made := Must(n.CreateJoinToken(t.Context(), apitype.JoinTokenRequest{}))(t)
	return Must(uplink.ParseToken(made.Token))(t)
}

// NewHostConfig describes a host that has not joined yet.
func NewHostConfig(t *testing.T, token uplink.Token, relays ...*Node) uplink.Config {
	t.Helper()
	_, key, err := ed25519.GenerateKey(nil)
	require.NoError(t, err)
	cfg := uplink.Config{Host: ident.New(), Key: key, Token: token, Timeout: Patience, Log: slog.Default()}
	for _, n := range relays {
		cfg.URLs = append(cfg.URLs, Must(url.Parse(n.URL))(t))
	}
	return cfg
}

// Join returns a host that is registered, and that has no warm sandbox.
func Join(t *testing.T, cfg uplink.Config) *JoinedHost {
	t.Helper()
	h := &JoinedHost{Client: Must(uplink.Connect(t.Context(), cfg))(t), Config: cfg, Ended: make(chan error, 1)}
	listening := loop.NewKick()
	h.OnReconnect(listening.Raise)
	pgtest.Background(t, func(ctx context.Context) { h.Ended <- h.Run(ctx) })
	require.NoError(t, h.Beat(t.Context()))
	select {
	case <-listening:
	case <-time.After(Patience):
		t.Fatal("the relay never began to listen for the host")
	}
	return h
}

// Beat renews the host's lease.
func (h *JoinedHost) Beat(ctx context.Context) error {
	const memoryMiB = 1 << 20
	return h.Heartbeat(ctx, hostrpc.Heartbeat{
		Runtime: "gvisor", MemoryMiB: memoryMiB, FreeMiB: memoryMiB, Cores: 2, Lease: time.Minute,
	})
}

// AddWarm offers a sandbox of the default template and size.
func (h *JoinedHost) AddWarm(ctx context.Context) error {
	spec := model.Spec{StartPoint: model.BaseBuild, Shape: BaseShape}
	return h.OfferWarm(ctx, hostrpc.WarmOffer{ID: ident.New(), Runtime: "gvisor", Spec: spec})
}

// Take acknowledges new sandboxes.
func (h *JoinedHost) Take(ctx context.Context, ids ...string) ([]model.Sandbox, error) {
	return h.Acknowledge(ctx, hostrpc.Acknowledgement{IDs: ids, Generations: slices.Repeat([]int{1}, len(ids))})
}

// TakeAll has the host acknowledge each assignment, after as long as start takes.
func (h *JoinedHost) TakeAll(ctx context.Context, start func()) {
	h.OnAssigned(func(ids []string) {
		for _, id := range ids {
			go func() {
				start()
				_, _ = h.Take(ctx, id)
			}()
		}
	})
}
