package instance

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"sync"
)

// leftovers are instances and cgroups that could not be freed at the first try, as when a killed process is slow
// to exit. Each has a function that tries again.
type leftovers struct {
	mu     sync.Mutex
	byName map[string]func() error
}

// freeOrKeep calls free, and keeps it for later if it fails. free must be safe to repeat.
func (l *leftovers) freeOrKeep(name string, free func() error) error {
	err := free()
	if err == nil {
		return nil
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.byName == nil {
		l.byName = map[string]func() error{}
	}
	l.byName[name] = free
	return err
}

func (l *leftovers) has(name string) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.byName[name] != nil
}

func (l *leftovers) all() map[string]func() error {
	l.mu.Lock()
	defer l.mu.Unlock()
	return maps.Clone(l.byName)
}

func (l *leftovers) forget(name string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	delete(l.byName, name)
}

// FreeLeftovers tries again to free what Destroy and Recover could not. Calls must not overlap.
func (l *Launcher) FreeLeftovers(ctx context.Context) error {
	var errs []error
	for name, free := range l.leftovers.all() {
		if ctx.Err() != nil {
			return context.Cause(ctx)
		}
		if err := free(); err != nil {
			errs = append(errs, fmt.Errorf("machine %s: %w", name, err))
			continue
		}
		l.leftovers.forget(name)
	}
	return errors.Join(errs...)
}
