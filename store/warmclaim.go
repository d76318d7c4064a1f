package store

import (
	"context"
	"encoding/json"
	"maps"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/hearth-sandbox/hearth/apitype"
	"github.com/hearth-sandbox/hearth/internal/model"
)

// lockUse is lock_use() without the cost of entering PL/pgSQL.
const lockUse = `SELECT pg_advisory_xact_lock(hashtext('hearth.use'))`

// warmKind is what the creates of one statement share.
type warmKind struct {
	tenant, runtime string
	startTimeoutMS  int64
	model.Spec
}

// ClaimWarm is Claim for the common case, at a fraction of its cost: it assigns only first attempts
// with no volume that a warm sandbox can serve. The others get nil, and need Claim. An error assigns none.
func (s *Store) ClaimWarm(ctx context.Context, batch []model.Claim) ([]*model.Sandbox, error) {
	results := make([]*model.Sandbox, len(batch))
	kinds := groupByKind(batch)
	if len(kinds) == 0 {
		return results, nil
	}
	collect := func(rows pgx.Rows) error {
		var r model.Sandbox
		fields := []any{
			&r.Ticket, &r.ID, &r.Seq, &r.State, &r.Host, &r.Generation, &r.Runtime, &r.Source,
			&r.CreatedAt, &r.AssignedAt, &r.ExpiresAt, nil,
		}
		_, err := pgx.ForEachRow(rows, fields, func() error {
			i := slices.IndexFunc(batch, func(c model.Claim) bool { return c.Sandbox.Ticket == r.Ticket })
			results[i] = completed(r, batch[i].Sandbox)
			return nil
		})
		return err
	}
	err := s.claims.run(ctx, func(ctx context.Context) error {
		clear(results)
		// A pipeline is one transaction.
		// The lock has its own statement, so that the others see what its last holder did.
		var pipeline pgx.Batch
		pipeline.Queue(lockUse)
		for kind, claims := range kinds {
			if len(claims) == 1 {
				pipeline.Queue(claimOneWarm, kind.argsOfOne(claims[0])).Query(collect)
			} else {
				pipeline.Queue(claimManyWarm, kind.argsOfMany(claims)).Query(collect)
			}
		}
		return s.claims.SendBatch(ctx, &pipeline).Close()
	})
	if err != nil {
		return nil, err
	}
	return results, nil
}

// planWarmClaims asks for a kind that no sandbox has, so that the first create and the first burst find their plans.
func planWarmClaims(ctx context.Context, conn *pgx.Conn) {
	none := warmKind{Spec: model.Spec{Shape: apitype.Shape{VCPUs: 1, MemoryMiB: 1}}} // limits are divided by these
	claim := model.Claim{Sandbox: &model.Sandbox{}}
	var pipeline pgx.Batch
	pipeline.Queue(claimOneWarm, none.argsOfOne(claim))
	pipeline.Queue(claimManyWarm, none.argsOfMany([]model.Claim{claim}))
	_ = conn.SendBatch(ctx, &pipeline).Close() // a real claim meets the same fault, and reports it
}

// groupByKind leaves out the claims that ClaimWarm cannot serve.
func groupByKind(batch []model.Claim) map[warmKind][]model.Claim {
	type tenantKey struct{ tenant, key string }
	kinds := map[warmKind][]model.Claim{}
	seen := map[tenantKey]bool{}
	for _, c := range batch {
		want := c.Sandbox
		key := tenantKey{want.Tenant, want.IdempotencyKey}
		choosesHost := c.AvoidHost != "" || want.IsPinned() && want.Options.Member.Host != ""
		if c.Resume != "" || c.Boot || choosesHost || len(want.Options.Volumes) > 0 || seen[key] {
			continue
		}
		seen[key] = want.IdempotencyKey != ""
		kind := warmKind{want.Tenant, want.Runtime, c.StartTimeoutMS, want.Spec}
		kinds[kind] = append(kinds[kind], c)
	}
	return kinds
}

// with adds what all creates of the kind share to a statement's other parameters.
func (k warmKind) with(a args) args {
	maps.Copy(a, args{
		"tenant": k.tenant, "lineage": lineage(k.tenant), "runtime": k.runtime,
		"build": k.StartPoint, "vcpus": k.VCPUs, "memory_mib": k.MemoryMiB, "disk_mib": k.DiskMiB,
		"built_in": model.BuiltIn(k.StartPoint), "start_timeout": time.Duration(k.startTimeoutMS) * time.Millisecond,
	})
	return a
}

func timeoutOf(c model.Claim) time.Duration { return time.Duration(c.TimeoutMS) * time.Millisecond }

func (k warmKind) argsOfOne(c model.Claim) args {
	want := c.Sandbox
	return k.with(args{
		"ticket": want.Ticket, "template": want.Template, "env": want.Env, "metadata": want.Metadata,
		"on_timeout": want.OnTimeout, "options": want.Options, "network": want.Network,
		"key": want.IdempotencyKey, "hash": want.RequestHash, "timeout": timeoutOf(c), "flexible": c.Flexible,
		"actor": c.Who.Name, "address": c.Who.Address, "request_id": c.Who.RequestID,
	})
}

func (k warmKind) argsOfMany(claims []model.Claim) args {
	return k.with(args{
		"tickets":     each(claims, func(c model.Claim) string { return c.Sandbox.Ticket }),
		"templates":   each(claims, func(c model.Claim) string { return c.Sandbox.Template }),
		"envs":        each(claims, func(c model.Claim) map[string]string { return c.Sandbox.Env }),
		"metadatas":   each(claims, func(c model.Claim) map[string]string { return c.Sandbox.Metadata }),
		"on_timeouts": each(claims, func(c model.Claim) string { return c.Sandbox.OnTimeout }),
		"options":     each(claims, func(c model.Claim) model.Options { return c.Sandbox.Options }),
		"networks":    each(claims, func(c model.Claim) json.RawMessage { return c.Sandbox.Network }),
		"keys":        each(claims, func(c model.Claim) string { return c.Sandbox.IdempotencyKey }),
		"hashes":      each(claims, func(c model.Claim) string { return c.Sandbox.RequestHash }),
		"timeouts":    each(claims, timeoutOf),
		"flexible":    each(claims, func(c model.Claim) bool { return c.Flexible }),
		"actors":      each(claims, func(c model.Claim) string { return c.Who.Name }),
		"addresses":   each(claims, func(c model.Claim) string { return c.Who.Address }),
		"request_ids": each(claims, func(c model.Claim) string { return c.Who.RequestID }),
	})
}

// lineage is a tenant and its ancestors.
func lineage(tenant string) []string {
	paths := []string{""}
	for i := range len(tenant) {
		if tenant[i] == '/' {
			paths = append(paths, tenant[:i])
		}
	}
	return slices.Compact(append(paths, tenant))
}

// completed adds what was asked for to what the database chose, which saves reading the whole row back.
func completed(sb model.Sandbox, want *model.Sandbox) *model.Sandbox {
	sb.Tenant, sb.Template, sb.Spec, sb.RequestHash = want.Tenant, want.Template, want.Spec, want.RequestHash
	sb.OnTimeout, sb.Options, sb.Network = want.OnTimeout, want.Options, want.Network
	sb.Env, sb.Metadata = map[string]string{}, map[string]string{}
	maps.Copy(sb.Env, want.Env)
	maps.Copy(sb.Metadata, want.Metadata)
	return &sb
}
