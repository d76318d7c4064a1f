package bench

import (
	"context"
	"fmt"
	"time"

	"github.com/hearth-sandbox/hearth/client"
	"github.com/hearth-sandbox/hearth/internal/lib/loop"
)

// lifecycle times a 512 MiB sandbox whose one process holds some random memory, and then ten times as much.
func (r *run) lifecycle(ctx context.Context) error {
	if err := r.fill(ctx, 0); err != nil {
		return err
	}
	for _, dirty := range []int{32, 320} {
		if err := r.cycle(ctx, dirty); err != nil {
			return err
		}
	}
	return nil
}

func (r *run) cycle(ctx context.Context, dirtyMiB int) error {
	row := func(name string) *series { return r.row(fmt.Sprintf("%s_%d_mib", name, dirtyMiB)) }
	suspend := row("suspend")
	resume := row("resume")
	bare := row("bare_restore")
	fork := row("fork")
	script := fmt.Sprintf("import os, time; kept = os.urandom(%d << 20); print(); time.sleep(1e6)", dirtyMiB)
	stream, err := r.c.CreateAndStart(ctx, client.CreateRequest{
		TimeoutSeconds: new(3600),
		Size:           client.Size{MemoryMiB: 512},
		Command:        &client.CommandRequest{Argv: []string{"python3", "-uc", script}},
	})
	if err != nil {
		return err
	}
	id := stream.Sandbox.ID
	defer r.discard(ctx, stream.Sandbox)
	_, err = stream.Next()
	stream.Close()
	if err != nil {
		return err
	}
	if err := r.measureStored(ctx, id, dirtyMiB); err != nil {
		return err
	}
	for i := 0; i < max(1, r.Samples/4) && loop.Sleep(ctx, 300*time.Millisecond); i++ {
		_ = suspend.time(func() error {
			_, err := r.c.Suspend(ctx, id)
			return err
		})
		loop.Sleep(ctx, 300*time.Millisecond)
		r.bareRestore(ctx, bare, func() {
			_ = resume.time(func() error {
				_, err := r.c.Resume(ctx, id, client.ResumeRequest{})
				return err
			})
		})
		var forks *client.SandboxList
		err := fork.time(func() (err error) {
			forks, err = r.c.Fork(ctx, id, client.ForkRequest{})
			return err
		})
		if err == nil {
			r.discard(ctx, &forks.Sandboxes[0])
		}
	}
	return nil
}

// measureStored must take the sandbox's first snapshot, because a later one stores only what has changed.
func (r *run) measureStored(ctx context.Context, id string, dirtyMiB int) error {
	saved, err := r.c.CreateSnapshot(ctx, id, client.SnapshotRequest{})
	if err != nil {
		return err
	}
	r.report.Figures[fmt.Sprintf("stored_with_%d_dirty_mib", dirtyMiB)] = float64(saved.StoredBytes) / (1 << 20)
	return r.c.DeleteSnapshot(ctx, saved.ID)
}
