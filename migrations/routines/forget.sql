-- Removes a batch of each kind of record that is older than retention.
CREATE OR REPLACE FUNCTION forget(retention interval) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    cutoff constant timestamptz := now() - retention;
    entries constant bigint[] := ARRAY(SELECT id FROM audit WHERE at < cutoff ORDER BY at LIMIT 50000);
BEGIN
    PERFORM set_config('hearth.retention', 'on', true);
    DELETE FROM audit WHERE id = ANY (entries);
    DELETE FROM events WHERE id = ANY (entries);
    DELETE FROM runs WHERE ctid = ANY (ARRAY(
        SELECT ctid FROM runs WHERE ended_at < cutoff ORDER BY ended_at LIMIT 50000));
    DELETE FROM traffic WHERE ctid = ANY (ARRAY(SELECT ctid FROM traffic WHERE at < cutoff ORDER BY at LIMIT 50000));
    DELETE FROM storage_spans WHERE ctid = ANY (ARRAY(
        SELECT ctid FROM storage_spans WHERE ended_at < cutoff ORDER BY ended_at LIMIT 50000));
    DELETE FROM sandboxes WHERE id = ANY (ARRAY(
        SELECT id FROM sandboxes WHERE deleted_at < cutoff ORDER BY deleted_at LIMIT 50000));
END $$;
