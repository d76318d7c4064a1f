-- Ends the open span of a build or a volume, and begins its next one if it is still charged.
-- A snapshot counts under its sandbox's metadata as well as its own.
CREATE OR REPLACE FUNCTION record_storage() RETURNS trigger LANGUAGE plpgsql AS $$
DECLARE
    labels jsonb := '{}';
BEGIN
    UPDATE storage_spans SET ended_at = now() WHERE object = OLD.id AND ended_at IS NULL;
    IF TG_OP = 'DELETE' OR NEW.released_at IS NOT NULL OR NEW.stored_bytes = 0 THEN
        RETURN NULL;
    END IF;
    IF TG_TABLE_NAME = 'builds' THEN
        labels := coalesce((SELECT s.metadata FROM sandboxes s WHERE s.id = NEW.sandbox), '{}') || NEW.metadata;
    END IF;
    INSERT INTO storage_spans VALUES (NEW.id, NEW.tenant, NEW.owner, labels, NEW.stored_bytes, now());
    RETURN NULL;
END $$;

CREATE OR REPLACE TRIGGER metered AFTER INSERT OR DELETE OR UPDATE OF stored_bytes, released_at, metadata ON builds
FOR EACH ROW EXECUTE FUNCTION record_storage();

CREATE OR REPLACE TRIGGER metered AFTER INSERT OR DELETE OR UPDATE OF stored_bytes, released_at ON volumes
FOR EACH ROW EXECUTE FUNCTION record_storage();
