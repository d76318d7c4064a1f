package control_test

import (
	"fmt"
	"net"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/hearth-sandbox/hearth/apitype"
	ct "github.com/hearth-sandbox/hearth/internal/control/controltest"
	"github.com/hearth-sandbox/hearth/internal/model"
	"github.com/hearth-sandbox/hearth/internal/node/pgtest"
)

func TestMain(m *testing.M) { pgtest.Main(m) }

var creates = []string{"POST /v1/sandboxes", "POST /sandboxes"}

func TestRefusalsComeInOneOrderInEveryDialect(t *testing.T) {
	n := ct.Start(t)
	viewer := n.As(t, "", "viewer")
	const badBody = `{"unknown":1}`
	for _, create := range creates {
		n.Starting.Store(true)
		assert.Equal(t, 401, n.Raw(t, create, badBody, "Authorization", "").Status, create)
		assert.Equal(t, 403, viewer.Raw(t, create, badBody).Status, create)
		assert.Equal(t, 503, n.Raw(t, create, badBody).Status, create)
		n.Starting.Store(false)
		assert.Equal(t, 400, n.Raw(t, create, badBody).Status, create)
	}
	metrics := n.Raw(t, "GET /metrics", "").Body
	for _, operation := range []string{"createSandbox", "e2b.createSandbox"} {
		for _, status := range []int{400, 401, 403, 503} {
			series := fmt.Sprintf(`hearth_http_requests_total{operation="%s",status="%d"}`, operation, status)
			assert.Contains(t, metrics, series+" 1\n")
		}
	}
}

func TestAHostThatCannotBeReachedIsAnOutage(t *testing.T) {
	n := ct.Start(t)
	closed := ct.Must(net.Listen("tcp", "127.0.0.1:0"))(t)
	require.NoError(t, closed.Close())
	dead := model.Host{ID: "dead", Runtime: "gvisor", Address: closed.Addr().String()}
	require.NoError(t, n.Store.Heartbeat(t.Context(), dead, time.Hour))
	ct.Must(n.CreateVolume(t.Context(), apitype.VolumeRequest{Name: "work"}))(t)
	for route, body := range map[string]string{
		"GET /v1/volumes/work":              "",
		"PUT /v1/volumes/work/files?path=a": "data",
		"POST /v1/uploads":                  "data",
		"POST /v1/templates":                `{"name":"app","from":"base"}`,
	} {
		reply := n.Raw(t, route, body)
		assert.Equal(t, 503, reply.Status, route)
		assert.Contains(t, reply.Body, "cannot connect to host dead", route)
	}
}

func TestRefusalsAreAuditedUnderTheirRequestID(t *testing.T) {
	n := ct.Start(t)
	viewer := n.As(t, "acme", "viewer")
	var want []apitype.AuditEntry
	for _, path := range []string{"/v1/sandboxes/one", "/sandboxes/one"} {
		assert.Equal(t, 404, viewer.Raw(t, "GET "+path, "").Status, "a read that merely fails is not audited")
		want = slices.Insert(want, 0, apitype.AuditEntry{
			Tenant: "acme", Actor: viewer.Caller(t).Name, Action: "sandbox.delete", Target: "one", Outcome: "denied",
			Address: "127.0.0.1", RequestID: viewer.Raw(t, "DELETE "+path, "").Header.Get("X-Request-Id"),
			Detail: "this needs the role member, and the key has viewer",
		})
	}
	got := ct.Must(n.Audit(t.Context(), apitype.AuditOptions{Outcome: "denied"}))(t).Entries
	for i := range got {
		assert.NotEmpty(t, got[i].RequestID)
		got[i].ID, got[i].Time = 0, time.Time{}
	}
	assert.Equal(t, want, got)
}

func TestStrangersGetOnlyATrickleOfAuditEntries(t *testing.T) {
	n := ct.Start(t)
	for i := range 200 {
		n.Raw(t, creates[i%2], "", "Authorization", "Bearer nonsense")
	}
	entries := ct.Must(n.Audit(t.Context(), apitype.AuditOptions{Actor: "anonymous"}))(t).Entries
	assert.NotEmpty(t, entries)
	assert.LessOrEqual(t, len(entries), 20)
}

func TestAnInternalErrorIsHidden(t *testing.T) {
	n := ct.Start(t)
	n.DB.SQL(t, `ALTER TABLE volumes RENAME TO elsewhere`)
	for _, request := range []string{"GET /v1/volumes", "GET /volumes"} {
		reply := n.Raw(t, request, "")
		assert.Equal(t, 500, reply.Status)
		assert.Contains(t, reply.Body, "under request "+reply.Header.Get("X-Request-Id")+`"`)
		assert.NotContains(t, reply.Body, "volumes")
	}
}

func TestUnroutedRequestsAreAnsweredInTheirDialect(t *testing.T) {
	n := ct.Start(t)
	assert.Contains(t, n.Raw(t, "GET /nothing", "").Body, `{"error":{"code":"not_found"`)
	assert.Contains(t, n.Raw(t, "GET /nothing", "", "X-API-Key", n.Key).Body, `{"code":404`)
	rpc := n.Raw(t, "POST /process.Process/Nothing", "", "X-Access-Token", "any")
	assert.Equal(t, 501, rpc.Status)
	assert.Contains(t, rpc.Body, `{"code":"unimplemented"`)
}

func TestANodeIsReadyOnceItHasStartedAndAHostLives(t *testing.T) {
	n := ct.Start(t)
	assert.Contains(t, ct.Refused(t, "unavailable", n.Ready(t.Context())), "no host")
	n.AddHost(t, 0)
	require.Eventually(t, func() bool { return n.Ready(t.Context()) == nil }, ct.Patience, 20*time.Millisecond)
	n.Starting.Store(true)
	assert.Contains(t, ct.Refused(t, "unavailable", n.Ready(t.Context())), "starting")
	assert.Equal(t, 200, n.Raw(t, "GET /healthz", "", "Authorization", "").Status)
}

func TestARequestThatNamesAPortGoesThereWhateverItsPath(t *testing.T) {
	n := ct.Start(t)
	n.AddHost(t, 0)
	sb := n.NewSandbox(t)
	reply := n.Raw(t, "GET /v1/sandboxes", "", "X-Hearth-Sandbox", sb.ID, "X-Hearth-Port", "80")
	assert.Equal(t, 403, reply.Status, "an API key opens no port")
	assert.Contains(t, reply.Body, `{"code":403`)
	reply = n.Raw(t, "GET /", "", "X-Hearth-Sandbox", sb.ID, "X-Hearth-Port", "70000",
		"X-Hearth-Traffic-Token", sb.TrafficToken)
	assert.Contains(t, reply.Body, "port is 70000")
	assert.Contains(t, n.Raw(t, "GET /metrics", "").Body, `{operation="port",status="403"} 1`)
	assert.Empty(t, ct.Must(n.Audit(t.Context(), apitype.AuditOptions{Outcome: "denied"}))(t).Entries)
}
