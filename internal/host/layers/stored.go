package layers

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"syscall"

	goerofs "github.com/erofs/go-erofs"

	"github.com/hearth-sandbox/hearth/internal/guest/layer"
	"github.com/hearth-sandbox/hearth/internal/lib/chunks"
	"github.com/hearth-sandbox/hearth/internal/lib/erofs"
	"github.com/hearth-sandbox/hearth/snapshot"
)

// notesFile is in a layer's image, beside the files that the agent reads.
const notesFile = "notes.json"

// notes say what a layer leaves to the layers below it.
type notes struct {
	Empty bool `json:"empty,omitempty"`
	// HidesAll marks a layer that has deleted everything below it.
	HidesAll bool `json:"hides_all,omitempty"`
	// Implied are the folders that the archive used and did not list, parents first.
	Implied []string `json:"implied,omitempty"`
	// Links maps each hard link whose target is in a lower layer to that target. An empty file holds its place.
	Links map[string]string `json:"links,omitempty"`
}

// stored is a layer in the store.
type stored struct {
	ref snapshot.Ref
	notes
}

// convert stores an archive as a layer. Without lower, the result suits any image.
func (s *Store) convert(ctx context.Context, lower *View, archive io.Reader) (*stored, error) {
	draft, err := s.Artifacts.NewDraft()
	if err != nil {
		return nil, err
	}
	defer draft.Discard()
	file, err := os.Create(filepath.Join(draft.Dir, snapshot.RootFile))
	if err != nil {
		return nil, err
	}
	defer file.Close()
	indexer := chunks.NewWriter(file)
	c := newConverter(erofs.NewWriter(indexer), lower)
	c.admit = func() error { return s.admit(ctx) }
	if err := c.read(archive); err != nil {
		return nil, err
	}
	result := c.finish()
	if err := writeImage(c.out, result); err != nil {
		return nil, err
	}
	index, err := indexer.Index()
	if err != nil {
		return nil, err
	}
	hash, err := draft.AddIndex(index)
	if err != nil {
		return nil, err
	}
	ref := snapshot.Ref{Kind: snapshot.Layer, Name: snapshot.LayerName(hash)}
	s.Pin(ref.Name)
	return &stored{ref, result.notes}, publish(draft, ref, snapshot.Manifest{})
}

func (s *Store) admit(ctx context.Context) error {
	if err := context.Cause(ctx); err != nil || s.Admit == nil {
		return err
	}
	return s.Admit()
}

func writeImage(out *erofs.Writer, result *converted) error {
	top := newDirNode()
	top.Children[layer.FilesDir] = result.files
	if result.mask != nil {
		top.Children[layer.MaskDir] = result.mask
	}
	if err := addJSON(out, top, notesFile, result.notes); err != nil {
		return err
	}
	if err := addJSON(out, top, layer.CapabilitiesFile, result.capabilities); err != nil {
		return err
	}
	if err := addJSON(out, top, layer.FIFOsFile, result.fifos); err != nil {
		return err
	}
	return out.Finish(top)
}

// addJSON leaves out an empty value, which would take a block.
func addJSON(out *erofs.Writer, dir *erofs.Node, name string, value any) error {
	text, err := json.Marshal(value)
	if err != nil || string(text) == "{}" || string(text) == "null" {
		return err
	}
	data, err := out.WriteData(bytes.NewReader(text), int64(len(text)))
	dir.Children[name] = &erofs.Node{Mode: syscall.S_IFREG | 0o444, Data: data}
	return err
}

// image is an opened layer or flat image. A host has written it, and never a guest.
type image struct {
	fs.FS
	io.Closer
}

func (s *Store) openImage(ref snapshot.Ref) (*image, error) {
	s.Pin(ref.Name)
	file, err := s.Artifacts.OpenFile(context.Background(), ref) // each request to the bucket has its own limit
	if err != nil {
		return nil, err
	}
	files, err := goerofs.Open(file)
	if err != nil {
		return nil, errors.Join(fmt.Errorf("%s is corrupt: %w", ref.Name, err), file.Close())
	}
	return &image{files, file}, nil
}

func (i *image) readJSON(name string, into any) error {
	text, err := fs.ReadFile(i.FS, path.Join("/", name))
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if err != nil {
		return err
	}
	return json.Unmarshal(text, into)
}

// describe reads the notes of a layer that this host has.
func (s *Store) describe(name string) (*stored, error) {
	found := &stored{ref: snapshot.Ref{Kind: snapshot.Layer, Name: name}}
	opened, err := s.openImage(found.ref)
	if err != nil {
		return nil, err
	}
	defer opened.Close()
	return found, opened.readJSON(notesFile, &found.notes)
}
