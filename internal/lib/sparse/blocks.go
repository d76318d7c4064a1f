package sparse

import (
	"cmp"
	"math"
	"os"
	"slices"
	"unsafe"

	"golang.org/x/sys/unix"
)

// Span is a range of a file's bytes.
type Span struct{ Start, End int64 }

// Run is a part of a file that lies in one piece on its device.
type Run struct {
	Span
	// Address is where it starts on the device.
	Address int64
	flags   uint32
}

// From linux/fiemap.h.
const (
	ioctlFiemap = 0xc020660b
	fiemapSync  = 0x1

	extentLast      = 0x1
	extentUnwritten = 0x800
	extentMerged    = 0x1000
	extentShared    = 0x2000
)

type fiemap struct {
	start, length           uint64
	flags, mapped, count, _ uint32
	extents                 [256]struct {
		logical, physical, length uint64
		_                         [2]uint64
		flags                     uint32
		_                         [3]uint32
	}
}

// Runs says where a file's blocks are, from an offset on. The first run may start before it.
func Runs(f *os.File, from int64) (runs []Run, _ error) {
	for {
		m := &fiemap{start: uint64(from), length: math.MaxInt64, flags: fiemapSync}
		m.count = uint32(len(m.extents))
		if _, _, errno := unix.Syscall(unix.SYS_IOCTL, f.Fd(), ioctlFiemap, uintptr(unsafe.Pointer(m))); errno != 0 {
			return nil, &os.PathError{Op: "fiemap", Path: f.Name(), Err: errno}
		}
		if m.mapped == 0 {
			return runs, nil
		}
		for _, e := range m.extents[:m.mapped] {
			from = int64(e.logical + e.length)
			runs = append(runs, Run{Span{int64(e.logical), from}, int64(e.physical), e.flags})
		}
	}
}

// isPlain is false if the address does not stand for the content, as with compression.
func (r Run) isPlain() bool { return r.flags&^(extentLast|extentMerged|extentShared) == 0 }

// Changes returns, in order and in whole pages, the parts in which two clones of one file may differ.
// It reads neither of them, and neither may be written to meanwhile.
func Changes(before, after string) ([]Span, error) {
	old, err := writtenRuns(before)
	if err != nil {
		return nil, err
	}
	present, err := writtenRuns(after)
	if err != nil {
		return nil, err
	}
	var edges []int64
	for _, r := range slices.Concat(old, present) {
		edges = append(edges, r.Start, r.End)
	}
	slices.Sort(edges)
	edges = slices.Compact(edges)
	var changes []Span
	for i := 1; i < len(edges); i++ {
		if !isShared(old, present, edges[i-1]) {
			changes = addPages(changes, Span{edges[i-1], edges[i]})
		}
	}
	return changes, nil
}

// writtenRuns leaves out the blocks that read as zeros.
func writtenRuns(path string) ([]Run, error) {
	f, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	runs, err := Runs(f, 0)
	return slices.DeleteFunc(runs, func(r Run) bool { return r.flags&extentUnwritten != 0 }), err
}

// isShared reports whether two files have the same block at an offset, or a hole each.
func isShared(a, b []Run, offset int64) bool {
	x, inA := runAt(a, offset)
	y, inB := runAt(b, offset)
	if !inA || !inB {
		return inA == inB
	}
	return x.isPlain() && y.isPlain() && x.Address-x.Start == y.Address-y.Start
}

func runAt(runs []Run, offset int64) (Run, bool) {
	i, _ := slices.BinarySearchFunc(runs, offset, func(r Run, offset int64) int { return cmp.Compare(r.End-1, offset) })
	if i == len(runs) || runs[i].Start > offset {
		return Run{}, false
	}
	return runs[i], true
}

func addPages(spans []Span, next Span) []Span {
	next.Start &^= pageSize - 1
	next.End = (next.End + pageSize - 1) &^ (pageSize - 1)
	if last := len(spans) - 1; last >= 0 && spans[last].End >= next.Start {
		spans[last].End = next.End
		return spans
	}
	return append(spans, next)
}

// CanClone reports whether files in a folder can share their blocks, in a way that Changes can read.
func CanClone(dir string) bool {
	var files [2]*os.File
	for i := range files {
		f, err := os.CreateTemp(dir, "")
		if err != nil {
			return false
		}
		defer f.Close()
		_ = os.Remove(f.Name())
		files[i] = f
	}
	if unix.IoctlFileClone(int(files[0].Fd()), int(files[1].Fd())) != nil { // they are empty, so a full disk will do
		return false
	}
	_, err := Runs(files[0], 0)
	return err == nil
}
