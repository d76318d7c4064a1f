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
CREATE FUNCTION lock_use() RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    PERFORM pg_advisory_xact_lock(hashtext('hearth.use'));
END $$;

-- The creates that a tenant could make now. Its bucket holds one second's worth, and at least one.
CREATE FUNCTION credit_now(t tenants) RETURNS double precision LANGUAGE sql STABLE
RETURN least(greatest(t.max_creates_per_second, 1), t.credit + greatest(0, extract(epoch FROM now() - t.credit_at)) * t.max_creates_per_second);

-- Counts one sandbox in (sign 1) or out (sign -1).
CREATE FUNCTION charge(s sandboxes, sign integer) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    UPDATE tenants t SET
        used_sandboxes = used_sandboxes + sign,
        used_vcpus = used_vcpus + sign * s.vcpus,
        used_memory_mib = used_memory_mib + sign * s.memory_mib,
        credit = credit_now(t) - greatest(sign, 0), credit_at = greatest(credit_at, now())
    WHERE path = ANY (lineage(s.tenant));
    IF sign < 0 AND s.state IN ('running', 'paused') THEN
        INSERT INTO runs VALUES (s.tenant, s.vcpus, s.memory_mib, s.assigned_at, now());
    END IF;
END $$;

-- Names the first limit that one more sandbox would pass, if there is one. A flexible timeout is shortened to fit.
CREATE FUNCTION admit(s sandboxes, flexible boolean, OUT refusal text, OUT timeout interval) LANGUAGE plpgsql AS $$
DECLARE
    t tenants;
    form constant text := 'tenant "%s" limits %s to %s and uses %s';
BEGIN
    timeout := s.timeout;
    FOR t IN SELECT * FROM tenants WHERE path = ANY (lineage(s.tenant)) LOOP
        IF t.used_sandboxes + 1 > t.max_sandboxes THEN
            refusal := format(form, t.path, 'sandboxes', t.max_sandboxes, t.used_sandboxes);
        ELSIF t.used_vcpus + s.vcpus > t.max_vcpus THEN
            refusal := format(form, t.path, 'vcpus', t.max_vcpus, t.used_vcpus);
        ELSIF t.used_memory_mib + s.memory_mib > t.max_memory_mib THEN
            refusal := format(form, t.path, 'memory_mib', t.max_memory_mib, t.used_memory_mib);
        ELSIF t.max_creates_per_second IS NOT NULL AND (t.max_creates_per_second = 0 OR credit_now(t) < 1) THEN
            refusal := format(form, t.path, 'creates_per_second', t.max_creates_per_second, t.max_creates_per_second);
        ELSIF flexible THEN
            timeout := least(timeout, t.max_lifetime_seconds * interval '1 s');
        ELSIF extract(epoch FROM timeout) > t.max_lifetime_seconds THEN
            refusal := format('tenant "%s" limits lifetime_seconds to %s, and this asks for %s', t.path, t.max_lifetime_seconds, extract(epoch FROM timeout)::bigint);
        END IF;
        EXIT WHEN refusal IS NOT NULL;
    END LOOP;
END $$;

CREATE FUNCTION take_use_lock() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    PERFORM lock_use();
    RETURN NULL;
END $$;

CREATE FUNCTION count_bytes() RETURNS trigger LANGUAGE plpgsql AS $$
DECLARE
    change bigint := CASE WHEN TG_OP <> 'DELETE' AND NEW.released_at IS NULL THEN NEW.stored_bytes ELSE 0 END
                   - CASE WHEN TG_OP <> 'INSERT' AND OLD.released_at IS NULL THEN OLD.stored_bytes ELSE 0 END;
BEGIN
    UPDATE tenants SET used_bytes = used_bytes + change WHERE change <> 0 AND path = ANY (lineage(coalesce(NEW.tenant, OLD.tenant)));
    RETURN NULL;
END $$;
CREATE TRIGGER locked BEFORE INSERT OR UPDATE OR DELETE ON builds FOR EACH STATEMENT EXECUTE FUNCTION take_use_lock();
CREATE TRIGGER locked BEFORE INSERT OR UPDATE OR DELETE ON volumes FOR EACH STATEMENT EXECUTE FUNCTION take_use_lock();
CREATE TRIGGER counted AFTER INSERT OR UPDATE OR DELETE ON builds FOR EACH ROW EXECUTE FUNCTION count_bytes();
CREATE TRIGGER counted AFTER INSERT OR UPDATE OR DELETE ON volumes FOR EACH ROW EXECUTE FUNCTION count_bytes();

