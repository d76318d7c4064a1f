package snapshot

import (
	"bytes"
	"context"
	"encoding/xml"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/url"
	"strings"
	"sync"
	"time"

	"github.com/minio/minio-go/v7"

	"github.com/hearth-sandbox/hearth/apitype"
	"github.com/hearth-sandbox/hearth/internal/lib/fault"
	"github.com/hearth-sandbox/hearth/internal/model"
)

// grantedName stands for the bucket in the requests of a client that does not know where it is.
const grantedName = "granted"

// GrantFunc has a relay sign a request.
type GrantFunc func(context.Context, model.ObjectRequest) (model.ObjectGrant, error)

// OpenGranted returns the bucket of a host that has no credentials. It can neither be claimed nor collected.
func OpenGranted(grant GrantFunc, owner Owner) (*Bucket, error) {
	transport, err := minio.DefaultTransport(true)
	if err != nil {
		return nil, err
	}
	return openGranted(&grantTransport{grant: grant, next: transport}, owner)
}

func openGranted(transport *grantTransport, owner Owner) (_ *Bucket, err error) {
	b := &Bucket{name: grantedName, owner: owner, IsGranted: true}
	b.claimed.Store(true) // the relay looks before each write
	b.client, err = minio.New("relay.invalid", &minio.Options{
		Secure: true, // or the client would wrap each body in signed chunks
		Region: grantedName, BucketLookup: minio.BucketLookupPath, MaxRetries: maxRetries, Transport: transport,
	})
	return b, err
}

// grantTransport sends each request to where its grant says.
type grantTransport struct {
	grant GrantFunc
	next  http.RoundTripper

	mu sync.Mutex
	// reads are the grants to read, by path. With them a load needs no relay for a while.
	reads   map[string]keptGrant
	sweptAt time.Time
}

type keptGrant struct {
	model.ObjectGrant
	at time.Time
}

func (k keptGrant) isStale() bool { return time.Since(k.at) > grantLife*2/3 }

func (t *grantTransport) RoundTrip(r *http.Request) (*http.Response, error) {
	signed, err := t.sign(r)
	if err == nil {
		return t.next.RoundTrip(signed)
	}
	if r.Body != nil {
		_ = r.Body.Close()
	}
	if fault.Is(err, apitype.CodeForbidden) {
		return refusal(r, err), nil
	}
	return nil, fmt.Errorf("ask the relay for access: %w", err)
}

// refusal is worded as S3 would, so that the client does not try again.
func refusal(r *http.Request, why error) *http.Response {
	body, _ := xml.Marshal(minio.ErrorResponse{Code: minio.AccessDenied, Message: why.Error()})
	return &http.Response{
		StatusCode: http.StatusForbidden, Request: r, Header: http.Header{}, Body: io.NopCloser(bytes.NewReader(body)),
	}
}

func (t *grantTransport) sign(r *http.Request) (*http.Request, error) {
	grant, err := t.grantFor(r)
	if err != nil {
		return nil, err
	}
	signed := r.Clone(r.Context())
	signed.URL, err = url.Parse(grant.URL)
	if err != nil {
		return nil, err
	}
	signed.Host = ""
	// S3 refuses any of these that the signature does not cover.
	maps.DeleteFunc(signed.Header, func(name string, _ []string) bool { return strings.HasPrefix(name, "X-Amz-") })
	for name, value := range grant.Header {
		signed.Header.Set(name, value)
	}
	return signed, nil
}

func (t *grantTransport) grantFor(r *http.Request) (model.ObjectGrant, error) {
	isRead := r.Method == http.MethodGet
	if kept := t.keptRead(r.URL.Path); isRead && !kept.isStale() {
		return kept.ObjectGrant, nil
	}
	request := model.ObjectRequest{Method: r.Method, Query: map[string]string{}}
	key := strings.TrimPrefix(r.URL.Path, "/"+grantedName+"/")
	request.Kind, key, _ = strings.Cut(key, "/")
	request.Artifact, request.File, _ = strings.Cut(key, "/")
	for name, values := range r.URL.Query() {
		request.Query[name] = values[0]
	}
	asked := time.Now()
	grant, err := t.grant(r.Context(), request)
	if err == nil && isRead {
		t.keepRead(r.URL.Path, keptGrant{grant, asked})
	}
	return grant, err
}

func (t *grantTransport) keptRead(path string) keptGrant {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.reads[path]
}

func (t *grantTransport) keepRead(path string, grant keptGrant) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.reads == nil {
		t.reads = map[string]keptGrant{}
	}
	if time.Since(t.sweptAt) > grantLife {
		t.sweptAt = time.Now()
		maps.DeleteFunc(t.reads, func(_ string, kept keptGrant) bool { return kept.isStale() })
	}
	t.reads[path] = grant
}
