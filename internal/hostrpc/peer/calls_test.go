package peer

import (
	"bytes"
	"context"
	"io"
	"log/slog"
	"net"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/hearth-sandbox/hearth/apitype"
	"github.com/hearth-sandbox/hearth/internal/guest/wire"
	"github.com/hearth-sandbox/hearth/internal/hostrpc"
	"github.com/hearth-sandbox/hearth/internal/lib/fault"
	"github.com/hearth-sandbox/hearth/internal/lifecycle"
	"github.com/hearth-sandbox/hearth/internal/model"
	"github.com/hearth-sandbox/hearth/internal/node/pgtest"
	"github.com/hearth-sandbox/hearth/internal/volume"
)

// recorder is a host that notes each call. It answers with err, or else with something that is not a zero value.
type recorder struct {
	calls chan []any
	err   error
	guest *wire.Client
}

func (r *recorder) note(call ...any) error {
	r.calls <- call
	return r.err
}

func (r *recorder) Pause(_ context.Context, ref hostrpc.Ref) error   { return r.note("Pause", ref) }
func (r *recorder) Unpause(_ context.Context, ref hostrpc.Ref) error { return r.note("Unpause", ref) }
func (r *recorder) FlushLogs(context.Context) error                  { return r.note("FlushLogs") }
func (r *recorder) Reload(context.Context) error                     { return r.note("Reload") }
func (r *recorder) SharesSnapshots(context.Context) (bool, error) {
	return true, r.note("SharesSnapshots")
}

func (r *recorder) Open(ctx context.Context, ref hostrpc.Ref, req *wire.Request) (*wire.Call, error) {
	if err := r.note("Open", ref); err != nil {
		return nil, err
	}
	return r.guest.Open(ctx, req)
}

func (r *recorder) Suspend(_ context.Context, ref hostrpc.Ref, how hostrpc.Suspension) error {
	return r.note("Suspend", ref, how.Reason)
}

func (r *recorder) Capture(_ context.Context, ref hostrpc.Ref, as hostrpc.Capture) error {
	return r.note("Capture", ref, as)
}

func (r *recorder) EnforcePolicy(_ context.Context, ref hostrpc.Ref) error {
	return r.note("EnforcePolicy", ref)
}

func (r *recorder) Metrics(_ context.Context, ref hostrpc.Ref) ([]apitype.Sample, error) {
	return []apitype.Sample{{MemoryBytes: 1}}, r.note("Metrics", ref)
}

func (r *recorder) Needs(_ context.Context, ref hostrpc.Ref) (model.Needs, error) {
	return model.Needs{Kit: "kit"}, r.note("Needs", ref)
}

func (r *recorder) FlushHistory(_ context.Context, ref hostrpc.Ref) error {
	return r.note("FlushHistory", ref)
}

func (r *recorder) AwaitMounts(_ context.Context, ref hostrpc.Ref) error {
	return r.note("AwaitMounts", ref)
}

func (r *recorder) Disown(_ context.Context, ended []model.Holding) error {
	return r.note("Disown", ended)
}

func (r *recorder) PutUpload(_ context.Context, tenant, name string, body io.Reader) error {
	data, err := io.ReadAll(body)
	if err != nil {
		return err
	}
	return r.note("PutUpload", tenant, name, string(data))
}

func (r *recorder) HasUpload(_ context.Context, tenant, name string) (bool, error) {
	return true, r.note("HasUpload", tenant, name)
}

func (r *recorder) StartBuild(_ context.Context, who model.Actor, id string, order hostrpc.BuildOrder) error {
	return r.note("StartBuild", who, id, order)
}

func (r *recorder) Rollback(_ context.Context, ref hostrpc.Ref, snapshot string) error {
	return r.note("Rollback", ref, snapshot)
}

func (r *recorder) CancelBuild(_ context.Context, id string) error { return r.note("CancelBuild", id) }

