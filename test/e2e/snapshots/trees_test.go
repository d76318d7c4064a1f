package snapshots

import (
	"math/rand/v2"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/hearth-sandbox/hearth/client"
	. "github.com/hearth-sandbox/hearth/test/harness"
)

// tree is sandboxes and snapshots that descend from each other.
type tree struct {
	t         *testing.T
	node      *Node
	bucket    *Bucket
	random    *rand.Rand
	boxes     []Box
	snapshots []savedState
	// outages counts those that came while the host was loading.
	outages int
}

type savedState struct{ id, sandbox, checksums string }

func TestRandomTreesOfSnapshotsRestoreToTheRightBytes(t *testing.T) {
	bucket := StartBucket(t)
	bucket.DamageEachRangeOnce()
	n := StartNode(t, "up", "--database-url="+Shared.NewDatabase(t), "--pool-min=0", "--pool-max=0",
		"--object-store", bucket.URL, "--object-store-region", BucketRegion)
	root := n.TinyBox(t)
	root.Sh("busybox dd if=/dev/urandom of=/data bs=1M count=6") // more than a host loads before a start
	dirty(root, 3)
	tr := &tree{t: t, node: n, bucket: bucket, random: rand.New(rand.NewPCG(*Seed, 15)), boxes: []Box{root}}
	actions := Deck[string]{Random: tr.random, Cards: strings.Fields("snapshot snapshot snapshot fork rollback delete")}
	for range 2 {
		for range Scaled(15, 6) {
			tr.step(actions.Draw())
		}
		tr.restoreAllFromTheBucket()
	}
	assert.Positive(t, tr.outages)
}

func (tr *tree) step(action string) {
	t, b := tr.t, PickOne(tr.random, tr.boxes)
	dirty(b, tr.random.IntN(4))
	isForeign := func(s savedState) bool { return s.sandbox != b.ID }
	own := slices.DeleteFunc(slices.Clone(tr.snapshots), isForeign)
	switch {
	case action == "fork":
		forks := Must(tr.node.Fork(ctx, b.ID, client.ForkRequest{TimeoutSeconds: new(3600)}))(t)
		child := tr.node.Own(t, &forks.Sandboxes[0])
		require.Equal(t, checksums(b), checksums(child))
		tr.boxes = append(tr.boxes, child)
	case action == "rollback" && len(own) > 0:
		s := PickOne(tr.random, own)
		Must(tr.node.Rollback(ctx, b.ID, s.id))(t)
		require.Equal(t, s.checksums, checksums(b))
	case action == "delete" && len(tr.snapshots) > 1:
		i := tr.random.IntN(len(tr.snapshots))
		require.NoError(t, tr.node.DeleteSnapshot(ctx, tr.snapshots[i].id))
		tr.snapshots = slices.Delete(tr.snapshots, i, i+1)
	default:
		tr.snapshots = append(tr.snapshots, savedState{b.TakeSnapshot().ID, b.ID, checksums(b)})
	}
}

// restoreAllFromTheBucket replaces the sandboxes with ones that the host has had to load, of which it keeps two.
func (tr *tree) restoreAllFromTheBucket() {
	t, n := tr.t, tr.node
	for _, b := range tr.boxes {
		require.NoError(t, n.Delete(ctx, b.ID))
	}
	tr.boxes = nil
	Eventually(t, "all is loaded, and no machine is left", func() bool {
		return n.LoadingBytes(t) == 0 && len(n.Instances()) == 0
	})
	time.Sleep(2 * time.Second) // for the host to finish its last load
	for _, dir := range append(n.SavedStates(), n.Artifacts("packs", "*")...) {
		require.NoError(t, os.RemoveAll(dir))
	}
	for _, s := range tr.snapshots {
		tr.bucket.Limit(Scaled(8, 1))
		restored := n.NewBox(t, client.CreateRequest{Template: s.id})
		var outage sync.WaitGroup
		if n.LoadingBytes(t) > 0 {
			tr.outages++
			mend := tr.bucket.Cut()
			outage.Go(func() {
				time.Sleep(Scaled(300*time.Millisecond, 3*time.Second))
				mend()
			})
		}
		tr.bucket.Limit(1000)
		got := checksums(restored)
		outage.Wait()
		require.Equal(t, s.checksums, got)
		if len(tr.boxes) < 2 {
			tr.boxes = append(tr.boxes, restored)
		} else {
			require.NoError(t, n.Delete(ctx, restored.ID))
		}
	}
}
