package store

import (
	"context"
	"maps"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/hearth-sandbox/hearth/internal/model"
)

// Outcome is what became of a Claim.
type Outcome string

// The outcomes.
const (
	// Assigned means that the host has been told.
	Assigned Outcome = "assigned"
	// Repeat means that the idempotency key names an earlier sandbox, or that the one to resume is not suspended.
	Repeat Outcome = "repeat"
	// Denied means that the limit which Detail names refuses it.
	Denied Outcome = "denied"
	// Full means that no host can take it now. Detail names the host that has its files, if only one does.
	Full Outcome = "full"
	// Gone means that its tenant or one of its volumes has been deleted, as Detail says.
	Gone Outcome = "gone"
	// StaysSuspended means that the sandbox to wake is no longer displaced.
	StaysSuspended Outcome = "stays_suspended"
	// VolumeAway means that no host can be given its volumes, as Detail says.
	VolumeAway Outcome = "volume_away"
	// StartPointGone means that what it was to start from has been deleted.
	StartPointGone Outcome = "build_gone"
)

// ClaimResult has a Sandbox for Assigned and Repeat.
type ClaimResult struct {
	Outcome Outcome
	Detail  string
	Sandbox *model.Sandbox
}

const (
	wantedSandbox = `jsonb_populate_record(NULL::sandboxes, @sandbox)`
	selectClaimed = `SELECT c.outcome, coalesce(c.detail, ''), ` + sandboxColumns + ` FROM `
	claimedRow    = ` c, LATERAL (SELECT (c.sandbox).*) s`

	assignCreate = selectClaimed + `assign_create(` + wantedSandbox + `, @who, @timeout, nullif(@start::interval, '0'),
		@flexible, @boot, @avoid_host, @built_in)` + claimedRow
	assignResume = selectClaimed + `assign_resume(@id, ` + wantedSandbox + `, @who, nullif(@timeout::interval, '0'),
		nullif(@start::interval, '0'), @flexible, @boot, @avoid_host, nullif(@resize, ''), @moving)` + claimedRow
)

// Claim checks limits, assigns, audits and notifies for a whole batch, in one transaction and one round trip.
func (s *Store) Claim(ctx context.Context, batch []model.Claim) ([]ClaimResult, error) {
	results := make([]ClaimResult, len(batch))
	err := s.claims.run(ctx, func(ctx context.Context) error {
		var pipeline pgx.Batch
		pipeline.Queue(`SELECT lock_use()`)
		for i, c := range batch {
			sql, arguments := claimStatement(c)
			pipeline.Queue(sql, arguments).Query(func(rows pgx.Rows) (err error) {
				results[i], err = pgx.CollectExactlyOneRow(rows, scanClaim)
				return err
			})
		}
		return s.claims.SendBatch(ctx, &pipeline).Close()
	})
	if err != nil {
		return nil, err
	}
	return results, nil
}

func claimStatement(c model.Claim) (string, args) {
	a := args{
		"sandbox": c.Sandbox, "who": c.Who, "flexible": c.Flexible, "boot": c.Boot, "avoid_host": c.AvoidHost,
		"timeout": timeoutOf(c), "start": time.Duration(c.StartTimeoutMS) * time.Millisecond,
	}
	if c.Resume == "" {
		a["built_in"] = model.BuiltIn(c.Sandbox.StartPoint)
		return assignCreate, a
	}
	maps.Copy(a, args{"id": c.Resume, "resize": c.Resize, "moving": c.Moving})
	return assignResume, a
}

func scanClaim(row pgx.CollectableRow) (r ClaimResult, err error) {
	fields := make([]any, len(row.RawValues()))
	fields[0], fields[1] = &r.Outcome, &r.Detail
	if row.RawValues()[2] != nil {
		r.Sandbox = new(model.Sandbox)
		copy(fields[2:], sandboxFields(r.Sandbox))
	}
	err = row.Scan(fields...)
	return r, err
}
