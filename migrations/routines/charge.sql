-- Counts one sandbox in (sign 1) or out (sign -1).
CREATE OR REPLACE FUNCTION charge(s sandboxes, sign integer) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    UPDATE tenants t SET
        used_sandboxes = used_sandboxes + sign,
        used_vcpus = used_vcpus + sign * s.vcpus,
        used_memory_mib = used_memory_mib + sign * s.memory_mib,
        credit = credit_now(t) - greatest(sign, 0), credit_at = greatest(credit_at, now())
    WHERE path = ANY (lineage(s.tenant));
    IF sign < 0 AND s.state IN ('running', 'paused') THEN
        INSERT INTO runs VALUES (s.tenant, s.vcpus, s.memory_mib, s.assigned_at, now(), s.id);
    END IF;
END $$;
