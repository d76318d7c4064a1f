package placement

import (
	"context"
	"slices"
	"time"

	"github.com/hearth-sandbox/hearth/internal/lib/failpoint"
	"github.com/hearth-sandbox/hearth/internal/lib/loop"
	"github.com/hearth-sandbox/hearth/internal/model"
)

// Retag points names at a build once their pools have warm sandboxes of it, so that no create meets a cold gap.
// If the hosts have no room for both builds, the tags move after StartTimeout all the same.
func (p *Placer) Retag(ctx context.Context, who model.Actor, tenant string, names []string, build string) error {
	if err := p.store.AnnounceTags(ctx, tenant, names, build, p.longestWait()); err != nil {
		return err
	}
	for deadline := time.Now().Add(p.cfg.StartTimeout); time.Now().Before(deadline); {
		pools, err := p.store.Pools(ctx)
		if err != nil {
			return err
		}
		if !stillFilling(pools, tenant, names, build) || !loop.Sleep(ctx, 50*time.Millisecond) {
			break
		}
	}
	failpoint.Reach(failpoint.BeforeTagsMove)
	return p.store.MoveTags(ctx, who, tenant, names, build)
}

// stillFilling reports whether one of the tags' pools has fewer of the next build ready than it needs.
func stillFilling(pools []model.Pool, tenant string, names []string, build string) bool {
	for i, next := range pools {
		if !next.Next || next.StartPoint != build || next.Tenant != tenant || !slices.Contains(names, next.Template) {
			continue
		}
		present := pools[i-1] // a tag's next build is listed right after its present one
		if next.Ready < min(next.Min, present.Ready) {
			return true
		}
	}
	return false
}
