-- +goose Up

-- The artifacts that a joined host has been let read. It may still be loading one when its work for it has ended.
CREATE TABLE grants (
    host text NOT NULL,
    artifact text NOT NULL,
    seen_at timestamptz NOT NULL DEFAULT now(),
    PRIMARY KEY (host, artifact)
);
CREATE INDEX grants_by_age ON grants (seen_at);

CREATE INDEX blobs_by_layer ON blobs (layer);
CREATE INDEX tenant_blobs_by_layer ON tenant_blobs (layer);
