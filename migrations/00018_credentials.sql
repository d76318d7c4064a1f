-- +goose Up

-- What a token endpoint has issued for a secret, and who is asking it now.
CREATE TABLE access_tokens (
    id             text COLLATE "C" PRIMARY KEY,
    secret         text COLLATE "C" NOT NULL REFERENCES secrets (id) ON DELETE CASCADE,
    secret_version integer NOT NULL,
    sealed         bytea,
    -- Null if it has a refresh token, which may be the only one that still works.
    expires_at     timestamptz,
    -- Until then a node is renewing it, or with a failure, that attempt is not repeated.
    busy_until     timestamptz NOT NULL,
    attempt        text NOT NULL,
    failure        text NOT NULL DEFAULT ''
);
CREATE INDEX access_tokens_by_secret ON access_tokens (secret);

-- The URL in sandboxes' identity tokens. One that an operator has chosen is not replaced by a default.
CREATE TABLE identity_issuer (
    only_row boolean PRIMARY KEY DEFAULT true CHECK (only_row),
    url      text NOT NULL,
    chosen   boolean NOT NULL
);

-- The id names the cache on hosts, so that a later tenant of the same path does not get it.
CREATE TABLE package_caches (
    tenant text COLLATE "C" PRIMARY KEY REFERENCES tenants ON DELETE CASCADE,
    id     text NOT NULL DEFAULT replace(gen_random_uuid()::text, '-', '')
);
