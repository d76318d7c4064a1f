package faults

import (
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/hearth-sandbox/hearth/client"
	"github.com/hearth-sandbox/hearth/internal/lib/loop"
	. "github.com/hearth-sandbox/hearth/test/harness"
)

// holdAcrossRollbacks keeps a call open while its sandbox goes to a state in which another command ran in its place.
func (w *worker) holdAcrossRollbacks(sb *sandboxModel) error {
	before, err := w.takeSnapshot(sb)
	if err != nil {
		return err
	}
	defer w.giveUpSnapshot(before)
	if _, err := w.runScript(sb, "echo old", "run the old command in"); err != nil {
		return err
	}
	after, err := w.takeSnapshot(sb)
	if err != nil {
		return err
	}
	defer w.giveUpSnapshot(after)
	if err := w.rollBackTo(sb, before); err != nil {
		return err
	}
	var held sync.WaitGroup
	defer held.Wait()
	holder := w.newWorker(w.ctx, 0, 0)
	holder.name = w.name + " holding"
	holder.url = w.url
	word := w.unique()
	held.Go(func() {
		defer holder.close()
		holder.holdCommand(sb, word)
	})
	if !loop.Sleep(w.running, Scaled(200*time.Millisecond, 3*time.Second)) {
		return errors.New("the round has ended")
	}
	return w.rollBackTo(sb, after)
}

func (w *worker) giveUpSnapshot(s *snapshotModel) {
	w.model.snapshots.add(s)
	_ = w.deleteSnapshot(s) // otherwise a later operation does
}

// holdCommand may be cut, but a result must be its own.
func (w *worker) holdCommand(sb *sandboxModel, word string) {
	script := fmt.Sprintf("sleep %d; echo %s; exit 7", Scaled(2, 20), word)
	_ = w.callSandbox(sb, "hold a command in", func(c *client.Client) error {
		result, err := c.Run(w.ctx, sb.id, client.CommandRequest{Shell: script, TimeoutSeconds: lifetime})
		if err == nil && (result.Stdout != word+"\n" || result.ExitCode == nil || *result.ExitCode != 7) {
			w.violation("%s: %q in sandbox %s has the result %+v", w.name, script, sb.id, result)
		}
		return err
	})
}
