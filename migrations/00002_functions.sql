-- +goose Up
-- +goose StatementBegin

CREATE FUNCTION within(path text, scope text) RETURNS boolean LANGUAGE sql IMMUTABLE
RETURN scope = '' OR path = scope OR starts_with(path, scope || '/');

-- A tenant and its ancestors, from the root down.
CREATE FUNCTION lineage(path text) RETURNS text[] LANGUAGE plpgsql IMMUTABLE AS $$
DECLARE
    parts text[] := string_to_array(path, '/');
    paths text[] := ARRAY[''];
BEGIN
    FOR i IN 1 .. cardinality(parts) LOOP
        paths := paths || array_to_string(parts[:i], '/');
    END LOOP;
    RETURN paths;
END $$;

-- Every change of use touches the root, so one lock, taken first, orders them all.
CREATE FUNCTION lock_use() RETURNS void LANGUAGE sql
RETURN pg_advisory_xact_lock(hashtext('hearth.use'));

-- Counts one sandbox in (sign 1) or out (sign -1).
CREATE FUNCTION charge(s sandboxes, sign integer) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    UPDATE tenants SET
        used_sandboxes = used_sandboxes + sign,
        used_vcpus = used_vcpus + sign * s.vcpus,
        used_memory_mib = used_memory_mib + sign * s.memory_mib
    WHERE path = ANY (lineage(s.tenant));
END $$;

-- Names the first limit that one more sandbox would pass, or returns null.
CREATE FUNCTION refusal(s sandboxes) RETURNS text LANGUAGE plpgsql AS $$
DECLARE
    t tenants;
    form constant text := 'tenant "%s" limits %s to %s and uses %s';
BEGIN
    FOR t IN SELECT * FROM tenants WHERE path = ANY (lineage(s.tenant)) LOOP
        IF t.used_sandboxes + 1 > t.max_sandboxes THEN
            RETURN format(form, t.path, 'sandboxes', t.max_sandboxes, t.used_sandboxes);
        ELSIF t.used_vcpus + s.vcpus > t.max_vcpus THEN
            RETURN format(form, t.path, 'vcpus', t.max_vcpus, t.used_vcpus);
        ELSIF t.used_memory_mib + s.memory_mib > t.max_memory_mib THEN
            RETURN format(form, t.path, 'memory_mib', t.max_memory_mib, t.used_memory_mib);
        END IF;
    END LOOP;
    RETURN NULL;
END $$;

CREATE FUNCTION log_action(who jsonb, tenant text, action text, target text, outcome text, detail text)
RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO audit (tenant, actor, action, target, outcome, address, request_id, detail)
    VALUES (tenant, who->>'actor', action, target, outcome, coalesce(who->>'address', ''), coalesce(who->>'request_id', ''), detail);
END $$;

-- Assigns a batch of creates and returns one row for each, in order.
CREATE FUNCTION claim_sandboxes(requests jsonb)
RETURNS TABLE (outcome text, detail text, sandbox sandboxes)
LANGUAGE plpgsql SET plan_cache_mode = force_generic_plan AS $$
DECLARE
    request jsonb;
    s sandboxes;
    avoid text;
    only_host text;
    place record;
    assigned jsonb := '{}';
