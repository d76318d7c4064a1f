package snapshot

import (
	"context"
	"fmt"
	"io"
	"path"
	"strings"
	"time"

	"github.com/minio/minio-go/v7"

	"github.com/hearth-sandbox/hearth/internal/hostrpc"
)

const (
	// labelObject holds the id of the cluster that the bucket's prefix belongs to.
	labelObject = "hearth-cluster"
	// writerStamp is the metadata of a manifest that says which cluster wrote it.
	writerStamp = "Hearth-Cluster"
)

// Owner is the cluster that uses a bucket.
type Owner struct {
	Cluster string
	// Founded is when the cluster began. It cannot have written anything older.
	Founded time.Time
	Records hostrpc.ArtifactControl
	Trust   hostrpc.TrustControl
}

// Claim labels the bucket as its owner's, and fails without a change if it is another cluster's.
func (b *Bucket) Claim(ctx context.Context) error {
	key := path.Join(b.prefix, labelObject)
	label, _, err := b.get(ctx, key)
	if isMissing(err) {
		return b.label(ctx, key)
	}
	if err != nil {
		return unreachable(err)
	}
	cluster := strings.TrimSpace(string(label))
	b.claimed.Store(cluster == b.owner.Cluster)
	if cluster != b.owner.Cluster {
		return b.foreign(fmt.Sprintf("cluster %.40q", cluster))
	}
	return nil
}

func (b *Bucket) ensureClaimed(ctx context.Context) error {
	if b.claimed.Load() {
		return nil
	}
	return whileThrottled(ctx, func() error { return b.Claim(ctx) })
}

func (b *Bucket) foreign(whose string) error {
	return fmt.Errorf("the object store %s belongs to %s, and the database to cluster %q; "+
		"give each cluster a bucket or a prefix of its own", path.Join(b.name, b.prefix), whose, b.owner.Cluster)
}

// label first looks for the artifacts of an older cluster, which has no label until it has been upgraded.
func (b *Bucket) label(ctx context.Context, key string) error {
	kits, err := b.list(ctx, Kit)
	if err != nil {
		return err
	}
	images, err := b.list(ctx, Image)
	if err != nil {
		return err
	}
	var older []string
	for _, a := range append(kits, images...) { // each snapshot and each template has one of these
		// An object's time is cut to whole seconds.
		if a.hasManifest && a.written.Add(time.Second).Before(b.owner.Founded) {
			older = append(older, a.Name)
		}
	}
	unnamed, err := b.owner.Records.Unneeded(ctx, older)
	if err != nil {
		return err
	}
	if len(older) > 0 && len(unnamed) == len(older) {
		return b.foreign("an older cluster")
	}
	if err := b.put(ctx, key, []byte(b.owner.Cluster+"\n")); err != nil {
		return err
	}
	b.claimed.Store(true)
	return nil
}

// get reads a small object, and the id of the cluster that has stamped it. Its error is the client's own.
func (b *Bucket) get(ctx context.Context, key string) (data []byte, writer string, _ error) {
	body, info, _, err := minio.Core{Client: b.client}.GetObject(ctx, b.name, key, minio.GetObjectOptions{})
	if err != nil {
		return nil, "", err
	}
	defer body.Close()
	data, err = io.ReadAll(io.LimitReader(body, maxManifestBytes))
	return data, info.UserMetadata[writerStamp], err
}
