package sandboxes

import (
	"bytes"
	"context"
	"io"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/hearth-sandbox/hearth/apitype"
	"github.com/hearth-sandbox/hearth/internal/guest/wire"
	"github.com/hearth-sandbox/hearth/internal/host/disk"
	"github.com/hearth-sandbox/hearth/internal/host/images"
	"github.com/hearth-sandbox/hearth/internal/hostrpc"
	"github.com/hearth-sandbox/hearth/internal/lib/fault"
	"github.com/hearth-sandbox/hearth/internal/lib/ident"
	"github.com/hearth-sandbox/hearth/internal/model"
)

const (
	// maxIndexBytes is room for about a million files.
	maxIndexBytes = 128 << 20
	// indexLifetime covers the pages of a listing, and the download that follows it.
	indexLifetime = time.Minute
	// maxIndexers bounds the machines that are reading a snapshot's disk at once.
	maxIndexers = 4
)

type indexKey struct{ snapshot, path, user string }

// indexes keeps the indexes of snapshots' folders that were made lately, up to maxIndexBytes in all.
type indexes struct {
	kept     *sync.Map // indexKey → []byte
	room     *semaphore.Weighted
	indexers *semaphore.Weighted
}

func newIndexes() indexes {
	return indexes{new(sync.Map), semaphore.NewWeighted(maxIndexBytes), semaphore.NewWeighted(maxIndexers)}
}

func (x indexes) keep(key indexKey, index []byte) {
	size := int64(cap(index))
	if !x.room.TryAcquire(size) {
		return
	}
	x.kept.Store(key, index)
	time.AfterFunc(indexLifetime, func() {
		x.kept.Delete(key)
		x.room.Release(size)
	})
}

// openComparison gives the agent an index of the folder as it was in the snapshot req.Since.
// The index is made only now, so that a snapshot costs nothing more for it.
func (s *Service) openComparison(ctx context.Context, ref hostrpc.Ref, req *wire.Request) (*wire.Call, error) {
	sb, row, err := s.resolve(ctx, ref)
	if err != nil {
		return nil, err
	}
	if err := sb.inst.Guest.Agent().Require(string(wire.OpCompare)); err != nil {
		return nil, err
	}
	saved, err := s.cfg.Images.StartPoint(ctx, req.Since)
	if err != nil {
		return nil, err
	}
	req = withDefaults(req, sb.setup, row.Env)
	index, err := s.indexOf(ctx, sb, saved, req)
	if err != nil {
		return nil, explainIndex(err)
	}
	req.Since = ""
	req.Comparison = &wire.Comparison{SavedAt: saved.Setup.SavedAt}
	call, err := s.Open(ctx, ref, req)
	if err != nil {
		return nil, err
	}
	go call.SendAll(bytes.NewReader(index)) //nolint:errcheck // the reply says how it went
	return call, nil
}

func (s *Service) indexOf(
	ctx context.Context, sb *sandbox, saved *model.StartPoint, req *wire.Request,
) ([]byte, error) {
	key := indexKey{saved.ID, req.Path, req.User}
	if index, found := s.indexes.kept.Load(key); found {
		return index.([]byte), nil
	}
	ctx, cancel := context.WithTimeout(ctx, s.daemon.StartTimeout)
	defer cancel()
	if err := s.indexes.indexers.Acquire(ctx, 1); err != nil {
		return nil, fault.New(apitype.CodeNoCapacity, "the host is busy reading other snapshots")
	}
	defer s.indexes.indexers.Release(1)
	index, err := s.readIndex(ctx, sb, saved, &wire.Request{Op: wire.OpIndex, Path: req.Path, User: req.User})
	if err != nil {
		return nil, err
	}
	s.indexes.keep(key, index)
	return index, nil
}

// readIndex boots the snapshot's disk in a machine that has no network and no volumes, since a guest wrote that disk.
func (s *Service) readIndex(
	ctx context.Context, sb *sandbox, saved *model.StartPoint, req *wire.Request,
) ([]byte, error) {
	if err := s.cfg.Disk.Admit(); err != nil {
		return nil, err
	}
	reservation := s.cfg.Memory.Admit(ctx, saved.MemoryMiB, s.pools.Evict)
	if reservation == nil {
		return nil, fault.New(apitype.CodeNoCapacity, "the host of sandbox %s has no memory to read a snapshot", sb.id)
	}
	defer reservation.Release()
	defer s.cfg.Launcher.Artifacts.Pin(saved.Artifacts...)()
	machine := images.Machine{Name: "boot-" + ident.New(), Shape: saved.Shape}
	inst, err := s.cfg.Images.BootDisk(ctx, saved.ID, machine, s.cfg.Volumes.Folders(saved.Setup.Volumes))
	if err != nil {
		return nil, err
	}
	defer inst.Destroy() //nolint:errcheck // FreeLeftovers tries again
	call, err := inst.Guest.Open(ctx, req)
	if err != nil {
		return nil, err
	}
	defer call.Close()
	index, err := io.ReadAll(io.LimitReader(call.Data(), maxIndexBytes+1))
	if len(index) > maxIndexBytes {
		return nil, fault.New(apitype.CodeTooLarge, "the folder had too many files to compare; name one below it")
	}
	return index, err
}

func explainIndex(err error) error {
	err = disk.Explain(err)
	if fault.From(err).Code != fault.Internal {
		return err
	}
	return fault.New(apitype.CodeStartFailed, "the snapshot could not be read: %.500s", model.Printable(err.Error()))
}