-- Only retention may remove entries, and nothing may change them.
CREATE FUNCTION guard_audit() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    IF TG_OP = 'DELETE' AND current_setting('hearth.retention', true) = 'on' THEN
        RETURN NULL;
    END IF;
    RAISE 'the audit log is append-only';
END $$;
CREATE TRIGGER append_only BEFORE UPDATE OR DELETE OR TRUNCATE ON audit FOR EACH STATEMENT EXECUTE FUNCTION guard_audit();

CREATE FUNCTION forget(retention interval) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    PERFORM set_config('hearth.retention', 'on', true);
    DELETE FROM audit WHERE id = ANY (ARRAY(SELECT id FROM audit WHERE at < now() - retention ORDER BY at LIMIT 50000));
    DELETE FROM runs WHERE ctid = ANY (ARRAY(SELECT ctid FROM runs WHERE ended_at < now() - retention ORDER BY ended_at LIMIT 50000));
    DELETE FROM sandboxes WHERE id = ANY (ARRAY(SELECT id FROM sandboxes WHERE deleted_at < now() - retention ORDER BY deleted_at LIMIT 50000));
END $$;

CREATE FUNCTION log_action(who jsonb, tenant text, action text, target text, outcome text, detail text)
RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO audit (tenant, actor, action, target, outcome, address, request_id, detail)
    VALUES (tenant, who->>'actor', action, target, outcome, coalesce(who->>'address', ''), coalesce(who->>'request_id', ''), detail);
END $$;

-- Assigns a batch of creates and resumes, and returns one row for each, in order.
-- Sorting is discouraged so that the oldest warm row comes from the index: a plan made for a small pool would check every row.
CREATE FUNCTION claim_sandboxes(requests jsonb)
RETURNS TABLE (outcome text, detail text, sandbox sandboxes)
LANGUAGE plpgsql SET plan_cache_mode = force_generic_plan SET enable_sort = off SET jit = off AS $$
DECLARE
    request jsonb;
    s sandboxes;
    saved builds;
    action text;
    avoid text;
    verdict record;
    place record;
    assigned jsonb := '{}';
