// Package filecache keeps immutable files in a folder of bounded size. The least recently used go first.
package filecache

import (
	"cmp"
	"container/list"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"
)

const (
	// minCharge is what a smaller file counts as, which bounds their number too.
	minCharge = 64 << 10
	// maxShare keeps one file from pushing out more than this fraction of the rest.
	maxShare = 4
	// partialSuffix marks a file that is not yet whole on the disk.
	partialSuffix = ".part"
)

// Cache has one bound for all its partitions.
type Cache struct {
	dir    string
	maxAge time.Duration

	mu sync.Mutex
	// limit is zero until the first Trim, which has read the folder.
	limit, used int64
	loaded      bool
	// files has those that are being written too. Only whole ones are in byUse, the most recently used first.
	files map[string]*file
	byUse list.List
}

type file struct {
	name   string
	size   int64
	stored time.Time
	place  *list.Element
}

func (f *file) charge() int64 { return max(f.size, minCharge) }

// New returns a Cache that has and takes nothing until Trim. A file is kept for no longer than maxAge.
func New(dir string, maxAge time.Duration) *Cache {
	return &Cache{dir: dir, maxAge: maxAge, files: map[string]*file{}}
}

// Trim sets the bound. It removes what is over that, what is too old, and the partitions that are not wanted.
func (c *Cache) Trim(limit int64, wanted func(partition string) bool) (used int64, _ error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if !c.loaded {
		if err := c.loadLocked(); err != nil {
			return 0, err
		}
	}
	c.limit = limit
	for _, f := range c.files {
		partition, _, _ := strings.Cut(f.name, ".")
		if f.place != nil && (!wanted(partition) || time.Since(f.stored) > c.maxAge) {
			c.removeLocked(f)
		}
	}
	c.makeRoomLocked(0)
	return c.used, nil
}

func (c *Cache) loadLocked() error {
	entries, err := os.ReadDir(c.dir)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	var found []*file
	for _, entry := range entries {
		info, err := entry.Info()
		if err != nil || strings.HasSuffix(entry.Name(), partialSuffix) {
			_ = os.Remove(c.path(entry.Name()))
			continue
		}
		found = append(found, &file{name: entry.Name(), size: info.Size(), stored: info.ModTime()})
	}
	slices.SortFunc(found, func(a, b *file) int { return a.stored.Compare(b.stored) })
	for _, f := range found {
		f.place = c.byUse.PushFront(f)
		c.files[f.name] = f
		c.used += f.charge()
	}
	c.loaded = true
	return nil
}

func (c *Cache) path(name string) string { return filepath.Join(c.dir, name) }

func (c *Cache) makeRoomLocked(bytes int64) bool {
	for c.used+bytes > c.limit && c.byUse.Len() > 0 {
		c.removeLocked(c.byUse.Back().Value.(*file))
	}
	return c.used+bytes <= c.limit
}

func (c *Cache) removeLocked(f *file) {
	if f.place != nil {
		c.byUse.Remove(f.place)
	}
	delete(c.files, f.name)
	c.used -= f.charge()
	_ = os.Remove(c.path(f.name))
}

// Partition is a part of a Cache that shares no file with the others.
type Partition struct {
	cache *Cache
	id    string
}

// Partition takes an id of letters and digits.
func (c *Cache) Partition(id string) *Partition { return &Partition{c, id} }

func (p *Partition) fileName(key string) string {
	return fmt.Sprintf("%s.%x", p.id, sha256.Sum256([]byte(key)))
}

// Open returns a whole file and its size, or nil.
func (p *Partition) Open(key string) (*os.File, int64) {
	c := p.cache
	c.mu.Lock()
	defer c.mu.Unlock()
	f := c.files[p.fileName(key)]
	if f == nil || f.place == nil {
		return nil, 0
	}
	opened, err := os.Open(c.path(f.name))
	if err != nil {
		c.removeLocked(f)
		return nil, 0
	}
	c.byUse.MoveToFront(f.place)
	return opened, f.size
}

// Fill returns a reader of body that stores it, if it is read whole and has that size.
// A failure to store it does not fail the reader.
func (p *Partition) Fill(key string, size int64, body io.ReadCloser) io.ReadCloser {
	c := p.cache
	f := &file{name: p.fileName(key), size: size}
	if !c.reserve(f) {
		return body
	}
	fill := &filler{ReadCloser: body}
	fill.partial, fill.err = c.createPartial(f)
	fill.finish = sync.OnceFunc(func() { go c.publish(f, fill) })
	return fill
}

func (c *Cache) reserve(f *file) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.files[f.name] != nil || f.charge() > c.limit/maxShare || !c.makeRoomLocked(f.charge()) {
		return false
	}
	c.files[f.name] = f
	c.used += f.charge()
	return true
}

func (c *Cache) createPartial(f *file) (*os.File, error) {
	if err := os.MkdirAll(c.dir, 0o700); err != nil {
		return nil, err
	}
	return os.Create(c.path(f.name + partialSuffix))
}

// publish syncs before it renames, so that a crash leaves no whole name on a part of a file.
func (c *Cache) publish(f *file, fill *filler) {
	partial := c.path(f.name + partialSuffix)
	err := fill.err
	if fill.written != f.size {
		err = io.ErrUnexpectedEOF
	}
	if err == nil {
		err = fill.partial.Sync()
	}
	closeErr := fill.partial.Close()
	err = cmp.Or(err, closeErr)
	if err == nil {
		err = os.Rename(partial, c.path(f.name))
	}
	_ = os.Remove(partial)
	c.mu.Lock()
	defer c.mu.Unlock()
	if err != nil {
		c.removeLocked(f)
		return
	}
	f.stored = time.Now()
	f.place = c.byUse.PushFront(f)
}

// filler is read and closed by one goroutine.
type filler struct {
	io.ReadCloser
	partial *os.File
	written int64
	err     error
	finish  func()
}

func (f *filler) Read(p []byte) (int, error) {
	n, err := f.ReadCloser.Read(p)
	if f.err == nil {
		_, f.err = f.partial.Write(p[:n])
		f.written += int64(n)
	}
	return n, err
}

func (f *filler) Close() error {
	f.finish()
	return f.ReadCloser.Close()
}
