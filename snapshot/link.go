package snapshot

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
)

// LinkAll gives every artifact of the store in dir a second name below to, and returns the artifacts' names.
// It is for a process beside the store's own, and leaves out an artifact that is collected meanwhile.
func LinkAll(dir, to string) (map[string]bool, error) {
	from := &Store{dir: dir}
	linked := map[string]bool{}
	for _, kind := range kinds {
		for _, a := range from.List(kind) {
			source, target := from.Path(kind, a.Name), filepath.Join(to, string(kind), a.Name)
			err := linkFiles(source, target)
			if _, statErr := os.Stat(source); errors.Is(statErr, fs.ErrNotExist) {
				err = os.RemoveAll(target)
			} else {
				linked[a.Name] = true
			}
			if err != nil {
				return nil, err
			}
		}
	}
	return linked, nil
}

func linkFiles(source, target string) error {
	if err := os.MkdirAll(target, 0o700); err != nil {
		return err
	}
	return eachFile(source, func(name string) error {
		path := filepath.Join(target, name)
		if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
			return err
		}
		return os.Link(filepath.Join(source, name), path)
	})
}
