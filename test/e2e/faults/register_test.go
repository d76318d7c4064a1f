package faults

import (
	"errors"
	"net/http"
	"slices"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/hearth-sandbox/hearth/client"
)

// outcome is what a caller knows about a change that it has asked for.
type outcome int

const (
	// unclear is a change that may have happened, or may yet.
	unclear outcome = iota
	// optional is a change that may have happened, but no longer can.
	optional
	applied
	rejected
)

func outcomeOf(err error) outcome {
	refusal, answered := errors.AsType[*client.Error](err)
	switch {
	case err == nil:
		return applied
	case errors.Is(err, syscall.ECONNREFUSED):
		return rejected
	case !answered || refusal.Code == "interrupted":
		return unclear
	case refusal.Status/100 == 4 || refusal.Status == http.StatusInsufficientStorage:
		return rejected
	default:
		return unclear
	}
}

// register models one value that calls change concurrently. A change is ruled out only
// by one that began after it had ended, and that was acknowledged before the read began.
type register struct {
	mu      sync.Mutex
	changes []*change
}

type change struct {
	value      string
	start, end time.Time
	outcome    outcome
}

func newRegister(value string) *register {
	g := new(register)
	g.reset(value)
	return g
}

// reset forgets the past, once a value has been seen while nothing was in progress.
func (g *register) reset(value string) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.changes = []*change{{value: value, start: time.Now(), end: time.Now(), outcome: applied}}
}

// begin is called before the request is sent, and finish once it has ended.
func (g *register) begin(value string) (finish func(outcome)) {
	g.mu.Lock()
	defer g.mu.Unlock()
	c := &change{value: value, start: time.Now()}
	g.changes = append(g.changes, c)
	return func(o outcome) {
		g.mu.Lock()
		defer g.mu.Unlock()
		c.end = time.Now()
		c.outcome = o
	}
}

// visible returns the changes that a read may see, if it began at since and has just ended.
func (g *register) visible(since time.Time) (changes []*change) {
	g.mu.Lock()
	defer g.mu.Unlock()
	var lastStart time.Time
	for _, c := range g.changes {
		if c.outcome == applied && c.end.Before(since) && c.start.After(lastStart) {
			lastStart = c.start
		}
	}
	for _, c := range g.changes {
		if c.outcome == unclear || c.outcome != rejected && !c.end.Before(lastStart) {
			changes = append(changes, new(*c))
		}
	}
	return changes
}

func (g *register) values(since time.Time) (values []string) {
	for _, c := range g.visible(since) {
		values = append(values, c.value)
	}
	return values
}

func (g *register) allows(value string, since time.Time) bool {
	return slices.Contains(g.values(since), value)
}

// copyAt models a copy that was taken at some moment between since and now.
func (g *register) copyAt(since time.Time) *register {
	changes := g.visible(since)
	for _, c := range changes {
		if c.outcome == applied {
			c.outcome = optional
		}
	}
	return &register{changes: changes}
}

func TestRegisterAllowsOnlyWhatAHistoryCanLeave(t *testing.T) {
	g := newRegister("first")
	g.begin("refused")(rejected)
	g.begin("unanswered")(unclear)
	assert.ElementsMatch(t, []string{"first", "unanswered"}, g.values(time.Now()))

	before := time.Now()
	finishLeft, finishRight := g.begin("left"), g.begin("right")
	finishLeft(applied)
	finishRight(applied)
	assert.ElementsMatch(t, []string{"unanswered", "left", "right"}, g.values(time.Now()))
	assert.True(t, g.allows("first", before), "a read that overlaps both may come before them")

	fork := g.copyAt(before)
	g.begin("last")(applied)
	assert.ElementsMatch(t, []string{"unanswered", "last"}, g.values(time.Now()))
	assert.ElementsMatch(t, []string{"first", "unanswered", "left", "right"}, fork.values(time.Now()))
}
