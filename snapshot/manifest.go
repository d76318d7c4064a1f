package snapshot

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"github.com/hearth-sandbox/hearth/apitype"
	"github.com/hearth-sandbox/hearth/internal/guest/wire"
	"github.com/hearth-sandbox/hearth/internal/platform"
)

const (
	// An artifact has the lowest format that no host would misread. A host ignores fields that it does not know.
	firstFormat = 1
	// sharingFormat is that of an image of layers, and of a snapshot of packs.
	sharingFormat = 2
	// chunkedFormat is that of an artifact whose large file has an index of chunks.
	chunkedFormat = 3
	// NewestFormat is the highest that this release reads.
	NewestFormat = chunkedFormat

	manifestFile = "manifest.json"
)

// Manifest describes an artifact. Only snapshots have the fields from Runtime to DiskOnly.
type Manifest struct {
	Format int `json:"format"`
	// Platform is what a host must have. Only a snapshot of memory needs more than the architecture.
	Platform platform.Platform `json:"platform,omitzero"`
	// Requires lists the artifacts that this one cannot be used without. It includes Kit, Image and Layers.
	Requires []Ref `json:"requires,omitempty"`
	// Layers are what an image is made of, bottom first. The first may be a flat image.
	Layers []Ref `json:"layers,omitempty"`

	Runtime string        `json:"runtime,omitempty"`
	Kit     string        `json:"kit,omitempty"`
	Image   string        `json:"image,omitempty"`
	Shape   apitype.Shape `json:"shape,omitzero"`
	Agent   Agent         `json:"agent,omitzero"`
	// DiskOnly marks a snapshot that is booted, and so depends on no kit and no CPU.
	DiskOnly bool `json:"disk_only,omitempty"`

	// Files maps each file to its checksum.
	Files map[string]string `json:"files"`
}

// Ref names an artifact.
type Ref struct {
	Kind Kind   `json:"kind"`
	Name string `json:"name"`
}

// Agent describes the guest agent that is frozen into a snapshot.
type Agent struct {
	Version      int      `json:"version"`
	Capabilities []string `json:"capabilities"`
}

func readManifest(dir string) (Manifest, error) {
	data, err := os.ReadFile(filepath.Join(dir, manifestFile))
	if err != nil {
		return Manifest{}, err
	}
	return parseManifest(data)
}

func parseManifest(data []byte) (Manifest, error) {
	var stored storedManifest
	if err := json.Unmarshal(data, &stored); err != nil {
		return Manifest{}, fmt.Errorf("its manifest is corrupt: %w", err)
	}
	m := stored.upgrade()
	if m.Format < firstFormat || m.Format > NewestFormat {
		return Manifest{}, fmt.Errorf(
			"it has format version %d, and this release reads up to version %d", m.Format, NewestFormat)
	}
	if len(m.Files)+len(m.Layers) == 0 {
		return Manifest{}, errors.New("its manifest is corrupt: it lists no files")
	}
	for _, ref := range m.Requires {
		if !isFileName(string(ref.Kind)) || !isFileName(ref.Name) {
			return Manifest{}, fmt.Errorf("its manifest is corrupt: it requires %q of kind %q", ref.Name, ref.Kind)
		}
	}
	return m, nil
}

func isFileName(name string) bool {
	return filepath.IsLocal(name) && name != "." && filepath.Base(name) == name
}

// storedManifest also has the fields that the first two releases kept outside the platform.
type storedManifest struct {
	Manifest
	Architecture string   `json:"architecture"`
	CPUFeatures  []string `json:"cpu_features"`
}

// upgrade also derives what the first release did not record. It ran only on amd64, with agents of protocol 1.
func (s storedManifest) upgrade() Manifest {
	m := s.Manifest
	m.Platform.Architecture = cmp.Or(m.Platform.Architecture, s.Architecture, "amd64")
	m.Platform.CPUFeatures = append(m.Platform.CPUFeatures, s.CPUFeatures...)
	if m.Runtime != "" && m.Agent.Version == 0 {
		m.Agent = Agent(wire.FirstHello())
	}
	m.requireParts()
	return m
}

func (m *Manifest) requireParts() {
	for _, ref := range append([]Ref{{Kit, m.Kit}, {Image, m.Image}}, m.Layers...) {
		if ref.Name != "" && !slices.Contains(m.Requires, ref) {
			m.Requires = append(slices.Clip(m.Requires), ref)
		}
	}
}
