package service

import (
	"context"
	"strings"

	"github.com/google/go-containerregistry/pkg/name"

	"github.com/hearth-sandbox/hearth/apitype"
	"github.com/hearth-sandbox/hearth/internal/model"
	"github.com/hearth-sandbox/hearth/store"
)

const maxReferenceBytes = 512

// imageName is a reference in full, so that every spelling of one image has the same.
type imageName string

func parseImage(text string) (imageName, error) {
	ref, err := name.ParseReference(text)
	if err != nil || len(text) > maxReferenceBytes {
		return "", invalid("%.255q is not an image's name: [REGISTRY/]REPOSITORY[:TAG][@DIGEST], in lower case", text)
	}
	registry := strings.ToLower(ref.Context().RegistryStr())
	rest := strings.TrimPrefix(ref.Name(), ref.Context().RegistryStr())
	if registry == name.DefaultRegistry {
		registry = "docker.io"
	}
	return imageName(registry + rest), nil
}

// tag is the name under which the store has the image.
func (n imageName) tag() string { return model.ImagePrefix + string(n) }

// repository is HOST/PATH, with the host spelled as logins are stored.
func (n imageName) repository() (string, error) {
	ref, err := name.ParseReference(string(n))
	if err != nil {
		return "", err
	}
	return ref.Context().Name(), nil
}

func (n imageName) isBuilt() bool { return strings.HasPrefix(string(n), builtImages+"@") }

func (n imageName) isPinned() bool { return strings.Contains(string(n), "@") }

// PullImage has an image looked up and stored, or returns the pull that is already doing so.
func (s *Service) PullImage(ctx context.Context, c Caller, image string) (*apitype.Build, error) {
	if err := c.Require(Member); err != nil {
		return nil, err
	}
	parsed, err := parseImage(image)
	if err != nil {
		return nil, err
	}
	b, err := s.startPull(ctx, c, parsed, pullAlways)
	if err != nil {
		return nil, err
	}
	return viewBuild(b), nil
}

func viewLookupFailure(l store.Lookup) *apitype.LookupFailure {
	if l.FailingSince == nil {
		return nil
	}
	return &apitype.LookupFailure{Since: l.FailingSince.UTC(), Error: l.Failure}
}

func viewStaleImage(t *store.Image) apitype.StaleImage {
	return apitype.StaleImage{Tenant: t.NamedBy, Image: t.Setup.Reference, LookupFailure: *viewLookupFailure(t.Lookup)}
}

func viewImage(t *store.Image) apitype.Image {
	return apitype.Image{
		Image: t.Setup.Reference, Digest: t.Setup.Digest, Build: t.ID, StoredBytes: t.StoredBytes,
		CheckedAt: t.CheckedAt.UTC(), LookupFailure: viewLookupFailure(t.Lookup),
	}
}

// Images lists the images that the caller's tenant has pulled.
func (s *Service) Images(ctx context.Context, c Caller, page Page) (*apitype.ImageList, error) {
	if err := c.Require(Viewer); err != nil {
		return nil, err
	}
	limit, err := page.size()
	if err != nil {
		return nil, err
	}
	if err := checkText("cursor", page.Cursor, 2*maxReferenceBytes); err != nil {
		return nil, err
	}
	rows, err := s.store.Images(ctx, c.scope(), imageName(page.Cursor).tag(), limit+1)
	if err != nil {
		return nil, err
	}
	list := &apitype.ImageList{Images: convert(rows[:min(len(rows), limit)], viewImage)}
	if len(rows) > limit {
		list.Next = list.Images[limit-1].Image
	}
	return list, nil
}

// DeleteImage removes a pulled image. Sandboxes that were made from it are not touched.
func (s *Service) DeleteImage(ctx context.Context, c Caller, image string) error {
	if err := c.Require(User); err != nil {
		return err
	}
	parsed, err := parseImage(image)
	if err != nil {
		return err
	}
	defer s.images.Clear()
	return s.store.DeleteImage(ctx, c.actor(), c.Tenant, parsed.tag())
}
