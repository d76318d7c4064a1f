// Package mint makes the short-lived tokens that gateways send: sandboxes' identities, and OAuth 2 access tokens.
// What it makes them from never leaves the nodes that have the database.
package mint

import (
	"context"
	"crypto/rand"
	"crypto/rsa"
	"crypto/x509"
	"encoding/base64"
	"encoding/json"
	"math/big"
	"net/url"
	"path"
	"slices"
	"time"

	"github.com/golang-jwt/jwt/v5"

	"github.com/hearth-sandbox/hearth/apitype"
	"github.com/hearth-sandbox/hearth/internal/lib/ident"
	"github.com/hearth-sandbox/hearth/internal/lib/seal"
	"github.com/hearth-sandbox/hearth/internal/model"
	"github.com/hearth-sandbox/hearth/store"
)

// The paths of the issuer's documents, under its URL.
const (
	DiscoveryPath = "/.well-known/openid-configuration"
	KeysPath      = "/.well-known/jwks.json"
)

const (
	identityLife = 10 * time.Minute
	// clockSkew is how far a verifier's clock may be behind.
	clockSkew = time.Minute
	// retiredLife is how long a key is published after its last token.
	retiredLife = time.Hour
	keyBits     = 2048
	keysName    = "identity keys"
)

// Issuer signs sandboxes' identities. It remembers nothing, so a rotation holds on every node at once.
type Issuer struct {
	Store *store.Store
	Keys  *seal.Keyring
}

type signingKey struct {
	ID string
	// Private is in the form of PKCS #1.
	Private              []byte
	CreatedAt, RetiredAt time.Time
}

func newSigningKey() (signingKey, error) {
	private, err := rsa.GenerateKey(rand.Reader, keyBits)
	if err != nil {
		return signingKey{}, err
	}
	return signingKey{ID: ident.New(), Private: x509.MarshalPKCS1PrivateKey(private), CreatedAt: time.Now().UTC()}, nil
}

func (k signingKey) hasExpired() bool { return time.Since(k.RetiredAt) > retiredLife }

// keySet is stored as one sealed value. Next is published before it signs, since verifiers remember what they fetch.
type keySet struct {
	Retired       []signingKey
	Signing, Next signingKey
}

func newKeySet() (set keySet, err error) {
	set.Signing, err = newSigningKey()
	if err != nil {
		return set, err
	}
	set.Next, err = newSigningKey()
	return set, err
}

func (s keySet) rotated() (keySet, error) {
	s.Signing.RetiredAt = time.Now()
	next, err := newSigningKey()
	return keySet{Retired: append(s.Retired, s.Signing), Signing: s.Next, Next: next}, err
}

// load makes the first keys when they are first needed, since that would slow every first start.
func (i Issuer) load(ctx context.Context) (set keySet, sealed []byte, err error) {
	sealed, err = i.Store.ClusterKey(ctx, keysName, nil)
	if sealed == nil && err == nil {
		sealed, err = i.create(ctx)
	}
	if err != nil {
		return set, nil, err
	}
	err = openJSON(i.Keys, keysName, sealed, &set)
	set.Retired = slices.DeleteFunc(set.Retired, signingKey.hasExpired)
	return set, sealed, err
}

func (i Issuer) create(ctx context.Context) (sealed []byte, _ error) {
	set, err := newKeySet()
	if err != nil {
		return nil, err
	}
	offer, err := sealJSON(i.Keys, keysName, set)
	if err != nil {
		return nil, err
	}
	return i.Store.ClusterKey(ctx, keysName, offer)
}

// Rotate has the next key sign. With revoke it replaces all keys instead.
func (i Issuer) Rotate(ctx context.Context, who model.Actor, revoke bool) error {
	set, old, err := i.load(ctx)
	if err != nil {
		return err
	}
	entry := model.Entry{Actor: who, Action: "identity.rotate"}
	if revoke {
		entry.Detail = "revoke"
		set, err = newKeySet()
	} else {
		set, err = set.rotated()
	}
	if err != nil {
		return err
	}
	sealed, err := sealJSON(i.Keys, keysName, set)
	if err != nil {
		return err
	}
	return i.Store.ReplaceClusterKey(ctx, entry, keysName, old, sealed)
}