BEGIN
    PERFORM lock_use();
    FOR i IN 0 .. jsonb_array_length(requests) - 1 LOOP
        request := requests->i;
        s := jsonb_populate_record(NULL::sandboxes, request->'sandbox');
        avoid := request->>'avoid_host';
        only_host := request->>'only_host';
        sandbox := NULL;
        detail := '';

        IF s.idempotency_key IS NOT NULL THEN
            SELECT * INTO sandbox FROM sandboxes x WHERE x.tenant = s.tenant AND x.idempotency_key = s.idempotency_key;
            IF FOUND THEN
                outcome := 'repeat';
                RETURN NEXT;
                CONTINUE;
            END IF;
        END IF;

        detail := coalesce(refusal(s), '');
        IF detail <> '' THEN
            PERFORM log_action(request->'who', s.tenant, 'sandbox.create', s.template, 'denied', detail);
            outcome := 'denied';
            RETURN NEXT;
            CONTINUE;
        END IF;

        DELETE FROM warm WHERE ctid = (
            SELECT w.ctid FROM warm w
            WHERE (w.build, w.vcpus, w.memory_mib, w.disk_mib) = (s.build, s.vcpus, s.memory_mib, s.disk_mib)
              AND (s.runtime = '' OR w.runtime = s.runtime) AND w.host <> avoid AND only_host IN ('', w.host)
              AND (SELECT h.accepting AND h.lease_until > now() FROM hosts h WHERE h.id = w.host)
            ORDER BY w.seq LIMIT 1 FOR UPDATE SKIP LOCKED)
        RETURNING id, host, runtime, 'warm' AS source INTO place;
        IF NOT FOUND THEN
            UPDATE hosts SET free_mib = free_mib - s.memory_mib WHERE id = (
                SELECT h.id FROM hosts h
                WHERE h.accepting AND h.lease_until > now() AND h.free_mib >= s.memory_mib
                  AND (s.runtime = '' OR h.runtime = s.runtime) AND only_host IN ('', h.id)
                ORDER BY h.id = avoid, h.free_mib DESC LIMIT 1)
            RETURNING s.ticket AS id, id AS host, runtime, 'restore' AS source INTO place;
        END IF;
        IF NOT FOUND THEN
            outcome := 'full';
            RETURN NEXT;
            CONTINUE;
        END IF;

        INSERT INTO sandboxes (id, host, runtime, source, state, tenant, ticket, template, build, vcpus, memory_mib, disk_mib,
            env, metadata, on_timeout, options, network, idempotency_key, request_hash, expires_at)
        VALUES (place.id, place.host, place.runtime, place.source, 'creating', s.tenant, s.ticket, s.template, s.build,
            s.vcpus, s.memory_mib, s.disk_mib, coalesce(s.env, '{}'), coalesce(s.metadata, '{}'), s.on_timeout,
            s.options, s.network, s.idempotency_key, s.request_hash, now() + (request->>'timeout_ms')::bigint * interval '1 ms')
        RETURNING * INTO sandbox;
        PERFORM charge(sandbox, 1), log_action(request->'who', s.tenant, 'sandbox.create', sandbox.id, 'ok', s.template);
        assigned := assigned || jsonb_build_object(sandbox.host, concat(assigned->>sandbox.host, ' ', sandbox.id));
        outcome := 'assigned';
        RETURN NEXT;
    END LOOP;
    PERFORM pg_notify('hearth_' || key, 'assign' || value) FROM jsonb_each_text(assigned);
END $$;

-- Ends a sandbox as 'lost' or 'deleted', if it meets the conditions that are not null.
CREATE FUNCTION end_sandbox(target text, who jsonb, action text, new_state text, new_reason text, new_detail text,
    if_scope text, if_generation integer, if_states text[], if_expired boolean)
RETURNS SETOF sandboxes LANGUAGE plpgsql AS $$
DECLARE
    s sandboxes;
BEGIN
    PERFORM lock_use();
    SELECT * INTO s FROM sandboxes WHERE id = target FOR UPDATE;
    IF NOT FOUND OR s.state IN ('deleted', new_state) OR NOT within(s.tenant, if_scope)
        OR s.generation <> if_generation OR s.state <> ALL (if_states) OR (if_expired AND s.expires_at > now()) THEN
        RETURN;
    END IF;
    IF s.released_at IS NULL THEN
        PERFORM charge(s, -1), pg_notify('hearth_' || s.host, 'end ' || s.id);
    END IF;
    IF s.state = 'creating' THEN
        -- Nobody has been given this sandbox, so a retry may make another under its key.
        s.idempotency_key := NULL;
        PERFORM pg_notify('hearth', 'failed ' || s.ticket);
    END IF;
    PERFORM log_action(who, s.tenant, action, s.id, 'ok', new_reason);
    RETURN QUERY UPDATE sandboxes SET
        state = new_state, reason = new_reason, detail = new_detail, idempotency_key = s.idempotency_key,
        env = '{}', network = NULL, -- they may hold secrets, and nothing needs them any more
        released_at = coalesce(released_at, now()),
        deleted_at = CASE WHEN new_state = 'deleted' THEN now() END
    WHERE id = target RETURNING *;
END $$;

-- +goose StatementEnd
