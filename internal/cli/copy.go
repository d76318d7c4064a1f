package cli

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/hearth-sandbox/hearth/client"
	"github.com/hearth-sandbox/hearth/internal/lib/archive"
	"github.com/hearth-sandbox/hearth/internal/lib/bulk"
	"github.com/hearth-sandbox/hearth/internal/lib/ident"
)

// partialPrefix starts the name of a file that is still arriving.
const partialPrefix = ".hearth-"

func copyCommand() *cobra.Command {
	var user string
	var folder client.FolderOptions
	cmd := connected("cp SOURCE DESTINATION",
		"Copy a file or a folder to or from ID:PATH; - is standard input or output", cobra.ExactArgs(2),
		func(cmd *cobra.Command, c *client.Client, args []string) error {
			from, fromRemote := parseRemote(args[0], user)
			to, toRemote := parseRemote(args[1], user)
			cp := copier{cmd.Context(), c, folder}
			switch {
			case fromRemote == toRemote:
				return errors.New("exactly one of SOURCE and DESTINATION must be ID:PATH")
			case toRemote && folder.Since != "":
				return errors.New("--since is for a copy out of a sandbox")
			case slices.Contains(args, "-") && (folder.Since != "" || folder.Exclude != nil):
				return errors.New("--exclude and --since are for folders, and - stands for one file")
			case args[0] == "-":
				_, err := c.WriteFile(cmd.Context(), to, cmd.InOrStdin(), "")
				return err
			case args[1] == "-":
				return cp.read(from, cmd.OutOrStdout())
			case toRemote:
				return cp.upload(args[0], to)
			}
			return cp.download(from, args[1])
		})
	cmd.Flags().StringVarP(&user, "user", "u", "", "owner of what is created in the sandbox")
	addExclude(cmd, &folder)
	cmd.Flags().StringVar(&folder.Since, "since", "", "copy only what has changed since this snapshot")
	return cmd
}

func addExclude(cmd *cobra.Command, o *client.FolderOptions) {
	cmd.Flags().StringArrayVar(&o.Exclude, "exclude", nil,
		"leave out what this matches, such as node_modules, '*.pyc' or /build; may be repeated")
}

func parseRemote(arg, user string) (client.FileRef, bool) {
	id, file, found := strings.Cut(arg, ":")
	return client.FileRef{Sandbox: id, Path: cmp.Or(file, "."), User: user}, found && ident.Valid(id)
}

type copier struct {
	ctx    context.Context
	c      *client.Client
	folder client.FolderOptions
}

// nameWithin is what a source is called inside a destination folder. As with cp, "dir/." stands for its content.
func nameWithin(source string) string {
	if name := path.Base(filepath.ToSlash(source)); name != ".." {
		return name
	}
	return "."
}

// stat describes a file, or what a link leads to.
func (cp copier) stat(f client.FileRef) (*client.File, error) {
	file, err := cp.c.Stat(cp.ctx, f)
	if err != nil || file.Resolved == "" {
		return file, err
	}
	f.Path = file.Resolved
	return cp.c.Stat(cp.ctx, f)
}

func (cp copier) upload(source string, to client.FileRef) error {
	existing, err := cp.stat(to)
	if strings.HasSuffix(to.Path, "/") || err == nil && existing.Type == "directory" {
		to.Path += "/" + nameWithin(source)
	}
	source, err = filepath.EvalSymlinks(source)
	if err != nil {
		return err
	}
	info, err := os.Stat(source)
	switch {
	case err != nil:
		return err
	case info.IsDir():
		return cp.uploadFolder(source, info, to)
	case !info.Mode().IsRegular():
		return fmt.Errorf("%s is not a file or a folder", source)
	}
	f, err := os.Open(source)
	if err != nil {
		return err
	}
	defer f.Close()
	attributes := client.WriteOptions{Mode: fmt.Sprintf("%o", archive.Permissions(info)), ModifiedAt: info.ModTime()}
	_, err = cp.c.WriteFileWith(cp.ctx, to, counted(cp.ctx, f), attributes)
	return err
}

func (cp copier) uploadFolder(source string, info fs.FileInfo, to client.FileRef) error {
	filter, err := archive.Excluding(cp.folder.Exclude)
	if err != nil {
		return fmt.Errorf("--exclude: %w", err)
	}
	r, w := io.Pipe()
	defer r.Close()
	go func() { _ = w.CloseWithError(archiveFolder(w, source, info, filter)) }()
	return cp.c.WriteArchive(cp.ctx, to, counted(cp.ctx, r), client.FolderOptions{})
}

func archiveFolder(to io.Writer, dir string, info fs.FileInfo, filter *archive.Filter) error {
	return archive.Write(to, func(w *archive.Writer) error {
		if err := w.Add(dir, ".", info); err != nil {
			return err
		}
		return w.AddTree(dir, filter)
	})
}

func (cp copier) read(from client.FileRef, w io.Writer) error {
	body, err := cp.c.ReadFile(cp.ctx, from)
	if err != nil {
		return err
	}
	defer body.Close()
	return bulk.Copy(w, counted(cp.ctx, body))
}

func (cp copier) download(from client.FileRef, destination string) error {
	top, err := cp.stat(from)
	if err != nil {
		return err
	}
	if info, err := os.Stat(destination); strings.HasSuffix(destination, "/") || err == nil && info.IsDir() {
		destination = filepath.Join(destination, nameWithin(from.Path))
	}
	if top.Type == "directory" || cp.folder.Since != "" {
		return cp.downloadFolder(from, destination)
	}
	return cp.downloadFile(from, top, destination)
}

func (cp copier) downloadFolder(from client.FileRef, destination string) error {
	body, err := cp.c.ReadArchive(cp.ctx, from, cp.folder)
	if err != nil {
		return err
	}
	defer body.Close()
	if err := os.MkdirAll(filepath.Dir(filepath.Clean(destination)), 0o755); err != nil {
		return err
	}
	tar := bufio.NewReaderSize(counted(cp.ctx, body), archive.BufferSize)
	return archive.Extract(tar, archive.Destination{Dir: destination, PartialPrefix: partialPrefix})
}

// downloadFile replaces the destination only once all of the file has arrived.
func (cp copier) downloadFile(from client.FileRef, file *client.File, destination string) error {
	if target, err := filepath.EvalSymlinks(destination); err == nil {
		destination = target
	}
	if existing, err := os.Stat(destination); err == nil && !existing.Mode().IsRegular() {
		return fmt.Errorf("%s is not a regular file; use - for standard output", destination)
	}
	mode, _ := strconv.ParseUint(file.Mode, 8, 12)
	if file.Type == "symlink" { // an old agent does not say where it leads
		mode = 0o644
	}
	out, err := os.CreateTemp(filepath.Dir(destination), partialPrefix)
	if err != nil {
		return err
	}
	defer os.Remove(out.Name()) // gone once renamed
	readErr := cp.read(from, out)
	modeErr := out.Chmod(fs.FileMode(mode).Perm())
	if err := cmp.Or(readErr, modeErr, out.Close()); err != nil {
		return err
	}
	if err := os.Chtimes(out.Name(), file.ModifiedAt, file.ModifiedAt); err != nil {
		return err
	}
	return os.Rename(out.Name(), destination)
}
