//go:build bench

package bench

import (
	"context"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/hearth-sandbox/hearth/bench"
	"github.com/hearth-sandbox/hearth/client"
	. "github.com/hearth-sandbox/hearth/test/harness"
)

// TestBenchOverload measures whether one tenant's flood of creates starves another.
func TestBenchOverload(t *testing.T) {
	n := startBenchNode(t, "today", "hearth")
	var alone []float64
	for range 20 {
		alone = append(alone, timeCreate(t, n.Client))
	}
	flooded := benchBystander(t, n)
	t.Logf("a create that misses the pool takes %.0f ms alone, and %.0f ms beside a flood", median(alone), flooded)
	judge(t, bench.AtMost(10, "a bystander's create in a flood / alone", flooded/median(alone)))
}

func awaitEmpty(t *testing.T, n *Node) {
	Eventually(t, "no machine is left", func() bool { return len(n.Instances()) == 0 })
}

func timeCreate(t *testing.T, c *client.Client) float64 {
	var sb *client.Sandbox
	took := milliseconds(func() { sb = Must(c.Create(ctx, client.CreateRequest{}))(t) })
	require.NoError(t, c.Delete(ctx, sb.ID))
	time.Sleep(200 * time.Millisecond)
	return took
}

// benchBystander times one tenant's creates while 60 clients of another create and delete without a pause.
func benchBystander(t *testing.T, n *Node) (ms float64) {
	Must(n.PutTenant(ctx, "bystander", client.TenantRequest{}))(t)
	bystander := Must(client.New(n.URL, n.APIKey))(t)
	bystander.ActAs = "bystander"
	flooding, stop := context.WithCancel(ctx)
	var flood sync.WaitGroup
	flood.Go(func() {
		Concurrently(60, func(int) {
			for flooding.Err() == nil {
				if sb, err := n.Create(ctx, client.CreateRequest{}); assert.NoError(t, err) {
					assert.NoError(t, n.Delete(ctx, sb.ID))
				}
			}
		})
	})
	time.Sleep(2 * time.Second)
	var took []float64
	for range 5 {
		took = append(took, timeCreate(t, bystander))
	}
	stop()
	flood.Wait()
	awaitEmpty(t, n)
	return median(took)
}
