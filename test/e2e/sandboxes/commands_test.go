package sandboxes

import (
	"bytes"
	"crypto/sha256"
	"fmt"
	"io"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/hearth-sandbox/hearth/client"
	. "github.com/hearth-sandbox/hearth/test/harness"
)

func TestCommands(t *testing.T) {
	sandbox := Shared.NewBox(t, client.CreateRequest{Env: map[string]string{"A": "sandbox", "B": "sandbox"}})
	for name, test := range map[string]func(*testing.T, Box){
		"argv is passed untouched": func(t *testing.T, b Box) {
			r := b.Run(client.CommandRequest{Argv: []string{"printf", "[%s]", "$HOME; x", "", "*"}})
			assert.Equal(t, "[$HOME; x][][*]", r.Stdout)
		},
		"exit code and both streams": func(t *testing.T, b Box) {
			r := b.Run(client.CommandRequest{Shell: "echo out; echo err > /dev/stderr; exit 7"})
			assert.Equal(t, []any{7, "out\n", "err\n", false}, []any{*r.ExitCode, r.Stdout, r.Stderr, r.Truncated})
		},
		"env, cwd and user": func(t *testing.T, b Box) {
			r := b.Run(client.CommandRequest{
				Shell: "echo $A $B $PWD $(id -un) $HOME",
				Env:   map[string]string{"B": "command"},
				Cwd:   "/tmp",
				User:  "root",
			})
			assert.Equal(t, "sandbox command /tmp root /root\n", r.Stdout)
			r = b.Run(client.CommandRequest{Shell: "echo $(id -u):$(id -g)", User: "1234:99"})
			assert.Equal(t, "1234:99\n", r.Stdout)
		},
		"stdin is given, or empty": func(t *testing.T, b Box) {
			input := strings.Repeat("é", 200_000)
			assert.Equal(t, input, b.Run(client.CommandRequest{Argv: []string{"cat"}, Stdin: input}).Stdout)
			assert.Empty(t, b.Sh("cat"))
		},
		"stdin stays open on request": func(t *testing.T, b Box) {
			s := b.Start(client.CommandRequest{Argv: []string{"cat"}, Stdin: "first ", OpenStdin: true})
			require.NoError(t, Shared.Input(ctx, b.ID, s.Command.ID, strings.NewReader("\x00\xff"), false))
			assert.Equal(t, "first \x00\xff", ReadUntil(t, s, "\xff"))
			require.NoError(t, Shared.Input(ctx, b.ID, s.Command.ID, strings.NewReader(""), true))
			assert.Zero(t, Must(s.Copy(io.Discard, io.Discard))(t))
			Refused(t, "conflict", Shared.Input(ctx, b.ID, s.Command.ID, strings.NewReader("late"), false))
		},
		"JSON output is bounded and loses no bytes": func(t *testing.T, b Box) {
			assert.Equal(t, []byte("a\xff"), b.Run(client.CommandRequest{Shell: `printf 'a\377'`}).StdoutBase64)
			r := b.Run(client.CommandRequest{Shell: `yes € | tr -d '\n' | head -c 1200000; exit 3`})
			assert.Equal(t, []any{true, 3}, []any{r.Truncated, *r.ExitCode})
			assert.Equal(t, []int{1<<20 - 1, 0}, []int{len(r.Stdout), len(r.StdoutBase64)})
		},
		"events are plain SSE": func(t *testing.T, b Box) {
			path := "/v1/sandboxes/" + b.ID + "/commands"
			_, header, body := Shared.Raw(t, "POST", path, `{"argv":["echo","hi"]}`, "Accept", "text/event-stream")
			assert.Equal(t, "text/event-stream", header.Get("Content-Type"))
			const events = `^event: start\ndata: {.*}\n\n` +
				`id: 1\nevent: stdout\ndata: {"data":"aGkK"}\n\n` +
				`event: exit\ndata: {"exit_code":0}\n\n$`
			assert.Regexp(t, events, strings.ReplaceAll(body, ": ping\n\n", ""))
		},
		"terminal": func(t *testing.T, b Box) {
			size := &client.Terminal{Cols: 100, Rows: 30}
			s := b.Start(client.CommandRequest{Argv: []string{"bash", "--norc"}, Terminal: size})
			typeIn := func(keys string) {
				require.NoError(t, Shared.Input(ctx, b.ID, s.Command.ID, strings.NewReader(keys), false))
			}
			typeIn("stty size\n")
			ReadUntil(t, s, "30 100")
			require.NoError(t, Shared.Resize(ctx, b.ID, s.Command.ID, client.Terminal{Cols: 50, Rows: 10}))
			typeIn("stty size; sh -c 'echo $((6*7)); exec sleep 1000'\n")
			assert.Contains(t, ReadUntil(t, s, "42"), "10 50")
			typeIn("\x03")
			ReadUntil(t, s, "$ ")
			typeIn("exit $?\n")
			assert.Equal(t, 130, Must(s.Copy(io.Discard, io.Discard))(t))
		},
		"signals": func(t *testing.T, b Box) {
			const script = `trap 'echo got it' USR1; echo ready; while :; do sleep 0.1; done`
			s := b.Start(client.CommandRequest{Shell: script})
			ReadUntil(t, s, "ready")
			require.NoError(t, Shared.Signal(ctx, b.ID, s.Command.ID, "usr1"))
			ReadUntil(t, s, "got it")
			require.NoError(t, Shared.Signal(ctx, b.ID, s.Command.ID, "SIGTERM"))
			assert.Equal(t, 143, Must(s.Copy(io.Discard, io.Discard))(t))
			assert.Equal(t, 15, s.Exit.Signal)
		},
		"a background command is listed and keeps its output": func(t *testing.T, b Box) {
			id := b.Background("echo early; until [ -e /tmp/go ]; do sleep 0.1; done; echo late; exit 5")
			list := Must(Shared.Commands(ctx, b.ID))(t).Commands
			assert.Equal(t, id, list[len(list)-1].ID)
			assert.Nil(t, list[len(list)-1].ExitCode)
			b.Sh("touch /tmp/go")
			for range 2 { // the second time it has ended
				var out bytes.Buffer
				assert.Equal(t, 5, Must(Must(Shared.Attach(ctx, b.ID, id, nil))(t).Copy(&out, &out))(t))
				assert.Equal(t, "early\nlate\n", out.String())
			}
		},
		"a daemon neither holds its command up nor dies with it": func(t *testing.T, b Box) {
			const script = `(while :; do echo tick >&2; echo >> /tmp/ticks; sleep 0.05; done) & echo started`
			assert.Contains(t, b.Sh(script), "started")
			b.Sh(`until [ "$(wc -l < /tmp/ticks)" -gt 5 ]; do sleep 0.1; done; pkill -f '[e]cho tick' || true`)
		},
		"a timeout or a kill ends the whole tree": func(t *testing.T, b Box) {
			const tree = `setsid sleep 7771 & (trap '' TERM HUP; setsid sleep 7772 &) ; sudo setsid sleep 7773 &
				until [ $(pgrep -cxf 'sleep 777.') = 3 ]; do sleep 0.05; done; echo up; sleep 1000`
			gone := func() bool { return b.Sh(`pgrep -cf '[s]leep 777' || true`) == "0" }
			timeout := Deadline(2*time.Second, 20*time.Second)
			r := b.Run(client.CommandRequest{Shell: tree, TimeoutSeconds: timeout.Seconds()})
			assert.Equal(t, []any{"up\n", true, 137}, []any{r.Stdout, r.TimedOut, *r.ExitCode})
			Eventually(t, "the timed-out tree is gone", gone)
			s := b.Start(client.CommandRequest{Shell: tree})
			ReadUntil(t, s, "up")
			require.NoError(t, Shared.Signal(ctx, b.ID, s.Command.ID, "SIGKILL"))
			Eventually(t, "the killed tree is gone", gone)
		},
		"many at once": func(t *testing.T, b Box) {
			Concurrently(Scaled(40, 8), func(i int) {
				r, err := Shared.Run(ctx, b.ID, client.CommandRequest{Argv: []string{"echo", fmt.Sprint(i)}})
				if assert.NoError(t, err) {
					assert.Equal(t, fmt.Sprintln(i), r.Stdout)
				}
			})
		},
		"the agent survives root and serves no guest process": func(t *testing.T, b Box) {
			b.Sh(`sudo bash -c 'for round in {1..20}; do
				for signal in {1..31} {35..64}; do kill -$signal 1; done
			done'`)
			assert.Equal(t, "ended", b.Sh(`for signal in USR1 ALRM 40; do
				sh -c "kill -$signal \$\$; echo $signal is ignored"
			done 2>/dev/null; echo ended`))
			reply := b.Sh(`(exec 3<>/dev/tcp/169.254.77.2/52; printf '\1\0\0\0\16{"op":"hello"}' >&3; cat <&3) \
				2>/dev/null | tr -cd a-z; true`)
			assert.NotContains(t, reply, "version")
		},
	} {
		t.Run(name, func(t *testing.T) { test(t, sandbox.With(t)) })
	}
}

