// Package memo remembers what was slow to read, until word comes that it has changed.
package memo

import (
	"cmp"
	"sync"
)

const defaultCapacity = 10_000

// Cache starts again when it is full. Its zero value is ready.
type Cache[K comparable, V any] struct {
	// Capacity is the number of values, if the default is too many.
	Capacity int

	mu     sync.Mutex
	values map[K]V
}

// Get returns the value for key, calling load if there is none. Errors are not remembered.
func (c *Cache[K, V]) Get(key K, load func() (V, error)) (V, error) {
	c.mu.Lock()
	if c.values == nil || len(c.values) >= cmp.Or(c.Capacity, defaultCapacity) {
		c.values = map[K]V{}
	}
	values := c.values // if Clear comes meanwhile, what load read goes into the map that was dropped
	value, ok := values[key]
	c.mu.Unlock()
	if ok {
		return value, nil
	}
	value, err := load()
	if err == nil {
		c.mu.Lock()
		defer c.mu.Unlock()
		values[key] = value
	}
	return value, err
}

// Clear forgets everything, reads in progress included.
func (c *Cache[K, V]) Clear() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.values = nil
}
