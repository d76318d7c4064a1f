package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"strconv"
	"syscall"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/hearth-sandbox/hearth/client"
)

// maxInterrupts is how many signals are passed on before the client gives up on the command.
const maxInterrupts = 2

// startFunc starts a command, and returns its stream and its sandbox's id.
type startFunc func(context.Context) (*client.Stream, string, error)

// remoteCommand is a command that is running in a sandbox.
type remoteCommand struct {
	client      *client.Client
	sandbox, id string
}

// localPipe calls onBreak when it finds that its reader has gone.
type localPipe struct {
	to      io.Writer
	onBreak func()
}

func (p localPipe) Write(data []byte) (int, error) {
	n, err := p.to.Write(data)
	if isBrokenPipe(err) {
		p.onBreak()
	}
	return n, err
}

func terminalSize() client.Terminal {
	cols, rows, err := term.GetSize(stdoutFD)
	if err != nil || cols == 0 || rows == 0 {
		cols, rows = 80, 24
	}
	return client.Terminal{Cols: uint16(cols), Rows: uint16(rows)}
}

// follow streams a command, passes input and signals on, and ends with its exit code.
func (o *execFlags) follow(cmd *cobra.Command, c *client.Client, start startFunc) error {
	ctx, cancel := context.WithCancelCause(cmd.Context())
	defer cancel(nil)
	signal.Ignore(syscall.SIGPIPE) // so that a write fails, and the command can be told
	o.req.OpenStdin = o.interactive
	if o.tty {
		o.req.Terminal = new(terminalSize())
	}
	signals := make(chan os.Signal, 4)
	signal.Notify(signals, forwardedSignals...)
	defer signal.Stop(signals)
	stopWatching := onSignal(func() { cancel(errInterrupted) })
	stream, sandbox, err := start(ctx)
	if signalled := stopWatching(); signalled {
		if err == nil { // it came too late for the client to undo the start
			_ = c.Signal(cmd.Context(), sandbox, stream.Command.ID, "SIGKILL")
		}
		return errInterrupted
	}
	if err != nil {
		return failed(err)
	}
	defer stream.Close()
	remote := remoteCommand{client: c, sandbox: sandbox, id: stream.Command.ID}

	go remote.forwardSignals(ctx, signals, cancel)
	if o.tty {
		watchResize(ctx, func() { _ = c.Resize(ctx, sandbox, remote.id, terminalSize()) })
		restore := enableEscapes()
		defer restore()
	}
	if o.tty && o.interactive {
		if state, err := term.MakeRaw(stdinFD); err == nil {
			defer term.Restore(stdinFD, state) //nolint:errcheck // nothing more can be done
		}
	}
	if o.interactive {
		go remote.forwardInput(ctx, cmd.InOrStdin())
	}

	code, err := stream.Copy(
		localPipe{cmd.OutOrStdout(), func() { _ = c.ClosePipe(ctx, sandbox, remote.id, "stdout") }},
		localPipe{cmd.ErrOrStderr(), func() { _ = c.ClosePipe(ctx, sandbox, remote.id, "stderr") }},
	)
	switch {
	case isBrokenPipe(err): // as in `hearth exec … | head`
		return exitStatus{code: 128 + int(syscall.SIGPIPE)}
	case err != nil:
		return failed(err)
	case stream.Exit.TimedOut:
		return exitStatus{code, errors.New("the command timed out")}
	case stream.Exit.OutOfMemory:
		return exitStatus{code, errors.New("the command was killed because the sandbox ran out of memory")}
	case code != 0:
		return exitStatus{code: code}
	}
	return nil
}

func (r remoteCommand) forwardSignals(ctx context.Context, signals <-chan os.Signal, giveUp func(error)) {
	for count := 1; ; count++ {
		select {
		case <-ctx.Done():
			return
		case sig := <-signals:
			if count > maxInterrupts {
				giveUp(errors.New("interrupted; the command may still be running"))
			}
			number := strconv.Itoa(int(sig.(syscall.Signal)))
			go r.client.Signal(ctx, r.sandbox, r.id, number) //nolint:errcheck // it may have just ended
		}
	}
}

func (r remoteCommand) forwardInput(ctx context.Context, stdin io.Reader) {
	if err := r.client.ForwardInput(ctx, r.sandbox, r.id, stdin); err != nil && ctx.Err() == nil {
		fmt.Fprintln(os.Stderr, "hearth: input was lost:", err)
	}
}
