package mint

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/hearth-sandbox/hearth/apitype"
	"github.com/hearth-sandbox/hearth/internal/lib/ident"
	"github.com/hearth-sandbox/hearth/internal/lib/seal"
	"github.com/hearth-sandbox/hearth/internal/model"
	"github.com/hearth-sandbox/hearth/internal/node/pgtest"
	"github.com/hearth-sandbox/hearth/store"
)

func TestMain(m *testing.M) { pgtest.Main(m) }

// fixture is two nodes, and an endpoint at which each refresh token works once.
type fixture struct {
	t     *testing.T
	db    pgtest.DB
	nodes []Broker
	order Order

	mu            sync.Mutex
	asked, issued int
	down          bool
	// meanwhile runs after a refresh token is spent, and before the answer.
	meanwhile func()
}

func newFixture(t *testing.T) *fixture {
	f := &fixture{t: t, db: pgtest.New(t), meanwhile: func() {}}
	keys := &seal.Keyring{Path: t.TempDir() + "/master.key"}
	require.NoError(t, keys.Add())
	f.nodes = []Broker{{f.db.Open(t, ""), keys}, {f.db.Open(t, ""), keys}}
	endpoint := httptest.NewTLSServer(f)
	t.Cleanup(endpoint.Close)
	f.order = Order{
		Rule: &apitype.OAuth2Credential{TokenURL: endpoint.URL, ClientID: "app", RefreshToken: "${secret:R}"},
		Host: "api.test:443", Transport: endpoint.Client().Transport,
	}
	f.putSecret("refresh-0")
	return f
}

func (f *fixture) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.asked++
	w.Header().Set("Content-Type", "application/json")
	if sent := r.PostFormValue("refresh_token"); f.down || sent != fmt.Sprint("refresh-", f.issued) {
		w.WriteHeader(http.StatusBadRequest)
		fmt.Fprintf(w, `{"error":"invalid_grant","error_description":"%x is not valid"}`, sent)
		return
	}
	f.issued++
	f.meanwhile()
	fmt.Fprintf(w, `{"access_token":"access-%d","refresh_token":"refresh-%[1]d","expires_in":3600}`, f.issued)
}

func (f *fixture) putSecret(value string) {
	secret := store.Secret{ID: ident.New(), Name: "R"}
	var err error
	secret.Sealed, err = f.nodes[0].Keys.Seal(secret.Label(), []byte(value))
	require.NoError(f.t, err)
	_, err = f.nodes[0].Store.PutSecret(f.t.Context(), model.System, secret, nil)
	require.NoError(f.t, err)
}

func (f *fixture) token() string {
	token, err := f.nodes[0].Token(f.t.Context(), f.order)
	if err != nil {
		return err.Error()
	}
	return token.Value
}

// age makes the stored token older.
func (f *fixture) age(by time.Duration) {
	ctx, b := f.t.Context(), f.nodes[0]
	g, err := b.openGrant(ctx, f.order)
	require.NoError(f.t, err)
	held, err := b.try(ctx, g, "")
	require.NoError(f.t, err)
	held.IssuedAt, held.ExpiresAt = held.IssuedAt.Add(-by), held.ExpiresAt.Add(-by)
	require.NoError(f.t, b.save(ctx, g, *held))
}

func TestARotatingTokenIsRenewedOnceForTheCluster(t *testing.T) {
	f := newFixture(t)
	for round := 1; round <= 5; round++ {
		var wg sync.WaitGroup
		for i := range 16 {
			wg.Go(func() {
				rule := *f.order.Rule
				rule.Username = fmt.Sprint("user", i)
				order := f.order
				order.Rule = &rule
				token, err := f.nodes[i%2].Token(t.Context(), order)
				assert.NoError(t, err)
				assert.Equal(t, fmt.Sprint("access-", round), token.Value)
			})
		}
		wg.Wait()
		f.age(2 * time.Hour)
	}
	assert.Equal(t, 5, f.asked)
}

func TestATokenIsRenewedEarlyAndServesWhileThatFails(t *testing.T) {
	f := newFixture(t)
	f.age(50 * time.Minute)
	assert.Equal(t, "access-1", f.token())
	f.age(6 * time.Minute)
	assert.Equal(t, "access-2", f.token())

	f.age(56 * time.Minute)
	f.down = true
	assert.Equal(t, []string{"access-2", "access-2"}, []string{f.token(), f.token()})
	assert.Equal(t, 3, f.asked, "a failure is not repeated at once")
	f.age(5 * time.Minute)
	assert.Regexp(t, `^no token came from [\d.:]+: it answered 400 invalid_grant$`, f.token())

	f.down = false
	f.db.SQL(t, `UPDATE access_tokens SET busy_until = now()`)
	assert.Equal(t, "access-3", f.token())
}

func TestARejectedTokenIsReplacedUnlessItIsNew(t *testing.T) {
	f := newFixture(t)
	f.order.Rejected = f.token()
	assert.Equal(t, "access-1", f.token())
	f.age(2 * time.Minute)
	assert.Equal(t, []string{"access-2", "access-2"}, []string{f.token(), f.token()})
}

func TestARotatedTokenLastsUntilItsSecretHasAnotherValue(t *testing.T) {
	f := newFixture(t)
	f.age(2 * time.Hour)
	f.putSecret("refresh-0")
	assert.Equal(t, "access-2", f.token())

	f.issued = 10
	f.putSecret("refresh-10")
	assert.Equal(t, "access-11", f.token())
	var rows int
	f.db.SQL(t, `SELECT count(*) FROM access_tokens`, &rows)
	assert.Equal(t, 1, rows)
}

func TestARotatedTokenOutlastsItsCallerAndAnOutage(t *testing.T) {
	f := newFixture(t)
	proxy := f.db.Proxy(t)
	cutOff := Broker{proxy.DB.Open(t, ""), f.nodes[0].Keys}
	ctx, leave := context.WithCancel(t.Context())
	defer leave()
	f.meanwhile = sync.OnceFunc(func() {
		leave()
		time.AfterFunc(300*time.Millisecond, proxy.Cut())
	})
	_, err := cutOff.Token(ctx, f.order)
	require.NoError(t, err)
	f.age(2 * time.Hour)
	assert.Equal(t, "access-2", f.token())
}
