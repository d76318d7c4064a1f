package agent

import (
	"cmp"
	"context"
	"errors"
	"io"
	"os"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/hearth-sandbox/hearth/apitype"
	"github.com/hearth-sandbox/hearth/internal/guest/wire"
	"github.com/hearth-sandbox/hearth/internal/lib/bulk"
	"github.com/hearth-sandbox/hearth/internal/lib/fault"
)

const (
	// maxDrain is more than a pipe holds, and stops a chatty child from delaying its parent's exit for ever.
	maxDrain = bulk.Size + wire.ChunkSize
	// longStream is how much output shows that a pipe is worth widening.
	longStream = 256 << 10
	// inputTimeout bounds the wait for a process to read what it is sent.
	inputTimeout = 30 * time.Second
)

// process is one command, from its start until it is forgotten.
type process struct {
	groups *cgroups
	stdio  *stdio
	output *output
	// ended is closed once the process has exited and its output is whole.
	ended chan struct{}
	// oomKillsBefore is the sandbox's count as the command started.
	oomKillsBefore int64
	// inputMu keeps each piece of input whole and in order.
	inputMu sync.Mutex

	mu       sync.Mutex
	info     wire.Command
	group    *cgroup // nil once another command may have it
	timedOut bool
}

func (p *process) state() wire.Command {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.info
}

