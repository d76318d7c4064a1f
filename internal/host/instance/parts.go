package instance

import (
	"encoding/json"
	"os"
	"path/filepath"

	"github.com/hearth-sandbox/hearth/snapshot"

	"github.com/hearth-sandbox/hearth/apitype"
)

const partsFile = "parts.json"

// Parts is what an instance is made from. It is stored in its folder, for the daemon that adopts it.
type Parts struct {
	Kit   string        `json:"kit"`
	Image string        `json:"image"`
	Shape apitype.Shape `json:"shape"`
	Slot  string        `json:"slot"`
	Group string        `json:"group"`
	// CPU is what the guest saw when it booted, if the runtime's snapshots depend on that.
	CPU string `json:"cpu,omitempty"`
	// TracksChanges is false for a machine that the first release started.
	TracksChanges bool `json:"tracks_changes,omitempty"`
	// LoadingPacks are those of its snapshot that the host lacked a part of when it started.
	LoadingPacks []snapshot.Ref `json:"loading_packs,omitempty"`
}

// artifacts names those that must stay while the instance does.
func (p Parts) artifacts() []string {
	names := []string{p.Kit, p.Image}
	for _, pack := range p.LoadingPacks {
		names = append(names, pack.Name)
	}
	return names
}

func (p Parts) write(dir string) error {
	data, err := json.Marshal(p)
	if err != nil {
		return err
	}
	return os.WriteFile(filepath.Join(dir, partsFile), data, 0o600)
}

func readParts(dir string) (Parts, error) {
	var p Parts
	data, err := os.ReadFile(filepath.Join(dir, partsFile))
	if err != nil {
		return p, err
	}
	err = json.Unmarshal(data, &p)
	return p, err
}
