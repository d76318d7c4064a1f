-- +goose Up

CREATE INDEX sandboxes_by_project ON sandboxes ((options #>> '{member,project}')) WHERE options ? 'member';

-- The Compose project that a volume was made for, and ends with.
ALTER TABLE volumes ADD COLUMN project text NOT NULL DEFAULT '';
