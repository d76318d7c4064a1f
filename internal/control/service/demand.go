package service

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"time"

	"github.com/hearth-sandbox/hearth/apitype"
	"github.com/hearth-sandbox/hearth/internal/model"
	"github.com/hearth-sandbox/hearth/store"
)

const (
	// maxUnpooled bounds the templates and sizes that an overview lists although they have no pool.
	maxUnpooled = 20
	// A pool that misses at most one create in missesTolerated is doing its job.
	missesTolerated = 10
	maxPoolChanges  = 1000
)

// sumDemand lists the pools, and then the most wanted of what has none. Tags of one build share their demand.
func (s *Service) sumDemand(
	ctx context.Context, c Caller, pools []model.Pool, records []createRecord,
) ([]apitype.PoolDemand, error) {
	changes, err := s.store.Entries(ctx, store.AuditFilter{
		Action: "pool.set", Outcome: outcomeOK, Since: time.Now().Add(-overviewWindow), Limit: maxPoolChanges,
	})
	if err != nil {
		return nil, err
	}
	bySpec := map[model.Spec][]createRecord{}
	for _, record := range records {
		if record.failure == nil {
			bySpec[record.spec] = append(bySpec[record.spec], record)
		}
	}
	all := convert(pools, func(pool *model.Pool) apitype.PoolDemand {
		return demandOn(pool, bySpec[pool.Spec], lastSet(pool, changes))
	})
	for _, pool := range pools {
		delete(bySpec, pool.Spec)
	}
	unpooled := slices.SortedFunc(maps.Values(bySpec), func(a, b []createRecord) int {
		return cmp.Or(len(b)-len(a), a[0].ended.Compare(b[0].ended))
	})
	for _, creates := range unpooled[:min(len(unpooled), maxUnpooled)] {
		all = append(all, s.demandWithoutPool(ctx, c, creates))
	}
	return all, nil
}

// lastSet finds a pool's time among changes, which are newest first.
func lastSet(pool *model.Pool, changes []model.Entry) time.Time {
	for _, change := range changes {
		if change.Tenant == pool.Tenant && change.Target == pool.Template {
			return change.Time
		}
	}
	return time.Time{}
}

func demandOn(pool *model.Pool, creates []createRecord, setAt time.Time) apitype.PoolDemand {
	isWarm := func(record createRecord) bool { return record.warm }
	isEarlier := func(record createRecord) bool { return record.ended.Before(setAt) }
	misses := slices.DeleteFunc(slices.Clone(creates), isWarm)
	demand := apitype.PoolDemand{Pool: viewPool(pool), Creates: len(creates), Misses: len(misses)}
	later := slices.DeleteFunc(slices.Clone(creates), isEarlier)
	laterMisses := slices.DeleteFunc(misses, isEarlier)
	demand.Short = missesTolerated*len(laterMisses) > len(later)
	return demand
}

// demandWithoutPool describes the pool that would serve the newest of the creates.
func (s *Service) demandWithoutPool(ctx context.Context, c Caller, creates []createRecord) apitype.PoolDemand {
	newest := creates[len(creates)-1]
	pool := &model.Pool{Tenant: newest.tenant, Template: newest.template, Spec: newest.spec}
	c.Tenant = newest.tenant
	isNamed := s.canHavePool(ctx, c, newest)
	switch {
	case !isNamed:
		pool.Template = newest.spec.StartPoint
	case newest.image != "":
		pool.Template = model.ImagePrefix + newest.image
	}
	demand := demandOn(pool, creates, time.Time{})
	demand.Unnamed = !isNamed
	return demand
}

// canHavePool looks at the start point too, since a snapshot's sandboxes have the template of its source.
func (s *Service) canHavePool(ctx context.Context, c Caller, create createRecord) bool {
	b, err := s.resolveTemplate(ctx, c, create.spec.StartPoint)
	if err != nil || b.Kind != model.KindTemplate {
		return false
	}
	if create.image != "" {
		return true
	}
	_, err = s.emptyPool(ctx, c, create.template, apitype.Size(create.spec.Shape))
	return err == nil
}
