package archive

import (
	"errors"
	"io/fs"
	"path/filepath"
)

// File is something that a walk has found. Name is relative to the walk's folder, and has slashes.
type File struct {
	Path, Name string
	Info       fs.FileInfo
}

// Walk visits what is below dir and is wanted, depth first and in name order. It follows no link, and passes over
// whatever goes away meanwhile. visit may return fs.SkipDir for a folder, or fs.SkipAll.
func Walk(dir string, filter *Filter, visit func(File) error) error {
	return filepath.WalkDir(dir, func(path string, entry fs.DirEntry, walkErr error) error {
		if path == dir {
			return walkErr
		}
		relative, err := filepath.Rel(dir, path)
		if err != nil {
			return err
		}
		name := filepath.ToSlash(relative)
		ignored, err := filter.Ignores(name)
		switch {
		case ignored && entry.IsDir() && !filter.hasExceptions:
			return fs.SkipDir
		case ignored || err != nil:
			return err
		case walkErr != nil:
			return unlessGone(walkErr)
		}
		info, err := entry.Info()
		if err != nil {
			return unlessGone(err)
		}
		return visit(File{Path: path, Name: name, Info: info})
	})
}

func unlessGone(err error) error {
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return err
}
