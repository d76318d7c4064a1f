package network

import (
	"bufio"
	"bytes"
	"crypto/hmac"
	"crypto/rand"
	"crypto/rsa"
	"crypto/sha256"
	"crypto/x509"
	"encoding/json"
	"encoding/pem"
	"fmt"
	"io"
	"net/http"
	"net/http/httputil"
	"net/url"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/golang-jwt/jwt/v5"

	"github.com/hearth-sandbox/hearth/client"
	. "github.com/hearth-sandbox/hearth/test/harness"
)

// The servers in this file check what they get, as the real ones do.

func putSecret(t *testing.T, name, value string, hosts ...string) {
	Must(Shared.PutSecret(ctx, name, client.SecretRequest{Value: value, Hosts: hosts}))(t)
	t.Cleanup(func() { _ = Shared.DeleteSecret(ctx, name) })
}

const (
	awsKeyID  = "AKIATESTONLYTESTONLY"
	awsKey    = "the/real+key/of/the/tests"
	awsToken  = "the-session-token-of-the-tests"
	awsRegion = "eu-west-1"
)

func awsRule(t *testing.T, host, service string) client.Credential {
	putSecret(t, "AWS_ID", awsKeyID)
	putSecret(t, "AWS_KEY", awsKey)
	putSecret(t, "AWS_TOKEN", awsToken)
	return client.Credential{Host: host, AWS: &client.AWSCredential{
		AccessKeyID: "${secret:AWS_ID}", SecretAccessKey: "${secret:AWS_KEY}", SessionToken: "${secret:AWS_TOKEN}",
		Service: service,
	}}
}

var (
	signedHeaders   = regexp.MustCompile(`SignedHeaders=([^,]+)`)
	chunkedEncoding = regexp.MustCompile(`,?aws-chunked`)
)

// withSignature follows AWS's description of Signature Version 4, and shares no code with the gateway.
func withSignature(service string, next http.Handler) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		payload := fmt.Sprintf("%x", sha256.Sum256(body))
		switch claimed := r.Header.Get("X-Amz-Content-Sha256"); claimed {
		case "STREAMING-UNSIGNED-PAYLOAD-TRAILER":
			payload = claimed
			body, _ = io.ReadAll(httputil.NewChunkedReader(bufio.NewReader(bytes.NewReader(body))))
		case "UNSIGNED-PAYLOAD":
			payload = claimed
		}
		if r.Header.Get("Authorization") != expectedSignature(r, service, payload) ||
			r.Header.Get("X-Amz-Security-Token") != awsToken {
			http.Error(w, "SignatureDoesNotMatch", http.StatusForbidden)
			return
		}
		r.Header.Del("X-Amz-Content-Sha256")
		r.Header.Del("X-Amz-Trailer")
		r.Header.Set("Content-Encoding", chunkedEncoding.ReplaceAllString(r.Header.Get("Content-Encoding"), ""))
		r.Header.Set("Content-Length", fmt.Sprint(len(body)))
		r.Body, r.ContentLength = io.NopCloser(bytes.NewReader(body)), int64(len(body))
		next.ServeHTTP(w, r)
	}
}

func expectedSignature(r *http.Request, service, payload string) string {
	date := r.Header.Get("X-Amz-Date")
	listed := signedHeaders.FindStringSubmatch(r.Header.Get("Authorization"))
	at, err := time.Parse("20060102T150405Z", date)
	if err != nil || time.Since(at).Abs() > 15*time.Minute || listed == nil {
		return "none"
	}
	names := strings.Split(listed[1], ";")
	for name := range r.Header {
		if strings.HasPrefix(name, "X-Amz-") && !slices.Contains(names, strings.ToLower(name)) {
			return "none"
		}
	}
	encode := func(s string) string { return strings.ReplaceAll(url.QueryEscape(s), "+", "%20") }
	path := r.URL.EscapedPath() // which all but S3 encode a second time
	if service == "s3" {
		path = r.URL.Path
	}
	lines := []string{
		r.Method, strings.ReplaceAll(encode(path), "%2F", "/"), strings.ReplaceAll(r.URL.Query().Encode(), "+", "%20"),
	}
	headers := r.Header.Clone()
	headers.Set("Host", r.Host)
	for _, name := range names {
		lines = append(lines, name+":"+strings.Join(strings.Fields(headers.Get(name)), " "))
	}
	canonical := sha256.Sum256([]byte(strings.Join(append(lines, "", listed[1], payload), "\n")))
	scope := []string{date[:8], awsRegion, service, "aws4_request"}
	text := fmt.Sprintf("AWS4-HMAC-SHA256\n%s\n%s\n%x", date, strings.Join(scope, "/"), canonical)
	key := []byte("AWS4" + awsKey)
	for _, part := range append(scope, text) {
		mac := hmac.New(sha256.New, key)
		mac.Write([]byte(part))
		key = mac.Sum(nil)
	}
	return fmt.Sprintf("AWS4-HMAC-SHA256 Credential=%s/%s, SignedHeaders=%s, Signature=%x",
		awsKeyID, strings.Join(scope, "/"), listed[1], key)
}

