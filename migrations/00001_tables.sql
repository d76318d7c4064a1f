-- +goose Up

-- Tenants form a tree by path; '' is the root. Use counts against every ancestor.
CREATE TABLE tenants (
    path            text COLLATE "C" PRIMARY KEY,
    max_sandboxes   bigint,
    max_vcpus       bigint,
    max_memory_mib  bigint,
    max_storage_mib bigint,
    max_creates_per_second double precision,
    max_lifetime_seconds   bigint,
    -- A ceiling on the policy of every sandbox at or below this tenant.
    network         jsonb,
    used_sandboxes  bigint NOT NULL DEFAULT 0 CHECK (used_sandboxes >= 0),
    used_vcpus      bigint NOT NULL DEFAULT 0 CHECK (used_vcpus >= 0),
    used_memory_mib bigint NOT NULL DEFAULT 0 CHECK (used_memory_mib >= 0),
    used_bytes      bigint NOT NULL DEFAULT 0 CHECK (used_bytes >= 0),
    -- A token bucket for creates: what it held at credit_at.
    credit          double precision NOT NULL DEFAULT 0,
    credit_at       timestamptz NOT NULL DEFAULT 'epoch',
    created_at      timestamptz NOT NULL DEFAULT now()
) WITH (fillfactor = 50);
INSERT INTO tenants (path) VALUES ('');

CREATE TABLE api_keys (
    id         text COLLATE "C" PRIMARY KEY,
    hash       bytea NOT NULL UNIQUE,
    tenant     text COLLATE "C" NOT NULL REFERENCES tenants ON DELETE CASCADE,
    name       text NOT NULL DEFAULT '',
    role       text NOT NULL CHECK (role IN ('admin', 'user', 'viewer')),
    created_at timestamptz NOT NULL DEFAULT now(),
    expires_at timestamptz,
    revoked_at timestamptz
);

CREATE TABLE audit (
    id         bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    at         timestamptz NOT NULL DEFAULT clock_timestamp(),
    tenant     text COLLATE "C" NOT NULL,
    actor      text NOT NULL,
    action     text COLLATE "C" NOT NULL,
    target     text NOT NULL,
    outcome    text NOT NULL,
    address    text NOT NULL DEFAULT '',
    request_id text NOT NULL DEFAULT '',
    detail     text NOT NULL DEFAULT ''
);
CREATE INDEX audit_tenant ON audit (tenant, at);
CREATE INDEX audit_action ON audit (action, at);
CREATE INDEX audit_target ON audit (target, at);
CREATE INDEX audit_actor ON audit (actor, at);
CREATE INDEX audit_refused ON audit (outcome, at) WHERE outcome <> 'ok';
CREATE INDEX audit_time ON audit (at);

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
    cpu_features text[] NOT NULL,
    draining    boolean NOT NULL DEFAULT false,
    -- What a create could have now, counting warm sandboxes as free.
    free_mib    integer NOT NULL,
    -- Cleared when the host misses an assignment, and set again by its next heartbeat.
    accepting   boolean NOT NULL,
    lease_until timestamptz NOT NULL
) WITH (fillfactor = 50);

-- How many sandboxes each host keeps warm for a template at one size.
CREATE TABLE pools (
    tenant     text COLLATE "C" NOT NULL REFERENCES tenants ON DELETE CASCADE,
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
    -- The build that holds it as of its last suspend.
    snapshot        text COLLATE "C" NOT NULL DEFAULT '',
    env             jsonb NOT NULL,
    metadata        jsonb NOT NULL,
    on_timeout      text NOT NULL,
    options         jsonb NOT NULL,
    network         jsonb,
    -- Rises when network changes, so that a host can tell that it has missed a change.
    revision        integer NOT NULL DEFAULT 0,
    idempotency_key text COLLATE "C",
    request_hash    text NOT NULL,
    created_at      timestamptz NOT NULL DEFAULT now(),
    assigned_at     timestamptz NOT NULL DEFAULT now(),
    -- The last timeout that was set, which a resume gives it again.
    timeout         interval NOT NULL,
    expires_at      timestamptz NOT NULL,
    -- Null exactly while the sandbox is on a host and counts as its tenant's use.
    released_at     timestamptz,
    deleted_at      timestamptz
) WITH (fillfactor = 80, toast_tuple_target = 8160); -- a create does not wait for its policy or env to be compressed
CREATE INDEX sandboxes_held ON sandboxes (host) WHERE released_at IS NULL;
CREATE INDEX sandboxes_listed ON sandboxes (seq) WHERE deleted_at IS NULL;
CREATE INDEX sandboxes_deleted ON sandboxes (deleted_at) WHERE deleted_at IS NOT NULL;
CREATE UNIQUE INDEX sandboxes_idempotency ON sandboxes (tenant, idempotency_key) WHERE idempotency_key IS NOT NULL;

