package store

import (
	"context"
	"maps"
	"slices"
	"sync"

	"github.com/jackc/pgx/v5"
)

// apiLock is held, shared, by the listener of each API node.
const apiLock = `hashtext('hearth.api')`

// earlyAcks lets a create be answered while its acknowledgement is still being written. This node's statements
// wait for that write, so no client can tell. Another API node's could not, so this is only for the sole one.
type earlyAcks struct {
	mu         sync.Mutex
	isSoleNode bool
	expected   map[Ack]func()
	// unwritten has channels that are closed after the write.
	unwritten map[Ack]chan struct{}
}

func newEarlyAcks() *earlyAcks {
	return &earlyAcks{expected: map[Ack]func(){}, unwritten: map[Ack]chan struct{}{}}
}

func (e *earlyAcks) setSoleNode(isSole bool) {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.isSoleNode = isSole
}

// ServeAPI marks the store as an API node's. It comes before Listen.
func (s *Store) ServeAPI() { s.listener.servesAPI = true }

// joinAPINodes takes a connection that is listening, so each node either finds another's lock or hears of it.
func (s *Store) joinAPINodes(ctx context.Context, conn *pgx.Conn) error {
	var isSole bool
	err := conn.QueryRow(ctx, `
		SELECT pg_try_advisory_xact_lock(`+apiLock+`), pg_advisory_lock_shared(`+apiLock+`), pg_notify('hearth', $1)`,
		newAPINode).Scan(&isSole, nil, nil)
	s.early.setSoleNode(isSole && err == nil)
	return err
}

// ExpectAck has heard called if ack passes through this node before forget is. heard must not block.
func (s *Store) ExpectAck(ack Ack, heard func()) (forget func()) {
	e := s.early
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.unwritten[ack] != nil { // it has overtaken the claim's reply
		heard()
	}
	e.expected[ack] = heard
	return func() {
		e.mu.Lock()
		defer e.mu.Unlock()
		delete(e.expected, ack)
	}
}

// AnnounceAcks tells those who expect them. The caller calls written after AcknowledgeAll, whatever that returns.
func (s *Store) AnnounceAcks(acks []Ack) (written func()) {
	e := s.early
	e.mu.Lock()
	defer e.mu.Unlock()
	if !e.isSoleNode {
		return func() {}
	}
	done := make(chan struct{})
	for _, ack := range acks {
		if ack.Source != "" || e.unwritten[ack] != nil { // only a warm create takes its host's word
			continue
		}
		e.unwritten[ack] = done
		if heard := e.expected[ack]; heard != nil {
			heard()
		}
	}
	return func() {
		e.mu.Lock()
		defer e.mu.Unlock()
		maps.DeleteFunc(e.unwritten, func(_ Ack, write chan struct{}) bool { return write == done })
		close(done)
	}
}

// await returns once the acknowledgements that have been announced so far are written, or ctx has ended.
func (e *earlyAcks) await(ctx context.Context) {
	e.mu.Lock()
	writes := slices.Collect(maps.Values(e.unwritten))
	e.mu.Unlock()
	for _, written := range writes {
		select {
		case <-written:
		case <-ctx.Done():
			return
		}
	}
}
