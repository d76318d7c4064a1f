package cli

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/hearth-sandbox/hearth/apitype"
	"github.com/hearth-sandbox/hearth/client"
	"github.com/hearth-sandbox/hearth/internal/lib/archive"
)

// projectFolder gives the server what a Compose file names, and nothing from outside root.
type projectFolder struct{ dir, root string }

// openProjectFolder takes the folder itself for the root if that is empty.
func openProjectFolder(dir, root string) (f projectFolder, err error) {
	f.dir, err = realPath(dir)
	if err != nil {
		return f, err
	}
	f.root, err = realPath(cmp.Or(root, dir))
	return f, err
}

func realPath(name string) (string, error) {
	absolute, err := filepath.Abs(name)
	if err != nil {
		return "", err
	}
	return filepath.EvalSymlinks(absolute)
}

func (f projectFolder) join(name string) string {
	if filepath.IsAbs(name) {
		return name
	}
	return filepath.Join(f.dir, name)
}

func (f projectFolder) supply(
	ctx context.Context, c *client.Client, need client.ComposeNeed,
) (client.ComposeInput, error) {
	if need.Kind == apitype.NeedVariable {
		value, set := os.LookupEnv(need.Name)
		return client.ComposeInput{Text: value, Missing: !set}, nil
	}
	path, err := filepath.EvalSymlinks(f.join(need.Name))
	if errors.Is(err, fs.ErrNotExist) {
		return client.ComposeInput{Missing: true}, nil
	}
	if err != nil {
		return client.ComposeInput{}, err
	}
	if relative, err := filepath.Rel(f.root, path); err != nil || !filepath.IsLocal(relative) {
		return client.ComposeInput{}, fmt.Errorf("the Compose file needs %s, which is outside %s; --root allows more",
			path, f.root)
	}
	info, err := os.Stat(path)
	switch {
	case err != nil:
		return client.ComposeInput{}, err
	case !info.IsDir() && !info.Mode().IsRegular():
		return client.ComposeInput{}, fmt.Errorf("%s is neither a file nor a folder", path)
	case need.Kind == apitype.NeedText:
		return supplyText(path, info)
	}
	input := client.ComposeInput{IsFile: !info.IsDir()}
	hash := sha256.New()
	if need.Upload {
		input.Upload, err = upload(ctx, c, func(w io.Writer) error {
			return f.pack(need, path, info, io.MultiWriter(hash, w))
		})
	} else {
		err = f.pack(need, path, info, hash)
	}
	if err != nil {
		return client.ComposeInput{}, err
	}
	input.Digest = fmt.Sprintf("%x", hash.Sum(nil))
	return input, nil
}

// supplyText takes a folder for no file, since .env is also a usual name for a Python environment.
func supplyText(path string, info fs.FileInfo) (client.ComposeInput, error) {
	if info.IsDir() {
		return client.ComposeInput{Missing: true}, nil
	}
	text, err := readTextFile(path)
	if err != nil {
		return client.ComposeInput{}, fmt.Errorf("%s: %w", path, err)
	}
	if !isText(text) {
		return client.ComposeInput{}, fmt.Errorf("%s is not UTF-8 text", path)
	}
	return client.ComposeInput{Text: string(text)}, nil
}

func (f projectFolder) pack(need client.ComposeNeed, path string, info fs.FileInfo, to io.Writer) error {
	switch {
	case need.Kind == apitype.NeedContext:
		return archiveContext(path, findIgnoreFile(path, f.join(need.Dockerfile)), to)
	case info.IsDir():
		return archiveContext(path, "", to)
	}
	return archive.Write(to, func(w *archive.Writer) error { return w.Add(path, apitype.MountedFile, info) })
}
