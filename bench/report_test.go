package bench

import (
	"errors"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
)

func TestSummaryUsesNearestRanksAndCountsErrors(t *testing.T) {
	var s series
	for _, i := range rand.New(rand.NewPCG(1, 1)).Perm(200) {
		s.add(time.Duration(i+1)*time.Millisecond, nil)
	}
	s.add(0, errors.New("first"))
	s.add(0, errors.New("second"))
	row := s.summary()
	assert.Equal(t, []any{100.0, 180.0, 198.0, 200, 2, "first"}, []any{row.P50, row.P90, row.P99, row.N, row.Errors, row.FirstError})
}