// login is a token endpoint for all three grants. Each refresh token works once.
type login struct {
	appKey *rsa.PrivateKey

	mu      sync.Mutex
	refresh string
	// grants has what each live access token was issued for.
	grants map[string]string
}

const clientSecret = "the client's secret"

func newLogin(t *testing.T, hosts ...string) *login {
	l := &login{appKey: Must(rsa.GenerateKey(rand.Reader, 2048))(t), refresh: rand.Text(), grants: map[string]string{}}
	putSecret(t, "CLIENT", clientSecret, hosts...)
	putSecret(t, "REFRESH", l.refresh, hosts...)
	key := pem.EncodeToMemory(&pem.Block{Type: "RSA PRIVATE KEY", Bytes: x509.MarshalPKCS1PrivateKey(l.appKey)})
	set := Shared.CLI("secret", "set", "APP_KEY", "--host", strings.Join(hosts, ","))
	set.Stdin = strings.NewReader("\ufeff" + strings.ReplaceAll(string(key), "\n", "\r\n"))
	Must(set.Output())(t)
	t.Cleanup(func() { _ = Shared.DeleteSecret(ctx, "APP_KEY") })
	return l
}

func (l *login) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	l.mu.Lock()
	defer l.mu.Unlock()
	w.Header().Set("Content-Type", "application/json")
	token := rand.Text()
	user, password, _ := r.BasicAuth()
	password, _ = url.QueryUnescape(password)
	switch isClient := user == "app" && password == clientSecret; {
	case r.URL.Path == "/app/installations/7/access_tokens" && l.isApp(r):
		limits, _ := io.ReadAll(r.Body)
		l.grants[token] = string(limits)
		w.WriteHeader(http.StatusCreated)
		_ = json.NewEncoder(w).Encode(map[string]any{"token": token, "expires_at": time.Now().Add(time.Hour)})
	case isClient && r.PostFormValue("grant_type") == "client_credentials":
		l.grants[token] = r.PostFormValue("scope") + " at " + r.PostFormValue("audience")
		fmt.Fprintf(w, `{"access_token":%q,"token_type":"bearer","expires_in":3600}`, token)
	case isClient && r.PostFormValue("refresh_token") == l.refresh:
		l.grants[token], l.refresh = "a user", rand.Text()
		fmt.Fprintf(w, `{"access_token":%q,"expires_in":3600,"refresh_token":%q}`, token, l.refresh)
	default:
		http.Error(w, `{"error":"invalid_grant"}`, http.StatusBadRequest)
	}
}

func (l *login) isApp(r *http.Request) bool {
	key := func(*jwt.Token) (any, error) { return &l.appKey.PublicKey, nil }
	_, err := jwt.Parse(bearer(r), key, jwt.WithIssuer("Iv1.app"), jwt.WithExpirationRequired(), jwt.WithIssuedAt())
	return err == nil
}

func bearer(r *http.Request) string {
	return strings.TrimPrefix(r.Header.Get("Authorization"), "Bearer ")
}

// serveAPI says what a request's token was issued for, and echoes it.
func (l *login) serveAPI(w http.ResponseWriter, r *http.Request) {
	token := bearer(r)
	if user, password, _ := r.BasicAuth(); user == "x-access-token" {
		token = password
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.grants[token] == "" {
		http.Error(w, "unknown token", http.StatusUnauthorized)
		return
	}
	fmt.Fprintln(w, l.grants[token], token, r.Header.Get("Authorization"))
}
