// Package controltest runs API nodes for tests: the real server on loopback, on a real Postgres.
// No machine ever starts, so a sandbox is only its row.
package controltest

import (
	"context"
	"io"
	"log/slog"
	"net"
	"net/http"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/stretchr/testify/require"

	"github.com/hearth-sandbox/hearth/apitype"
	"github.com/hearth-sandbox/hearth/client"
	"github.com/hearth-sandbox/hearth/egress"
	"github.com/hearth-sandbox/hearth/internal/control"
	"github.com/hearth-sandbox/hearth/internal/control/relay"
	"github.com/hearth-sandbox/hearth/internal/control/service"
	"github.com/hearth-sandbox/hearth/internal/hostrpc/peer"
	"github.com/hearth-sandbox/hearth/internal/hostrpc/uplink"
	"github.com/hearth-sandbox/hearth/internal/lib/apikey"
	"github.com/hearth-sandbox/hearth/internal/lib/fault"
	"github.com/hearth-sandbox/hearth/internal/lib/ident"
	"github.com/hearth-sandbox/hearth/internal/lib/seal"
	"github.com/hearth-sandbox/hearth/internal/model"
	"github.com/hearth-sandbox/hearth/internal/node/pgtest"
	"github.com/hearth-sandbox/hearth/placement"
	"github.com/hearth-sandbox/hearth/store"
)

// Patience bounds a test's waits.
const Patience = 30 * time.Second

// Issuer is that of sandboxes' identities.
const Issuer = "https://api.sandboxes.test"

// BaseShape is the size of a sandbox that names none.
var BaseShape = apitype.Shape{VCPUs: 1, MemoryMiB: 256, DiskMiB: 64}

var errNotReady = fault.New(apitype.CodeUnavailable, "this node is starting or stopping")

// Node is an API node, as the holder of one key sees it.
type Node struct {
	*client.Client
	URL, Key string
	DB       pgtest.DB
	Store    *store.Store
	Service  *service.Service
	Placer   *placement.Placer
	// Starting, while it is set, makes the node one that cannot serve yet.
	Starting *atomic.Bool
	// StopRelay drops the node's joined hosts, and takes no more.
	StopRelay func()

	rootKey   string
	masterKey *seal.Keyring
}

// Start returns the first node of a new cluster, with the operator's key.
func Start(t *testing.T) *Node {
	t.Helper()
	cluster := &Node{DB: pgtest.New(t), rootKey: apikey.New()}
	cluster.masterKey = &seal.Keyring{Path: filepath.Join(t.TempDir(), "master.key")}
	require.NoError(t, cluster.masterKey.Add())
	return cluster.StartPeer(t)
}

// StartPeer returns another node of the same cluster, with the operator's key.
func (n Node) StartPeer(t *testing.T) *Node {
	t.Helper()
	n.Store = n.DB.Open(t, "")
	n.Starting = new(atomic.Bool)
	hash, _ := apikey.Hash(n.rootKey)
	key := store.Key{ID: ident.New(), Hash: hash[:], Role: "admin"}
	require.NoError(t, n.Store.AddKey(t.Context(), model.System, key))

	metrics := prometheus.NewRegistry()
	timeouts := placement.Config{AckTimeout: Patience, StartTimeout: Patience}
	n.Placer = placement.New(timeouts, n.Store, slog.Default(), metrics)
	pgtest.Background(t, n.Placer.Run)
	identity, err := peer.Enrol(t.Context(), n.Store, ident.New())
	require.NoError(t, err)
	remotes := &peer.Remotes{Identity: identity}
	require.NoError(t, n.Store.SetIssuer(t.Context(), Issuer, true))
	gateway := Must(egress.New(egress.Config{AllowPrivate: []string{"127.0.0.1"}}, nil, metrics))(t)
	n.Service, err = service.New(t.Context(), service.Config{
		Store: n.Store, Placer: n.Placer, Log: slog.Default(), Keys: n.masterKey, TokenKey: []byte(n.rootKey),
		Metrics: metrics, BaseShape: BaseShape, Remote: remotes.Get, Gateway: gateway,
	})
	require.NoError(t, err)
	pgtest.Background(t, n.Service.Run)

	hosts := relay.New(relay.Config{
		Store: n.Store, Placer: n.Placer, Keys: n.masterKey, Gateway: gateway, Log: slog.Default(),
	})
	uplinks := Must(uplink.NewServer(uplink.RelayKey([]byte(n.rootKey)), hosts.Admit, slog.Default()))(t)
	relaying, stopRelay := context.WithCancel(t.Context())
	n.StopRelay = stopRelay
	server := control.NewServer(t.Context(), control.Config{
		Service: n.Service, Starting: n.starting, Domain: "sandboxes.test", Metrics: metrics, Log: slog.Default(),
		Relay: func(conn net.Conn) { uplinks.Serve(relaying, conn) },
	})
	n.URL = Serve(t, server.Serve)
	t.Cleanup(func() { n.Service.Stop(errNotReady) })
	return n.WithKey(t, n.rootKey)
}