-- Written by the benchmark, to measure what one durable commit costs here.
CREATE TABLE floor_probe (n bigint NOT NULL);
INSERT INTO floor_probe VALUES (0);

-- Sealed values are encrypted under the master key, which is not in the database.
CREATE TABLE cluster_keys (
    name   text COLLATE "C" PRIMARY KEY,
    sealed bytea NOT NULL
);

CREATE TABLE secrets (
    id         text COLLATE "C" NOT NULL UNIQUE,
    tenant     text COLLATE "C" NOT NULL REFERENCES tenants ON DELETE CASCADE,
    name       text COLLATE "C" NOT NULL,
    sealed     bytea NOT NULL,
    -- Only a secret that is bound to hosts is inherited.
    hosts      text[] NOT NULL,
    metadata   jsonb NOT NULL,
    version    integer NOT NULL DEFAULT 1,
    created_at timestamptz NOT NULL DEFAULT now(),
    updated_at timestamptz NOT NULL DEFAULT now(),
    PRIMARY KEY (tenant, name)
);

CREATE TABLE decisions (
    sandbox text COLLATE "C" NOT NULL,
    seq     bigint GENERATED ALWAYS AS IDENTITY,
    at      timestamptz NOT NULL,
    kind    text NOT NULL,
    target  text NOT NULL,
    allowed boolean NOT NULL,
    rule    text NOT NULL,
    PRIMARY KEY (sandbox, allowed, seq)
);
CREATE INDEX decisions_age ON decisions (at);

-- What sandboxes start from: a template's build, or a machine's saved state.
CREATE TABLE builds (
    id           text COLLATE "C" PRIMARY KEY,
    seq          bigint GENERATED ALWAYS AS IDENTITY,
    tenant       text COLLATE "C" NOT NULL,
    kind         text NOT NULL CHECK (kind IN ('template', 'snapshot', 'fork', 'suspend')),
    status       text NOT NULL CHECK (status IN ('waiting', 'building', 'ready', 'failed')),
    error        text NOT NULL DEFAULT '',
    -- The name:tag pairs that it gets once it is ready.
    names        text[] NOT NULL,
    sandbox      text COLLATE "C" NOT NULL,
    host         text COLLATE "C" NOT NULL,
    -- Whether the object store has it too, so that any host can use it.
    shared       boolean NOT NULL,
    runtime      text NOT NULL,
    cpu_features text[] NOT NULL,
    vcpus        integer NOT NULL,
    memory_mib   integer NOT NULL,
    disk_mib     integer NOT NULL,
    stored_bytes bigint NOT NULL,
    -- The artifacts that must be kept for as long as this row is.
    artifacts    text[] NOT NULL,
    setup        jsonb NOT NULL,
    created_at   timestamptz NOT NULL DEFAULT now(),
    -- Set once nobody can name it. The row stays while a sandbox is made from it.
    released_at  timestamptz
);
CREATE INDEX builds_artifacts ON builds USING gin (artifacts);
CREATE INDEX builds_listed ON builds (kind, seq) WHERE released_at IS NULL;
CREATE INDEX builds_released ON builds (released_at) WHERE released_at IS NOT NULL;

CREATE TABLE build_logs (
    build text COLLATE "C" NOT NULL REFERENCES builds ON DELETE CASCADE,
    seq   integer NOT NULL,
    at    timestamptz NOT NULL,
    text  text NOT NULL,
    PRIMARY KEY (build, seq)
);

CREATE TABLE tags (
    tenant     text COLLATE "C" NOT NULL REFERENCES tenants,
    -- name:tag
    name       text COLLATE "C" NOT NULL,
    build      text COLLATE "C" NOT NULL REFERENCES builds,
    -- The build that the tag is about to move to, whose pool is filled first.
    next       text COLLATE "C" REFERENCES builds ON DELETE SET NULL,
    updated_at timestamptz NOT NULL DEFAULT now(),
    PRIMARY KEY (tenant, name)
);
CREATE INDEX tags_build ON tags (build);

CREATE TABLE volumes (
    id           text COLLATE "C" PRIMARY KEY,
    tenant       text COLLATE "C" NOT NULL,
    name         text COLLATE "C" NOT NULL,
    -- The size limit, all of which counts as the tenant's use.
    stored_bytes bigint NOT NULL,
    created_at   timestamptz NOT NULL DEFAULT now(),
    -- Set when it is deleted. The row stays until a host has removed its files.
    released_at  timestamptz
);
CREATE UNIQUE INDEX volumes_named ON volumes (tenant, name) WHERE released_at IS NULL;

-- Each finished stretch that a sandbox spent on a host.
CREATE TABLE runs (
    tenant     text COLLATE "C" NOT NULL,
    vcpus      integer NOT NULL,
    memory_mib integer NOT NULL,
    started_at timestamptz NOT NULL,
    ended_at   timestamptz NOT NULL
);
CREATE INDEX runs_ended ON runs (ended_at);
