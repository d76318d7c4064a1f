package faults

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/hearth-sandbox/hearth/client"
	. "github.com/hearth-sandbox/hearth/test/harness"
)

// faultHostMiB is the host's memory cap. All the workers' sandboxes together use less than half of it.
var faultHostMiB = Scaled(1024, 512)

// leakScript takes 16 MiB more, ten times a second, until any of its processes is killed.
const leakScript = "while :; do " +
	"{ busybox dd if=/dev/zero bs=16M count=1 || kill -9 $$; } | sleep 3600 & sleep 0.1; done"

// fillMemory needs a daemon that is running, so all of it happens once the daemon has left its point.
func (in *injector) fillMemory(*Node) func() { return in.leakUntilKilled }

// leakUntilKilled has a sandbox grow to the host's cap. The others may be suspended, but only its command may die.
func (in *injector) leakUntilKilled() {
	in.model.excuseAll("memory_pressure")
	req := client.CreateRequest{
		Template: steadyTemplate, Size: client.Size{MemoryMiB: faultHostMiB},
		TimeoutSeconds: new(lifetime), IdempotencyKey: fmt.Sprint("leak ", time.Now().UnixNano()),
	}
	var leaking *client.Sandbox
	Eventually(in.t, "there is a sandbox to leak in", func() bool {
		var err error
		leaking, err = in.host.Create(ctx, req)
		return err == nil
	})
	in.journal.add("leaking memory in %s", leaking.ID)
	exit, err := in.runLeak(leaking.ID)
	if err != nil || !exit.OutOfMemory {
		in.violation("the leak in sandbox %s was not killed for lack of memory: %+v, %v", leaking.ID, exit, err)
	}
	require.NoError(in.t, in.host.Delete(ctx, leaking.ID))
}

func (in *injector) runLeak(id string) (client.Exit, error) {
	calls, cancel := context.WithTimeout(ctx, 3*Patience)
	defer cancel()
	result, err := in.host.Run(calls, id, client.CommandRequest{Shell: leakScript, TimeoutSeconds: lifetime})
	if err == nil {
		return result.Exit, nil
	}
	// While the host makes room the guest has a hundredth of a core, and an emulated one is then too slow to ping.
	for Emulated && client.IsCode(err, "guest_unreachable") {
		in.journal.add("the leak's call is cut: %v", err)
		var exit client.Exit
		exit, err = in.awaitLastCommand(calls, id)
		if err == nil {
			return exit, nil
		}
	}
	return client.Exit{}, err
}

func (in *injector) awaitLastCommand(calls context.Context, id string) (client.Exit, error) {
	for {
		list, err := in.host.Commands(calls, id)
		if err != nil {
			return client.Exit{}, err
		}
		if last := list.Commands[len(list.Commands)-1]; last.ExitCode != nil {
			return last.Exit, nil
		}
		time.Sleep(time.Second)
	}
}

// checkDisplaced judges a sandbox that its host has suspended for room, which its owner must not have to notice.
func (c *checker) checkDisplaced(sb *sandboxModel) {
	if !c.model.excused(loss{sb.id, "memory_pressure"}) {
		c.violation("sandbox %s is suspended for room, which no fault justifies", sb.id)
	}
	states := sb.state.values(time.Now())
	if !slices.Contains(states, "running") && !slices.Contains(states, "paused") {
		c.violation("sandbox %s is suspended for room, and should be one of %q", sb.id, states)
	}
	if slices.ContainsFunc(states, func(state string) bool { return state != "running" }) {
		return // it may need a resume, which checkContent makes
	}
	if _, err := c.runScript(sb, "true", "wake"); err != nil {
		c.violation("sandbox %s is suspended for room, and its use does not wake it: %v", sb.id, err)
	}
}
