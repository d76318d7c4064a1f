-- The host that s shares with the other services of its Compose project. It is null if any host will do.
CREATE OR REPLACE FUNCTION required_host(s sandboxes) RETURNS text LANGUAGE sql IMMUTABLE AS $$
    SELECT CASE WHEN s.options @> '{"member": {"pinned": true}}'
        THEN CASE WHEN s.id IS NULL THEN s.options #>> '{member,host}' ELSE s.host END END
$$;