// peakGrowth returns a function that reports, in MiB, how far the daemon's memory has risen since.
func peakGrowth(t *testing.T) func() int {
	proc := fmt.Sprint("/proc/", Shared.Cmd.Process.Pid)
	peak := func() int { return Must(strconv.Atoi(ProcStatus(t, proc, "VmHWM")))(t) >> 10 }
	require.NoError(t, os.WriteFile(proc+"/clear_refs", []byte("5"), 0))
	before := peak()
	return func() int { return peak() - before }
}

func TestLargeBinaryOutputPassesIntactToASlowReader(t *testing.T) {
	size := Scaled(100_000_000, 20_000_000) // more than the agent keeps
	b, growth := NewBox(t), peakGrowth(t)
	want := b.Sh(fmt.Sprintf("head -c %d /dev/urandom | tee /tmp/random | sha256sum", size))
	s := b.Start(client.CommandRequest{Shell: "cat /tmp/random; touch /tmp/done"})
	time.Sleep(2 * time.Second) // more than enough to overflow every buffer, were the writer not held back
	b.Sh("test ! -e /tmp/done")
	hash := sha256.New()
	assert.Zero(t, Must(s.Copy(hash, io.Discard))(t))
	assert.Equal(t, want, fmt.Sprintf("%x  -", hash.Sum(nil)))
	assert.Less(t, growth(), 50)

	Refused(t, "output_expired", ErrorOf(Shared.Attach(ctx, b.ID, s.Command.ID, new(uint64(1)))))
	late := Must(Shared.Attach(ctx, b.ID, s.Command.ID, nil))(t)
	defer late.Close()
	assert.True(t, late.Command.Truncated)
}

func TestReattachedStreamHasNoGapOrRepeat(t *testing.T) {
	b, lines := NewBox(t), Scaled(4_000_000, 200_000) // at full size, several times what the agent keeps
	s := b.Start(client.CommandRequest{Argv: []string{"seq", fmt.Sprint(lines)}})
	var got bytes.Buffer
	var last uint64
	reattached := 0
	for sinceCut := 0; ; {
		out, err := s.Next()
		if err == io.EOF {
			break
		}
		require.NoError(t, err)
		require.Equal(t, last+1, out.Seq)
		last = out.Seq
		got.Write(out.Data)
		if sinceCut += len(out.Data); sinceCut > lines/2 {
			s.Close()
			s, sinceCut, reattached = Must(Shared.Attach(ctx, b.ID, s.Command.ID, &last))(t), 0, reattached+1
		}
	}
	s.Close()
	want := Must(exec.Command("seq", fmt.Sprint(lines)).Output())(t)
	assert.True(t, bytes.Equal(want, got.Bytes()), "got %d bytes of %d", got.Len(), len(want))
	assert.Greater(t, reattached, 5)
}
