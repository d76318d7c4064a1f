package snapshot

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"path"
	"strings"
	"sync/atomic"
	"time"

	"github.com/minio/minio-go/v7"
	"github.com/minio/minio-go/v7/pkg/credentials"

	"github.com/hearth-sandbox/hearth/apitype"
	"github.com/hearth-sandbox/hearth/internal/lib/fault"
	"github.com/hearth-sandbox/hearth/internal/lib/loop"
)

// Bucket is an S3-compatible store that hosts share artifacts through. An artifact's
// files are objects under KIND/NAME/, compressed and without their holes, and its manifest is written last.
type Bucket struct {
	// IsGranted is set if a relay signs its requests.
	IsGranted bool

	client       *minio.Client
	name, prefix string
	owner        Owner
	// claimed is set once the bucket's label has been seen to name the owner.
	claimed atomic.Bool
}

const maxRetries = 3

// OpenBucket takes http(s)://ENDPOINT/BUCKET[/PREFIX].
// Credentials come from AWS's variables, its file, or the machine's role.
func OpenBucket(location, region string, owner Owner) (*Bucket, error) {
	u, err := url.Parse(location)
	if err != nil || u.Scheme != "http" && u.Scheme != "https" || u.User != nil || len(u.Path) < 2 {
		return nil, errors.New("the object store must be given as http(s)://ENDPOINT/BUCKET[/PREFIX]")
	}
	b := &Bucket{owner: owner}
	b.name, b.prefix, _ = strings.Cut(strings.Trim(u.Path, "/"), "/")
	b.client, err = minio.New(u.Host, &minio.Options{
		Secure: u.Scheme == "https", Region: region, MaxRetries: maxRetries,
		Creds: credentials.NewChainCredentials([]credentials.Provider{
			&credentials.EnvAWS{}, &credentials.FileAWSCredentials{}, &credentials.IAM{},
		}),
	})
	return b, err
}

func (b *Bucket) key(kind Kind, parts ...string) string {
	return path.Join(append([]string{b.prefix, string(kind)}, parts...)...)
}

func unreachable(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("%w: %w", fault.New(apitype.CodeUnavailable, "the object store is unavailable"), err)
}

func isMissing(err error) bool { return minio.ToErrorResponse(err).Code == minio.NoSuchKey }

// maxThrottled is how long a transfer goes on trying while the store asks it to slow down.
const maxThrottled = 2 * time.Minute

// whileThrottled repeats a transfer that the store has turned away as one too many.
// The client's own few retries suit a store that is down, but S3 may take a minute to scale a prefix up.
func whileThrottled(ctx context.Context, transfer func() error) error {
	backoff := loop.Backoff{First: 500 * time.Millisecond, Max: 10 * time.Second}
	var waited time.Duration
	for {
		err := transfer()
		reply, _ := errors.AsType[minio.ErrorResponse](err)
		throttled := reply.StatusCode == http.StatusServiceUnavailable || reply.StatusCode == http.StatusTooManyRequests
		pause := backoff.Next()
		waited += pause
		if !throttled || waited > maxThrottled || !loop.Sleep(ctx, pause) {
			return err
		}
	}
}
