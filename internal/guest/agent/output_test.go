package agent

import (
	"bytes"
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/hearth-sandbox/hearth/apitype"
	"github.com/hearth-sandbox/hearth/internal/guest/wire"
	"github.com/hearth-sandbox/hearth/internal/lib/fault"
)

func TestReaderThatKeepsDroppingOutMissesNothing(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	want := make([]byte, 3*maxOutput)
	_, _ = rand.NewChaCha8([32]byte{}).Read(want)
	o := newOutput()
	r, _ := o.attach(nil)
	go func() {
		sizes := rand.New(rand.NewPCG(3, 4))
		for rest := want; len(rest) > 0; {
			n := min(len(rest), 1+sizes.IntN(4*wire.ChunkSize))
			o.write(wire.KindStdout, rest[:n])
			rest = rest[n:]
		}
		o.close()
	}()
	var got []byte
	for first, pieces := o.read(r); len(pieces) > 0; first, pieces = o.read(r) {
		for _, piece := range pieces {
			require.LessOrEqual(t, len(piece.Data), wire.ChunkSize)
			got = append(got, piece.Data...)
		}
		seq := first + uint64(len(pieces)) - 1
		if random.IntN(10) == 0 {
			o.read(r) // this one was lost with the connection
			o.abandon(r)
			var err error
			r, err = o.attach(&seq)
			require.NoError(t, err)
		}
	}
	assert.True(t, bytes.Equal(want, got))
	assert.LessOrEqual(t, o.size(), maxOutput)
	_, err := o.attach(new(uint64(1)))
	assert.True(t, fault.Is(err, apitype.CodeOutputExpired))
}
