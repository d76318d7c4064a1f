package store

import (
	"context"

	"github.com/hearth-sandbox/hearth/internal/lifecycle"
	"github.com/hearth-sandbox/hearth/internal/model"
)

// numberingAfterSuspend lets the next generation go on in the same epoch, if it can go on where this one stops.
func numberingAfterSuspend(row *model.Sandbox, saved *model.StartPoint) model.Numbering {
	next := model.Numbering{PlainBefore: row.Options.Numbering.PlainBefore}
	if !saved.Setup.DiskOnly {
		next.Epoch = row.Epoch()
		next.Through = row.Generation + 1
	}
	return next
}

// passEpochOn is for a resume that its own host gives back. No call has reached it, so the next may take its place.
// That is not known of a host that is silent.
func (s *Store) passEpochOn(ctx context.Context, change lifecycle.Change) error {
	if change.Action != lifecycle.ActionAbandon || change.Reason == lifecycle.HostSilent {
		return nil
	}
	return exec(ctx, s.db, `
		UPDATE sandboxes SET options = jsonb_set(options, '{numbering,through}', to_jsonb(generation + 1))
		WHERE id = @id AND generation = @generation::bigint AND @host IN ('', host) AND state = 'resuming'
			AND options #> '{numbering,through}' = to_jsonb(generation)`,
		args{"id": change.Sandbox, "generation": change.Generation, "host": change.Host})
}
