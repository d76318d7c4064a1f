package service

import (
	"context"
	"slices"
	"time"

	"github.com/hearth-sandbox/hearth/apitype"
	"github.com/hearth-sandbox/hearth/store"
)

const (
	overviewWindow   = 15 * time.Minute
	overviewInterval = 30 * time.Second
	// maxStaleImages bounds the images that it lists because their lookups fail.
	maxStaleImages = 20
)

// Overview sums up the caller's subtree.
func (s *Service) Overview(ctx context.Context, c Caller) (*apitype.Overview, error) {
	if err := c.Require(Viewer); err != nil {
		return nil, err
	}
	now := time.Now()
	since, err := s.visibleSince(ctx, c, c.Tenant, now.Add(-overviewWindow))
	if err != nil {
		return nil, err
	}
	pools, err := s.visiblePools(ctx, c)
	if err != nil {
		return nil, err
	}
	counts, err := s.store.CountSandboxes(ctx, c.scope())
	if err != nil {
		return nil, err
	}
	stale, err := s.store.StaleImages(ctx, c.Tenant, maxStaleImages)
	if err != nil {
		return nil, err
	}
	records, since := s.creates.read(c.scope(), since)
	demand, err := s.sumDemand(ctx, c, pools, records)
	if err != nil {
		return nil, err
	}
	return &apitype.Overview{
		Since:     since.UTC(),
		Creates:   sumCreates(records),
		Intervals: sumIntervals(records, now),
		Failures:  sumFailures(records),
		Pools:     demand,
		Sandboxes: sumStates(counts),

		StaleImages: convert(stale, viewStaleImage),
	}, nil
}

func sumCreates(records []createRecord) (stats apitype.CreateStats) {
	var times []time.Duration
	for _, record := range records {
		if record.failure != nil {
			stats.Failed++
			continue
		}
		times = append(times, record.took)
		if record.warm {
			stats.Warm++
		}
	}
	slices.Sort(times)
	stats.Started = len(times)
	stats.P50MS = percentileMS(times, 50)
	stats.P90MS = percentileMS(times, 90)
	return stats
}

// percentileMS takes the nearest rank.
func percentileMS(sorted []time.Duration, percent int) float64 {
	if len(sorted) == 0 {
		return 0
	}
	rank := (len(sorted)*percent + 99) / 100
	return float64(sorted[rank-1].Microseconds()) / 1000
}

func sumIntervals(records []createRecord, now time.Time) (intervals []apitype.CreateInterval) {
	byStart := map[int64][]createRecord{}
	for _, record := range records {
		start := record.ended.Truncate(overviewInterval).Unix()
		byStart[start] = append(byStart[start], record)
	}
	first := now.Add(-overviewWindow).Truncate(overviewInterval).UTC()
	for start := first; !start.After(now); start = start.Add(overviewInterval) {
		stats := sumCreates(byStart[start.Unix()])
		intervals = append(intervals, apitype.CreateInterval{Time: start, CreateStats: stats})
	}
	return intervals
}

func sumFailures(records []createRecord) []apitype.CreateFailure {
	failures := []apitype.CreateFailure{}
	for _, record := range slices.Backward(records) {
		if record.failure == nil {
			continue
		}
		code, message := record.failure.Code, record.failure.Message
		if i := slices.IndexFunc(failures, func(f apitype.CreateFailure) bool { return f.Code == code }); i >= 0 {
			failures[i].Count++
			continue
		}
		if code == apitype.CodeInternal {
			message = "internal error; the server's log has it"
		}
		failures = append(failures, apitype.CreateFailure{Code: code, Message: message, Count: 1})
	}
	return failures
}

func sumStates(counts []store.StateCount) map[string]int {
	states := map[string]int{}
	for _, each := range counts {
		states[publicState(each.State)] += each.Count
	}
	return states
}
