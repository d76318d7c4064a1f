-- The creates that a tenant could make now. Its bucket holds one second's worth, and at least one.
CREATE OR REPLACE FUNCTION credit_now(t tenants) RETURNS double precision LANGUAGE sql STABLE AS $$
    SELECT least(
        greatest(t.max_creates_per_second, 1),
        t.credit + greatest(0, extract(epoch FROM now() - t.credit_at)) * t.max_creates_per_second)
$$;
