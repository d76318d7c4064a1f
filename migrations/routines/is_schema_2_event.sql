-- Schema 2 kept events only in the audit log, and those are still read from there.
CREATE OR REPLACE FUNCTION is_schema_2_event(entry audit) RETURNS boolean LANGUAGE sql IMMUTABLE AS $$
    SELECT entry.outcome = 'ok' AND entry.action IN ('sandbox.create', 'sandbox.pause', 'sandbox.suspend',
        'sandbox.resume', 'sandbox.abandon', 'sandbox.expire', 'sandbox.lose', 'sandbox.delete')
$$;
