package snapshot

import (
	"context"
	"net/url"
	"strings"
	"testing"

	"github.com/minio/minio-go/v7"
	"github.com/minio/minio-go/v7/pkg/credentials"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/hearth-sandbox/hearth/internal/model"
)

// signing returns the bucket as a relay has it.
func (s *testS3) signing(t *testing.T, c testCluster) *Bucket {
	client, err := minio.New(s.client.EndpointURL().Host, &minio.Options{
		Secure: true, Transport: s.transport, Region: "test", Creds: credentials.NewStaticV4("id", "secret", ""),
	})
	require.NoError(t, err)
	return &Bucket{client: client, name: "test", prefix: "cluster", owner: c.Owner}
}

func TestAGrantCoversOnlyWhatAHostsWorkNeeds(t *testing.T) {
	s3 := startS3(t)
	bucket := s3.signing(t, newCluster(t))
	s3.write(t, "cluster/packs/whole/manifest.json")
	idle, reader := model.Standing{IsUnneeded: true}, model.Standing{MayRead: true}
	worker, saver := model.Standing{HasWork: true}, model.Standing{HasWork: true, IsUnneeded: true}
	all := model.Standing{MayRead: true, HasWork: true, IsUnneeded: true}
	for _, c := range []struct {
		request  string
		standing model.Standing
		granted  bool
	}{
		{"GET packs whole frames", reader, true},
		{"GET packs whole frames", saver, false},
		{"HEAD packs whole manifest.json", worker, true},
		{"HEAD packs whole manifest.json", idle, false},
		{"PUT packs new frames", worker, true},
		{"PUT packs new frames", idle, false},
		{"POST packs new frames uploads", worker, true},
		{"PUT packs new frames partNumber uploadId", worker, true},
		{"PUT packs whole frames", all, false},
		{"PUT snapshots saved pages.json", saver, true},
		{"PUT snapshots saved pages.json", worker, false},
		{"PUT layers layer replay", reader, true},
		{"PUT layers layer replay", saver, false},
		{"DELETE packs new frames", all, false},
		{"PUT packs new frames acl", all, false},
		{"GET packs whole frames versionId", all, false},
		{"GET packs whole ../other/frames", all, false},
		{"GET packs .. hearth-cluster", all, false},
		{"GET .. other-cluster frames", all, false},
		{"GET packs whole .", all, false},
	} {
		words := strings.Fields(c.request)
		request := model.ObjectRequest{Method: words[0], Kind: words[1], Artifact: words[2], File: words[3]}
		request.Query = map[string]string{}
		for _, name := range words[4:] {
			request.Query[name] = "1"
		}
		grant, err := bucket.Grant(t.Context(), request, c.standing)
		if !c.granted {
			assert.ErrorIs(t, err, errNotGranted, "%+v", c)
			continue
		}
		require.NoError(t, err, "%+v", c)
		signed, err := url.Parse(grant.URL)
		require.NoError(t, err)
		assert.Equal(t, "/test/cluster/"+strings.Join(words[1:4], "/"), signed.Path)
		assert.Equal(t, "900", signed.Query().Get("X-Amz-Expires"))
	}
}

func TestAHostWithOnlyGrantsPushesAndFetches(t *testing.T) {
	s3, cluster := startS3(t), newCluster(t)
	relay := s3.signing(t, cluster)
	hostWith := func(standing model.Standing) *Store {
		grant := func(ctx context.Context, r model.ObjectRequest) (model.ObjectGrant, error) {
			return relay.Grant(ctx, r, standing)
		}
		s := openStore(t)
		var err error
		s.Bucket, err = openGranted(&grantTransport{grant: grant, next: s3.transport}, cluster.Owner)
		require.NoError(t, err)
		return s
	}
	layer, hash := indexed(t, RootFile, string(randomBytes(partBytes+1))) // so that it goes in parts
	ref := Ref{Layer, LayerName(hash)}
	writer := hostWith(model.Standing{HasWork: true})
	layer.publish(t, writer, ref)
	require.NoError(t, writer.PushWithRequired(t.Context(), Layer, ref.Name))
	_, stamp, err := relay.get(t.Context(), relay.key(Layer, ref.Name, manifestFile))
	require.NoError(t, err)
	assert.Equal(t, cluster.Cluster, stamp)

	_, err = hostWith(model.Standing{HasWork: true}).Fetch(t.Context(), Layer, ref.Name)
	require.ErrorContains(t, err, "no work that needs")
	reader := hostWith(model.Standing{MayRead: true})
	a, err := reader.Fetch(t.Context(), Layer, ref.Name)
	require.NoError(t, err)
	require.NoError(t, reader.AwaitWhole(t.Context(), ref))
	require.NoError(t, a.Verify())
}