// Sign returns a JWT for one sandbox and one audience.
func (i Issuer) Sign(ctx context.Context, tenant, sandbox, audience string) (model.Token, error) {
	issuer, err := i.Store.Issuer(ctx)
	if err != nil {
		return model.Token{}, err
	}
	issuerURL, err := url.Parse(issuer)
	if err != nil {
		return model.Token{}, err
	}
	set, _, err := i.load(ctx)
	if err != nil {
		return model.Token{}, err
	}
	key, err := x509.ParsePKCS1PrivateKey(set.Signing.Private)
	if err != nil {
		return model.Token{}, err
	}
	now := time.Now()
	token := jwt.NewWithClaims(jwt.SigningMethodRS256, jwt.MapClaims{
		// No tenant can be named "-", so a pattern for one tenant's sandboxes matches no tenant below it.
		"sub": "spiffe://" + path.Join(issuerURL.Hostname(), tenant, "-", sandbox),
		"iss": issuer, "aud": audience, "tenant": tenant, "sandbox": sandbox, "jti": rand.Text(),
		"iat": now.Unix(), "nbf": now.Add(-clockSkew).Unix(), "exp": now.Add(identityLife).Unix(),
	})
	token.Header["kid"] = set.Signing.ID
	signed, err := token.SignedString(key)
	return model.Token{Value: signed, RenewIn: identityLife / 2, ExpiresIn: identityLife}, err
}

// Published is all that anyone may know of the issuer.
type Published struct {
	apitype.WorkloadIdentity
	// Discovery and KeySet are the documents at DiscoveryPath and KeysPath.
	Discovery, KeySet map[string]any
}

// Publish describes the issuer as it is now.
func (i Issuer) Publish(ctx context.Context) (*Published, error) {
	issuer, err := i.Store.Issuer(ctx)
	if err != nil {
		return nil, err
	}
	set, _, err := i.load(ctx)
	if err != nil {
		return nil, err
	}
	p := &Published{WorkloadIdentity: apitype.WorkloadIdentity{Issuer: issuer}, Discovery: discovery(issuer)}
	states := append(slices.Repeat([]string{"retired"}, len(set.Retired)), "signing", "next")
	var webKeys []map[string]string
	for n, key := range append(set.Retired, set.Signing, set.Next) {
		public, err := key.webKey()
		if err != nil {
			return nil, err
		}
		webKeys = append(webKeys, public)
		p.Keys = append(p.Keys, apitype.IdentityKey{ID: key.ID, State: states[n], CreatedAt: key.CreatedAt})
	}
	p.KeySet = map[string]any{"keys": webKeys}
	return p, nil
}

func discovery(issuer string) map[string]any {
	return map[string]any{
		"issuer":                                issuer,
		"jwks_uri":                              issuer + KeysPath,
		"response_types_supported":              []string{"id_token"},
		"subject_types_supported":               []string{"public"},
		"id_token_signing_alg_values_supported": []string{"RS256"},
		"claims_supported":                      []string{"iss", "sub", "aud", "exp", "iat", "tenant", "sandbox"},
	}
}

func (k signingKey) webKey() (map[string]string, error) {
	private, err := x509.ParsePKCS1PrivateKey(k.Private)
	if err != nil {
		return nil, err
	}
	encode := func(n *big.Int) string { return base64.RawURLEncoding.EncodeToString(n.Bytes()) }
	return map[string]string{
		"kty": "RSA", "use": "sig", "alg": "RS256", "kid": k.ID,
		"n": encode(private.N), "e": encode(big.NewInt(int64(private.E))),
	}, nil
}

func sealJSON(keys *seal.Keyring, label string, value any) ([]byte, error) {
	plain, err := json.Marshal(value)
	if err != nil {
		return nil, err
	}
	return keys.Seal(label, plain)
}

func openJSON(keys *seal.Keyring, label string, sealed []byte, value any) error {
	plain, err := keys.Open(label, sealed)
	if err != nil {
		return err
	}
	return json.Unmarshal(plain, value)
}
