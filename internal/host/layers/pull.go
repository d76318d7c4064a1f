package layers

import (
	"context"
	"fmt"
	"net/http"
	"slices"

	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/partial"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"golang.org/x/sync/errgroup"

	"github.com/hearth-sandbox/hearth/internal/hostrpc"
	"github.com/hearth-sandbox/hearth/internal/lib/failpoint"
	"github.com/hearth-sandbox/hearth/internal/lib/keylock"
	"github.com/hearth-sandbox/hearth/snapshot"
)

const (
	maxImageLayers = 256
	// concurrentLayers is how many layers of one image are fetched at a time.
	concurrentLayers = 4
)

// Platform is the only one that sandboxes have.
var Platform = v1.Platform{OS: "linux", Architecture: "amd64"}

// Puller is shared by all of a host's pulls, so that each blob is downloaded once.
type Puller struct {
	Index hostrpc.LayerIndex
	// Insecure lists the registries that may speak plain HTTP.
	Insecure []string
	Mirrors  Mirrors

	downloading keylock.Locks
}

// Access is how one tenant reaches registries.
type Access struct {
	Tenant    string
	Transport http.RoundTripper
	// Login returns the tenant's credentials for a repository, which is HOST/PATH, or nil. The host's are never used.
	Login func(ctx context.Context, repository string) (*authn.Basic, error)
	Logf  func(format string, args ...any)
}

// Pulled is an image whose layers are in the store.
type Pulled struct {
	Stack  Stack
	Config v1.Config
	// Digest is what the registry has resolved the reference to. An archive has none.
	Digest string
}

// remoteImage is an image at its registry or at a mirror.
type remoteImage struct {
	ref    name.Reference
	client *remote.Puller
}

func newRemoteImage(access Access, ref name.Reference, auth authn.Authenticator) (*remoteImage, error) {
	client, err := remote.NewPuller(
		remote.WithTransport(cutMarker{access.Transport}), remote.WithAuth(auth), remote.WithPlatform(Platform))
	if err != nil {
		return nil, err
	}
	return &remoteImage{ref: ref, client: client}, nil
}

func (p *Puller) connect(ctx context.Context, access Access, image string) (*remoteImage, error) {
	ref, err := name.ParseReference(image)
	if err == nil && slices.Contains(p.Insecure, ref.Context().RegistryStr()) {
		ref, err = name.ParseReference(image, name.Insecure)
	}
	if err != nil {
		return nil, err
	}
	login, err := access.Login(ctx, ref.Context().Name())
	if err != nil {
		return nil, err
	}
	if login == nil {
		return newRemoteImage(access, ref, authn.Anonymous)
	}
	return newRemoteImage(access, ref, login)
}

// Resolve returns the digest that a reference has now.
func (p *Puller) Resolve(ctx context.Context, access Access, image string) (string, error) {
	if digest, found := p.Mirrors.resolve(ctx, access, image); found {
		return digest, nil
	}
	origin, err := p.connect(ctx, access, image)
	if err != nil {
		return "", err
	}
	digest, err := digestOf(ctx, origin.client, origin.ref)
	if err != nil {
		return "", explain(err)
	}
	return digest.String(), nil
}

// Pull stores an image from its registry's mirror, or else from the registry.
func (p *Puller) Pull(ctx context.Context, into *Store, access Access, image string) (*Pulled, error) {
	if mirror := p.Mirrors.connect(access, image); mirror != nil {
		pulled, err := p.pullFrom(ctx, into, access, mirror, mirror.ref.Name())
		if err == nil || ctx.Err() != nil {
			return pulled, err
		}
		access.Logf("The mirror has failed, so the registry itself is asked: %v", err)
	}
	origin, err := p.connect(ctx, access, image)
	if err != nil {
		return nil, err
	}
	return p.pullFrom(ctx, into, access, origin, image)
}

// pullFrom calls its source image in the log.
func (p *Puller) pullFrom(
	ctx context.Context, into *Store, access Access, src *remoteImage, image string,
) (*Pulled, error) {
	say := func(news string) { access.Logf("%s: %s", image, news) }
	found, err := retryIfCut(ctx, say, func() (*remote.Descriptor, error) { return src.client.Get(ctx, src.ref) })
	if err != nil {
		return nil, explain(err)
	}
	access.Logf("%s is %s", image, found.Digest)
	fetched, err := retryIfCut(ctx, say, func() (v1.Image, error) { return fetchImage(found) })
	if err != nil {
		return nil, err
	}
	from := &repository{Puller: p, into: into, client: src.client, name: src.ref.Context(), tenant: access.Tenant}
	pulled, err := into.importImage(ctx, fetched, access.Logf, from.getLayer)
	if err != nil {
		return nil, err
	}
	pulled.Digest = found.Digest.String()
	return pulled, nil
}

