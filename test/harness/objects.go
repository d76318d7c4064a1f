package harness

import (
	"log/slog"
	"net/url"
	"strings"
	"testing"
	"time"

	"github.com/minio/minio-go/v7"
	"github.com/minio/minio-go/v7/pkg/credentials"
	"github.com/stretchr/testify/require"

	"github.com/hearth-sandbox/hearth/snapshot"
	"github.com/hearth-sandbox/hearth/store"
)

// CollectBucket runs a cluster's collection of its object store as if a day had passed.
func CollectBucket(t *testing.T, databaseURL, objectStore string, setAsideFor time.Duration) {
	db := Must(store.Open(ctx, databaseURL, slog.Default()))(t)
	defer db.Close()
	m := Must(db.Membership(ctx, ""))(t)
	owner := snapshot.Owner{Cluster: m.Cluster(), Founded: m.Founded, Records: db}
	bucket := Must(snapshot.OpenBucket(objectStore, BucketRegion, owner))(t)
	require.NoError(t, bucket.Collect(ctx, time.Now().Add(24*time.Hour), setAsideFor))
}

// ObjectsIn lists the keys below an object store's prefix.
func ObjectsIn(t *testing.T, objectStore string) (keys []string) {
	u := Must(url.Parse(objectStore))(t)
	bucket, prefix, _ := strings.Cut(u.Path[1:], "/")
	s3 := Must(minio.New(u.Host, &minio.Options{Creds: credentials.NewEnvAWS(), Region: BucketRegion}))(t)
	for object := range s3.ListObjectsIter(ctx, bucket, minio.ListObjectsOptions{Prefix: prefix, Recursive: true}) {
		require.NoError(t, object.Err)
		keys = append(keys, strings.TrimPrefix(object.Key, prefix+"/"))
	}
	return keys
}
