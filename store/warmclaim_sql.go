package store

// These statements serve creates of one tenant and one kind of sandbox, as far as limits and warm rows reach.
// They must admit nothing that assign_create would refuse, which a test checks.

// claimOneWarm is for a lone create, which pays mostly for starting each node of the plan.
// A null limit is no limit, so each comparison passes unless it is false.
const claimOneWarm = `
	WITH ` + lineageLimits + `,
	taken AS (
		DELETE FROM warm USING limits
		WHERE warm.ctid = (` + oldestWarm + ` LIMIT 1 FOR UPDATE SKIP LOCKED)
			AND (creates > 0) IS NOT FALSE
			AND (@flexible OR @timeout::interval <= lifetime) IS NOT FALSE
			AND (@key = '' OR
				(SELECT true FROM sandboxes x WHERE x.tenant = @tenant AND x.idempotency_key = @key) IS NULL)
		RETURNING id, host, runtime, least(@timeout, lifetime) AS timeout),
	charged AS (
		UPDATE tenants t SET used_sandboxes = used_sandboxes + 1, used_vcpus = used_vcpus + @vcpus,
			used_memory_mib = used_memory_mib + @memory_mib,
			credit = greatest(credit_now(t) - 1, 0), credit_at = greatest(credit_at, now())
		WHERE path = ANY (@lineage) AND EXISTS (SELECT FROM taken)),
	audited AS (
		INSERT INTO audit (tenant, actor, action, target, outcome, address, request_id, detail)
		SELECT @tenant, @actor, 'sandbox.create', id, 'ok', @address, @request_id, @template::text FROM taken
		RETURNING id, at, tenant, action, target, detail),
	logged AS (INSERT INTO events SELECT * FROM audited)
	` + insertClaimed + `
	SELECT id, host, runtime, 'warm', 'creating', @tenant, @ticket, @template,
		@build, @vcpus, @memory_mib, @disk_mib, coalesce(@env::jsonb, '{}'), coalesce(@metadata::jsonb, '{}'),
		@on_timeout, @options, @network,
		nullif(@key, ''), @hash, timeout, now() + timeout, nullif(@start_timeout::interval, '0')
	FROM taken
	RETURNING ` + claimedColumns + `, pg_notify('hearth_' || host, 'assign ' || id)`

// claimManyWarm reads the fields of each create by subscript, which is cheaper than a join.
const claimManyWarm = `
	WITH requests AS NOT MATERIALIZED (
		SELECT @tickets::text[] AS tickets, @templates::text[] AS templates, @envs::jsonb[] AS envs,
			@metadatas::jsonb[] AS metadatas, @on_timeouts::text[] AS on_timeouts, @options::jsonb[] AS options,
			@networks::jsonb[] AS networks, @keys::text[] AS keys, @hashes::text[] AS hashes,
			@timeouts::interval[] AS timeouts, @flexible::boolean[] AS flexible,
			@actors::text[] AS actors, @addresses::text[] AS addresses, @request_ids::text[] AS request_ids),
	` + lineageLimits + `,
	admitted AS (
		SELECT lifetime, ARRAY(
			SELECT i FROM generate_series(1, cardinality(tickets)) i
			WHERE (flexible[i] OR timeouts[i] <= lifetime) IS NOT FALSE
				AND (keys[i] = '' OR
					(SELECT true FROM sandboxes x WHERE x.tenant = @tenant AND x.idempotency_key = keys[i]) IS NULL)
			LIMIT CASE WHEN creates < 0 THEN 0 ELSE creates END) AS places
		FROM limits, requests),
	taken AS (
		DELETE FROM warm WHERE ctid = ANY (ARRAY(
			` + oldestWarm + `
			LIMIT coalesce((SELECT cardinality(places) FROM admitted), 0) FOR UPDATE SKIP LOCKED))
		RETURNING id, host, runtime),
	paired AS (SELECT id, host, runtime, lifetime, places[row_number() OVER ()] AS i FROM taken, admitted),
	charged AS (
		UPDATE tenants t SET used_sandboxes = used_sandboxes + n, used_vcpus = used_vcpus + n * @vcpus,
			used_memory_mib = used_memory_mib + n * @memory_mib,
			credit = greatest(credit_now(t) - n, 0), credit_at = greatest(credit_at, now())
		FROM (SELECT count(*) AS n FROM taken) counted WHERE n > 0 AND path = ANY (@lineage)),
	audited AS (
		INSERT INTO audit (tenant, actor, action, target, outcome, address, request_id, detail)
		SELECT @tenant, actors[i], 'sandbox.create', id, 'ok', addresses[i], request_ids[i], templates[i]
		FROM paired, requests
		RETURNING id, at, tenant, action, target, detail),
	logged AS (INSERT INTO events SELECT * FROM audited),
	told AS (SELECT pg_notify('hearth_' || host, 'assign ' || string_agg(id, ' ')) FROM taken GROUP BY host)
	` + insertClaimed + `
	SELECT id, host, runtime, 'warm', 'creating', @tenant, tickets[i], templates[i],
		@build, @vcpus, @memory_mib, @disk_mib, coalesce(envs[i], '{}'), coalesce(metadatas[i], '{}'),
		on_timeouts[i], options[i], networks[i],
		nullif(keys[i], ''), hashes[i], least(timeouts[i], lifetime), now() + least(timeouts[i], lifetime),
		nullif(@start_timeout::interval, '0')
	FROM paired, requests WHERE (SELECT count(*) FROM told) > 0
	RETURNING ` + claimedColumns + `, NULL`

// lineageLimits has no row if the tenant or the start point has been deleted.
const lineageLimits = `limits AS (
	SELECT min(max_lifetime_seconds) * interval '1 s' AS lifetime, min(least(
		max_sandboxes - used_sandboxes,
		(max_vcpus - used_vcpus) / @vcpus::integer,
		(max_memory_mib - used_memory_mib) / @memory_mib::integer,
		CASE WHEN max_creates_per_second = 0 THEN 0
			WHEN max_creates_per_second > 0 THEN floor(credit_now(t))::bigint END)) AS creates
	FROM tenants t WHERE path = ANY (@lineage)
	HAVING max(path) = @tenant AND (@built_in OR EXISTS (SELECT FROM builds WHERE id = @build)))`

const oldestWarm = `
	SELECT w.ctid FROM warm w
	WHERE (w.build, w.vcpus, w.memory_mib, w.disk_mib) = (@build, @vcpus, @memory_mib, @disk_mib::integer)
		AND @runtime IN ('', w.runtime)
		AND (SELECT true FROM open_hosts h WHERE h.id = w.host)
	ORDER BY w.seq`

const insertClaimed = `
	INSERT INTO sandboxes (id, host, runtime, source, state, tenant, ticket, template,
		build, vcpus, memory_mib, disk_mib, env, metadata, on_timeout, options, network,
		idempotency_key, request_hash, timeout, expires_at, start_timeout)`

const claimedColumns = `ticket, id, seq, state, host, generation, runtime, source, created_at, assigned_at, expires_at`
