package agent

import (
	"bytes"
	"slices"
	"sync"
	"time"

	"github.com/hearth-sandbox/hearth/apitype"
	"github.com/hearth-sandbox/hearth/internal/guest/wire"
	"github.com/hearth-sandbox/hearth/internal/lib/bulk"
	"github.com/hearth-sandbox/hearth/internal/lib/fault"
	"github.com/hearth-sandbox/hearth/internal/lib/tail"
)

const (
	// maxOutput is what a command keeps for reattaching. It is larger than the socket
	// buffers between here and a client, whose content is lost with the connection.
	maxOutput = 16 << 20
	// maxLead is how far a process may get ahead of an attached reader.
	maxLead = 256 << 10
	// maxLateLead replaces it once the command's own process has ended. The processes that it has left have only
	// so long to finish, and must not spend that time waiting for a reader.
	maxLateLead = maxOutput / 4
	// chunkOverhead makes tiny writes count for the memory that they really take.
	chunkOverhead = 64
	// reattachGrace is how long a reader that vanished still holds the process back.
	reattachGrace = 5 * time.Second
)

type chunk struct {
	wire.Output
	// offset is the cost of all earlier chunks.
	offset int
}

// output numbers a command's output from 1 and keeps the newest of it.
type output struct {
	mu      sync.Mutex
	changed sync.Cond
	chunks  []chunk
	first   uint64 // the number of chunks[0]
	total   int    // the cost of all chunks so far
	lead    int
	closed  bool
	readers map[*reader]struct{}
}

type reader struct {
	next uint64
	gone bool
}

func newOutput() *output {
	o := &output{first: 1, lead: maxLead, readers: map[*reader]struct{}{}}
	o.changed.L = &o.mu
	return o
}

func (o *output) endLocked() uint64 { return o.first + uint64(len(o.chunks)) }

// costFromLocked is the cost of chunk seq and all after it.
func (o *output) costFromLocked(seq uint64) int {
	if seq >= o.endLocked() {
		return 0
	}
	return o.total - o.chunks[seq-o.first].offset
}

func (o *output) size() int {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.costFromLocked(o.first)
}

func (o *output) last() uint64 {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.endLocked() - 1
}

// tail returns the end of the output, to explain a failure with.
func (o *output) tail() string {
	o.mu.Lock()
	defer o.mu.Unlock()
	var end tail.Buffer
	for _, c := range o.chunks {
		_, _ = end.Write(c.Data)
	}
	return end.String()
}

func (o *output) slowReaderLocked() bool {
	for r := range o.readers {
		if o.costFromLocked(r.next) >= o.lead {
			return true
		}
	}
	return false
}

// write adds data, after waiting for slow readers.
func (o *output) write(kind wire.Kind, data []byte) {
	o.mu.Lock()
	defer o.mu.Unlock()
	for o.slowReaderLocked() {
		o.changed.Wait()
	}
	for piece := range slices.Chunk(bytes.Clone(data), wire.ChunkSize) {
		o.chunks = append(o.chunks, chunk{Output: wire.Output{Kind: kind, Data: piece}, offset: o.total})
		o.total += len(piece) + chunkOverhead
	}
	for o.costFromLocked(o.first) > maxOutput {
		o.chunks[0] = chunk{}
		o.chunks = o.chunks[1:]
		o.first++
	}
	o.changed.Broadcast()
}

func (o *output) setLead(lead int) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.lead = lead
	o.changed.Broadcast()
}

func (o *output) close() {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.closed = true
	o.changed.Broadcast()
}

// attach starts a reader after chunk number after, or at the oldest kept when after is nil.
func (o *output) attach(after *uint64) (*reader, error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	r := &reader{next: o.first}
	if after != nil {
		if *after >= o.endLocked() {
			return nil, fault.New(apitype.CodeInvalid,
				"event %d does not exist yet; the newest is %d", *after, o.endLocked()-1)
		}
		r.next = *after + 1
		if r.next < o.first {
			return nil, fault.New(apitype.CodeOutputExpired, "events %d to %d are no longer kept", r.next, o.first-1)
		}
	}
	for old := range o.readers {
		if old.gone { // this is the return that it was waiting for
			delete(o.readers, old)
		}
	}
	o.readers[r] = struct{}{}
	o.changed.Broadcast()
	return r, nil
}

// read blocks until the reader's next chunk exists, and returns its number and as many chunks as are worth one write.
// It returns none at the end, or once the reader is gone.
func (o *output) read(r *reader) (first uint64, pieces []wire.Output) {
	o.mu.Lock()
	defer o.mu.Unlock()
	for r.next == o.endLocked() && !o.closed && !r.gone {
		o.changed.Wait()
	}
	first = r.next
	for size := 0; !r.gone && r.next < o.endLocked() && size < bulk.Size; r.next++ {
		piece := o.chunks[r.next-o.first].Output
		pieces = append(pieces, piece)
		size += len(piece.Data) + chunkOverhead
	}
	o.changed.Broadcast()
	return first, pieces
}

// abandon marks a reader whose connection broke, and forgets it unless its client comes back in time.
func (o *output) abandon(r *reader) {
	o.mu.Lock()
	defer o.mu.Unlock()
	r.gone = true
	o.changed.Broadcast()
	time.AfterFunc(reattachGrace, func() { o.detach(r) })
}

func (o *output) detach(r *reader) {
	o.mu.Lock()
	defer o.mu.Unlock()
	delete(o.readers, r)
	o.changed.Broadcast()
}
