package snapshot

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/hearth-sandbox/hearth/internal/lib/chunks"
)

// A layer, a flat image and a pack each have one large file. With an index of that file's chunks the artifact
// can be used while the file is still being loaded from the bucket.
const (
	// PagesFile is the large file of a Pack.
	PagesFile = "data"

	chunksFile = "chunks"
	// partSuffix ends the large file's name until it is whole, so that nothing reads its holes by mistake.
	partSuffix = ".part"
	// framesObject is the large file in the bucket, as package chunks compresses it.
	framesObject = "frames"
)

// LargeFile is the path of the large file of a layer, a flat image or a pack. It exists once it is whole.
func (s *Store) LargeFile(ref Ref) string {
	return filepath.Join(s.Path(ref.Kind, ref.Name), largeFileOf(ref.Kind))
}

func largeFileOf(kind Kind) string {
	if kind == Pack {
		return PagesFile
	}
	return RootFile
}

// isChunked reports whether a file is covered by the artifact's index.
func (m *Manifest) isChunked(file string) bool {
	return m.hasChunks() && (file == RootFile || file == PagesFile)
}

func (m *Manifest) hasChunks() bool { return m.Files[chunksFile] != "" }

// AddIndex gives a draft the index of its large file, and returns the hash that stands for that file.
func (d *Draft) AddIndex(index *chunks.Index) (hash string, _ error) {
	data := index.Marshal()
	return indexHash(data), os.WriteFile(filepath.Join(d.Dir, chunksFile), data, 0o600)
}

// IndexIfShared is AddIndex for a store that has a bucket. Any other would only spend the time.
func (d *Draft) IndexIfShared(kind Kind) (hash string, _ error) {
	if d.store.Bucket == nil {
		return "", nil
	}
	index, err := chunks.IndexOf(filepath.Join(d.Dir, largeFileOf(kind)))
	if err != nil {
		return "", err
	}
	return d.AddIndex(index)
}

func indexHash(data []byte) string { return fmt.Sprintf("%x", sha256.Sum256(data)) }

func readIndex(dir string) (*chunks.Index, error) {
	data, err := os.ReadFile(filepath.Join(dir, chunksFile))
	if err != nil {
		return nil, err
	}
	return chunks.Parse(data)
}

// IsLoading reports whether an artifact is on this host with only a part of its large file.
func (s *Store) IsLoading(ref Ref) bool { return isLoading(s.LargeFile(ref)) }

func isLoading(largeFile string) bool {
	_, err := os.Stat(largeFile + partSuffix)
	return err == nil
}

// OpenLoading opens a LargeFile that may not be whole. Until IsWhole says so, only what Load has loaded may be read.
func OpenLoading(largeFile string) (*os.File, error) {
	f, err := os.Open(largeFile + partSuffix)
	if errors.Is(err, fs.ErrNotExist) {
		return os.Open(largeFile)
	}
	return f, err
}

// IsWhole goes by the file's mode, since its name may have gone.
func IsWhole(f *os.File) bool {
	info, err := f.Stat()
	return err == nil && info.Mode()&0o200 == 0
}

// File reads an artifact's large file, whether that is whole or still loading.
type File struct {
	// Local has only what has been loaded.
	Local *os.File
	Size  int64
	// IsWhole is set if it was so when it was opened.
	IsWhole bool

	ctx   context.Context
	store *Store
	ref   Ref
}

// OpenFile returns a File whose reads give up when ctx ends. It must be closed.
func (s *Store) OpenFile(ctx context.Context, ref Ref) (*File, error) {
	local, err := OpenLoading(s.LargeFile(ref))
	if err != nil {
		return nil, err
	}
	info, err := local.Stat()
	if err != nil {
		return nil, errors.Join(err, local.Close())
	}
	isWhole := local.Name() == s.LargeFile(ref)
	return &File{Local: local, Size: info.Size(), IsWhole: isWhole, ctx: ctx, store: s, ref: ref}, nil
}

// Load makes sure that Local has a range.
func (f *File) Load(offset, length int64) error {
	if f.IsWhole {
		return nil
	}
	return f.store.Load(f.ctx, f.ref, offset, length)
}

// ReadAt implements io.ReaderAt.
func (f *File) ReadAt(p []byte, offset int64) (int, error) {
	if err := f.Load(offset, int64(len(p))); err != nil {
		return 0, err
	}
	return f.Local.ReadAt(p, offset)
}

// Close implements io.Closer.
func (f *File) Close() error { return f.Local.Close() }
