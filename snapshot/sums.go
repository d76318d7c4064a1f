package snapshot

import (
	"maps"
	"os"
	"sync"
	"syscall"
	"time"

	"github.com/hearth-sandbox/hearth/internal/lib/sparse"
)

const (
	// sumLife is how long a checksum stands for a file that has not changed. It spares
	// a fork or a quick resume from reading again what the host has just read.
	sumLife = 10 * time.Minute
	// sumMemory is how long one is kept unused.
	sumMemory = 24 * time.Hour
)

// version identifies a file's content without reading it.
type version struct {
	device, inode uint64
	size          int64
	modified      syscall.Timespec
}

type takenSum struct {
	sum string
	at  time.Time
	// isRenewing is set once the background has been asked to take it again.
	isRenewing bool
}

// recentSums are the checksums that this process has taken lately.
type recentSums struct {
	mu    sync.Mutex
	taken map[version]takenSum
	// sweptAt is when the old ones were last dropped.
	sweptAt time.Time
	// rereading lets the background read one file at a time.
	rereading sync.Mutex
}

func versionOf(path string) (version, error) {
	info, err := os.Stat(path)
	if err != nil {
		return version{}, err
	}
	stat := info.Sys().(*syscall.Stat_t)
	return version{stat.Dev, stat.Ino, stat.Size, stat.Mtim}, nil
}

// take reads the file with sum, and remembers the result.
func (r *recentSums) take(path string, sum func(string) (string, error)) (string, error) {
	got, err := sum(path)
	if err != nil {
		return "", err
	}
	v, err := versionOf(path) // afterwards, because punching holes changes it
	if err != nil {
		return "", err
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if time.Since(r.sweptAt) > sumLife {
		r.sweptAt = time.Now()
		maps.DeleteFunc(r.taken, func(_ version, t takenSum) bool { return time.Since(t.at) > sumMemory })
	}
	r.taken[v] = takenSum{sum: got, at: time.Now()}
	return got, nil
}

func (r *recentSums) of(path string) (string, error) {
	v, _ := versionOf(path)
	r.mu.Lock()
	t, known := r.taken[v]
	r.mu.Unlock()
	if known && time.Since(t.at) < sumLife {
		return t.sum, nil
	}
	return r.take(path, sparse.Sum)
}

// lastOf is of, but it returns a checksum that is too old, and takes that again in the background.
func (r *recentSums) lastOf(path string) (string, error) {
	v, _ := versionOf(path)
	r.mu.Lock()
	t, known := r.taken[v]
	if known && time.Since(t.at) >= sumLife && !t.isRenewing {
		t.isRenewing = true
		r.taken[v] = t
		go r.reread(path, v)
	}
	r.mu.Unlock()
	if known {
		return t.sum, nil
	}
	return r.take(path, sparse.Sum)
}

func (r *recentSums) reread(path string, v version) {
	r.rereading.Lock()
	defer r.rereading.Unlock()
	if _, err := r.take(path, sparse.Sum); err == nil {
		return
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	delete(r.taken, v) // so that the next use meets the error
}
