-- +goose Up

SELECT lock_use();

-- A session is the key that a person gets by signing in. A key with no owner is its own.
ALTER TABLE api_keys ADD owner text NOT NULL DEFAULT '', ADD session boolean NOT NULL DEFAULT false,
    DROP CONSTRAINT api_keys_role_check, ADD CHECK (role IN ('admin', 'user', 'member', 'viewer'));
UPDATE api_keys SET name = 'operator', owner = 'operator'
WHERE name = '' AND id IN (SELECT target FROM audit WHERE action = 'key.create' AND actor = 'system');

-- A secret with an owner serves only that owner's sandboxes.
ALTER TABLE secrets ADD owner text NOT NULL DEFAULT '',
    DROP CONSTRAINT secrets_pkey, ADD PRIMARY KEY (tenant, name, owner);

ALTER TABLE volumes ADD owner text NOT NULL DEFAULT '';

ALTER TABLE builds ADD owner text NOT NULL DEFAULT '', ADD metadata jsonb NOT NULL DEFAULT '{}',
    ADD expires_at timestamptz,
    DROP CONSTRAINT builds_kind_check, ADD CHECK (kind IN ('template', 'snapshot', 'fork', 'suspend', 'backup'));
CREATE INDEX builds_expiring ON builds (expires_at) WHERE expires_at IS NOT NULL AND released_at IS NULL;

-- Recent versions of Postgres add no column while a function's parsed body uses the table's rows.
DROP FUNCTION credit_now;

-- The version counts the writes of its limits and its policy.
ALTER TABLE tenants ADD version integer NOT NULL DEFAULT 1,
    ADD keep_snapshots_seconds integer, ADD keep_suspended_seconds integer;
ALTER TABLE tenants ALTER version SET DEFAULT 0;

UPDATE sandboxes SET options = options || jsonb_build_object(
    'kept_until', released_at + (options->'keep_suspended_seconds')::integer * interval '1 s')
WHERE deleted_at IS NULL AND state IN ('suspended', 'resuming') AND options ? 'keep_suspended_seconds';

-- Only a deletion writes these. With a pending list, some deletions would hold up creates while they empty it.
CREATE INDEX sandboxes_ended ON sandboxes (seq) WHERE deleted_at IS NOT NULL;
CREATE INDEX sandboxes_ended_by_owner ON sandboxes ((options->>'owner'), seq) WHERE deleted_at IS NOT NULL;
CREATE INDEX sandboxes_ended_by_metadata ON sandboxes USING gin (metadata jsonb_path_ops) WITH (fastupdate = off)
WHERE deleted_at IS NOT NULL AND metadata <> '{}';

ALTER TABLE runs ADD sandbox text COLLATE "C" NOT NULL DEFAULT '';

-- What a sandbox has exchanged with origins since its last row.
CREATE TABLE traffic (
    at       timestamptz NOT NULL,
    sandbox  text COLLATE "C" NOT NULL,
    tenant   text COLLATE "C" NOT NULL,
    sent     bigint NOT NULL,
    received bigint NOT NULL,
    PRIMARY KEY (at, sandbox)
);

-- Each stretch for which a build or a volume was charged at one size.
CREATE TABLE storage_spans (
    object     text COLLATE "C" NOT NULL,
    tenant     text COLLATE "C" NOT NULL,
    owner      text NOT NULL,
    metadata   jsonb NOT NULL,
    bytes      bigint NOT NULL,
    started_at timestamptz NOT NULL,
    ended_at   timestamptz
);
CREATE INDEX storage_spans_open ON storage_spans (object) WHERE ended_at IS NULL;
CREATE INDEX storage_spans_ended ON storage_spans (ended_at);
INSERT INTO storage_spans
SELECT id, tenant, '', '{}'::jsonb, stored_bytes, now() FROM builds WHERE released_at IS NULL AND stored_bytes > 0
UNION ALL SELECT id, tenant, '', '{}', stored_bytes, now() FROM volumes WHERE released_at IS NULL;
