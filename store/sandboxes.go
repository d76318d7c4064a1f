package store

import (
	"context"
	"encoding/json"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/hearth-sandbox/hearth/apitype"
	"github.com/hearth-sandbox/hearth/internal/lib/fault"
	"github.com/hearth-sandbox/hearth/internal/model"
)

const sandboxColumns = `
	s.id, s.seq, s.tenant, s.state, s.reason, s.detail, s.host, s.generation, s.ticket,
	s.runtime, s.source, s.template, s.build, s.vcpus, s.memory_mib, s.disk_mib, s.snapshot,
	s.env, s.metadata, s.on_timeout, s.options, s.network, s.revision,
	s.request_hash, s.created_at, s.assigned_at, s.expires_at`

func sandboxFields(s *model.Sandbox) []any {
	return []any{
		&s.ID, &s.Seq, &s.Tenant, &s.State, &s.Reason, &s.Detail, &s.Host, &s.Generation, &s.Ticket,
		&s.Runtime, &s.Source, &s.Template, &s.StartPoint, &s.VCPUs, &s.MemoryMiB, &s.DiskMiB, &s.Snapshot,
		&s.Env, &s.Metadata, &s.OnTimeout, &s.Options, (*[]byte)(&s.Network), &s.Revision,
		&s.RequestHash, &s.CreatedAt, &s.AssignedAt, &s.ExpiresAt,
	}
}

func scanSandbox(row pgx.CollectableRow) (s model.Sandbox, err error) {
	err = row.Scan(sandboxFields(&s)...)
	return s, err
}

// NoSandbox is the error for an id that does not exist or is another tenant's; the two look alike.
func NoSandbox(id string) error {
	return fault.New(apitype.CodeSandboxNotFound, "there is no sandbox %.64q", id)
}

// Sandbox returns a row in any state, or nil.
func (s *Store) Sandbox(ctx context.Context, id string) (*model.Sandbox, error) {
	return first(ctx, s.db, scanSandbox, `SELECT `+sandboxColumns+` FROM sandboxes s WHERE id = @id`, args{"id": id})
}

// SandboxIDs lists every sandbox that has not ended.
func (s *Store) SandboxIDs(ctx context.Context) ([]string, error) {
	return column[string](ctx, s.db, `SELECT id FROM sandboxes WHERE deleted_at IS NULL AND state <> 'lost'`)
}

// SandboxUpdate changes the fields that are set.
type SandboxUpdate struct {
	Timeout     *time.Duration
	OnTimeout   *string
	IdleSeconds *int
	Ports       *apitype.Ports
	Metadata    map[string]string
	Network     json.RawMessage
	// Dialect replaces that of the options.
	Dialect json.RawMessage
	// Extend ignores a Timeout that would shorten the sandbox's life.
	Extend bool
	// IfRevision, if set, leaves alone a sandbox whose revision is another.
	IfRevision *int
}

// UpdateSandbox returns the new row, or nil if the sandbox has ended or is outside scope.
// It refuses a timeout that CheckLifetime would.
func (s *Store) UpdateSandbox(
	ctx context.Context, who model.Actor, scope, id string, u SandboxUpdate,
) (*model.Sandbox, error) {
	if u.Timeout == nil {
		return updateSandbox(ctx, s.db, who, scope, id, u)
	}
	var row *model.Sandbox
	// The lock keeps a change of the limit, or a resume, from coming between the check and the write.
	err := s.transact(ctx, func(tx querier) (err error) {
		if err := checkLifetime(ctx, tx, scope, id, *u.Timeout); err != nil {
			return err
		}
		row, err = updateSandbox(ctx, tx, who, scope, id, u)
		return err
	})
	if err != nil {
		return nil, err
	}
	return row, nil
}

func updateSandbox(
	ctx context.Context, db querier, who model.Actor, scope, id string, u SandboxUpdate,
) (*model.Sandbox, error) {
	action := "sandbox.update"
	if u.Network != nil {
		action = "network.set"
	}
	options := map[string]any{}
	if u.IdleSeconds != nil {
		options["idle_seconds"] = *u.IdleSeconds
	}
	if u.Ports != nil {
		options["public_ports"] = u.Ports.Public
		options["port_host"] = u.Ports.Host
	}
	const setsTimeout = `@timeout::interval IS NOT NULL AND (NOT @extend OR now() + @timeout > expires_at)`
	return first(ctx, db, scanSandbox, `
		WITH s AS (
			UPDATE sandboxes SET
				expires_at = CASE WHEN `+setsTimeout+` THEN now() + @timeout ELSE expires_at END,
				timeout = CASE WHEN `+setsTimeout+` THEN @timeout ELSE timeout END,
				on_timeout = coalesce(@on_timeout, on_timeout),
				metadata = coalesce(@metadata, metadata),
				network = coalesce(@network, network),
				revision = revision + (@network::jsonb IS NOT NULL OR @options::jsonb ? 'idle_seconds')::integer,
				options = (coalesce(jsonb_set(options, '{dialect}', @dialect), options) || @options)
					- CASE WHEN `+setsTimeout+` THEN 'soft_timeout' ELSE '' END
			WHERE id = @id AND within(tenant, @scope) AND state NOT IN ('creating', 'lost', 'deleted')
				AND revision = coalesce(@if_revision, revision)
			RETURNING *)
		SELECT `+sandboxColumns+` FROM s, log_action(@who, s.tenant, @action, s.id, 'ok', '')
		WHERE CASE WHEN @options ? 'port_host' THEN pg_notify('hearth', 'ports ' || s.id) IS NOT NULL ELSE true END`,
		args{
			"id": id, "scope": scope, "who": who, "action": action, "if_revision": u.IfRevision,
			"timeout": u.Timeout, "extend": u.Extend, "on_timeout": u.OnTimeout, "metadata": u.Metadata,
			"network": []byte(u.Network), "dialect": []byte(u.Dialect), "options": options,
		})
}

// CheckLifetime refuses a timeout that would keep a sandbox on its host for longer than a tenant above it allows.
func (s *Store) CheckLifetime(ctx context.Context, scope, id string, timeout time.Duration) error {
	return checkLifetime(ctx, s.db, scope, id, timeout)
}

func checkLifetime(ctx context.Context, db querier, scope, id string, timeout time.Duration) error {
	return requireWithinLimits(ctx, db, `
		SELECT format('tenant "%s" limits lifetime_seconds to %s, and this asks for %s',
			path, max_lifetime_seconds, total)
		FROM sandboxes s, tenants t, floor(extract(epoch FROM
			@timeout::interval + CASE WHEN s.released_at IS NULL THEN now() - s.assigned_at ELSE '0' END)) total
		WHERE s.id = @id AND within(s.tenant, @scope) AND t.path = ANY (lineage(s.tenant))
			AND total > t.max_lifetime_seconds
		ORDER BY path`, args{"id": id, "scope": scope, "timeout": timeout})
}
