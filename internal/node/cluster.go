package node

import (
	"context"
	"fmt"
	"time"

	"github.com/hearth-sandbox/hearth/internal/host/volumes"
	"github.com/hearth-sandbox/hearth/internal/model"
	"github.com/hearth-sandbox/hearth/snapshot"
)

const (
	useEmptyFolder = "to join another cluster, use an empty data folder"
	// claimTimeout bounds what an object store that does not answer adds to a start.
	claimTimeout = 10 * time.Second
)

// hasCluster reports whether the data folder has been used in one. A host of the first two releases kept no id.
func (n *Node) hasCluster() bool { return n.info.Cluster != "" || n.info.Runtime != "" }

func (n *Node) ownCluster() string {
	if n.info.Cluster == "" {
		return "a cluster that knows it as node " + n.info.ID
	}
	return fmt.Sprintf("cluster %q", n.info.Cluster)
}

// checkMembership refuses a database that is not the data folder's, for which all in the folder would be garbage.
func (n *Node) checkMembership(m model.Membership) error {
	isOwn := m.Cluster() == n.info.Cluster
	if n.info.Cluster == "" {
		isOwn = m.Known || !n.hasCluster()
	}
	if isOwn {
		return nil
	}
	database := fmt.Sprintf("belongs to cluster %q", m.Cluster())
	if m.Cluster() == "" {
		database = "is empty"
	}
	return fmt.Errorf("the data folder %s belongs to %s, and the database %s; check --database-url, or %s",
		n.opts.DataDir, n.ownCluster(), database, useEmptyFolder)
}

func (n *Node) membership(ctx context.Context) (model.Membership, error) {
	if n.opts.joins() {
		return n.control.Membership(ctx)
	}
	return n.store.Membership(ctx, n.info.ID)
}

// enterCluster makes sure that all that the node stores things in is one cluster's, and labels what is new.
func (n *Node) enterCluster(ctx context.Context) error {
	m, err := n.membership(ctx)
	if err != nil {
		return err
	}
	if err := n.checkMembership(m); err != nil {
		return err
	}
	if n.opts.Host {
		if err := n.openHostStores(ctx, m); err != nil {
			return err
		}
	}
	n.info.Cluster = m.Cluster()
	n.info.Options = n.opts
	return n.saveInfo()
}

// openHostStores labels neither the object store nor the volume folder if one of them is another cluster's.
func (n *Node) openHostStores(ctx context.Context, m model.Membership) (err error) {
	volumeDir := n.opts.volumeDir(n.opts.DataDir)
	if last := n.info.Options.volumeDir(n.opts.DataDir); last != volumeDir && n.hasSandboxes() {
		return fmt.Errorf("sandboxes that use the volume folder %s are still here; "+
			"give it as --volume-dir, or run `hearth down` before changing it", last)
	}
	if _, err := volumes.ReadLabel(volumeDir, m.Cluster()); err != nil {
		return err
	}
	bucket, err := n.openHostBucket(ctx, m)
	if err != nil {
		return err
	}
	n.volumeFolders, err = volumes.Label(volumeDir, m.Cluster())
	if err != nil {
		return err
	}
	n.artifacts, err = snapshot.Open(n.path("artifacts"))
	if err != nil {
		return err
	}
	n.artifacts.Bucket = bucket
	return nil
}
