package bulk

import (
	"bytes"
	"errors"
	"io"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

type writerFunc func([]byte) (int, error)

func (f writerFunc) Write(p []byte) (int, error) { return f(p) }

// inPieces gives data in reads of any size.
type inPieces struct {
	data   []byte
	random *rand.Rand
}

func (r *inPieces) Read(p []byte) (int, error) {
	if len(r.data) == 0 {
		return 0, io.EOF
	}
	n := copy(p[:min(len(p), 1<<r.random.IntN(21))], r.data)
	r.data = r.data[n:]
	return n, nil
}

func TestBytesArriveInOrderWhateverBuffersAreFree(t *testing.T) {
	defer func(before int32) { MaxBuffers = before }(MaxBuffers)
	want := make([]byte, 8*Size)
	_, _ = rand.NewChaCha8([32]byte{}).Read(want)
	for MaxBuffers = range int32(4) {
		var got bytes.Buffer
		w := NewWriter(&got)
		require.NoError(t, Copy(w, &inPieces{want, rand.New(rand.NewPCG(1, uint64(MaxBuffers)))}))
		require.NoError(t, w.Flush())
		assert.True(t, bytes.Equal(want, got.Bytes()), "with %d buffers", MaxBuffers)
		assert.Zero(t, largeInUse.Load())
	}
}

func TestAWriterHoldsNothingBackFromAReadyReceiver(t *testing.T) {
	arrived := make(chan int, 1)
	w := NewWriter(writerFunc(func(p []byte) (int, error) {
		arrived <- len(p)
		return len(p), nil
	}))
	for _, size := range []int{1, Size, 1, 100} {
		_, err := w.Write(make([]byte, size))
		require.NoError(t, err)
		select {
		case n := <-arrived:
			assert.Equal(t, size, n)
		case <-time.After(time.Minute):
			t.Fatalf("a write of %d bytes was held back", size)
		}
	}
	require.NoError(t, w.Flush())
}

func TestASlowReceiverGetsFewWritesAndSlowsTheSender(t *testing.T) {
	const total = 8 * Size
	writes, received := 0, make(chan int, total)
	w := NewWriter(writerFunc(func(p []byte) (int, error) {
		if len(p) > 1024 || writes > largeWrite/1024 {
			time.Sleep(10 * time.Millisecond)
		}
		writes++
		received <- len(p)
		return len(p), nil
	}))
	ahead := 0
	for range total / 1024 {
		_, err := w.Write(make([]byte, 1024))
		require.NoError(t, err)
		for ahead += 1024; len(received) > 0; {
			ahead -= <-received
		}
		require.LessOrEqual(t, ahead, 2*Size)
	}
	require.NoError(t, w.Flush())
	assert.Less(t, writes, total/1024/4)
}

func TestAFailedWriteIsReported(t *testing.T) {
	full := errors.New("full")
	room := Size
	w := NewWriter(writerFunc(func(p []byte) (int, error) {
		if room -= len(p); room < 0 {
			return 0, full
		}
		return len(p), nil
	}))
	var err error
	for i := 0; err == nil && i < 8*Size/1024; i++ {
		_, err = w.Write(make([]byte, 1024))
	}
	assert.Equal(t, full, err)
	_ = w.Flush()
	assert.Zero(t, largeInUse.Load())
}
