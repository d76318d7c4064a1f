package cgroup_test

import (
	"context"
	"io"
	"os/exec"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/hearth-sandbox/hearth/internal/host/cgroup"
	"github.com/hearth-sandbox/hearth/internal/lib/ident"
)

const limitMiB = 256

// startHoarder returns a group whose one process keeps all that is written to it, unless that has a line end.
func startHoarder(t *testing.T) (cgroup.Group, io.Writer) {
	top, err := cgroup.Top("hearth-test-" + ident.New())
	require.NoError(t, err)
	require.NoError(t, top.CreateParent())
	g := top.Child("hoarder")
	require.NoError(t, g.Create(cgroup.Limits{MilliCPUs: 1000, MemoryMiB: limitMiB, PIDs: 16}, cgroup.Normal))
	cmd := exec.Command("tail")
	input, err := cmd.StdinPipe()
	require.NoError(t, err)
	require.NoError(t, g.Start(cmd, nil))
	t.Cleanup(func() {
		assert.NoError(t, g.Destroy())
		assert.NoError(t, top.Destroy())
		assert.ErrorContains(t, cmd.Wait(), "killed")
	})
	return g, input
}

func TestAnAlarmRingsOnlyAtItsSize(t *testing.T) {
	g, input := startHoarder(t)
	t.Log("cgroup v2:", g.V2())
	alarm, err := g.SetAlarm(32)
	require.NoError(t, err)
	rung := make(chan struct{})
	go func() {
		alarm.Wait(t.Context())
		close(rung)
	}()
	_, err = input.Write(make([]byte, 8<<20))
	require.NoError(t, err)
	select {
	case <-rung:
		t.Fatalf("it rang at %d MiB", g.ChargedMiB())
	case <-time.After(300 * time.Millisecond):
	}

	go input.Write(make([]byte, 64<<20)) //nolint:errcheck // the use below shows that it has arrived
	select {
	case <-rung:
	case <-time.After(time.Minute):
		t.Fatalf("it is silent at %d MiB", g.ChargedMiB())
	}
	require.NoError(t, g.SetMemory(limitMiB))
	assert.Eventually(t, func() bool { return g.Use().TotalMiB() >= 70 }, time.Minute, 10*time.Millisecond)
}

func TestTheWaitForAnAlarmEndsWithItsContext(t *testing.T) {
	g, _ := startHoarder(t)
	alarm, err := g.SetAlarm(32)
	require.NoError(t, err)
	ctx, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond)
	defer cancel()
	alarm.Wait(ctx)
	assert.Error(t, ctx.Err())
}
