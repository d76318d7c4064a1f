package sandboxes

import (
	"bufio"
	"bytes"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"io"
	"math/rand/v2"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/hearth-sandbox/hearth/apitype"
	"github.com/hearth-sandbox/hearth/client"
	. "github.com/hearth-sandbox/hearth/test/harness"
)

func TestOutputIsTextUnlessAClientAsksForBinary(t *testing.T) {
	b := NewBox(t)
	run := func(accept, script string) (string, string) {
		request := string(Must(json.Marshal(client.CommandRequest{Shell: script}))(t))
		_, header, body := Shared.Raw(t, "POST", "/v1/sandboxes/"+b.ID+"/commands", request, "Accept", accept)
		return header.Get("Content-Type"), body
	}
	kind, body := run(apitype.BinaryEvents, `printf 'a\n\n\377' >file; cat file`) // in one write
	assert.Equal(t, apitype.BinaryEvents, kind)
	assert.Contains(t, body, "id: 1\nevent: stdout\nlength: 4\n\na\n\n\xffevent: exit\n")

	kind, body = run("text/event-stream", "head -c 5000000 /dev/zero")
	assert.Equal(t, "text/event-stream", kind)
	assert.Greater(t, len(body), 5_000_000*4/3)
	for line := range strings.Lines(body) {
		require.Less(t, len(line), 88_000, "readers of lines have limits")
	}
}

func TestLargeInputPassesIntact(t *testing.T) {
	b, sent := NewBox(t), sha256.New()
	cmd := Shared.CLI("exec", "-i", b.ID, "--", "sh", "-c", "sleep 1; sha256sum")
	cmd.Stdin = io.TeeReader(io.LimitReader(rand.NewChaCha8([32]byte{}), int64(Scaled(40_000_000, 20_000_000))), sent)
	stdout, stderr, _ := Capture(t, cmd)
	assert.Equal(t, fmt.Sprintf("%x  -\n", sent.Sum(nil)), stdout+stderr)

	cmd = Shared.CLI("exec", "-i", b.ID, "--", "head", "-c", "3")
	cmd.Stdin = bytes.NewReader(bytes.Repeat([]byte("y"), 40_000_000))
	stdout, stderr, code := Capture(t, cmd)
	assert.Equal(t, "yyy", stdout+stderr, "a command may leave its input unread")
	assert.Zero(t, code)
}

func TestEachLineIsAnsweredBeforeTheNextIsSentEvenAfterABurst(t *testing.T) {
	cmd := Shared.CLI("exec", "-i", NewBox(t).ID, "--", "cat")
	in, out := Must(cmd.StdinPipe())(t), bufio.NewReader(Must(cmd.StdoutPipe())(t))
	require.NoError(t, cmd.Start())
	defer time.AfterFunc(Patience, func() { _ = cmd.Process.Kill() }).Stop()
	for _, size := range []int{1, 3_000_000, 1, 1} {
		line := strings.Repeat("x", size) + "\n"
		go io.WriteString(in, line) //nolint:errcheck // the answer shows it
		require.Len(t, Must(out.ReadString('\n'))(t), len(line))
	}
	require.NoError(t, in.Close())
	require.NoError(t, cmd.Wait())
}

// A fast reader makes every socket buffer grow, and all that is in them is lost with the connection.
func TestAFastReaderThatStallsAndReattachesMissesNothing(t *testing.T) {
	b, total := NewBox(t), Scaled(256<<20, 48<<20)
	s := b.Start(client.CommandRequest{Argv: []string{"head", "-c", fmt.Sprint(total), "/dev/zero"}})
	var last uint64
	received := 0
	for received < total/2 {
		out := Must(s.Next())(t)
		received += len(out.Data)
		last = out.Seq
	}
	time.Sleep(Scaled(2*time.Second, 20*time.Second))
	t.Log("the command is ahead by", b.Sh(fmt.Sprintf(
		`echo $(( ($(awk '/^wchar/ {print $2}' /proc/%d/io) - %d) >> 10 )) KiB`, s.Command.PID, received)))
	s.Close()
	s = Must(Shared.Attach(ctx, b.ID, s.Command.ID, &last))(t)
	defer s.Close()
	var rest counter
	assert.Zero(t, Must(s.Copy(&rest, io.Discard))(t))
	assert.Equal(t, total, received+int(rest))
}

type counter int

func (c *counter) Write(p []byte) (int, error) {
	*c += counter(len(p))
	return len(p), nil
}
