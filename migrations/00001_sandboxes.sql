-- +goose Up

-- Tenants form a tree by path; '' is the root. Use counts against every ancestor.
CREATE TABLE tenants (
    path            text COLLATE "C" PRIMARY KEY,
    max_sandboxes   bigint,
    max_vcpus       bigint,
    max_memory_mib  bigint,
    used_sandboxes  bigint NOT NULL DEFAULT 0 CHECK (used_sandboxes >= 0),
    used_vcpus      bigint NOT NULL DEFAULT 0 CHECK (used_vcpus >= 0),
    used_memory_mib bigint NOT NULL DEFAULT 0 CHECK (used_memory_mib >= 0),
    created_at      timestamptz NOT NULL DEFAULT now()
) WITH (fillfactor = 50);
INSERT INTO tenants (path) VALUES ('');

CREATE TABLE api_keys (
    id         text COLLATE "C" PRIMARY KEY,
    hash       bytea NOT NULL UNIQUE,
    tenant     text COLLATE "C" NOT NULL REFERENCES tenants,
    role       text NOT NULL CHECK (role IN ('admin', 'user', 'viewer')),
    created_at timestamptz NOT NULL DEFAULT now(),
    expires_at timestamptz,
    revoked_at timestamptz
);

CREATE TABLE audit (
    id         bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    at         timestamptz NOT NULL DEFAULT now(),
    tenant     text COLLATE "C" NOT NULL,
    actor      text NOT NULL,
    action     text COLLATE "C" NOT NULL,
    target     text NOT NULL,
    outcome    text NOT NULL,
    address    text NOT NULL DEFAULT '',
    request_id text NOT NULL DEFAULT '',
    detail     text NOT NULL DEFAULT ''
);

-- The keys that nodes know each other by. Whoever can write here is part of the cluster.
CREATE TABLE node_keys (
    node       text COLLATE "C" PRIMARY KEY,
    public_key bytea NOT NULL
);

CREATE TABLE hosts (
    id          text COLLATE "C" PRIMARY KEY,
    runtime     text NOT NULL,
    address     text NOT NULL,
    memory_mib  integer NOT NULL,
    -- What a create could have now, counting warm sandboxes as free.
    free_mib    integer NOT NULL,
    -- Cleared when the host misses an assignment, and set again by its next heartbeat.
    accepting   boolean NOT NULL,
    lease_until timestamptz NOT NULL
) WITH (fillfactor = 50);

-- How many sandboxes each host keeps warm for a template at one size.
CREATE TABLE pools (
    tenant     text COLLATE "C" NOT NULL REFERENCES tenants,
    template   text COLLATE "C" NOT NULL,
    vcpus      integer NOT NULL,
    memory_mib integer NOT NULL,
    disk_mib   integer NOT NULL,
    min        integer NOT NULL CHECK (min >= 0),
    max        integer NOT NULL CHECK (max >= min),
    PRIMARY KEY (tenant, template, vcpus, memory_mib, disk_mib)
);

CREATE TABLE warm (
    id         text COLLATE "C" PRIMARY KEY,
    seq        bigint GENERATED ALWAYS AS IDENTITY,
    host       text COLLATE "C" NOT NULL,
    runtime    text NOT NULL,
    build      text COLLATE "C" NOT NULL,
    vcpus      integer NOT NULL,
    memory_mib integer NOT NULL,
    disk_mib   integer NOT NULL
) WITH (autovacuum_vacuum_scale_factor = 0, autovacuum_vacuum_threshold = 200);
CREATE INDEX warm_claim ON warm (build, vcpus, memory_mib, disk_mib, seq);

-- state is in no index, so that a host's acknowledgement rewrites none.
CREATE TABLE sandboxes (
    id              text COLLATE "C" PRIMARY KEY,
    seq             bigint GENERATED ALWAYS AS IDENTITY,
    tenant          text COLLATE "C" NOT NULL,
    state           text NOT NULL,
    reason          text NOT NULL DEFAULT '',
    detail          text NOT NULL DEFAULT '',
    host            text COLLATE "C" NOT NULL,
    -- Rises with each assignment. A host acts only on the generation that it was given.
    generation      integer NOT NULL DEFAULT 1,
    -- Names the assignment in the host's answer.
    ticket          text NOT NULL,
    runtime         text NOT NULL,
    source          text NOT NULL,
    template        text NOT NULL,
    build           text COLLATE "C" NOT NULL,
    vcpus           integer NOT NULL,
    memory_mib      integer NOT NULL,
    disk_mib        integer NOT NULL,
    env             jsonb NOT NULL,
    metadata        jsonb NOT NULL,
    on_timeout      text NOT NULL,
    options         jsonb NOT NULL,
    network         jsonb,
    idempotency_key text COLLATE "C",
    request_hash    text NOT NULL,
    created_at      timestamptz NOT NULL DEFAULT now(),
    assigned_at     timestamptz NOT NULL DEFAULT now(),
    expires_at      timestamptz NOT NULL,
    -- Null exactly while the sandbox is on a host and counts as its tenant's use.
    released_at     timestamptz,
    deleted_at      timestamptz
) WITH (fillfactor = 80);
CREATE INDEX sandboxes_held ON sandboxes (host) WHERE released_at IS NULL;
CREATE INDEX sandboxes_listed ON sandboxes (seq) WHERE deleted_at IS NULL;
CREATE UNIQUE INDEX sandboxes_idempotency ON sandboxes (tenant, idempotency_key) WHERE idempotency_key IS NOT NULL;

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
        env = '{}', -- it may hold secrets, and nothing needs it any more
        released_at = coalesce(released_at, now()),
        deleted_at = CASE WHEN new_state = 'deleted' THEN now() END
    WHERE id = target RETURNING *;
END $$;

-- +goose StatementEnd

-- Written by the benchmark, to measure what one durable commit costs here.
CREATE TABLE floor_probe (n bigint NOT NULL);
INSERT INTO floor_probe VALUES (0);
