// Package recipe is what a host is asked to build, and reads it from a Dockerfile.
package recipe

import (
	"github.com/google/go-containerregistry/pkg/name"

	"github.com/hearth-sandbox/hearth/apitype"
	"github.com/hearth-sandbox/hearth/internal/model"
)

// Recipe starts from one of Image, Archive and Parent, or from nothing.
// With a Dockerfile, that is the base of the target's first stage.
type Recipe struct {
	Image    string                `json:"image,omitempty"`
	Registry *apitype.RegistryAuth `json:"registry,omitempty"`
	// Archive names an upload.
	Archive string       `json:"archive,omitempty"`
	Parent  *model.Setup `json:"parent,omitempty"`

	Dockerfile *Dockerfile `json:"dockerfile,omitempty"`
	// UseEntrypoint takes the start and ready commands from the image, unless the build has its own.
	UseEntrypoint bool `json:"use_entrypoint,omitempty"`
	// CacheScope, if set, keeps the cached steps and the cache mounts apart from the tenant's others.
	CacheScope string `json:"cache_scope,omitempty"`

	// Steps are run if there is no Dockerfile. E2B's SDKs send them.
	Steps []Step `json:"steps"`
}

// The kinds of step, with their Args.
const (
	Run     = "RUN"     // one shell command
	Copy    = "COPY"    // sources, then the destination
	Env     = "ENV"     // names and values in turn
	User    = "USER"    // a user
	Workdir = "WORKDIR" // a folder
)

// Step is one instruction.
type Step struct {
	Kind string   `json:"kind"`
	Args []string `json:"args"`
	// Text is how the log shows it.
	Text string `json:"text"`
	// User runs a command, or owns what is copied.
	User string `json:"user,omitempty"`
	Mode string `json:"mode,omitempty"`
	// Upload names the archive that sources are in.
	Upload string `json:"upload,omitempty"`
	// Fresh makes it run even if it is cached, and so all after it.
	Fresh bool `json:"fresh,omitempty"`
}

// RegistryOf returns the host that an image would be pulled from.
func RegistryOf(image string) (string, error) {
	ref, err := name.ParseReference(image)
	if err != nil {
		return "", err
	}
	return ref.Context().RegistryStr(), nil
}

// CredentialsFor returns the request's credentials if they are for that registry, as RegistryOf names it.
func (r *Recipe) CredentialsFor(registry string) *apitype.RegistryAuth {
	if r.Registry == nil {
		return nil
	}
	meant, _ := RegistryOf(r.Image)
	if r.Registry.Host != "" {
		host, _ := name.NewRegistry(r.Registry.Host) // which knows Docker Hub's two names
		meant = host.RegistryStr()
	}
	if meant != registry {
		return nil
	}
	return r.Registry
}
