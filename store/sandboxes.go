package store

import (
	"context"
	"encoding/json"
	"math"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/hearth-sandbox/hearth/internal/fault"
	"github.com/hearth-sandbox/hearth/internal/vmm"
)

// State is where a sandbox is in its life.
type State string

// The states. Clients are given a sandbox only once it has left Creating.
const (
	Creating State = "creating"
	Running  State = "running"
	Paused   State = "paused"
	Lost     State = "lost"
	Deleted  State = "deleted"
)

// Spec is what makes warm sandboxes interchangeable.
type Spec struct {
	Build string `json:"build"`
	vmm.Shape
}

// Options are a sandbox's settings that SQL never looks into.
type Options struct {
	AutoResume  bool   `json:"auto_resume,omitempty"`
	PublicPorts bool   `json:"public_ports,omitempty"`
	PortHost    string `json:"port_host,omitempty"`
	// Dialect is what an API dialect keeps so that it can describe the sandbox in its own terms.
	Dialect json.RawMessage `json:"dialect,omitempty"`
}

// Sandbox is a row of sandboxes. The JSON form is what a claim sends.
type Sandbox struct {
	ID         string `json:"-"`
	Seq        int64  `json:"-"`
	Tenant     string `json:"tenant"`
	State      State  `json:"-"`
	Reason     string `json:"-"`
	Detail     string `json:"-"`
	Host       string `json:"-"`
	Generation int    `json:"-"`
	Ticket     string `json:"ticket"`
	Runtime    string `json:"runtime"`
	Source     string `json:"-"`
	Template   string `json:"template"`
	Spec
	Env       map[string]string `json:"env,omitempty"`
	Metadata  map[string]string `json:"metadata,omitempty"`
	OnTimeout string            `json:"on_timeout"`
	Options   Options           `json:"options"`
	// Network is the egress policy as its owner wrote it, or nil.
	Network        json.RawMessage `json:"network,omitempty"`
	Revision       int             `json:"-"`
	IdempotencyKey string          `json:"idempotency_key,omitempty"`
	RequestHash    string          `json:"request_hash"`
	CreatedAt      time.Time       `json:"-"`
	ExpiresAt      time.Time       `json:"-"`
}

const sandboxColumns = `s.id, s.seq, s.tenant, s.state, s.reason, s.detail, s.host, s.generation, s.ticket, s.runtime, s.source,
	s.template, s.build, s.vcpus, s.memory_mib, s.disk_mib, s.env, s.metadata, s.on_timeout, s.options, s.network, s.revision,
	s.request_hash, s.created_at, s.expires_at`

func (s *Sandbox) fields() []any {
	return []any{
		&s.ID, &s.Seq, &s.Tenant, &s.State, &s.Reason, &s.Detail, &s.Host, &s.Generation, &s.Ticket, &s.Runtime, &s.Source,
		&s.Template, &s.Build, &s.VCPUs, &s.MemoryMiB, &s.DiskMiB, &s.Env, &s.Metadata, &s.OnTimeout, &s.Options, (*[]byte)(&s.Network), &s.Revision,
		&s.RequestHash, &s.CreatedAt, &s.ExpiresAt,
	}
}

func scanSandbox(row pgx.CollectableRow) (s Sandbox, err error) {
	err = row.Scan(s.fields()...)
	return s, err
}

// NoSandbox is the error for an id that does not exist or is another tenant's; the two look alike.
func NoSandbox(id string) error {
	return fault.New(fault.SandboxNotFound, "there is no sandbox %.64q", id)
}

// Sandbox returns a row in any state, or nil.
func (s *Store) Sandbox(ctx context.Context, id string) (*Sandbox, error) {
	return first(ctx, s.db, scanSandbox, `SELECT `+sandboxColumns+` FROM sandboxes s WHERE id = $1`, id)
}

// SandboxFilter selects a page of sandboxes, newest first. Zero fields select everything.
type SandboxFilter struct {
	Scope    string
	States   []State
	Template string
	Metadata map[string]string
	Before   int64
	Limit    int
}

// Sandboxes lists those that clients know of and have not deleted.
func (s *Store) Sandboxes(ctx context.Context, f SandboxFilter) ([]Sandbox, error) {
	if f.Before == 0 {
		f.Before = math.MaxInt64
	}
	return query(ctx, s.db, scanSandbox, `SELECT `+sandboxColumns+` FROM sandboxes s
		WHERE deleted_at IS NULL AND seq < $1 AND state <> 'creating' AND within(tenant, $2)
		  AND ($3::text[] IS NULL OR state = ANY ($3)) AND $4 IN ('', template) AND metadata @> coalesce($5::jsonb, '{}')
		ORDER BY seq DESC LIMIT $6`, f.Before, f.Scope, f.States, f.Template, f.Metadata, f.Limit)
}

