-- Finds a warm sandbox or a host for s, which has no id yet if it is new.
-- With the outcome 'assigned', sandbox is s with its id, host, runtime and source.
CREATE OR REPLACE FUNCTION place(s sandboxes, boot boolean, avoid_host text,
    OUT outcome text, OUT detail text, OUT sandbox sandboxes)
LANGUAGE plpgsql AS $$
DECLARE
    mounted text[] := '{}';
    folders text[] := '{}';
    taken warm;
    saved builds;
    chosen hosts;
BEGIN
    IF s.options ? 'volumes' THEN
        mounted := volume_ids(s.options);
        folders := ARRAY(SELECT DISTINCT v.folder FROM volumes v WHERE v.id = ANY (mounted) AND v.folder <> '');
        detail := explain_volumes(mounted);
        IF detail IS NOT NULL THEN
            outcome := 'volume_away';
            RETURN;
        END IF;
    END IF;

    IF s.id IS NULL AND NOT boot THEN
        taken := take_warm(s, folders, avoid_host);
    END IF;
    IF taken.id IS NOT NULL THEN
        SELECT taken.id, taken.host, taken.runtime, 'warm' INTO s.id, s.host, s.runtime, s.source;
    ELSE
        SELECT * INTO saved FROM builds b WHERE b.id = coalesce(nullif(s.snapshot, ''), s.build);
        chosen := reserve_host(s, saved, folders, boot, avoid_host);
        IF chosen.id IS NULL THEN
            SELECT * INTO outcome, detail FROM explain_no_host(saved, folders);
            IF outcome = 'full' THEN
                detail := coalesce(required_host(s), detail);
            END IF;
            RETURN;
        END IF;
        SELECT coalesce(s.id, s.ticket), chosen.id, chosen.runtime, 'restore' INTO s.id, s.host, s.runtime, s.source;
    END IF;

    IF mounted <> '{}' THEN
        PERFORM settle_volumes(mounted, s.host);
    END IF;
    IF boot THEN
        s.options := s.options || jsonb_build_object('boot_generation', coalesce(s.generation, 0) + 1);
    END IF;
    outcome := 'assigned';
    sandbox := s;
END $$;
