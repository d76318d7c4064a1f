package wire

import (
	"bytes"
	"io"
	"net"
	"testing"

	"github.com/stretchr/testify/require"
)

type tape struct {
	net.Conn
	bytes.Buffer
}

func (t *tape) Read(p []byte) (int, error)  { return t.Buffer.Read(p) }
func (t *tape) Write(p []byte) (int, error) { return t.Buffer.Write(p) }

func playing(data []byte) *Conn { return NewConn(&tape{Buffer: *bytes.NewBuffer(data)}) }

// Whatever a guest sends, each frame that is accepted is bounded and encodes back to the bytes that it came from.
func FuzzReadFrame(f *testing.F) {
	for _, seed := range []string{
		"",
		"\x02\x00\x00\x00\x01a\x03\x00\x00\x00\x00",
		"\x05\x00\x00\x00\x02ab",
		"\x02\xff\xff\xff\xff",
		"\x06\x00\x00\x00\x0912345678x",
		"\x00\x00\x00\x00\x00",
	} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		in, out := playing(data), new(tape)
		for frame, err := in.ReadFrame(); err == nil; frame, err = in.ReadFrame() {
			if frame.Kind == KindStdout || frame.Kind == KindStderr {
				frame.Output()
			}
			require.NoError(t, NewConn(out).WriteFrame(frame.Kind, frame.Payload))
		}
		require.True(t, bytes.HasPrefix(data, out.Bytes()))
	})
}

func TestBodyCutAnywhereIsAnError(t *testing.T) {
	sent := new(tape)
	require.NoError(t, NewConn(sent).SendAll(bytes.NewReader([]byte("the whole body"))))
	for n := range sent.Len() + 1 {
		_, err := io.ReadAll(playing(sent.Bytes()[:n]).Body(&Request{Op: OpWrite}))
		require.Equal(t, n == sent.Len(), err == nil, "cut at %d", n)
	}
}
