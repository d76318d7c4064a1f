-- Takes the oldest warm sandbox that can stand for s, on a host that has the volume folders.
CREATE OR REPLACE FUNCTION take_warm(s sandboxes, folders text[], avoid_host text, OUT taken warm)
LANGUAGE plpgsql AS $$
BEGIN
    DELETE FROM warm WHERE ctid = (
        SELECT w.ctid FROM warm w
        WHERE (w.build, w.vcpus, w.memory_mib, w.disk_mib) = (s.build, s.vcpus, s.memory_mib, s.disk_mib)
          AND s.runtime IN ('', w.runtime) AND w.host <> avoid_host AND w.host = coalesce(required_host(s), w.host)
          AND (SELECT h.volume_folders @> folders FROM open_hosts h WHERE h.id = w.host)
        ORDER BY w.seq LIMIT 1 FOR UPDATE SKIP LOCKED)
    RETURNING * INTO taken;
END $$;
