package bulk

import (
	"io"
	"sync"
)

// largeWrite is worth a system call of its own.
const largeWrite = Size / 4

// Writer gathers what is written while an earlier write is still under way, and passes it on as one piece.
// Unlike a bufio.Writer it holds nothing back from a receiver that is ready. One goroutine writes, and then flushes.
type Writer struct {
	to io.Writer
	// passed counts the first bytes, which go straight through, so that a short stream costs nothing.
	passed int

	mu      sync.Mutex
	changed sync.Cond
	// pending is nil, or the start of a large buffer.
	pending  []byte
	draining bool
	err      error
}

// NewWriter writes to to, at times from another goroutine.
func NewWriter(to io.Writer) *Writer {
	w := &Writer{to: to}
	w.changed.L = &w.mu
	return w
}

// Write may return the error of an earlier write.
func (w *Writer) Write(data []byte) (int, error) {
	if w.passed < largeWrite || len(data) >= largeWrite || !w.gather(data) {
		w.passed = min(w.passed+len(data), largeWrite)
		if err := w.Flush(); err != nil {
			return 0, err
		}
		return w.to.Write(data)
	}
	return len(data), nil
}

// gather reports false after a failure, and if no buffer is to be had.
func (w *Writer) gather(data []byte) bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	for len(w.pending)+len(data) > Size {
		w.changed.Wait()
	}
	if w.err != nil {
		return false
	}
	if w.pending == nil {
		w.pending = takeLarge()[:0]
	}
	if w.pending == nil {
		return false
	}
	w.pending = append(w.pending, data...)
	if !w.draining {
		w.draining = true
		go w.drain()
	}
	return true
}

func (w *Writer) drain() {
	var err error
	for piece := w.nextPiece(nil); piece != nil; piece = w.nextPiece(err) {
		if err == nil {
			_, err = w.to.Write(piece)
		}
		returnLarge(piece)
	}
}

// nextPiece records how the writes have gone, and returns nil once there is nothing left to write.
func (w *Writer) nextPiece(err error) []byte {
	w.mu.Lock()
	defer w.mu.Unlock()
	piece := w.pending
	w.pending = nil
	w.draining = piece != nil
	w.err = err
	w.changed.Broadcast()
	return piece
}

// Flush returns once all that has been written has been passed on, or has failed to be.
func (w *Writer) Flush() error {
	w.mu.Lock()
	defer w.mu.Unlock()
	for w.draining {
		w.changed.Wait()
	}
	return w.err
}
