-- Carries out a batch of changes, each to a different sandbox, and returns the new rows by their places in the batch.
-- A change follows whichever of its rules starts from the sandbox's state, if all that rule's guards hold.
-- The rules are rows of lifecycle.Transitions. A guard that is not known here never holds.
-- Each table is written once for the whole batch, because a tenant's row is slow to update many times in a row.
CREATE OR REPLACE FUNCTION transition_all(ids text[], whos jsonb[], rule_sets jsonb[], generations integer[],
    scopes text[], host_ids text[], reasons text[], details text[])
RETURNS TABLE (place integer, changed sandboxes)
LANGUAGE plpgsql SET plan_cache_mode = force_generic_plan SET enable_seqscan = off SET jit = off AS $$
DECLARE
    done record;
BEGIN
    PERFORM lock_use();
    PERFORM FROM sandboxes WHERE id = ANY (ids) FOR UPDATE;
    FOR done IN
        WITH allowed AS MATERIALIZED (
            SELECT i, s.id, s.tenant, s.state, s.vcpus, s.memory_mib, s.assigned_at, s.host,
                rule->>'to' AS new_state, rule->>'event' AS event, (rule->'charge')::integer < 0 AS refund
            FROM sandboxes s, array_position(ids, s.id) i, jsonb_array_elements(rule_sets[i]) rule
            WHERE s.id = ANY (ids) AND host_ids[i] IN ('', s.host) AND rule->'from' ? s.state
              AND rule->'guards' <@ jsonb_build_array(
                CASE WHEN s.generation = generations[i] THEN 'generation' END,
                CASE WHEN within(s.tenant, scopes[i]) THEN 'scope' END,
                CASE WHEN s.expires_at <= now() THEN 'expired' END,
                CASE WHEN s.on_timeout = 'delete' THEN 'deletes_on_timeout' END)),
        refunds AS (
            UPDATE tenants t SET (used_sandboxes, used_vcpus, used_memory_mib) = (
                SELECT t.used_sandboxes - count(*), t.used_vcpus - sum(vcpus), t.used_memory_mib - sum(memory_mib)
                FROM allowed a WHERE refund AND within(a.tenant, t.path))
            WHERE path = ANY (ARRAY(SELECT unnest(lineage(tenant)) FROM allowed WHERE refund GROUP BY tenant))),
        ran AS (
            -- A loss or a restore from a backup may be recorded long after the machine has gone.
            INSERT INTO runs SELECT tenant, vcpus, memory_mib, assigned_at,
                CASE WHEN new_state = 'lost' OR reasons[i] = 'shutdown'
                    THEN least(now(), greatest(assigned_at, (SELECT lease_until FROM hosts WHERE id = a.host)))
                    ELSE now() END, id
            FROM allowed a WHERE refund AND state IN ('running', 'paused')),
        audited AS (
            INSERT INTO audit (tenant, actor, action, target, outcome, address, request_id, detail)
            SELECT tenant, whos[i]->>'actor', event, id, 'ok',
                coalesce(whos[i]->>'address', ''), coalesce(whos[i]->>'request_id', ''), reasons[i]
            FROM allowed WHERE event <> '' ORDER BY i
            RETURNING id, at, tenant, action, target, detail),
        logged AS (INSERT INTO events SELECT * FROM audited)
        UPDATE sandboxes s SET state = new_state, reason = reasons[i], detail = details[i],
            -- Nobody has been given this sandbox, so a retry may make another under its key.
            idempotency_key = CASE WHEN a.state <> 'creating' AND reasons[i] <> 'undone' THEN idempotency_key END,
            -- They may hold secrets, and nothing needs them any more.
            env = CASE WHEN new_state IN ('lost', 'deleted') THEN '{}' ELSE env END,
            network = CASE WHEN new_state NOT IN ('lost', 'deleted') THEN network END,
            released_at = CASE WHEN refund THEN now() ELSE released_at END,
            deleted_at = CASE WHEN new_state = 'deleted' THEN now() END
        FROM allowed a WHERE s.id = ANY (ids) AND s.id = a.id
        RETURNING i, s AS sandbox,
            CASE WHEN refund THEN pg_notify('hearth_' || s.host, concat('end ', s.id, ' ', s.generation)) END,
            CASE WHEN a.state IN ('creating', 'resuming') THEN pg_notify('hearth', 'failed ' || s.ticket) END,
            CASE WHEN event <> '' THEN pg_notify('hearth', 'events') END
    LOOP
        place := done.i;
        changed := done.sandbox;
        IF changed.reason = 'host_silent' THEN
            UPDATE hosts SET accepting = false WHERE id = changed.host;
        END IF;
        IF changed.state IN ('lost', 'deleted') AND changed.snapshot <> '' THEN
            UPDATE builds SET released_at = coalesce(released_at, now()) WHERE id = changed.snapshot;
        END IF;
        RETURN NEXT;
    END LOOP;
END $$;
