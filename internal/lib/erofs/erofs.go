// Package erofs writes an EROFS image in one pass over its files' data. The same input gives the same bytes.
//
// It keeps to what gVisor can read and map: no compression, no extended attributes, and no file's data inline.
// The Go libraries cannot do that or have no hard links, and mkfs.erofs needs the tree on a disk first.
package erofs

import (
	"bufio"
	"encoding/binary"
	"fmt"
	"io"
)

// BlockSize is the unit of an image's size.
const BlockSize = 4096

const (
	blockBits        = 12
	magic            = 0xe0f5e1e2
	superblockOffset = 1024
	featureChunks    = 4
)

// Node is a file of any type. One that is in several folders has hard links.
type Node struct {
	// Mode has the type and the permissions, as in stat(2).
	Mode     uint32
	UID, GID uint32
	// ModTime is in seconds since 1970.
	ModTime  int64
	Data     Extent
	Target   string
	Children map[string]*Node
}

// Extent is where a file's data is.
type Extent struct {
	block uint32
	size  int64
	// chunks has the first block of each chunk, if the file has a hole.
	chunks []uint32
}

type superblock struct {
	Magic, Checksum, CompatibleFeatures uint32
	BlockBits, ExtraSlots               uint8
	RootID                              uint16
	Inodes, BuildTime                   uint64
	BuildNanos, Blocks, InodeBlock      uint32
}

// featuresTail follows the superblock of an image that has holes. Any other has zeros there, which its hash omits.
type featuresTail struct {
	_                    [36]byte
	IncompatibleFeatures uint32
}

// Writer lays an image out as a superblock, the files' data, large folders, and the inodes.
type Writer struct {
	file   io.WriterAt
	out    *bufio.Writer
	blocks uint32
	chunk  []byte
	// hasHoles is set once a file has one.
	hasHoles bool
}

// NewWriter starts an image in an empty file.
func NewWriter(file io.WriterAt) *Writer {
	w := &Writer{file: file, blocks: 1}
	w.out = bufio.NewWriterSize(io.NewOffsetWriter(file, BlockSize), 256<<10)
	return w
}

var zeros [BlockSize]byte

// endBlock pads the size bytes that have been written since the last block's end.
func (w *Writer) endBlock(size int64) error {
	w.blocks += uint32((size + BlockSize - 1) / BlockSize)
	_, err := w.out.Write(zeros[:-size&(BlockSize-1)])
	return err
}

// Finish writes the tree.
func (w *Writer) Finish(root *Node) error {
	table := newTable(root)
	for _, in := range table.inodes {
		if err := w.writeOutline(table, in); err != nil {
			return err
		}
	}
	header := superblock{
		Magic:      magic,
		BlockBits:  blockBits,
		RootID:     uint16(table.inodes[0].id()),
		Inodes:     uint64(len(table.inodes)),
		InodeBlock: w.blocks,
	}
	if err := table.writeTo(w.out); err != nil {
		return err
	}
	if err := w.endBlock(table.size); err != nil {
		return err
	}
	if err := w.out.Flush(); err != nil {
		return err
	}
	header.Blocks = w.blocks
	to := io.NewOffsetWriter(w.file, superblockOffset)
	if err := binary.Write(to, binary.LittleEndian, header); err != nil {
		return err
	}
	if !w.hasHoles {
		return nil
	}
	return binary.Write(to, binary.LittleEndian, featuresTail{IncompatibleFeatures: featureChunks})
}

// writeOutline stores a folder's entries or a link's target, if they do not fit beside the inode.
func (w *Writer) writeOutline(t *table, in *inode) error {
	if in.isInline() || in.bodySize == 0 {
		return nil
	}
	in.block = w.blocks
	if _, err := w.out.Write(t.body(in)); err != nil {
		return err
	}
	return w.endBlock(in.bodySize)
}

// Size returns the length of the image that starts at offset.
func Size(r io.ReaderAt, offset int64) (int64, error) {
	var header superblock
	from := io.NewSectionReader(r, offset+superblockOffset, BlockSize)
	if err := binary.Read(from, binary.LittleEndian, &header); err != nil {
		return 0, err
	}
	if header.Magic != magic {
		return 0, fmt.Errorf("there is no EROFS image at offset %d", offset)
	}
	return int64(header.Blocks) << header.BlockBits, nil
}
