-- Gives a suspended sandbox a host, or says why not, as assign_create does. It keeps its timeout if new_timeout is
-- null. It takes the ticket of wanted, and also its size if it is still suspended to the snapshot resize_from.
-- A move is Hearth's own doing: no limit refuses it, and it keeps its deadline.
-- If wanted is displaced, the caller may wake only a sandbox that still is.
CREATE OR REPLACE FUNCTION assign_resume(target text, wanted sandboxes, who jsonb, new_timeout interval,
    new_start_timeout interval, flexible boolean, boot boolean, avoid_host text, resize_from text, moving boolean,
    OUT outcome text, OUT detail text, OUT sandbox sandboxes)
LANGUAGE plpgsql AS $$
DECLARE
    s sandboxes;
    placed record;
BEGIN
    SELECT * INTO STRICT s FROM sandboxes x WHERE x.id = target FOR UPDATE;
    IF s.state <> 'suspended' THEN
        outcome := 'repeat';
        sandbox := s;
        RETURN;
    END IF;
    IF wanted.options ? 'displaced' AND NOT s.options ? 'displaced' THEN
        outcome := 'stays_suspended';
        RETURN;
    END IF;
    IF s.snapshot = resize_from THEN
        SELECT wanted.vcpus, wanted.memory_mib, wanted.disk_mib INTO s.vcpus, s.memory_mib, s.disk_mib;
    END IF;
    s.timeout := coalesce(new_timeout, s.timeout);
    IF NOT moving THEN
        SELECT * INTO detail, s.timeout FROM admit(s, flexible);
    END IF;
    IF detail IS NOT NULL THEN
        outcome := 'denied';
        RETURN;
    END IF;
    IF s.options @> '{"member": {"pinned": true}}' THEN
        s.host := project_host(s.options #>> '{member,project}', s.host);
    END IF;
    placed := place(s, boot, avoid_host);
    outcome := placed.outcome;
    detail := placed.detail;
    IF outcome <> 'assigned' THEN
        RETURN;
    END IF;

    s := placed.sandbox;
    UPDATE sandboxes SET state = 'resuming', reason = '', detail = '',
        host = s.host, source = s.source, ticket = wanted.ticket, start_timeout = new_start_timeout,
        vcpus = s.vcpus, memory_mib = s.memory_mib, disk_mib = s.disk_mib, options = s.options,
        generation = generation + 1, assigned_at = now(), timeout = s.timeout, released_at = NULL,
        expires_at = CASE
            WHEN moving THEN expires_at
            WHEN NOT s.options ? 'displaced' OR expires_at <= now() THEN now() + s.timeout
            -- Its owner did not suspend it, so its deadline stands, as a running sandbox's does.
            WHEN flexible AND NOT s.options ? 'soft_timeout' THEN expires_at
            ELSE greatest(expires_at, now() + s.timeout) END
    WHERE id = s.id RETURNING * INTO sandbox;
    PERFORM announce_assignment(sandbox, who, 'sandbox.resume');
END $$;
