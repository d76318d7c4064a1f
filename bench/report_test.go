package bench

import (
	"encoding/json"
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
	assert.Equal(t, []any{100.0, 180.0, 198.0, 200, 2, "first"},
		[]any{row.P50, row.P90, row.P99, row.N, row.Errors, row.FirstError})
}

func TestRegressionsAreFoundAgainstASavedRun(t *testing.T) {
	saved, _ := json.Marshal(&Report{Rows: []Row{{Name: "create", P50: 2, P90: 3, N: 10}}})
	for mention, row := range map[string]Row{
		"": {Name: "create", P50: 2.3, P90: 1}, "p50 2.00 → 2.50": {Name: "create", P50: 2.5},
		"p90 3.00 → 4.00": {Name: "create", P90: 4},
		"errors 0 → 1":    {Name: "create", Errors: 1}, "no row in common": {Name: "other"},
	} {
		if err := (&Report{Rows: []Row{row}}).Regressions(saved, 0.2); mention == "" {
			assert.NoError(t, err)
		} else {
			assert.ErrorContains(t, err, mention)
		}
	}
}

func TestARunIsJudgedOnlyOnWhatItMeasured(t *testing.T) {
	report := Report{Rows: []Row{
		{Name: "floor", P50: 1, N: 1},
		{Name: "create", P50: 2.5, P90: 3, P99: 4, N: 1},
		{Name: "empty_pool", P50: 100, N: 1},
		{Name: "empty_pool_bare_restore", Errors: 1},
	}}
	var lines []string
	for _, target := range report.judge() {
		lines = append(lines, target.String())
	}
	assert.Equal(t, []string{
		"MISSED  create / floor: 2.50, and the target is at most 1.8",
		"met     create's p90 / floor: 3.00, and the target is at most 3",
		"met     create's p99 / floor: 4.00, and the target is at most 8",
	}, lines)
}