// supervise runs until the process has ended and all that it wrote is in its output.
func (p *process) supervise(e *wire.Exec, exited <-chan syscall.WaitStatus) {
	if e.Timeout > 0 {
		timer := time.AfterFunc(e.Timeout, func() {
			p.mu.Lock()
			defer p.mu.Unlock()
			if p.info.Exit == nil {
				p.timedOut = true
				p.groups.kill(p.group)
			}
		})
		defer timer.Stop()
	}
	streams := map[wire.Kind]*os.File{wire.KindStdout: p.stdio.out}
	if p.stdio.err != nil {
		streams[wire.KindStderr] = p.stdio.err
	}
	pumped := p.pumpAll(streams)

	status := <-exited
	exit := &wire.Exit{Code: status.ExitStatus()}
	if status.Signaled() {
		exit.Signal = int(status.Signal())
		exit.Code = 128 + exit.Signal
	}
	p.mu.Lock()
	exit.TimedOut = p.timedOut
	// A shell exits with the same code if its last program was killed.
	killed := exit.Code == 128+int(syscall.SIGKILL) && !p.group.retired
	exit.OutOfMemory = killed && p.groups.oomKills() > p.oomKillsBefore
	p.info.Exit = exit
	p.info.RanFor = time.Since(p.info.StartedAt)
	p.mu.Unlock()

	p.output.setLead(maxLateLead)
	awaitLateOutput(p.group, pumped)
	for _, f := range streams {
		_ = f.SetReadDeadline(time.Unix(1, 0))
	}
	<-pumped
	p.output.close()

	if p.stdio.in != nil && e.Terminal == nil {
		_ = p.stdio.in.Close()
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.groups.put(p.group) {
		p.group = nil
	}
}

// pumpAll returns a channel that is closed once each stream has ended, or has been emptied after its deadline.
func (p *process) pumpAll(streams map[wire.Kind]*os.File) <-chan struct{} {
	pumped := make(chan struct{})
	var left atomic.Int32
	left.Store(int32(len(streams)))
	for kind, f := range streams {
		go p.pump(kind, f, func() {
			if left.Add(-1) == 0 {
				close(pumped)
			}
		})
	}
	return pumped
}

func (p *process) pump(kind wire.Kind, f *os.File, done func()) {
	defer f.Close()
	if err := p.collect(kind, f); !errors.Is(err, os.ErrDeadlineExceeded) {
		done()
		return
	}
	p.drain(kind, f)
	done()
	// Closing now would kill a background child with SIGPIPE at its next write.
	_ = f.SetReadDeadline(time.Time{})
	_, _ = io.Copy(io.Discard, f)
}

// collect adds what f gives to the output, and returns the error that ends it.
func (p *process) collect(kind wire.Kind, f *os.File) error {
	r := bulk.NewReader(f)
	defer r.Close()
	for total := 0; ; {
		data, err := r.Next()
		if len(data) > 0 {
			p.output.write(kind, data)
		}
		if err != nil {
			return err
		}
		if total < longStream && total+len(data) >= longStream {
			widenPipe(f)
		}
		total += len(data)
	}
}

// drain adds what is waiting in f, whose deadline has passed.
func (p *process) drain(kind wire.Kind, f *os.File) {
	raw, err := f.SyscallConn()
	if err != nil {
		return
	}
	buf := make([]byte, wire.ChunkSize)
	_ = raw.Control(func(fd uintptr) {
		for total := 0; total < maxDrain; {
			n, _ := syscall.Read(int(fd), buf)
			if n <= 0 {
				return
			}
			p.output.write(kind, buf[:n])
			total += n
		}
	})
}

// feed writes a request's own stdin. It takes the lock before it returns, so later input queues behind.
func (p *process) feed(e *wire.Exec) {
	if len(e.Stdin) == 0 {
		return
	}
	p.inputMu.Lock()
	go func() {
		defer p.inputMu.Unlock()
		_, _ = p.stdio.in.Write(e.Stdin)
		if !e.OpenStdin && e.Terminal == nil {
			_ = p.stdio.in.Close()
		}
	}()
}

func (p *process) input(body io.Reader, thenClose bool) error {
	info := p.state()
	closed := fault.New(apitype.CodeConflict, "the input of command %s is closed", info.ID)
	if p.stdio.in == nil || info.Exit != nil {
		return closed
	}
	_ = p.stdio.in.SetWriteDeadline(time.Now().Add(inputTimeout)) // also bounds whoever holds the lock
	p.inputMu.Lock()
	defer p.inputMu.Unlock()
	err := bulk.Copy(&inputWriter{f: p.stdio.in}, body)
	switch {
	case errors.Is(err, os.ErrDeadlineExceeded):
		return fault.New(apitype.CodeGuestBusy, "command %s has not read its input for %s", info.ID, inputTimeout)
	case errors.Is(err, io.ErrUnexpectedEOF):
		return err
	case err != nil:
		return closed
	case thenClose && info.Terminal:
		_, _ = p.stdio.in.Write([]byte{4}) // a terminal's end of file is Ctrl-D
	case thenClose:
		_ = p.stdio.in.Close()
	}
	return nil
}

// inputWriter gives up only on a process that reads nothing at all for inputTimeout.
type inputWriter struct {
	f       *os.File
	widened bool
}

func (w *inputWriter) Write(data []byte) (written int, _ error) {
	if len(data) >= wire.ChunkSize && !w.widened {
		widenPipe(w.f)
		w.widened = true
	}
	for {
		_ = w.f.SetWriteDeadline(time.Now().Add(inputTimeout))
		n, err := w.f.Write(data[written:])
		written += n
		if n == 0 || !errors.Is(err, os.ErrDeadlineExceeded) {
			return written, err
		}
	}
}

// signal sends SIGKILL to the whole tree, also after the command itself has ended, and any other to its process group.
func (p *process) signal(sig syscall.Signal) error {
	if sig == syscall.SIGKILL {
		p.killTree()
		return nil
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.info.Exit != nil || syscall.Kill(-p.info.PID, sig) == syscall.ESRCH {
		return fault.New(apitype.CodeConflict, "command %s has ended", p.info.ID)
	}
	return nil
}

func (p *process) killTree() {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.group != nil {
		p.groups.kill(p.group)
	}
}

// stream sends the reader's output and returns the final state.
func (p *process) stream(ctx context.Context, conn *wire.Conn, r *reader, truncated bool) (any, error) {
	stop := context.AfterFunc(ctx, func() { p.output.abandon(r) })
	defer stop()
	start := p.state()
	start.Truncated, start.After, start.Exit = truncated, r.next-1, nil
	err := conn.WriteJSON(wire.KindEvent, start)
	for err == nil {
		first, pieces := p.output.read(r)
		if len(pieces) == 0 {
			break
		}
		err = conn.WriteOutput(first, pieces...)
	}
	err = cmp.Or(err, ctx.Err())
	if err != nil {
		p.output.abandon(r)
		return nil, err
	}
	p.output.detach(r)
	end := p.state()
	return wire.Command{ID: end.ID, PID: end.PID, Exit: end.Exit, RanFor: end.RanFor}, nil
}
