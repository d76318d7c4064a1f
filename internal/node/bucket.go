package node

import (
	"context"
	"time"

	"github.com/hearth-sandbox/hearth/store"

	"github.com/hearth-sandbox/hearth/apitype"
	"github.com/hearth-sandbox/hearth/internal/hostrpc"
	"github.com/hearth-sandbox/hearth/internal/lib/fault"
	"github.com/hearth-sandbox/hearth/internal/model"
	"github.com/hearth-sandbox/hearth/snapshot"
)

// openHostBucket returns nil if the host has none. A joined host that has not been given one uses its relay's.
func (n *Node) openHostBucket(ctx context.Context, m model.Membership) (*snapshot.Bucket, error) {
	owner := snapshot.Owner{Cluster: m.Cluster(), Founded: m.Founded, Records: n.control, Trust: n.control}
	if n.opts.ObjectStore != "" {
		return n.openBucket(ctx, owner)
	}
	relay, isJoined := n.control.(hostrpc.Relay)
	if !isJoined {
		return nil, nil
	}
	if has, err := relay.HasObjectStore(ctx); !has {
		return nil, err
	}
	return snapshot.OpenGranted(relay.GrantObject, owner)
}

// openBucket leaves one that is down to be checked before it is first written to.
func (n *Node) openBucket(ctx context.Context, owner snapshot.Owner) (*snapshot.Bucket, error) {
	bucket, err := snapshot.OpenBucket(n.opts.ObjectStore, n.opts.ObjectStoreRegion, owner)
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, claimTimeout)
	defer cancel()
	err = bucket.Claim(ctx)
	if fault.Is(err, apitype.CodeUnavailable) {
		n.log.Warn("cannot check yet whose the object store is", "cause", err)
		return bucket, nil
	}
	return bucket, err
}

// openRelayBucket returns the bucket that an API node grants its joined hosts access to.
// Those hosts cannot collect it, so a node that has no host of its own does.
func (n *Node) openRelayBucket(ctx context.Context) (*snapshot.Bucket, error) {
	m, err := n.store.Membership(ctx, n.info.ID)
	if err != nil {
		return nil, err
	}
	owner := snapshot.Owner{Cluster: m.Cluster(), Founded: m.Founded, Records: n.store}
	if n.opts.Host { // which claims it, once it has seen that its volumes are this cluster's too
		return snapshot.OpenBucket(n.opts.ObjectStore, n.opts.ObjectStoreRegion, owner)
	}
	bucket, err := n.openBucket(ctx, owner)
	if err != nil {
		return nil, err
	}
	collect := func(ctx context.Context) error { return bucket.Collect(ctx, time.Now(), n.opts.SetAsideFor) }
	job := hostrpc.CollectBucket.Job(ownChores{n.store}, collect)
	job.OnError = func(err error) { n.log.Error(job.Name+" failed", "error", err) }
	n.background(job.Run)
	return bucket, nil
}

// ownChores hands chores to a node that has the database.
type ownChores struct{ store *store.Store }

func (c ownChores) TakeChore(ctx context.Context, chore hostrpc.Chore) (bool, error) {
	return c.store.TakeChore(ctx, string(chore), chore.Spacing())
}
