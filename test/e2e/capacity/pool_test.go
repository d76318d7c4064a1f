package capacity

import (
	"context"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/hearth-sandbox/hearth/client"
	. "github.com/hearth-sandbox/hearth/test/harness"
)

func TestPoolGrowsWithDemandAndShrinksWhenIdle(t *testing.T) {
	Shared.ResizePool(t, 1, 4)
	// In the emulated host a restore outlasts the idle time, so there only the target can be seen to rise.
	Concurrently(4, func(int) {
		if sb, err := Shared.Create(ctx, client.CreateRequest{}); assert.NoError(t, err) {
			Shared.Own(t, sb)
		}
	})
	Eventually(t, "the pool has grown", func() bool { return Emulated || len(Shared.WarmIDs(t)) > 1 })
	Eventually(t, "the pool has shrunk", func() bool {
		return Shared.Metric(t, "hearth_pool_target") == 1 && len(Shared.WarmIDs(t)) == 1
	})
	Eventually(t, "the surplus is destroyed", func() bool { return len(Shared.Instances()) == 4+1 })
}

func TestDeadWarmSandboxIsReplaced(t *testing.T) {
	Shared.AwaitPool(t, 2)
	dead := Shared.WarmIDs(t)[0]
	Crash(t, dead)
	Eventually(t, "it is replaced", func() bool {
		ids := Shared.WarmIDs(t)
		return len(ids) == 2 && ids[0] != dead
	})
	assert.NotContains(t, Shared.Instances(), dead+"-1")
	assert.Equal(t, "fine", NewBox(t).Sh("echo fine"))
}

func TestCrashedSandboxBecomesLost(t *testing.T) {
	b := NewBox(t)
	s := b.Start(client.CommandRequest{Shell: "sleep 1000"})
	Crash(t, b.ID)
	assert.Error(t, ErrorOf(s.Next()))
	Eventually(t, "it is lost", func() bool { return b.CurrentState() == "lost" })
	_, err := Shared.Run(ctx, b.ID, client.CommandRequest{Shell: "true"})
	assert.Contains(t, Refused(t, "sandbox_not_running", err), "crashed")
	require.NoError(t, Shared.Delete(ctx, b.ID))
}

func TestFailingTemplateBacksOffAndRecovers(t *testing.T) {
	Shared.ResizePool(t, 0, 0)
	image := Must(filepath.Glob(Shared.Dir + "/artifacts/images/base-*/root.erofs"))(t)[0]
	require.NoError(t, os.Rename(image, image+".away"))
	restore := sync.OnceFunc(func() { require.NoError(t, os.Rename(image+".away", image)) })
	defer restore()
	assert.Contains(t, Refused(t, "start_failed", ErrorOf(Shared.Create(ctx, client.CreateRequest{}))), "root.erofs")

	Must(Shared.SetPool(ctx, "base", client.PoolRequest{Min: 2}))(t)
	failures := func() float64 { return Shared.Metric(t, "hearth_pool_failures_total") }
	Eventually(t, "refill has failed", func() bool { return failures() > 0 })
	time.Sleep(2 * time.Second)
	assert.LessOrEqual(t, failures(), float64(5*max(1, runtime.NumCPU()/2)))
	restore()
	Shared.AwaitPool(t, 2)
}

func TestPoolRefillsWhileGuestsSaturateTheCPUs(t *testing.T) {
	for range min(runtime.NumCPU()+Scaled(2, 0), 32) {
		NewBox(t).Background("while :; do :; done")
	}
	start := time.Now()
	Shared.ResizePool(t, Scaled(8, 3), Scaled(8, 3))
	t.Logf("the pool filled in %v", time.Since(start))
	b := NewBox(t)
	assert.Equal(t, "warm responsive", b.Source+" "+b.Sh("echo responsive"))
}

func TestFullHostGivesUpWarmSandboxesAndThenRefuses(t *testing.T) {
	wait := Deadline(500*time.Millisecond, 5*time.Second)
	Shared.RestartWith(t, "--host-memory-mib=768", "--overcommit=1", "--capacity-wait", wait.String())
	Must(Shared.SetPool(ctx, "base", client.PoolRequest{Min: 10}))(t)
	Shared.AwaitPool(t, 3) // all that fits
	other := Shared.NewBox(t, client.CreateRequest{Size: Small})
	NewBox(t)
	NewBox(t)

	status, header, body := Shared.Raw(t, "POST", "/v1/sandboxes", "{}")
	assert.Equal(t, []any{503, "1"}, []any{status, header.Get("Retry-After")}, body)
	assert.Contains(t, body, "no_capacity")
	assert.Len(t, Shared.Instances(), 3)
	require.NoError(t, Shared.Delete(ctx, other.ID))
	assert.Equal(t, "room again", NewBox(t).Sh("echo room again"))
}

func TestASizeInSteadyUseGetsAPool(t *testing.T) {
	Shared.RestartWith(t, "--auto-pool-percent=25", "--pool-idle=10m")
	req := client.CreateRequest{Size: client.Size{MemoryMiB: 160, DiskMiB: 64}}
	for range 3 {
		assert.Equal(t, "other_size", Shared.NewBox(t, req).PoolMiss)
	}
	Eventually(t, "it is kept warm", func() bool { return len(Shared.WarmIDs(t)) == 2+1 })
	b := Shared.NewBox(t, req)
	assert.Equal(t, "warm ready", b.Source+" "+b.Sh("echo ready"))
}

func TestAnAbandonedStartLeavesNoMachine(t *testing.T) {
	Shared.ResizePool(t, 0, 0)
	dropped := func() float64 { return Shared.Metric(t, `hearth_creates_total{result="dropped"}`) }
	before := dropped()
	impatient, cancel := context.WithTimeout(ctx, 150*time.Millisecond)
	defer cancel()
	job := map[string]string{"job": "abandoned"}
	assert.Error(t, ErrorOf(Shared.CreateBatch(impatient, client.BatchRequest{
		Count: 200, Sandbox: client.CreateRequest{Metadata: job},
	})))
	Eventually(t, "the creates are dropped", func() bool { return dropped() > before+150 })
	Eventually(t, "no machine is left", func() bool { return len(Shared.Instances()) == 0 })
	assert.Empty(t, Shared.RunCLI(t, "ls", "-q"))

	ids := strings.Fields(Shared.RunCLI(t, "create", "--count=2", "--metadata=job=abandoned"))
	assert.ElementsMatch(t, ids, strings.Fields(Shared.RunCLI(t, "ls", "-q")))
	assert.Equal(t, "Deleted 2 sandboxes.\n", Shared.RunCLI(t, "rm", "--metadata=job=abandoned"))
}
