package harness

import (
	"flag"
	"math/rand/v2"
	"slices"
	"time"
)

// PickOne returns the zero value if there is none.
func PickOne[T any](random *rand.Rand, all []T) (none T) {
	choice := random.Int() // drawn in any case, so that later choices do not depend on timing
	if len(all) == 0 {
		return none
	}
	return all[choice%len(all)]
}

var (
	FaultNames    = flag.String("test.faults", "", "a regular expression that chooses the faults of TestFaults")
	Seed          = flag.Uint64("test.seed", 1, "the seed of TestFaults; 0 picks one")
	FaultDuration = flag.Duration("test.duration", Scaled(time.Minute, 0), "how long TestFaults begins new rounds")
)

// Deck deals its cards in a random order, and each of them once before any comes again.
type Deck[T any] struct {
	Random      *rand.Rand
	Cards, left []T
}

func (d *Deck[T]) Draw() T {
	if len(d.left) == 0 {
		d.left = slices.Clone(d.Cards)
		d.Random.Shuffle(len(d.left), func(i, j int) { d.left[i], d.left[j] = d.left[j], d.left[i] })
	}
	card := d.left[0]
	d.left = d.left[1:]
	return card
}
