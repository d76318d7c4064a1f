package store

import (
	"context"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/hearth-sandbox/hearth/internal/model"
)

// Ack is a host's answer to one assignment. Source, if set, corrects the row's.
type Ack struct {
	Host, ID   string
	Generation int
	Source     string
}

const (
	// Time spent waiting for a restore is not taken from the sandbox's life.
	extendLife = `expires_at = CASE WHEN source = 'warm' THEN expires_at ELSE expires_at + (now() - assigned_at) END`

	// acknowledgeOne spares a lone create the plan that gathers a batch.
	acknowledgeOne = `
		UPDATE sandboxes s SET state = 'running', source = coalesce(nullif(@source, ''), source), ` + extendLife + `
		WHERE id = @id AND host = @host AND generation = @generation::bigint AND state IN ('creating', 'resuming')
		RETURNING ` + sandboxColumns + `, pg_notify('hearth', 'ready ' || ticket), ` + lazyCommit

	// A host is part of the key, so that naming another's sandbox cannot hide that one's own answer.
	ackIndex = `array_position(@keys::text[], host || ' ' || id)`
	// Every node reads every notification, so a batch sends as few as their 8,000 bytes allow.
	acknowledgeMany = `
		WITH s AS (
			UPDATE sandboxes s SET state = 'running', ` + extendLife + `,
				source = coalesce(nullif((@sources::text[])[` + ackIndex + `], ''), source)
			WHERE id = ANY (@ids) AND state IN ('creating', 'resuming')
				AND generation = (@generations::bigint[])[` + ackIndex + `]
			RETURNING ` + sandboxColumns + `),
		told AS MATERIALIZED (
			SELECT pg_notify('hearth', 'ready ' || string_agg(ticket, ' ')), ` + lazyCommit + `
			FROM (SELECT ticket, row_number() OVER () / 256 AS part FROM s) numbered GROUP BY part)
		SELECT s.*, (SELECT count(*) FROM told), NULL FROM s`
)

// AcknowledgeAll marks assignments as running and wakes those who wait for them.
// It returns the rows that were still their hosts' to take.
func (s *Store) AcknowledgeAll(ctx context.Context, acks []Ack) ([]model.Sandbox, error) {
	scan := func(row pgx.CollectableRow) (sb model.Sandbox, err error) {
		err = row.Scan(append(sandboxFields(&sb), nil, nil)...)
		return sb, err
	}
	if len(acks) == 1 {
		a := acks[0]
		return query(ctx, s.acks, scan, acknowledgeOne,
			args{"id": a.ID, "host": a.Host, "generation": a.Generation, "source": a.Source})
	}
	return query(ctx, s.acks, scan, acknowledgeMany, args{
		"ids":         each(acks, func(a Ack) string { return a.ID }),
		"keys":        each(acks, func(a Ack) string { return a.Host + " " + a.ID }),
		"generations": each(acks, func(a Ack) int { return a.Generation }),
		"sources":     each(acks, func(a Ack) string { return a.Source }),
	})
}

// Acknowledge is AcknowledgeAll for one host.
func (s *Store) Acknowledge(
	ctx context.Context, host string, ids []string, generations []int, source string,
) ([]model.Sandbox, error) {
	acks := make([]Ack, min(len(ids), len(generations)))
	for i := range acks {
		acks[i] = Ack{Host: host, ID: ids[i], Generation: generations[i], Source: source}
	}
	return s.AcknowledgeAll(ctx, acks)
}

// Warm is a row of warm.
type Warm struct {
	ID, Host, Runtime string
	model.Spec
}

// AddWarm offers sandboxes to placement. It leaves out one whose id is taken, which no claim could insert.
func (s *Store) AddWarm(ctx context.Context, offers ...Warm) error {
	return exec(ctx, s.reports, `
		INSERT INTO warm (id, host, runtime, build, vcpus, memory_mib, disk_mib)
		SELECT * FROM unnest(@ids::text[], @hosts::text[], @runtimes::text[], @builds::text[],
			@vcpus::integer[], @memories::integer[], @disks::integer[]) w (id)
		WHERE (SELECT true FROM sandboxes s WHERE s.id = w.id) IS NULL
		ON CONFLICT DO NOTHING RETURNING `+lazyCommit,
		args{
			"ids":      each(offers, func(w Warm) string { return w.ID }),
			"hosts":    each(offers, func(w Warm) string { return w.Host }),
			"runtimes": each(offers, func(w Warm) string { return w.Runtime }),
			"builds":   each(offers, func(w Warm) string { return w.StartPoint }),
			"vcpus":    each(offers, func(w Warm) int { return w.VCPUs }),
			"memories": each(offers, func(w Warm) int { return w.MemoryMiB }),
			"disks":    each(offers, func(w Warm) int { return w.DiskMiB }),
		})
}

// Renewal is a heartbeat of a registered host of which only the room has changed.
type Renewal struct {
	Host    string
	FreeMiB int
	Lease   time.Duration
}

// RenewLeases returns the hosts that it has renewed. It leaves out a row that a claim has locked, or the two could
// deadlock.
func (s *Store) RenewLeases(ctx context.Context, renewals []Renewal) ([]string, error) {
	return column[string](ctx, s.reports, `
		WITH renewed AS (
			UPDATE hosts SET free_mib = (@free::integer[])[array_position(@hosts, id)],
				lease_until = now() + (@leases::interval[])[array_position(@hosts, id)],
				accepting = closed_reason = '', recent_starts = 0
			WHERE id = ANY (ARRAY(SELECT id FROM hosts WHERE id = ANY (@hosts::text[]) FOR UPDATE SKIP LOCKED))
			RETURNING id, `+lazyCommit+`)
		SELECT id FROM renewed`,
		args{
			"hosts":  each(renewals, func(r Renewal) string { return r.Host }),
			"free":   each(renewals, func(r Renewal) int { return r.FreeMiB }),
			"leases": each(renewals, func(r Renewal) time.Duration { return r.Lease }),
		})
}

// TakeChore reports whether the caller is the one to do a piece of the cluster's work. Nobody else is for a period.
func (s *Store) TakeChore(ctx context.Context, name string, period time.Duration) (bool, error) {
	return exists(ctx, s.db, `
		INSERT INTO chores VALUES (@name, now() + @period::interval)
		ON CONFLICT (name) DO UPDATE SET due_at = excluded.due_at WHERE chores.due_at <= now()
		RETURNING `+lazyCommit, args{"name": name, "period": period})
}