func (r *recorder) ResolveImage(_ context.Context, lookup hostrpc.ImageLookup) (string, error) {
	return "sha256:0", r.note("ResolveImage", lookup)
}

func (r *recorder) CallVolume(_ context.Context, call hostrpc.VolumeCall) (volume.Reply, error) {
	return volume.Reply{Used: 7}, r.note("CallVolume", call)
}

func (r *recorder) UploadToVolume(_ context.Context, upload hostrpc.VolumeUpload, _ io.Reader) (volume.Entry, error) {
	return volume.Entry{}, r.note("UploadToVolume", upload)
}

// link serves h on loopback, and returns an API node's end.
func link(t *testing.T, h hostrpc.Host) *remote {
	st := pgtest.New(t).Open(t, "")
	api, err := Enrol(t.Context(), st, "api")
	require.NoError(t, err)
	host, err := Enrol(t.Context(), st, "host")
	require.NoError(t, err)
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	pgtest.Background(t, func(ctx context.Context) { Serve(ctx, listener, host, h, slog.Default()) })
	remotes := &Remotes{Identity: api}
	return remotes.Get(model.Host{ID: "host", Address: listener.Addr().String()}).(*remote)
}

// answering returns a client whose peer answers each request, which must have a body, with fn.
func answering(t *testing.T, fn func(request, body []byte) any) *wire.Client {
	client := wire.NewClient(func(context.Context) (net.Conn, error) {
		near, far := net.Pipe()
		go func() {
			defer far.Close()
			conn := wire.NewConn(far)
			f, err := conn.ReadFrame()
			if !assert.NoError(t, err) {
				return
			}
			request := bytes.Clone(f.Payload)
			body, err := io.ReadAll(conn.Body(&wire.Request{Op: wire.OpWrite}))
			assert.NoError(t, err)
			assert.NoError(t, conn.Answer(func(context.Context) (any, error) { return fn(request, body), nil }))
		}()
		return near, nil
	}, wire.Limits{Calls: 1, Broken: assert.AnError})
	return client
}

var testRef = hostrpc.Ref{ID: "sb", Scope: model.Scope{Tenant: "acme"}, Who: model.Actor{Name: "key", RequestID: "r"}}

type hostCall = func(context.Context, hostrpc.Host) (any, error)

var hostCalls = []hostCall{
	func(ctx context.Context, h hostrpc.Host) (any, error) { return nil, h.Pause(ctx, testRef) },
	func(ctx context.Context, h hostrpc.Host) (any, error) { return nil, h.Unpause(ctx, testRef) },
	func(ctx context.Context, h hostrpc.Host) (any, error) { return nil, h.EnforcePolicy(ctx, testRef) },
	func(ctx context.Context, h hostrpc.Host) (any, error) { return nil, h.AwaitMounts(ctx, testRef) },
	func(ctx context.Context, h hostrpc.Host) (any, error) { return nil, h.FlushLogs(ctx) },
	func(ctx context.Context, h hostrpc.Host) (any, error) { return nil, h.Reload(ctx) },
	func(ctx context.Context, h hostrpc.Host) (any, error) { return h.SharesSnapshots(ctx) },
	func(ctx context.Context, h hostrpc.Host) (any, error) { return h.HasUpload(ctx, "acme", "context") },
	func(ctx context.Context, h hostrpc.Host) (any, error) {
		return nil, h.Suspend(ctx, testRef, hostrpc.Suspension{Reason: lifecycle.Drain, DiskOnly: true})
	},
	func(ctx context.Context, h hostrpc.Host) (any, error) {
		return nil, h.Capture(ctx, testRef, hostrpc.Capture{ID: "b", Kind: "fork", Names: []string{"n"}})
	},
	func(ctx context.Context, h hostrpc.Host) (any, error) {
		return nil, h.Disown(ctx, []model.Holding{{ID: "sb", Generation: 2, Revision: 3, State: lifecycle.Lost}})
	},
	func(ctx context.Context, h hostrpc.Host) (any, error) {
		return nil, h.PutUpload(ctx, "acme", "context", strings.NewReader("archive"))
	},
	func(ctx context.Context, h hostrpc.Host) (any, error) {
		order := hostrpc.BuildOrder{Parent: "base", Setup: model.Setup{Start: "serve"}}
		return nil, h.StartBuild(ctx, testRef.Who, "b", order)
	},
	func(ctx context.Context, h hostrpc.Host) (any, error) {
		stat := volume.Request{Op: volume.Stat, Path: "f"}
		return h.CallVolume(ctx, hostrpc.VolumeCall{ID: "v", Limit: 9, Request: stat})
	},
}