// fetchImage downloads all of an image but its layers.
func fetchImage(found *remote.Descriptor) (v1.Image, error) {
	image, err := found.Image()
	if err != nil {
		return nil, err
	}
	_, err = image.RawConfigFile() // which the image keeps
	return image, err
}

// Import stores an image that a tenant has uploaded.
func (s *Store) Import(ctx context.Context, image v1.Image, logf func(string, ...any)) (*Pulled, error) {
	return s.importImage(ctx, image, logf, func(ctx context.Context, l v1.Layer, say func(string)) (*stored, error) {
		say("unpacking")
		return s.convertLayer(ctx, l)
	})
}

// getFunc puts one layer into the store, and says how that is going.
type getFunc func(ctx context.Context, l v1.Layer, say func(string)) (*stored, error)

func (s *Store) importImage(
	ctx context.Context, image v1.Image, logf func(string, ...any), get getFunc,
) (*Pulled, error) {
	config, err := image.ConfigFile()
	if err != nil {
		return nil, err
	}
	if p := config.Platform(); p != nil && !p.Satisfies(Platform) {
		return nil, fmt.Errorf("the image is for %s, and sandboxes are %s", p, Platform.String())
	}
	layers, err := image.Layers()
	if err != nil {
		return nil, err
	}
	if len(layers) > maxImageLayers {
		return nil, fmt.Errorf("the image has %d layers; the limit is %d", len(layers), maxImageLayers)
	}
	all := make([]*stored, len(layers))
	group, groupCtx := errgroup.WithContext(ctx)
	group.SetLimit(concurrentLayers)
	for i, l := range layers {
		group.Go(func() (err error) {
			all[i], err = get(groupCtx, l, func(news string) { logf("Layer %d of %d: %s", i+1, len(layers), news) })
			if err != nil {
				return fmt.Errorf("layer %d: %w", i+1, err)
			}
			return nil
		})
	}
	if err := group.Wait(); err != nil {
		return nil, err
	}
	stack, err := s.assemble(ctx, all)
	if err != nil {
		return nil, err
	}
	return &Pulled{Stack: stack, Config: config.Config}, nil
}

func (s *Store) convertLayer(ctx context.Context, l v1.Layer) (*stored, error) {
	if err := s.admit(ctx); err != nil {
		return nil, err
	}
	archive, err := l.Uncompressed()
	if err != nil {
		return nil, err
	}
	defer archive.Close()
	return s.convert(ctx, nil, archive)
}

// repository is where one pull gets its layers.
type repository struct {
	*Puller
	into   *Store
	client *remote.Puller
	name   name.Repository
	tenant string
}

func (r *repository) getLayer(ctx context.Context, l v1.Layer, say func(string)) (*stored, error) {
	digest, err := l.Digest()
	if err != nil {
		return nil, err
	}
	// A tenant's own registry can claim to have any digest, so its word counts only for what came from it.
	blob := hostrpc.Blob{Registry: r.name.RegistryStr(), Digest: digest.String(), Tenant: r.tenant}
	if !r.grants(ctx, digest) {
		return r.download(ctx, l, say)
	}
	unlock, err := r.downloading.Lock(ctx, blob.Registry+"@"+blob.Digest)
	if err != nil {
		return nil, err
	}
	defer unlock()
	known, err := r.Index.LayerOf(ctx, blob)
	if err != nil {
		return nil, err
	}
	if found := r.into.fetch(ctx, known); found != nil {
		say("already stored")
		return found, nil
	}
	added, err := r.download(ctx, l, say)
	if err != nil {
		return nil, err
	}
	return added, r.Index.AddLayer(ctx, blob, added.ref.Name)
}

// fetch returns nil unless this host or the object store has the layer.
func (s *Store) fetch(ctx context.Context, layerName string) *stored {
	if layerName == "" {
		return nil
	}
	s.Pin(layerName)
	if _, err := s.Artifacts.Fetch(ctx, snapshot.Layer, layerName); err != nil {
		return nil
	}
	found, err := s.describe(layerName)
	if err != nil {
		return nil
	}
	return found
}

func (r *repository) download(ctx context.Context, l v1.Layer, say func(string)) (*stored, error) {
	reported, err := partial.CompressedToLayer(aheadLayer{reportingLayer{l, say}})
	if err != nil {
		return nil, err
	}
	added, err := retryIfCut(ctx, say, func() (*stored, error) { return r.into.convertLayer(ctx, reported) })
	if err != nil {
		return nil, err
	}
	failpoint.Reach(failpoint.AfterLayer)
	say("stored")
	return added, nil
}
