package layers

import (
	"context"
	"errors"
	"fmt"
	"net/url"
	"path"
	"strings"
	"time"

	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"
)

// mirrorTimeout is for a lookup at a mirror. It leaves the registry itself time to answer.
const mirrorTimeout = 10 * time.Second

// Mirrors has the mirror of each registry that has one.
type Mirrors map[string]mirror

type mirror struct {
	registry name.Registry
	// prefix goes before each repository's path.
	prefix string
}

// ParseMirrors takes entries of the form HOST=URL.
func ParseMirrors(entries []string) (Mirrors, error) {
	mirrors := Mirrors{}
	for _, entry := range entries {
		host, location, _ := strings.Cut(entry, "=")
		origin, err := name.NewRegistry(host, name.StrictValidation)
		m, isValid := parseMirror(location)
		if err != nil || !isValid {
			// The entry is not repeated, since its URL may have a password.
			return nil, errors.New("a mirror must be given as HOST=http(s)://HOST[:PORT][/PATH]")
		}
		if _, isRepeated := mirrors[origin.RegistryStr()]; isRepeated {
			return nil, fmt.Errorf("%s has more than one mirror", host)
		}
		mirrors[origin.RegistryStr()] = m
	}
	return mirrors, nil
}

func parseMirror(location string) (_ mirror, isValid bool) {
	u, err := url.Parse(location)
	if err != nil || u.Scheme != "http" && u.Scheme != "https" || u.User != nil || u.RawQuery != "" {
		return mirror{}, false
	}
	options := []name.Option{name.StrictValidation}
	if u.Scheme == "http" {
		options = append(options, name.Insecure)
	}
	registry, err := name.NewRegistry(u.Host, options...)
	return mirror{registry: registry, prefix: strings.Trim(u.Path, "/")}, err == nil
}

// connect returns nil if the image's registry has no mirror. A mirror never gets a tenant's credentials.
func (m Mirrors) connect(access Access, image string) *remoteImage {
	ref, err := name.ParseReference(image)
	if err != nil {
		return nil
	}
	mirror, found := m[ref.Context().RegistryStr()]
	if !found {
		return nil
	}
	repository := mirror.registry.Repo(path.Join(mirror.prefix, ref.Context().RepositoryStr()))
	var mirrored name.Reference = repository.Tag(ref.Identifier())
	if _, isDigest := ref.(name.Digest); isDigest {
		mirrored = repository.Digest(ref.Identifier())
	}
	from, _ := newRemoteImage(access, mirrored, authn.Anonymous)
	return from
}

func (m Mirrors) resolve(ctx context.Context, access Access, image string) (digest string, found bool) {
	from := m.connect(access, image)
	if from == nil {
		return "", false
	}
	ctx, cancel := context.WithTimeout(ctx, mirrorTimeout)
	defer cancel()
	hash, err := digestOf(ctx, from.client, from.ref)
	return hash.String(), err == nil
}
