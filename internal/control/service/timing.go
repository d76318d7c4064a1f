package service

import (
	"context"
	"slices"
	"time"

	"github.com/hearth-sandbox/hearth/apitype"
	"github.com/hearth-sandbox/hearth/internal/model"
	"github.com/hearth-sandbox/hearth/placement"
)

// Timing is where a create has spent its time.
type Timing struct {
	// Resolve is the checks and the look-ups of names, and so includes the wait for a pull.
	Resolve time.Duration
	placement.Timing
}

// explainMiss says why a create got no warm sandbox. It is empty if the pools cannot be read.
func (s *Service) explainMiss(ctx context.Context, claim model.Claim) string {
	if claim.Boot {
		return apitype.MissDiskOnly
	}
	read := func() (map[string][]apitype.Shape, error) { return s.readPoolSizes(ctx) }
	sizes, err := s.poolSizes.Get(struct{}{}, read)
	if err != nil {
		return ""
	}
	want := claim.Sandbox.Spec
	switch {
	case slices.Contains(sizes[want.StartPoint], want.Shape):
		return apitype.MissPoolEmpty
	case len(sizes[want.StartPoint]) > 0:
		return apitype.MissOtherSize
	}
	return apitype.MissNoPool
}

// readPoolSizes maps each build to the sizes at which an operator has it kept warm.
func (s *Service) readPoolSizes(ctx context.Context) (map[string][]apitype.Shape, error) {
	pools, err := s.store.PoolBounds(ctx)
	sizes := map[string][]apitype.Shape{}
	for _, p := range pools {
		if p.Max > 0 {
			sizes[p.StartPoint] = append(sizes[p.StartPoint], p.Shape)
		}
	}
	return sizes, err
}