func TestACallOverTheLinkEqualsADirectOne(t *testing.T) {
	host := &recorder{calls: make(chan []any, 1)}
	overLink := link(t, host)
	for _, call := range hostCalls {
		want, err := call(t.Context(), host)
		require.NoError(t, err)
		wantCall := <-host.calls

		got, err := call(t.Context(), overLink)
		require.NoError(t, err, wantCall[0])
		assert.Equal(t, want, got, wantCall[0])
		assert.Equal(t, wantCall, <-host.calls)
	}
}

func TestErrorsKeepTheirCodesAcrossTheLink(t *testing.T) {
	refusal := fault.New(hostrpc.CodeNotHere, "not here")
	host := &recorder{calls: make(chan []any, len(hostCalls)+1), err: refusal}
	overLink := link(t, host)
	for _, call := range hostCalls {
		_, err := call(t.Context(), overLink)
		require.Error(t, err)
		assert.Equal(t, refusal, fault.From(err))
	}
	_, err := overLink.Open(t.Context(), testRef, &wire.Request{Op: wire.OpMkdir})
	assert.True(t, fault.Is(err, hostrpc.CodeNotHere))
}

// waiting is a host whose Reload lasts as long as its context.
type waiting struct {
	hostrpc.Host
	began chan context.Context
}

func (w waiting) Reload(ctx context.Context) error {
	w.began <- ctx
	<-ctx.Done()
	return ctx.Err()
}

func TestADeadlineAndACancellationCrossTheLink(t *testing.T) {
	host := waiting{began: make(chan context.Context, 1)}
	overLink := link(t, host)
	ctx, cancel := context.WithTimeout(t.Context(), time.Hour)
	defer cancel()
	ended := make(chan error, 1)
	go func() { ended <- overLink.Reload(ctx) }()

	onHost := <-host.began
	deadline, _ := onHost.Deadline()
	assert.WithinDuration(t, time.Now().Add(time.Hour), deadline, time.Minute)
	cancel()
	<-onHost.Done()
	assert.True(t, fault.Is(<-ended, apitype.CodeUnavailable))
}

func TestOnlyACallThatNeverLeftMayBeRoutedAgain(t *testing.T) {
	host := waiting{began: make(chan context.Context, 1)}
	overLink := link(t, host)
	ended := make(chan error, 1)
	go func() { ended <- overLink.Reload(t.Context()) }()
	<-host.began
	overLink.calls.Load().Close()
	assert.True(t, fault.Is(<-ended, apitype.CodeUnavailable))

	closed, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	require.NoError(t, closed.Close())
	overLink.host.Address = closed.Addr().String()
	assert.True(t, fault.Is(overLink.Reload(t.Context()), hostrpc.CodeNotHere))
}

func TestACallReachesAGuestWithItsBody(t *testing.T) {
	guest := answering(t, func(_, body []byte) any { return len(body) })
	host := &recorder{calls: make(chan []any, 1), guest: guest}
	call, err := link(t, host).Open(t.Context(), testRef, &wire.Request{Op: wire.OpWrite, Path: "/file"})
	require.NoError(t, err)
	var received int
	require.NoError(t, call.Upload(bytes.NewReader(make([]byte, 1<<20)), &received))
	assert.Equal(t, 1<<20, received)
	assert.Equal(t, []any{"Open", testRef}, <-host.calls)
}
