package instance

import (
	"context"
	"crypto/rand"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/hearth-sandbox/hearth/apitype"
	"github.com/hearth-sandbox/hearth/internal/guest/wire"
	"github.com/hearth-sandbox/hearth/internal/lib/fault"
)

// agentFile keeps the agent's Hello for the next daemon, which cannot ask a paused machine.
const agentFile = "agent.json"

// greetAgent learns what the agent serves.
func (in *Instance) greetAgent(ctx context.Context) error {
	known := in.Guest.Agent()
	hello, err := in.Guest.Greet(ctx)
	if err != nil {
		return err
	}
	if hello.Version == known.Version && slices.Equal(hello.Capabilities, known.Capabilities) {
		return nil
	}
	data, err := json.Marshal(hello)
	if err != nil {
		return err
	}
	// Without the file the next daemon assumes protocol 1 until it can ask, so a full disk need not fail a thaw.
	_ = os.WriteFile(filepath.Join(in.cfg.Dir, agentFile), data, 0o600)
	return nil
}

// recallAgent gives an adopted instance what the last daemon learned. The first release recorded nothing.
func (in *Instance) recallAgent() {
	var hello wire.Hello
	data, err := os.ReadFile(filepath.Join(in.cfg.Dir, agentFile))
	if err != nil || json.Unmarshal(data, &hello) != nil {
		hello = wire.FirstHello()
	}
	in.Guest.SetAgent(hello)
}

// AwaitAgent returns once the guest's agent has answered and said what it serves.
func (in *Instance) AwaitAgent(ctx context.Context) error {
	// This is on the path of every restore, and a loop.Backoff would double its way past the answer.
	for began := time.Now(); ; {
		err := in.greetAgent(ctx)
		if !fault.Is(err, apitype.CodeGuestUnreachable) {
			return err
		}
		pause := min(time.Millisecond+time.Since(began)/16, 100*time.Millisecond)
		select {
		case <-in.Done():
			//nolint:errorlint // its code no longer applies
			return fmt.Errorf("the machine exited while starting: %v", err)
		case <-in.attached.Done():
			return errEnded
		case <-ctx.Done():
			return fmt.Errorf("%w: %v", context.Cause(ctx), err) //nolint:errorlint // likewise
		case <-time.After(pause):
		}
	}
}

// Prepare sets the guest's clock and reseeds it. With a hostname it also gives it a new identity.
func (in *Instance) Prepare(ctx context.Context, hostname string) error {
	return in.prepare(ctx, wire.Prepare{Hostname: hostname})
}

// PrepareRebooted is Prepare for a machine that has come from BootFrom.
func (in *Instance) PrepareRebooted(ctx context.Context, hostname string) error {
	return in.prepare(ctx, wire.Prepare{Hostname: hostname, Rebooted: true})
}

func (in *Instance) prepare(ctx context.Context, p wire.Prepare) error {
	random := make([]byte, 80)
	_, _ = rand.Read(random)
	p.MachineID = hex.EncodeToString(random[:16])
	p.Entropy = random[16:]
	p.Now = time.Now()
	return in.Guest.Do(ctx, &wire.Request{Op: wire.OpPrepare, Prepare: &p}, nil)
}

// Run runs one of the host's own commands to its end. Its output goes to out.
func (in *Instance) Run(ctx context.Context, user string, e wire.Exec, out func([]byte)) (*wire.Exit, error) {
	e.Unlisted = true
	call, err := in.Guest.Open(ctx, &wire.Request{Op: wire.OpExec, User: user, Exec: &e})
	if err != nil {
		return nil, err
	}
	defer call.Close()
	return call.Follow(func(f wire.Frame) error {
		if out != nil && (f.Kind == wire.KindStdout || f.Kind == wire.KindStderr) {
			_, data := f.Output()
			out(data)
		}
		return nil
	})
}
