//go:build !linux

package archive

import (
	"io/fs"
	"os"
	"time"
)

type file struct{ *os.File }

func openFile(path string, flags int, mode fs.FileMode) (*file, error) {
	f, err := os.OpenFile(path, flags, mode.Perm())
	return &file{f}, err
}

func (f *file) setTime(modified time.Time) error { return os.Chtimes(f.Name(), modified, modified) }
