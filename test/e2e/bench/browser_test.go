//go:build bench

package bench

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/hearth-sandbox/hearth/bench"
	"github.com/hearth-sandbox/hearth/client"
	. "github.com/hearth-sandbox/hearth/test/harness"
)

const (
	localPage = "http://localhost:8000/"
	// coldLaunch prints the page once it has loaded. Its exit is not waited for.
	coldLaunch = "chromium --headless --disable-gpu --disable-background-networking --no-first-run " +
		"--user-data-dir=$(mktemp -d) --dump-dom " + localPage + " 2>/dev/null"
)

// TestBenchBrowser compares a page in a warm sandbox with the launch of another Chromium there.
func TestBenchBrowser(t *testing.T) {
	n := startBenchNode(t, "today", "hearth")
	for _, template := range []string{"browser", "desktop"} {
		name := "site-" + template
		n.MustBuild(t, client.BuildRequest{
			Name:         name,
			Dockerfile:   "FROM " + template + "\nRUN echo '<h1>loaded</h1>' > ~/index.html",
			StartCommand: "python3 -m http.server 8000 2>/dev/null", ReadyCommand: "curl -sf " + localPage,
			Size: client.Size{MemoryMiB: 2048},
		})
		Must(n.SetPool(ctx, name, client.PoolRequest{Min: 1}))(t)
		var warm, cold []float64
		var b Box
		for range 7 {
			if b.Sandbox != nil {
				require.NoError(t, n.Delete(ctx, b.ID))
			}
			Eventually(t, "a sandbox is warm", func() bool { return len(n.WarmIDs(t)) == 1 })
			time.Sleep(2 * time.Second)
			warm = append(warm, milliseconds(func() {
				b = n.NewBox(t, client.CreateRequest{Template: name})
				b.Page().Open(localPage)
			}))
			require.Equal(t, "warm", b.Source)
			require.Equal(t, "loaded", b.Page().Eval("document.body.innerText"))
			Eventually(t, "the pool is full again", func() bool { return len(n.WarmIDs(t)) == 1 })
			time.Sleep(time.Second)
			launch := client.CommandRequest{Shell: coldLaunch}
			cold = append(cold, milliseconds(func() { ReadUntil(t, b.Start(launch), "loaded") }))
		}
		t.Logf("%s: a page takes %.0f ms, and a launch %.0f ms", template, median(warm), median(cold))
		judge(t, bench.AtMost(0.2, template+": a warm create to a page / a launch", median(warm)/median(cold)))
		Must(n.SetPool(ctx, name, client.PoolRequest{}))(t)
		if template == "desktop" {
			benchScreen(t, b)
		}
		require.NoError(t, n.Delete(ctx, b.ID))
		Eventually(t, "the pool is empty", func() bool { return len(n.WarmIDs(t)) == 0 })
	}
}

func benchScreen(t *testing.T, b Box) {
	page := b.Page()
	report := func(what string, prepare, fn func()) {
		var times []float64
		for range 9 {
			prepare()
			time.Sleep(500 * time.Millisecond)
			times = append(times, milliseconds(fn))
		}
		t.Logf("%s takes %.1f ms", what, median(times))
	}
	look := func() { Must(b.Node.Screenshot(ctx, b.ID))(t) }
	use := func(action client.ScreenAction) func() {
		return func() { require.NoError(t, b.Node.UseScreen(ctx, b.ID, action)) }
	}
	report("a screenshot of new text", func() {
		page.Eval(`document.body.innerText = Array.from({length: 999}, Math.random).join(" ")`)
	}, look)
	report("a screenshot of the same", func() {}, look)
	report("a click", func() {}, use(client.ScreenAction{Type: "click", X: new(600), Y: new(400)}))
	for _, length := range []int{100, 1000} {
		typing := use(client.ScreenAction{Type: "type", Text: strings.Repeat("x", length)})
		report(fmt.Sprintf("typing %d characters", length), func() { page.Eval("0") }, typing)
	}
}
