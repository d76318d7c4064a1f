package build

import (
	"encoding/json"
	"os"
	"path/filepath"
	"slices"

	"github.com/hearth-sandbox/hearth/internal/host/layers"
	"github.com/hearth-sandbox/hearth/internal/lib/durable"
	"github.com/hearth-sandbox/hearth/snapshot"
)

const stepKind = "step"

// cachedStep is what a step has made. The layers themselves are in the artifact store.
type cachedStep struct {
	Stack layers.Stack `json:"stack"`
	// Keeps are the layers that it added. They are not collected while it is cached.
	Keeps []string `json:"keeps"`
	Bytes int64    `json:"bytes"`
}

func readStep(path string) (step cachedStep, _ error) {
	text, err := os.ReadFile(path)
	if err != nil {
		return step, err
	}
	return step, json.Unmarshal(text, &step)
}

func (j *job) stepPath(key string) string { return j.path(j.Owner, stepKind, j.CacheScope+key) }

// lookUp returns the stack that was cached under key, if all its layers are still there.
func (j *job) lookUp(key string) (layers.Stack, bool) {
	path := j.stepPath(key)
	step, err := readStep(path)
	if err != nil || !j.Layers.Has(step.Stack) {
		return nil, false
	}
	return step.Stack, touch(path) == nil
}

// remember caches after under key, and keeps the layers that it has beyond before.
func (j *job) remember(key string, before, after layers.Stack) error {
	added := slices.DeleteFunc(slices.Clone(after), func(ref snapshot.Ref) bool { return slices.Contains(before, ref) })
	text, err := json.Marshal(cachedStep{Stack: after, Keeps: added.Names(), Bytes: j.Layers.Size(added)})
	if err != nil {
		return err
	}
	path := j.stepPath(key)
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return err
	}
	draft := filepath.Join(j.scratch, stepKind)
	if err := os.WriteFile(draft, text, 0o600); err != nil {
		return err
	}
	return durable.Rename(draft, path)
}

// forget drops what was cached under key.
func (j *job) forget(key string) { _ = os.Remove(j.stepPath(key)) }

// Kept returns the layers that cached steps keep.
func (b *Builder) Kept() map[string]bool {
	kept := map[string]bool{}
	for _, dir := range b.ownerDirs() {
		files, _ := list(dir) // Collect reports a folder that cannot be read
		for _, f := range files {
			if !isStep(f) {
				continue
			}
			step, _ := readStep(filepath.Join(dir, f.Name()))
			for _, name := range step.Keeps {
				kept[name] = true
			}
		}
	}
	return kept
}
