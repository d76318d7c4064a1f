//go:build bench

package bench

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/hearth-sandbox/hearth/bench"
	"github.com/hearth-sandbox/hearth/client"
	. "github.com/hearth-sandbox/hearth/test/harness"
)

// rest lets a host finish what the last sample has set off.
const rest = 300 * time.Millisecond

// rivals are the newest release and today's code, which take their samples in turn.
type rivals struct{ release, today *Node }

func (r rivals) compare(t *testing.T, limit float64, what string, samples int, sample func(n *Node, i int) float64) {
	t.Helper()
	times := map[*Node][]float64{}
	for i := range samples {
		for _, n := range []*Node{r.release, r.today} {
			times[n] = append(times[n], sample(n, i))
		}
	}
	today, release := median(times[r.today]), median(times[r.release])
	t.Logf("%s: %.1f ms, and %.1f ms on the release", what, today, release)
	judge(t, bench.AtMost(limit, what+" / the release's", today/release))
}

// TestBenchStarts measures what a sandbox costs to start when there is no pool.
func TestBenchStarts(t *testing.T) {
	r := rivals{startNewestRelease(t), startBenchNode(t, "today", "hearth")}
	echo := client.CommandRequest{Argv: []string{"/bin/echo"}}
	r.compare(t, 0.5, "a create and its first command", 21, func(n *Node, _ int) float64 {
		return timeFirstCommand(t, n, client.CreateRequest{})
	})
	r.compare(t, 0.65, "100 cycles from four clients", 3, func(n *Node, _ int) float64 { return timeCycles(t, n) })

	const images = 15
	reg := StartRegistry(t)
	var references []string
	for i := range images {
		references = append(references, reg.Push(t, fmt.Sprint("task:", i), MarkedImage(t, fmt.Sprint(i))))
		for _, n := range []*Node{r.release, r.today} {
			pull := Must(n.Pull(ctx, references[i]))(t)
			require.Equal(t, "ready", Must(n.FollowBuild(ctx, pull.ID, func(client.LogLine) {}))(t).Status)
		}
	}
	r.compare(t, 0.5, "an image's first sandbox and command", images, func(n *Node, i int) float64 {
		return timeFirstCommand(t, n, client.CreateRequest{Image: references[i]})
	})

	running := map[*Node]Box{}
	for _, n := range []*Node{r.release, r.today} {
		running[n] = n.NewBox(t, client.CreateRequest{})
	}
	r.compare(t, 0.85, "/bin/echo in a running sandbox", 101, func(n *Node, _ int) float64 {
		time.Sleep(50 * time.Millisecond)
		return milliseconds(func() { require.Zero(t, *running[n].Run(echo).ExitCode) })
	})
}

func timeFirstCommand(t *testing.T, n *Node, req client.CreateRequest) float64 {
	var id string
	took := milliseconds(func() { id = firstCommand(t, n, req, "/bin/echo") })
	require.NoError(t, n.Delete(ctx, id))
	time.Sleep(rest)
	return took
}

// timeCycles counts the time until the last machine has been destroyed.
func timeCycles(t *testing.T, n *Node) float64 {
	defer time.Sleep(rest)
	return milliseconds(func() {
		Concurrently(4, func(int) {
			for range 25 {
				req := client.CreateRequest{Command: &client.CommandRequest{Argv: []string{"/bin/echo"}}}
				if sb, err := n.Create(ctx, req); assert.NoError(t, err) {
					assert.NoError(t, n.Delete(ctx, sb.ID))
				}
			}
		})
		awaitEmpty(t, n)
	})
}
