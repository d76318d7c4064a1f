-- The host on which a suspended service must resume. It is null if its whole project is free to go elsewhere,
-- which it is once no service is on a host, its last host has closed, and its volumes can follow.
CREATE OR REPLACE FUNCTION project_host(project_id text, last_host text) RETURNS text LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN coalesce(
        (SELECT host FROM sandboxes
            WHERE options ? 'member' AND options #>> '{member,project}' = project_id AND released_at IS NULL LIMIT 1),
        (SELECT id FROM open_hosts WHERE id = last_host),
        (SELECT last_host FROM volumes v WHERE v.project = project_id AND v.released_at IS NULL AND v.folder <> ''
            AND NOT EXISTS (SELECT FROM open_hosts h WHERE v.folder = ANY (h.volume_folders)) LIMIT 1));
END $$;
