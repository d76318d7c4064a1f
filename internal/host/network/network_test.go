package network

import (
	"encoding/json"
	"net/http"
	"net/http/httptest"
	"os"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/hearth-sandbox/hearth/apitype"
	"github.com/hearth-sandbox/hearth/egress"
	"github.com/hearth-sandbox/hearth/internal/host/records"
	"github.com/hearth-sandbox/hearth/internal/lib/ident"
	"github.com/hearth-sandbox/hearth/internal/model"
	"github.com/hearth-sandbox/hearth/internal/node/hosttest"
	"github.com/hearth-sandbox/hearth/internal/node/pgtest"
	"github.com/hearth-sandbox/hearth/store"
)

func TestMain(m *testing.M) { pgtest.Main(m) }

type fixture struct {
	*hosttest.Cluster
	*Service
}

func newFixture(t *testing.T) fixture {
	c := hosttest.NewCluster(t)
	d := hosttest.NewDaemon(t)
	roomy := func() bool { return false }
	s := New(d, Config{Control: c.Control, Records: records.New(d, c.Control), DiskIsTight: roomy})
	require.NoError(t, s.ReadCeilings(t.Context()))
	return fixture{c, s}
}

func (f fixture) putTenant(t *testing.T, path string, ceiling json.RawMessage) {
	require.NoError(t, f.Store.PutTenant(t.Context(), model.System, store.Tenant{Path: path, Network: ceiling}))
}

func (f fixture) putSecret(t *testing.T, secret store.Secret, value string) {
	sealed, err := f.Keys.Seal(secret.Label(), []byte(value))
	require.NoError(t, err)
	secret.ID = ident.New()
	secret.Sealed = sealed
	_, err = f.Store.PutSecret(t.Context(), model.System, secret, nil)
	require.NoError(t, err)
}

func TestCeilingsBindATenantAndThoseBelowIt(t *testing.T) {
	f := newFixture(t)
	origin := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}))
	defer origin.Close()
	gateway := hosttest.NewGateway(t)
	get := func(tenant string) error {
		policy, err := f.Policy(tenant, []byte(`{"allow":["127.0.0.1"]}`))
		require.NoError(t, err)
		transport := gateway.Transport(policy)
		defer transport.CloseIdleConnections()
		reply, err := (&http.Client{Transport: transport}).Get(origin.URL)
		if err != nil {
			return err
		}
		return reply.Body.Close()
	}
	changes := 0
	f.OnCeilingsChange(func() { changes++ })
	require.NoError(t, get("acme/team"))

	f.putTenant(t, "acme", []byte(`{"deny":["127.0.0.1"]}`))
	require.NoError(t, f.ReadCeilings(t.Context()))
	require.NoError(t, f.ReadCeilings(t.Context()))
	assert.Equal(t, 1, changes, "links are connected again only for a change")
	assert.ErrorContains(t, get("acme"), `tenant "acme"`)
	assert.ErrorContains(t, get("acme/team"), `tenant "acme"`)
	assert.NoError(t, get("acme2"))
	assert.NoError(t, get(""))
}

func TestAnInvalidStoredPolicyClosesTheNetwork(t *testing.T) {
	f := newFixture(t)
	assert.NotNil(t, f.owner(&model.Sandbox{}).Policy())
	assert.Nil(t, f.owner(&model.Sandbox{Network: []byte(`{"default":"perhaps"}`)}).Policy())

	f.putTenant(t, "acme", []byte(`{"default":"perhaps"}`))
	require.NoError(t, f.ReadCeilings(t.Context()))
	assert.Nil(t, f.owner(&model.Sandbox{Tenant: "acme"}).Policy())
}

func TestSecretsComeFromTheNearestTenantAndFollowChanges(t *testing.T) {
	f := newFixture(t)
	f.putTenant(t, "acme/team", nil)
	hosts := []string{"api.example.test"}
	f.putSecret(t, store.Secret{Tenant: "acme", Name: "token", Hosts: hosts}, "outer")
	value := func() string {
		secret, err := f.Secret(t.Context(), model.SecretRef{Tenant: "acme/team", Name: "token"})
		require.NoError(t, err)
		assert.Equal(t, hosts, secret.Hosts)
		return secret.Value
	}
	assert.Equal(t, "outer", value())
	_, err := f.Secret(t.Context(), model.SecretRef{Tenant: "other", Name: "token"})
	require.EqualError(t, err, "there is no secret token")

	f.putSecret(t, store.Secret{Tenant: "acme/team", Name: "token", Hosts: hosts}, "inner")
	assert.Equal(t, "outer", value(), "it is remembered")
	require.NoError(t, f.Reload(t.Context()))
	assert.Equal(t, "inner", value())

	f.Start()
	f.putSecret(t, store.Secret{Tenant: "acme/team", Name: "token"}, "rotated")
	hosttest.Eventually(t, "the notification has cleared it", func() bool { return value() == "rotated" })
}

func TestASecretThatCannotBeOpenedTellsTheGuestNothingMore(t *testing.T) {
	f := newFixture(t)
	f.putSecret(t, store.Secret{Name: "token"}, "value")
	require.NoError(t, os.Remove(f.Keys.Path))
	_, err := f.Secret(t.Context(), model.SecretRef{Tenant: "", Name: "token"})
	require.ErrorIs(t, err, egress.ErrUnreadable)
	assert.NotContains(t, err.Error(), f.Keys.Path)
}

func TestDecisionsAndUsesOfSecretsAreRecorded(t *testing.T) {
	f := newFixture(t)
	row := f.Assign(t, model.Sandbox{})
	owner := f.owner(row)
	owner.Record(egress.Decision{Decision: apitype.Decision{Time: time.Now(), Kind: "dns", Target: "a\x00b"}})
	synctest.Test(t, func(*testing.T) {
		owner.Used("token", "a.test")
		owner.Used("token", "a.test")
		owner.Used("token", "b.test")
		time.Sleep(useInterval)
		owner.Used("token", "a.test")
	})
	require.NoError(t, f.cfg.Records.Flush(t.Context()))

	decisions, err := f.Store.Decisions(t.Context(), row.ID)
	require.NoError(t, err)
	require.Len(t, decisions, 1)
	assert.Equal(t, "a b", decisions[0].Target)
	entries, err := f.Store.Entries(t.Context(), store.AuditFilter{Action: "secret.use", Actor: row.ID, Limit: 10})
	require.NoError(t, err)
	var hosts []string
	for _, e := range entries {
		hosts = append(hosts, e.Detail)
	}
	assert.ElementsMatch(t, []string{"a.test", "b.test", "a.test"}, hosts, "once a minute for each host")
}
