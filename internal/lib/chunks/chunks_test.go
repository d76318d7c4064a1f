package chunks

import (
	"bytes"
	"math/rand/v2"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"
)

// randomFile has holes, written zeros and random bytes, which begin and end anywhere.
func randomFile(t *testing.T, seed uint64) (path string, content []byte) {
	random := rand.New(rand.NewPCG(seed, 0))
	content = make([]byte, []int{0, 1, Size, Size + 1, 5*Size - 7}[seed%5])
	f, err := os.Create(filepath.Join(t.TempDir(), "file"))
	require.NoError(t, err)
	defer f.Close()
	require.NoError(t, f.Truncate(int64(len(content))))
	for range min(len(content), 3) {
		at := random.IntN(len(content))
		part := content[at:min(at+1+random.IntN(Size), len(content))]
		clear(part)
		if random.IntN(3) > 0 {
			_, _ = rand.NewChaCha8([32]byte{byte(at)}).Read(part)
		}
		_, err := f.WriteAt(part, int64(at))
		require.NoError(t, err)
	}
	return f.Name(), content
}

func decompressAll(index *Index, compressed []byte) (content []byte, _ error) {
	table, err := ParseTable(compressed[len(compressed)-index.TableSize():], int64(len(compressed)))
	if err != nil {
		return nil, err
	}
	for chunk := range index.Hashes {
		_, length := index.Span(chunk)
		data := make([]byte, length)
		if !index.IsZero(chunk) {
			data, err = index.Decompress(chunk, compressed[table[chunk]:table[chunk+1]], nil)
		}
		if err != nil {
			return nil, err
		}
		content = append(content, data...)
	}
	return content, nil
}

func TestAFileComesBackWholeOrNotAtAll(t *testing.T) {
	for seed := range uint64(20) {
		path, content := randomFile(t, seed)
		made, err := IndexOf(path)
		require.NoError(t, err)
		index, err := Parse(made.Marshal())
		require.NoError(t, err)
		var compressed bytes.Buffer
		require.NoError(t, index.Compress(&compressed, bytes.NewReader(content)))
		back, err := decompressAll(index, compressed.Bytes())
		require.NoError(t, err)
		require.True(t, bytes.Equal(content, back), "seed %d", seed)

		random := rand.New(rand.NewPCG(seed, 1))
		for range min(compressed.Len(), 10) {
			damaged := bytes.Clone(compressed.Bytes())
			damaged[len(damaged)-1-random.IntN(min(len(damaged), 1<<random.IntN(21)))] ^= 1 << random.IntN(8)
			if back, err := decompressAll(index, damaged); err == nil {
				require.True(t, bytes.Equal(content, back), "seed %d", seed)
			} else {
				require.ErrorIs(t, err, ErrDamaged)
			}
		}
	}
}

func FuzzParse(f *testing.F) {
	f.Add((&Index{FileSize: Size + 1, Hashes: make([]Hash, 2)}).Marshal())
	f.Add((&Index{FileSize: -1}).Marshal())
	f.Add((&Index{FileSize: 1<<63 - 1}).Marshal())
	f.Add([]byte(magic))
	f.Fuzz(func(t *testing.T, data []byte) {
		index, err := Parse(data)
		if err != nil {
			return
		}
		require.Equal(t, data, index.Marshal())
		require.LessOrEqual(t, index.FileSize, int64(len(index.Hashes))*Size)
	})
}

func TestAFileThatIsIndexedWhileItIsWrittenGetsTheSameIndex(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 1))
	f, err := os.Create(filepath.Join(t.TempDir(), "file"))
	require.NoError(t, err)
	defer f.Close()
	w := NewWriter(f)
	for end := int64(4096); end < 3*batchChunks*Size; {
		at := end
		if random.IntN(8) == 0 {
			at = random.Int64N(end + 2*Size)
		}
		n, err := w.WriteAt(bytes.Repeat([]byte{byte(random.IntN(4))}, 1+random.IntN(2*Size)), at)
		require.NoError(t, err)
		end = max(end, at+int64(n))
	}
	got, err := w.Index()
	require.NoError(t, err)
	want, err := IndexOf(f.Name())
	require.NoError(t, err)
	require.Equal(t, want, got)
}
