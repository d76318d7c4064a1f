package archive

import (
	"archive/tar"
	"cmp"
	"io"
	"io/fs"
	"os"

	"github.com/hearth-sandbox/hearth/internal/lib/bulk"
)

// agentUmask is that of the one process that extracts with an Owner.
const agentUmask = 0o022

// creator makes an entry, with its attributes. It fails with fs.ErrExist, and does nothing, if the path is taken.
type creator func(at string, owner *Owner) error

// byPath is a creator for what cannot be opened.
func byPath(h *tar.Header, create func(at string) error) creator {
	return func(at string, owner *Owner) error {
		if err := create(at); err != nil {
			return err
		}
		return setAttributes(at, h, owner)
	}
}

func modeOf(h *tar.Header, owner *Owner) fs.FileMode {
	kept := fs.ModePerm | fs.ModeSticky
	if owner != nil {
		kept |= fs.ModeSetuid | fs.ModeSetgid
	}
	return h.FileInfo().Mode() & kept
}

// setAttributes changes the owner first, because that clears setuid.
func setAttributes(at string, h *tar.Header, owner *Owner) error {
	if owner != nil {
		if err := os.Lchown(at, owner.UID, owner.GID); err != nil {
			return err
		}
	}
	if h.Typeflag == tar.TypeSymlink {
		return setLinkTime(at, h.ModTime)
	}
	if err := os.Chtimes(at, h.ModTime, h.ModTime); err != nil {
		return err
	}
	return os.Chmod(at, modeOf(h, owner))
}

// writeNew leaves no part of a file.
func writeNew(at string, h *tar.Header, content io.Reader, owner *Owner) error {
	f, err := openFile(at, os.O_WRONLY|os.O_CREATE|os.O_EXCL, modeOf(h, owner))
	if err != nil {
		return err
	}
	fillErr := fill(f, h, content, owner)
	if err := cmp.Or(fillErr, f.Close()); err != nil {
		_ = os.Remove(at)
		return err
	}
	return nil
}

func fill(f *file, h *tar.Header, content io.Reader, owner *Owner) error {
	if err := bulk.Copy(f, content); err != nil {
		return err
	}
	if err := f.setTime(h.ModTime); err != nil {
		return err
	}
	mode := modeOf(h, owner)
	if owner == nil {
		return f.Chmod(mode)
	}
	if err := f.Chown(owner.UID, owner.GID); err != nil {
		return err
	}
	if mode == mode.Perm()&^agentUmask { // the file was created with it
		return nil
	}
	return f.Chmod(mode)
}
