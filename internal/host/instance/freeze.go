package instance

import (
	"context"
	"errors"
	"fmt"

	"github.com/hearth-sandbox/hearth/internal/guest/wire"
)

// HoldDisk makes a running guest's disk fit for a boot, and keeps it so until the next Thaw.
func (in *Instance) HoldDisk(ctx context.Context) error {
	for _, op := range in.launcher.Runtime.FlushOps() {
		if err := in.Guest.Do(ctx, &wire.Request{Op: op}, nil); err != nil {
			return err
		}
	}
	return nil
}

// CheckHoldsDisk says why HoldDisk cannot have worked, if the agent is too old for it.
func (in *Instance) CheckHoldsDisk() error {
	for _, op := range in.launcher.Runtime.FlushOps() {
		if err := in.Guest.Agent().Require(string(op)); err != nil {
			return err
		}
	}
	return nil
}

// Interruption says what a freeze does to the calls to a guest.
type Interruption struct {
	Cause error
	// IsBrief keeps the connections to the guest's ports, if the runtime can. Other calls end all the same:
	// a copy of the machine would clean up after its half of an upload, on a volume that the two share.
	IsBrief bool
}

// Freeze stops the guest and ends the calls to it.
func (in *Instance) Freeze(ctx context.Context, why Interruption) error {
	if why.IsBrief && in.launcher.Runtime.KeepsConnections() {
		in.Guest.CloseExceptTunnels(why.Cause)
	} else {
		in.Guest.Close(why.Cause)
	}
	if err := in.Pause(ctx); err != nil {
		return err
	}
	// The journal must hold every change that the guest has made, before a snapshot copies it.
	if err := in.volumes.server.stop(ctx); err != nil {
		return fmt.Errorf("a volume does not answer: %w", err)
	}
	return nil
}

// ErrStillFrozen marks a Thaw that did not get the machine to run.
var ErrStillFrozen = errors.New("the machine is still frozen")

// Thaw undoes Freeze. A snapshot meanwhile may have cut the guest's
// connections without telling this side, so those that Freeze has closed are made anew.
func (in *Instance) Thaw(ctx context.Context) error {
	if err := in.Resume(ctx); err != nil {
		return fmt.Errorf("%w: %w", ErrStillFrozen, err)
	}
	in.Guest.Reopen()
	in.ServeVolumes(in.volumes.folders)
	if err := in.AwaitAgent(ctx); err != nil {
		return err
	}
	return in.Prepare(ctx, "")
}
