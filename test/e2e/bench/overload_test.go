//go:build bench

package bench

import (
	"context"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/hearth-sandbox/hearth/bench"
	"github.com/hearth-sandbox/hearth/client"
	. "github.com/hearth-sandbox/hearth/test/harness"
)

// TestBenchOverload measures what a start costs, against the newest release, and whether a flood starves others.
func TestBenchOverload(t *testing.T) {
	release, today := startNewestRelease(t), startBenchNode(t, "today", "hearth")
	nodes := []*Node{release, today}
	alone, rates := map[*Node][]float64{}, map[*Node][]float64{}
	for range 20 {
		for _, n := range nodes {
			alone[n] = append(alone[n], timeCreate(t, n.Client))
		}
	}
	for range 3 {
		for _, n := range nodes {
			rates[n] = append(rates[n], sustain(t, n, 6*time.Second))
		}
	}
	miss, rate := median(alone[today]), median(rates[today])
	t.Logf("a create that misses the pool takes %.0f ms; %.1f creates, commands and deletes a second", miss, rate)
	judge(t, bench.AtMost(0.6, "a miss / the release's", miss/median(alone[release])))
	judge(t, bench.AtLeast(1.4, "cycles a second / the release's", rate/median(rates[release])))
	judge(t, bench.AtMost(10, "a bystander's create in a flood / alone", benchBystander(t, today)/miss))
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

// sustain counts the time until the last machine has been destroyed.
func sustain(t *testing.T, n *Node, length time.Duration) (perSecond float64) {
	var cycles atomic.Int64
	start := time.Now()
	Concurrently(4, func(int) {
		for time.Since(start) < length {
			sb, err := n.Create(ctx, client.CreateRequest{Command: &client.CommandRequest{Argv: []string{"/bin/echo"}}})
			if !assert.NoError(t, err) || !assert.NoError(t, n.Delete(ctx, sb.ID)) {
				return
			}
			cycles.Add(1)
		}
	})
	awaitEmpty(t, n)
	return float64(cycles.Load()) / time.Since(start).Seconds()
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
