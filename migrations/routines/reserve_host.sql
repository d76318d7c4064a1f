-- Picks the host that is to start s from saved, and counts s against its room. A boot needs no particular CPU.
-- saved is null for a built-in template, which every host makes for itself.
CREATE OR REPLACE FUNCTION reserve_host(s sandboxes, saved builds, folders text[], boot boolean, avoid_host text,
    OUT chosen hosts)
LANGUAGE plpgsql AS $$
DECLARE
    holders constant text[] := saved.host || ARRAY(SELECT host FROM build_hosts WHERE build = saved.id);
BEGIN
    UPDATE hosts SET free_mib = free_mib - s.memory_mib, recent_starts = recent_starts + 1 WHERE id = (
        SELECT h.id FROM open_hosts h
        WHERE h.free_mib >= s.memory_mib AND s.runtime IN ('', h.runtime) AND h.volume_folders @> folders
          AND h.id = coalesce(required_host(s), h.id)
          AND (saved.id IS NULL OR h.id = saved.host OR saved.shared AND saved.runtime IN ('', h.runtime) AND CASE
            WHEN boot THEN platform_accepts(h, saved.architecture)
            ELSE platform_accepts(h, saved.architecture, saved.cpu, saved.cpu_features, saved.kernel) END)
        ORDER BY h.id = avoid_host, saved.kind <> 'template' AND h.id <> saved.host,
            h.recent_starts / h.cores, h.id <> ALL (holders), h.free_mib DESC
        LIMIT 1)
    RETURNING * INTO chosen;
    IF FOUND AND saved.kind = 'template' THEN
        INSERT INTO build_hosts VALUES (saved.id, chosen.id) ON CONFLICT (build, host) DO UPDATE SET used_at = now();
    END IF;
END $$;
