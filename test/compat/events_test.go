//go:build compat

package compat

import (
	"context"
	"slices"
	"strconv"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/hearth-sandbox/hearth/client"
	. "github.com/hearth-sandbox/hearth/test/harness"
)

// eventStream collects what one connection to /v1/events delivers. It never reconnects.
type eventStream struct {
	mu     sync.Mutex
	events []client.Event
	err    error
}

// followEvents starts after the event with that id; 0 is before the first.
func followEvents(t *testing.T, c api, after int64) *eventStream {
	s := new(eventStream)
	ctx, cancel := context.WithCancel(ctx)
	t.Cleanup(cancel)
	go func() {
		err := c.Events(ctx, strconv.FormatInt(after, 10), s.add)
		s.mu.Lock()
		defer s.mu.Unlock()
		s.err = err
	}()
	return s
}

func (s *eventStream) add(event client.Event) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.events = append(s.events, event)
	return nil
}

// until waits for a sandbox's event of that type, and returns it with all that came before.
func (s *eventStream) until(t *testing.T, sandbox, eventType string) (events []client.Event) {
	t.Helper()
	isAwaited := func(e client.Event) bool { return e.Sandbox == sandbox && e.Type == eventType }
	Eventually(t, "the stream has "+eventType+" for "+sandbox, func() bool {
		s.mu.Lock()
		defer s.mu.Unlock()
		i := slices.IndexFunc(s.events, isAwaited)
		if i < 0 {
			require.NoError(t, s.err, "the stream ended without %s for %s", eventType, sandbox)
			return false
		}
		events = slices.Clone(s.events[:i+1])
		return true
	})
	return events
}

// requireHistory waits for the last of types, and checks that the sandbox had just those events, in that order.
func (s *eventStream) requireHistory(t *testing.T, sandbox string, types ...string) {
	t.Helper()
	var got []string
	for _, event := range s.until(t, sandbox, types[len(types)-1]) {
		if event.Sandbox == sandbox {
			got = append(got, event.Type)
		}
	}
	require.Equal(t, types, got)
}
