package service

import (
	"context"
	"errors"
	"time"

	"github.com/hearth-sandbox/hearth/apitype"
	"github.com/hearth-sandbox/hearth/internal/guest/wire"
	"github.com/hearth-sandbox/hearth/internal/hostrpc"
	"github.com/hearth-sandbox/hearth/internal/lib/fault"
)

const (
	// callTimeout bounds calls that should be quick, against an agent that only pings.
	callTimeout = 5 * time.Minute
	// maxListingBytes bounds what a guest can make the API hold for one listing: some 100,000 entries.
	maxListingBytes = 16 << 20
	minEntryBytes   = 128
)

var errSlowCall = fault.New(apitype.CodeGuestUnreachable, "the sandbox's agent did not finish within %s", callTimeout)

// ErrRewound is the interruption after which a stream or a watcher cannot go on.
var ErrRewound = fault.New(apitype.CodeInterrupted,
	"the call was cut by a rollback or a restart of the sandbox, which has undone what it was following")

// Open starts a call to a sandbox's agent.
func (s *Service) Open(ctx context.Context, c Caller, id string, req *wire.Request) (*wire.Call, error) {
	if err := c.Require(Member); err != nil {
		return nil, err
	}
	if err := checkCall(req); err != nil {
		return nil, err
	}
	var call *wire.Call
	err := s.onHost(ctx, c, id, autoResume, func(h hostrpc.Host, ref hostrpc.Ref) (err error) {
		call, err = h.Open(ctx, ref, req)
		return err
	})
	if fault.Is(err, hostrpc.CodeRewound) {
		return nil, ErrRewound
	}
	return call, err
}

// MayGoOn reports whether err is an interruption that has undone nothing, as a snapshot's is.
func MayGoOn(err error) bool {
	return fault.Is(err, apitype.CodeInterrupted) && !errors.Is(err, ErrRewound)
}

// Begin opens a call and reads its first event, so that a refusal still gets its own status.
func (s *Service) Begin(ctx context.Context, c Caller, id string, req *wire.Request, event any) (*wire.Call, error) {
	call, err := s.Open(ctx, c, id, req)
	if err != nil {
		return nil, err
	}
	if err := call.Expect(wire.KindEvent, event); err != nil {
		call.Close()
		return nil, err
	}
	return call, nil
}

// Do makes a call to a sandbox's agent that has no body and no stream.
func (s *Service) Do(ctx context.Context, c Caller, id string, req *wire.Request, result any) error {
	ctx, cancel := context.WithTimeoutCause(ctx, callTimeout, errSlowCall)
	defer cancel()
	call, err := s.Open(ctx, c, id, req)
	if err != nil {
		return err
	}
	return call.Finish(result)
}

// ReadDir collects a listing.
func (s *Service) ReadDir(ctx context.Context, c Caller, id string, req *wire.Request) ([]wire.Entry, error) {
	ctx, cancel := context.WithTimeoutCause(ctx, callTimeout, errSlowCall)
	defer cancel()
	call, err := s.Open(ctx, c, id, req)
	if err != nil {
		return nil, err
	}
	defer call.Close()
	var entries []wire.Entry
	for size := 0; size < maxListingBytes; {
		f, err := call.Next()
		if err != nil {
			return nil, err
		}
		switch f.Kind {
		case wire.KindResult:
			return entries, nil
		case wire.KindEvent:
			var e wire.Entry
			if err := f.Decode(&e); err != nil {
				return nil, err
			}
			entries = append(entries, e)
			size += max(len(f.Payload), minEntryBytes)
		}
	}
	return nil, invalid("the listing is larger than %d MiB; ask for less depth", maxListingBytes>>20)
}