BEGIN
    PERFORM lock_use();
    FOR i IN 0 .. jsonb_array_length(requests) - 1 LOOP
        request := requests->i;
        s := jsonb_populate_record(NULL::sandboxes, request->'sandbox');
        avoid := request->>'avoid_host';
        action := 'sandbox.create';
        sandbox := NULL;
        saved := NULL;
        detail := '';

        IF request ? 'resume' THEN
            SELECT * INTO sandbox FROM sandboxes x WHERE x.id = request->>'resume' FOR UPDATE;
            IF sandbox.state <> 'suspended' THEN
                outcome := 'repeat';
                RETURN NEXT;
                CONTINUE;
            END IF;
            sandbox.ticket := s.ticket;
            s := sandbox;
            sandbox := NULL;
            action := 'sandbox.resume';
        ELSIF s.idempotency_key IS NOT NULL THEN
            SELECT * INTO sandbox FROM sandboxes x WHERE x.tenant = s.tenant AND x.idempotency_key = s.idempotency_key;
            IF FOUND THEN
                outcome := 'repeat';
                RETURN NEXT;
                CONTINUE;
            END IF;
        END IF;

        s.timeout := coalesce(nullif((request->>'timeout_ms')::bigint, 0) * interval '1 ms', s.timeout);
        IF NOT request ? 'moving' THEN
            verdict := admit(s, request ? 'flexible');
            s.timeout := verdict.timeout;
            IF verdict.refusal IS NOT NULL THEN
                outcome := 'denied';
                detail := verdict.refusal;
                RETURN NEXT;
                CONTINUE;
            END IF;
        END IF;

        DELETE FROM warm WHERE s.id IS NULL AND ctid = (
            SELECT w.ctid FROM warm w
            WHERE (w.build, w.vcpus, w.memory_mib, w.disk_mib) = (s.build, s.vcpus, s.memory_mib, s.disk_mib)
              AND (s.runtime = '' OR w.runtime = s.runtime) AND w.host <> avoid
              AND (SELECT h.accepting AND NOT h.draining AND h.lease_until > now() FROM hosts h WHERE h.id = w.host)
            ORDER BY w.seq LIMIT 1 FOR UPDATE SKIP LOCKED)
        RETURNING id, host, runtime, 'warm' AS source INTO place;
        IF NOT FOUND THEN
            -- There is no row for a built-in template, which every host has.
            SELECT * INTO saved FROM builds b WHERE b.id = coalesce(nullif(s.snapshot, ''), s.build);
            UPDATE hosts SET free_mib = free_mib - s.memory_mib WHERE id = (
                SELECT h.id FROM hosts h
                WHERE h.accepting AND NOT h.draining AND h.lease_until > now() AND h.free_mib >= s.memory_mib
                  AND (s.runtime = '' OR h.runtime = s.runtime)
                  AND (saved.id IS NULL OR h.id = saved.host OR saved.shared AND saved.runtime IN ('', h.runtime) AND h.cpu_features @> saved.cpu_features)
                ORDER BY h.id = avoid, saved.kind <> 'template' AND h.id <> saved.host, h.free_mib DESC LIMIT 1)
            RETURNING s.ticket AS id, id AS host, runtime, 'restore' AS source INTO place;
        END IF;
        IF NOT FOUND THEN
            outcome := 'full';
            detail := CASE WHEN NOT saved.shared THEN saved.host ELSE '' END;
            RETURN NEXT;
            CONTINUE;
        END IF;

        IF s.id IS NULL THEN
            INSERT INTO sandboxes (id, host, runtime, source, state, tenant, ticket, template, build, vcpus, memory_mib, disk_mib,
                env, metadata, on_timeout, options, network, idempotency_key, request_hash, timeout, expires_at)
            VALUES (place.id, place.host, place.runtime, place.source, 'creating', s.tenant, s.ticket, s.template, s.build,
                s.vcpus, s.memory_mib, s.disk_mib, coalesce(s.env, '{}'), coalesce(s.metadata, '{}'), s.on_timeout,
                s.options, s.network, s.idempotency_key, s.request_hash, s.timeout, now() + s.timeout)
            RETURNING * INTO sandbox;
        ELSE
            UPDATE sandboxes SET state = 'resuming', reason = '', detail = '', host = place.host, source = place.source, ticket = s.ticket,
                generation = generation + 1, assigned_at = now(), timeout = s.timeout, released_at = NULL,
                expires_at = CASE WHEN request ? 'moving' THEN expires_at ELSE now() + s.timeout END
            WHERE id = s.id RETURNING * INTO sandbox;
        END IF;
        PERFORM charge(sandbox, 1), log_action(request->'who', s.tenant, action, sandbox.id, 'ok', s.template);
        assigned := assigned || jsonb_build_object(sandbox.host, concat(assigned->>sandbox.host, ' ', sandbox.id));
        outcome := 'assigned';
        RETURN NEXT;
    END LOOP;
    PERFORM pg_notify('hearth_' || key, 'assign' || value) FROM jsonb_each_text(assigned);
END $$;

-- Takes a sandbox off its host, as 'suspended', 'lost' or 'deleted', if it meets the conditions that are not null.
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
        PERFORM charge(s, -1), pg_notify('hearth_' || s.host, concat('end ', s.id, ' ', s.generation));
    END IF;
    IF s.state IN ('creating', 'resuming') THEN
        PERFORM pg_notify('hearth', 'failed ' || s.ticket);
    END IF;
    IF s.state = 'creating' OR new_reason = 'undone' THEN
        -- Nobody has been given this sandbox, so a retry may make another under its key.
        s.idempotency_key := NULL;
    END IF;
    IF new_state <> 'suspended' THEN
        -- They may hold secrets, and nothing needs them any more.
        s.env := '{}';
        s.network := NULL;
        IF s.snapshot <> '' THEN
            UPDATE builds SET released_at = coalesce(released_at, now()) WHERE id = s.snapshot;
        END IF;
    END IF;
    PERFORM log_action(who, s.tenant, action, s.id, 'ok', new_reason);
    RETURN QUERY UPDATE sandboxes SET
        state = new_state, reason = new_reason, detail = new_detail, idempotency_key = s.idempotency_key, env = s.env, network = s.network,
        released_at = coalesce(released_at, now()),
        deleted_at = CASE WHEN new_state = 'deleted' THEN now() END
    WHERE id = target RETURNING *;
END $$;

-- +goose StatementEnd