// Serve runs a server on loopback until the test ends, and returns its URL.
func Serve(t *testing.T, serve func(net.Listener) error) string {
	t.Helper()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	t.Cleanup(func() { _ = listener.Close() })
	go serve(listener) //nolint:errcheck // it ends when the listener closes
	return "http://" + listener.Addr().String()
}

func (n Node) starting() error {
	if n.Starting.Load() {
		return errNotReady
	}
	return nil
}

// WithKey returns the node as the holder of another key sees it, once the node knows that key.
func (n Node) WithKey(t *testing.T, key string) *Node {
	t.Helper()
	n.Key = key
	n.Client = Must(client.New(n.URL, key))(t)
	t.Cleanup(n.Close)
	known := func() bool { return Err(n.Service.Authenticate(service.APIKey{Secret: key})) == nil }
	if !known() {
		require.Eventually(t, known, Patience, 5*time.Millisecond)
	}
	return &n
}

// As returns the node with a new key of that role. It creates the tenant if need be.
func (n Node) As(t *testing.T, tenant, role string) *Node {
	t.Helper()
	root := n.WithKey(t, n.rootKey)
	if _, err := root.Tenant(t.Context(), tenant); err != nil {
		Must(root.PutTenant(t.Context(), tenant, apitype.TenantRequest{}))(t)
	}
	key := Must(root.CreateKey(t.Context(), apitype.KeyRequest{Tenant: &tenant, Role: role}))(t)
	return n.WithKey(t, key.Key)
}

// Caller is the node's key as the service sees it.
func (n Node) Caller(t *testing.T) service.Caller {
	t.Helper()
	return Must(n.Service.Authenticate(service.APIKey{Secret: n.Key}))(t)
}

// AddHost plays a host's side of the database protocol: it offers warm rows and room for more, and acknowledges
// each new sandbox. It has no address, so a call that needs its machines fails.
func (n Node) AddHost(t *testing.T, warm int) {
	t.Helper()
	host := model.Host{ID: ident.New(), Runtime: "gvisor", MemoryMiB: 128 << 10, FreeMiB: 128 << 10}
	st := n.DB.Open(t, host.ID)
	st.On(store.Assign, func(ids []string) {
		_, _ = st.Acknowledge(t.Context(), host.ID, ids, slices.Repeat([]int{1}, len(ids)), "")
	})
	require.NoError(t, st.Heartbeat(t.Context(), host, time.Hour))
	spec := model.Spec{StartPoint: model.BaseBuild, Shape: BaseShape}
	for range warm {
		offer := store.Warm{ID: ident.New(), Host: host.ID, Runtime: host.Runtime, Spec: spec}
		require.NoError(t, st.AddWarm(t.Context(), offer))
	}
}

// NewSandbox creates a sandbox with the defaults. The cluster needs a host.
func (n Node) NewSandbox(t *testing.T) *apitype.Sandbox {
	t.Helper()
	return Must(n.Create(t.Context(), apitype.CreateRequest{}))(t)
}

// Reply is what Raw received.
type Reply struct {
	Status int
	Header http.Header
	Body   string
}

// Raw makes a request, given as "METHOD /path", that the client would not. headers are name, value pairs.
func (n Node) Raw(t *testing.T, request, body string, headers ...string) Reply {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), Patience)
	defer cancel()
	method, path, _ := strings.Cut(request, " ")
	req := Must(http.NewRequestWithContext(ctx, method, n.URL+path, strings.NewReader(body)))(t)
	req.Close = true
	req.Header.Set("Authorization", "Bearer "+n.Key)
	for pair := range slices.Chunk(headers, 2) {
		req.Header.Set(pair[0], pair[1])
	}
	resp, err := http.DefaultClient.Do(req)
	require.NoError(t, err)
	defer resp.Body.Close()
	return Reply{Status: resp.StatusCode, Header: resp.Header, Body: string(Must(io.ReadAll(resp.Body))(t))}
}

// Must unwraps a call's result: Must(n.Get(ctx, id))(t).
func Must[T any](value T, err error) func(*testing.T) T {
	return func(t *testing.T) T {
		t.Helper()
		require.NoError(t, err)
		return value
	}
}

// Err drops a call's result.
func Err[T any](_ T, err error) error { return err }

// Refused asserts that a call of the client or of the service failed with that code, and returns the message.
func Refused(t *testing.T, code string, err error) string {
	t.Helper()
	require.True(t, client.IsCode(err, code) || fault.Is(err, code), "want %s, got %#v", code, err)
	return err.Error()
}

// Parallel calls fn count times at once, and waits.
func Parallel(count int, fn func(i int)) {
	var wg sync.WaitGroup
	for i := range count {
		wg.Go(func() { fn(i) })
	}
	wg.Wait()
}
