package harness

import (
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/hearth-sandbox/hearth/client"
)

func Eventually(t *testing.T, what string, holds func() bool) {
	t.Helper()
	giveUp := time.Now().Add(Patience)
	for !holds() {
		if time.Now().After(giveUp) {
			t.Fatalf("timed out waiting until %s", what)
		}
		time.Sleep(Scaled(25*time.Millisecond, 500*time.Millisecond))
	}
}

// Must unwraps a call's result: must(c.Get(ctx, id))(t).
func Must[T any](value T, err error) func(*testing.T) T {
	return func(t *testing.T) T {
		t.Helper()
		require.NoError(t, err)
		return value
	}
}

// Refused asserts that a call failed with that code, and returns the message.
func Refused(t *testing.T, code string, err error) string {
	t.Helper()
	require.Error(t, err)
	require.True(t, client.IsCode(err, code), "want %s, got %#v", code, err)
	return err.Error()
}

func ErrorOf[T any](_ T, err error) error { return err }

func Concurrently(count int, fn func(i int)) {
	var wg sync.WaitGroup
	for i := range count {
		wg.Go(func() { fn(i) })
	}
	wg.Wait()
}

func Tail(s string, n int) string { return s[max(0, len(s)-n):] }
