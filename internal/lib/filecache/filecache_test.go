package filecache

import (
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func all(string) bool { return true }

func open(t *testing.T, dir string, files int64) *Cache {
	c := New(dir, time.Hour)
	_, err := c.Trim(files*minCharge, all)
	require.NoError(t, err)
	return c
}

// pass reads content through the cache, which has been told that it has that size.
func pass(t *testing.T, p *Partition, key, content string, size int) {
	body := p.Fill(key, int64(size), io.NopCloser(strings.NewReader(content)))
	got, err := io.ReadAll(body)
	assert.NoError(t, err)
	assert.NoError(t, body.Close())
	assert.Equal(t, content, string(got))
}

func put(t *testing.T, p *Partition, keys ...string) {
	for _, key := range keys {
		pass(t, p, key, key, len(key))
		synctest.Wait()
	}
}

func read(p *Partition, keys ...string) (contents string) {
	for _, key := range keys {
		if file, _ := p.Open(key); file != nil {
			content, _ := io.ReadAll(file)
			contents += string(content)
			_ = file.Close()
		}
	}
	return contents
}

func TestTheLeastRecentlyUsedGoes(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := open(t, t.TempDir(), 4).Partition("one")
		put(t, p, "a", "b", "c", "d")
		read(p, "a")
		put(t, p, "e")
		assert.Equal(t, "acde", read(p, "a", "b", "c", "d", "e"))

		pass(t, p, "large", strings.Repeat("x", minCharge+1), minCharge+1)
		synctest.Wait()
		assert.Equal(t, "acde", read(p, "large", "a", "c", "d", "e"))
	})
}

func TestOnlyWholeFilesAreKeptAndOutlastARestart(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		dir := t.TempDir()
		p := open(t, dir, 8).Partition("one")
		put(t, p, "a")
		pass(t, p, "short", "12", 3)
		pass(t, p, "long", "1234", 3)
		p.Fill("interrupted", 3, io.NopCloser(strings.NewReader("123")))
		synctest.Wait()
		assert.Equal(t, "a", read(p, "a", "short", "long", "interrupted"))

		again := open(t, dir, 8)
		assert.Equal(t, "a", read(again.Partition("one"), "a", "interrupted"))
		assert.Empty(t, read(again.Partition("two"), "a"))
		left, err := os.ReadDir(dir)
		require.NoError(t, err)
		assert.Len(t, left, 1)
	})
}

func TestTrimRemovesTheUnwantedAndTheOld(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := open(t, t.TempDir(), 8)
		kept, dropped := c.Partition("kept"), c.Partition("dropped")
		put(t, kept, "old")
		time.Sleep(2 * time.Hour)
		put(t, kept, "new")
		put(t, dropped, "new")
		used, err := c.Trim(8*minCharge, func(id string) bool { return id == "kept" })
		require.NoError(t, err)
		assert.EqualValues(t, minCharge, used)
		assert.Equal(t, "new", read(kept, "old", "new")+read(dropped, "new"))
	})
}

func TestConcurrentUseStaysWithinTheBoundAndMixesNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		dir := t.TempDir()
		p := open(t, dir, 6).Partition("one")
		var wg sync.WaitGroup
		for seed := range uint64(4) {
			wg.Go(func() {
				random := rand.New(rand.NewPCG(seed, seed))
				for range 100 {
					key := fmt.Sprint("key ", random.IntN(12))
					assert.Contains(t, []string{"", key}, read(p, key))
					pass(t, p, key, key, len(key))
				}
			})
		}
		wg.Wait()
		synctest.Wait()
		left, err := os.ReadDir(dir)
		require.NoError(t, err)
		assert.LessOrEqual(t, len(left), 6)
		assert.EqualValues(t, len(left)*minCharge, p.cache.used)
	})
}
