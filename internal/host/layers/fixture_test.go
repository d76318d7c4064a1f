package layers

import (
	"archive/tar"
	"bytes"
	"fmt"
	"io"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/hearth-sandbox/hearth/internal/guest/layer"
	"github.com/hearth-sandbox/hearth/internal/lib/osthread"
	"github.com/hearth-sandbox/hearth/snapshot"
)

func newStore(t *testing.T) *Store {
	artifacts, err := snapshot.Open(t.TempDir())
	require.NoError(t, err)
	return &Store{Artifacts: artifacts, Pin: func(string) {}}
}

type entry struct {
	tar.Header
	content string
}

func file(name, content string) entry {
	return entry{tar.Header{Typeflag: tar.TypeReg, Name: name, Mode: 0o644}, content}
}

func dir(name string, mode int64) entry {
	return entry{Header: tar.Header{Typeflag: tar.TypeDir, Name: name, Mode: mode}}
}

func link(kind byte, name, target string) entry {
	return entry{Header: tar.Header{Typeflag: kind, Name: name, Linkname: target}}
}

func archive(t *testing.T, entries ...entry) *bytes.Buffer {
	var buf bytes.Buffer
	w := tar.NewWriter(&buf)
	for _, e := range entries {
		e.Size = int64(len(e.content))
		require.NoError(t, w.WriteHeader(&e.Header))
		_, err := io.WriteString(w, e.content)
		require.NoError(t, err)
	}
	require.NoError(t, w.Close())
	return &buf
}

// pulled converts each layer on its own, as a pull does.
func pulled(t *testing.T, s *Store, layers ...[]entry) Stack {
	var all []*stored
	for _, entries := range layers {
		added, err := s.convert(t.Context(), nil, archive(t, entries...))
		require.NoError(t, err)
		all = append(all, added)
	}
	stack, err := s.assemble(t.Context(), all)
	require.NoError(t, err)
	return stack
}

// tree describes each file by its path.
type tree map[string]string

func describe(kind byte, mode int64, uid int, content string) string {
	return fmt.Sprintf("%c %o %d %s", kind, mode, uid, content)
}

func viewed(t *testing.T, s *Store, stack Stack) tree {
	view, err := s.Open(stack)
	require.NoError(t, err)
	defer view.Close()
	found := tree{}
	var walk func(*File)
	walk = func(parent *File) {
		children, err := parent.ReadDir()
		require.NoError(t, err)
		for _, f := range children {
			again, err := view.Lstat(f.Name)
			require.NoError(t, err)
			require.Equal(t, f.Header, again.Header, "a listing and a lookup agree")
			r, err := f.Open()
			require.NoError(t, err)
			content, err := io.ReadAll(r)
			require.NoError(t, err)
			found[f.Name] = describe(f.Typeflag, f.Mode, f.Uid, string(content)+f.Linkname)
			walk(f)
		}
	}
	walk(view.root)
	return found
}

func onDisk(root string) (tree, error) {
	found := tree{}
	return found, filepath.Walk(root, func(name string, info fs.FileInfo, err error) error {
		if err != nil || name == root {
			return err
		}
		kind, content := byte(tar.TypeDir), []byte(nil)
		switch info.Mode().Type() {
		case 0:
			kind = tar.TypeReg
			content, err = os.ReadFile(name)
		case fs.ModeSymlink:
			var target string
			target, err = os.Readlink(name)
			kind, content = tar.TypeSymlink, []byte(target)
		}
		stat := info.Sys().(*syscall.Stat_t)
		found[strings.TrimPrefix(name, root)] = describe(kind, int64(stat.Mode&0o7777), int(stat.Uid), string(content))
		return err
	})
}

// inOverlay has the kernel join the stack below a writable folder, and calls fn while that lasts.
func inOverlay(t *testing.T, s *Store, stack Stack, fn func(root, upper string) error) {
	work := t.TempDir()
	require.NoError(t, osthread.Run(func() error {
		if err := osthread.EnterMountNamespace(); err != nil {
			return err
		}
		if err := unix.Mount("work", work, "tmpfs", 0, ""); err != nil {
			return err
		}
		defer unix.Unmount(work, unix.MNT_DETACH) //nolint:errcheck // the namespace ends with the thread
		var lower []string
		for i, ref := range slices.Backward(stack) {
			at := fmt.Sprint(work, "/", i)
			mount := exec.Command("mount", "--mkdir", "-t", "erofs", "-o", "loop,ro", s.Artifacts.LargeFile(ref), at)
			if out, err := mount.CombinedOutput(); err != nil {
				return fmt.Errorf("%w: %s", err, out)
			}
			for _, name := range []string{layer.FilesDir, layer.MaskDir} {
				if _, err := os.Stat(at + "/" + name); err == nil {
					lower = append(lower, at+"/"+name)
				}
			}
		}
		for _, name := range []string{"upper", "work", "root"} {
			if err := os.Mkdir(work+"/"+name, 0o755); err != nil {
				return err
			}
		}
		options := fmt.Sprintf("lowerdir=%s,upperdir=%s/upper,workdir=%[2]s/work,redirect_dir=off,metacopy=off",
			strings.Join(lower, ":"), work)
		if err := unix.Mount("overlay", work+"/root", "overlay", 0, options); err != nil {
			return err
		}
		return fn(work+"/root", work+"/upper")
	}))
}

func mounted(t *testing.T, s *Store, stack Stack) (found tree) {
	inOverlay(t, s, stack, func(root, _ string) (err error) {
		found, err = onDisk(root)
		return err
	})
	return found
}