// SandboxUpdate changes the fields that are set.
type SandboxUpdate struct {
	Timeout   *time.Duration
	OnTimeout *string
	Metadata  map[string]string
	Network   json.RawMessage
	// Dialect replaces that of the options.
	Dialect json.RawMessage
	// Extend keeps Timeout from shortening the sandbox's life.
	Extend bool
}

// UpdateSandbox returns the new row, or nil if the sandbox has ended or is outside scope.
func (s *Store) UpdateSandbox(ctx context.Context, who Actor, scope, id string, u SandboxUpdate) (*Sandbox, error) {
	return first(ctx, s.db, scanSandbox, `WITH s AS (
			UPDATE sandboxes SET expires_at = greatest(coalesce(now() + $4::interval, expires_at), CASE WHEN $8 THEN expires_at END),
				on_timeout = coalesce($5, on_timeout), metadata = coalesce($6, metadata),
				network = coalesce($7, network), revision = revision + ($7::jsonb IS NOT NULL)::integer,
				options = coalesce(jsonb_set(options, '{dialect}', $9), options)
			WHERE id = $1 AND within(tenant, $2) AND state NOT IN ('creating', 'lost', 'deleted') RETURNING *)
		SELECT `+sandboxColumns+` FROM s, log_action($3, s.tenant, CASE WHEN $7 IS NULL THEN 'sandbox.update' ELSE 'sandbox.network' END, s.id, 'ok', '')`,
		id, scope, who, u.Timeout, u.OnTimeout, u.Metadata, []byte(u.Network), u.Extend, []byte(u.Dialect))
}

// End describes how a sandbox ends. Each If field that is set must hold, or nothing happens.
type End struct {
	Who            Actor
	Action         string
	State          State
	Reason, Detail string

	IfScope      string
	IfGeneration *int
	IfStates     []State
	IfExpired    bool
}

// EndSandbox frees a sandbox's use and tells its host. It returns nil if it changed nothing.
func (s *Store) EndSandbox(ctx context.Context, id string, e End) (*Sandbox, error) {
	return first(ctx, s.db, scanSandbox, `SELECT `+sandboxColumns+` FROM end_sandbox($1, $2, $3, $4, $5, $6, $7, $8, $9, $10) s`,
		id, e.Who, e.Action, e.State, e.Reason, e.Detail, e.IfScope, e.IfGeneration, e.IfStates, e.IfExpired)
}

// Sweep ends the assignments that nobody has waited for since stale, and forgets what is a day old.
func (s *Store) Sweep(ctx context.Context, stale time.Duration) error {
	// After a restart, hosts get time to repeat acknowledgements that were not yet on disk.
	rows, err := query(ctx, s.db, scanSandbox, `SELECT `+sandboxColumns+` FROM sandboxes s
		WHERE released_at IS NULL AND state = 'creating' AND greatest(assigned_at, pg_postmaster_start_time()) < now() - $1::interval
		LIMIT 1000`, stale)
	for i := 0; err == nil && i < len(rows); i++ {
		_, err = s.Abandon(ctx, &rows[i], ReasonSilent, "")
	}
	if err != nil {
		return err
	}
	return exec(ctx, s.db, `WITH logs AS (
			DELETE FROM decisions WHERE ctid = ANY (ARRAY(
				SELECT ctid FROM decisions WHERE at < now() - interval '1 day' LIMIT 50000 FOR UPDATE SKIP LOCKED))),
		keys AS (
			UPDATE sandboxes SET idempotency_key = NULL WHERE id IN (
				SELECT id FROM sandboxes WHERE idempotency_key IS NOT NULL AND state <> 'lost' AND created_at < now() - interval '1 day'
				LIMIT 10000 FOR UPDATE SKIP LOCKED))
		UPDATE sandboxes SET state = 'deleted', deleted_at = now() WHERE id IN (
			SELECT id FROM sandboxes WHERE deleted_at IS NULL AND state = 'lost' AND released_at < now() - interval '1 day'
			LIMIT 10000 FOR UPDATE SKIP LOCKED)`)
}
