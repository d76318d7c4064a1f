package snapshot

import (
	"context"
	"io/fs"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/hearth-sandbox/hearth/apitype"
	"github.com/hearth-sandbox/hearth/internal/lib/fault"
	"github.com/hearth-sandbox/hearth/internal/model"
)

const grantLife = 15 * time.Minute

var errNotGranted = fault.New(apitype.CodeForbidden, "this host has no work that needs that object")

// access is what a request does to an artifact.
type access int

const (
	other access = iota
	reading
	writing
)

// accesses maps a request's method and the names of its parameters, which are all that a grant allows.
var accesses = map[string]access{
	"GET":                     reading,
	"HEAD":                    reading,
	"PUT":                     writing,
	"POST uploads":            writing,
	"PUT partNumber uploadId": writing,
	"POST uploadId":           writing,
	"DELETE uploadId":         writing,
}

func accessOf(r model.ObjectRequest) access {
	isObject := slices.Contains(kinds, Kind(r.Kind)) && validName.MatchString(r.Artifact) &&
		fs.ValidPath(r.File) && r.File != "."
	if !isObject {
		return other
	}
	words := append([]string{r.Method}, slices.Sorted(maps.Keys(r.Query))...)
	if strings.Contains(strings.Join(words, ""), " ") {
		return other
	}
	return accesses[strings.Join(words, " ")]
}

// Grant signs a request for a host that has no credentials, if the host's standing allows it.
func (b *Bucket) Grant(ctx context.Context, r model.ObjectRequest, standing model.Standing) (model.ObjectGrant, error) {
	allowed, err := b.allows(ctx, r, standing)
	if err != nil {
		return model.ObjectGrant{}, err
	}
	if !allowed {
		return model.ObjectGrant{}, errNotGranted
	}
	query := url.Values{}
	for name, value := range r.Query {
		query.Set(name, value)
	}
	grant, header := model.ObjectGrant{}, http.Header{}
	if r.Method == http.MethodPut && len(query) == 0 {
		grant.Header = map[string]string{"X-Amz-Meta-" + writerStamp: b.owner.Cluster}
		header.Set("X-Amz-Meta-"+writerStamp, b.owner.Cluster)
	}
	key := b.key(Kind(r.Kind), r.Artifact, r.File)
	signed, err := b.client.PresignHeader(ctx, r.Method, b.name, key, grantLife, query, header)
	if err != nil {
		return model.ObjectGrant{}, unreachable(err)
	}
	grant.URL = signed.String()
	return grant, nil
}

func (b *Bucket) allows(ctx context.Context, r model.ObjectRequest, standing model.Standing) (bool, error) {
	switch accessOf(r) {
	case reading:
		// A push asks whether the bucket has an artifact, which the host then has too.
		asksIfPresent := r.Method == http.MethodHead && r.File == manifestFile
		return standing.MayRead || asksIfPresent && standing.HasWork, nil
	case writing:
		return b.allowsWrite(ctx, r, standing)
	}
	return false, nil
}

// allowsWrite lets a host add artifacts, and replace none that is whole but a snapshot that was never recorded.
func (b *Bucket) allowsWrite(ctx context.Context, r model.ObjectRequest, standing model.Standing) (bool, error) {
	if err := b.ensureClaimed(ctx); err != nil {
		return false, err
	}
	kind := Kind(r.Kind)
	switch {
	case r.File == replayObject && (kind == Layer || kind == Image):
		return standing.MayRead, nil
	case !standing.HasWork:
		return false, nil
	case kind == Snapshot:
		return standing.IsUnneeded, nil
	}
	isWhole, err := b.has(ctx, b.key(kind, r.Artifact, manifestFile))
	return !isWhole, err
}
