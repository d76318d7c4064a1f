package paged

import (
	"bufio"
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"github.com/zeebo/xxh3"

	"github.com/hearth-sandbox/hearth/internal/lib/ident"
	"github.com/hearth-sandbox/hearth/internal/lib/sparse"
	"github.com/hearth-sandbox/hearth/snapshot"
)

// The files of a pack.
const (
	dataFile = snapshot.PagesFile
	// indexFile has a record for each page of dataFile that is not zeros: its number, and its hash.
	indexFile  = "index"
	recordSize = 4 + 16
)

// maxPackPages makes a pack 64 MiB at most. Space is freed, uploaded and damaged a pack at a time.
const maxPackPages = 16 << 10

// hash only finds a page that may be the same. Content can be made to collide, so the bytes decide.
type hash [16]byte

func hashOf(page []byte) hash { return xxh3.Hash128(page).Bytes() }

func appendRecord(index []byte, at uint32, h hash) []byte {
	return append(binary.LittleEndian.AppendUint32(index, at), h[:]...)
}

// readIndex calls fn for each page of a pack.
func readIndex(pack *snapshot.Artifact, fn func(at uint32, h hash)) error {
	index, err := os.ReadFile(filepath.Join(pack.Dir, indexFile))
	for ; len(index) >= recordSize; index = index[recordSize:] {
		fn(binary.LittleEndian.Uint32(index), hash(index[4:recordSize]))
	}
	return err
}

// countPages fails unless the pack is whole and sound.
func countPages(artifacts *snapshot.Store, name string) (int, error) {
	pack, err := artifacts.Get(snapshot.Pack, name)
	if err != nil {
		return 0, err
	}
	if _, err := os.Stat(filepath.Join(pack.Dir, dataFile)); err != nil {
		return 0, err
	}
	info, err := os.Stat(filepath.Join(pack.Dir, indexFile))
	if err != nil {
		return 0, err
	}
	return int(info.Size() / recordSize), pack.VerifyLater()
}

// openPack is one that is being filled.
type openPack struct {
	name  string
	draft *snapshot.Draft
	file  *os.File
	out   *bufio.Writer
	index []byte
}

func newPack(artifacts *snapshot.Store) (*openPack, error) {
	draft, err := artifacts.NewDraft()
	if err != nil {
		return nil, err
	}
	file, err := os.Create(filepath.Join(draft.Dir, dataFile))
	if err != nil {
		draft.Discard()
		return nil, err
	}
	return &openPack{name: "pack-" + ident.New(), draft: draft, file: file, out: bufio.NewWriterSize(file, 1<<20)}, nil
}

func (p *openPack) pages() uint32 { return uint32(len(p.index) / recordSize) }

func (p *openPack) add(page []byte, h hash) error {
	p.index = appendRecord(p.index, p.pages(), h)
	_, err := p.out.Write(page)
	return err
}

// flushThrough makes a page that has been added readable in the file.
func (p *openPack) flushThrough(at uint32) error {
	if int(p.pages()-at-1)*pageSize >= p.out.Buffered() {
		return nil
	}
	return p.out.Flush()
}

func (p *openPack) publish() error {
	defer p.discard()
	if err := p.out.Flush(); err != nil {
		return err
	}
	_, err := publishPack(p.draft, p.name, p.index)
	return err
}

func (p *openPack) discard() {
	_ = p.file.Close()
	p.draft.Discard()
}

func publishPack(draft *snapshot.Draft, name string, index []byte) (*snapshot.Artifact, error) {
	if err := os.WriteFile(filepath.Join(draft.Dir, indexFile), index, 0o600); err != nil {
		return nil, err
	}
	if _, err := draft.IndexIfShared(snapshot.Pack); err != nil {
		return nil, err
	}
	return draft.Publish(snapshot.Pack, name, snapshot.Manifest{})
}

func adoptedName(whole *snapshot.Artifact, file string) string {
	return fmt.Sprintf("pack-%s-%s", file, Identity(whole))
}

// adopt makes a pack of a snapshot's whole file, by a link, so that the snapshot can be a parent and can still go.
func adopt(artifacts *snapshot.Store, whole *snapshot.Artifact, file string) (*snapshot.Artifact, error) {
	name := adoptedName(whole, file)
	if pack, err := artifacts.Get(snapshot.Pack, name); err == nil {
		return pack, nil
	}
	if err := whole.Verify(); err != nil {
		return nil, err
	}
	draft, err := artifacts.NewDraft()
	if err != nil {
		return nil, err
	}
	defer draft.Discard()
	data := filepath.Join(draft.Dir, dataFile)
	if err := sparse.Share(filepath.Join(whole.Dir, file), data); err != nil {
		return nil, err
	}
	var index []byte
	size, err := eachPage(data, func(number uint32, page []byte) error {
		if !isZero(page) {
			index = appendRecord(index, number, hashOf(page))
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	if size%pageSize != 0 {
		return nil, errors.New("it is not a whole number of pages")
	}
	pack, err := publishPack(draft, name, index)
	if os.IsExist(err) { // another sandbox of the template was quicker
		return artifacts.Get(snapshot.Pack, name)
	}
	return pack, err
}
