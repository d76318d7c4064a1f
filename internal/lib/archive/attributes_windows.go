package archive

import (
	"errors"
	"io/fs"
	"time"
)

// Windows has neither numeric owners nor an execute bit. Every file is made executable, so that scripts
// still run, and writable by its owner at most. Each name of a hard link is archived as a copy.
func attributesOf(info fs.FileInfo) attributes {
	return attributes{mode: int64(info.Mode().Perm()&0o755 | 0o111)}
}

func makeFIFO(string) error { return errors.ErrUnsupported }

func setLinkTime(string, time.Time) error { return nil }
