package snapshot

import (
	"errors"
	"os"
	"slices"
	"sync"
	"time"
)

// pins are the artifacts that this process is using, or has made and not yet told the database of.
type pins struct {
	mu       sync.Mutex
	held     map[string]int
	released map[string]time.Time
}

// Pin keeps artifacts, which need not exist yet, from being collected.
func (s *Store) Pin(names ...string) (release func()) {
	count := func(n int) {
		s.pins.mu.Lock()
		defer s.pins.mu.Unlock()
		for _, name := range names {
			if s.pins.held[name] += n; s.pins.held[name] == 0 {
				delete(s.pins.held, name)
				s.pins.released[name] = time.Now()
			}
		}
	}
	count(1)
	return sync.OnceFunc(func() { count(-1) })
}

// IdleFor is how long an artifact has gone without a pin, counting from the daemon's start at most.
func (s *Store) IdleFor(name string) time.Duration {
	s.pins.mu.Lock()
	defer s.pins.mu.Unlock()
	return min(time.Since(s.opened), time.Since(s.pins.released[name]))
}

// List returns the artifacts of a kind. One whose manifest cannot be read has only a name.
func (s *Store) List(kind Kind) (all []*Artifact) {
	entries, _ := os.ReadDir(s.Path(kind, "."))
	for _, e := range entries {
		a, err := s.Get(kind, e.Name())
		if err != nil {
			a = &Artifact{Name: e.Name()}
		}
		all = append(all, a)
	}
	return all
}

// Collect removes the artifacts of a kind that choose returns, except any that was pinned at some time since it was asked.
func (s *Store) Collect(kind Kind, choose func([]*Artifact) ([]string, error)) error {
	asked, all := time.Now(), s.List(kind)
	doomed, err := choose(all)
	if err != nil {
		return err
	}
	var graves []string
	s.pins.mu.Lock()
	for _, name := range doomed {
		if s.pins.held[name] == 0 && s.pins.released[name].Before(asked) && slices.ContainsFunc(all, func(a *Artifact) bool { return a.Name == name }) {
			grave, buryErr := s.bury(kind, name)
			graves, err = append(graves, grave), errors.Join(err, buryErr)
		}
	}
	for name, at := range s.pins.released {
		if time.Since(at) > 48*time.Hour {
			delete(s.pins.released, name)
		}
	}
	s.pins.mu.Unlock()
	for _, grave := range graves {
		err = errors.Join(err, os.RemoveAll(grave))
	}
	return err
}
