package relay

import (
	"context"
	"time"

	"github.com/hearth-sandbox/hearth/internal/hostrpc"
)

// TakeChore asks the database at most once in each period, however many hosts ask.
func (h *session) TakeChore(ctx context.Context, chore hostrpc.Chore) (bool, error) {
	period := chore.Spacing()
	name := string(chore)
	if chore != hostrpc.CollectBucket { // the others are done once for each volume folder
		name += " " + h.volumeFolder()
	}
	if period == 0 || !h.relay.isDue(name, period) {
		return false, nil
	}
	return h.store.TakeChore(ctx, name, period)
}

func (r *Relay) isDue(chore string, period time.Duration) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	if time.Since(r.choresAsked[chore]) < period {
		return false
	}
	r.choresAsked[chore] = time.Now()
	return true
}

// volumeFolder is empty until the host has registered.
func (h *session) volumeFolder() string {
	h.beating.Lock()
	defer h.beating.Unlock()
	if h.registered == nil || len(h.registered.VolumeFolders) == 0 {
		return ""
	}
	return h.registered.VolumeFolders[0]
}

func (h *session) DeletedVolumes(ctx context.Context) ([]string, error) {
	return h.store.DeletedVolumes(ctx, h.id)
}

func (h *session) ForgetVolume(ctx context.Context, id string) error {
	return h.store.ForgetVolume(ctx, id)
}

func (h *session) VolumeHeldSince(ctx context.Context, id string) (time.Time, error) {
	return h.store.VolumeHeldSince(ctx, id)
}

func (h *session) Refetchable(ctx context.Context, artifacts []string) ([]string, error) {
	return h.store.Refetchable(ctx, artifacts)
}

func (h *session) ForgetImages(ctx context.Context, artifacts []string) error {
	return h.store.ForgetImages(ctx, h.id, artifacts)
}
