-- The claim's part in limits: which of the jobs that it has locked have room, and counting their starts.

-- Of these jobs, in order, the ones that may start. Those without room are parked, with others of their keys.
--
-- From the p_ahead-th on, they would wait in the worker behind other jobs, and so count against a rate for a quarter of a
-- second more. That would slow a short window down, so it is not done while one is holding jobs back, unless the rate is
-- too high to be reached by single claims.
CREATE FUNCTION routine.admit(p_tids tid[], p_ahead integer) RETURNS bigint[] LANGUAGE plpgsql AS $$
DECLARE
    v_admitted bigint[];
    v_refused bigint[];
    v_full_keys text[];
BEGIN
    -- One lock for each key would overflow the server's table of locks. They are taken in order, and held until the commit.
    PERFORM pg_advisory_xact_lock(7178, share) FROM (
        SELECT DISTINCT hashtext(limit_key) & 63 AS share FROM queueworker.job WHERE ctid = ANY (p_tids) ORDER BY 1 OFFSET 0
    ) AS shares;

    WITH numbered AS (
        SELECT n, id, name, limit_key, row_number() OVER (PARTITION BY limit_key ORDER BY n) AS of_key,
               row_number() OVER (PARTITION BY limit_key, name ORDER BY n) AS of_name
        FROM unnest(p_tids) WITH ORDINALITY AS locked (tid, n), LATERAL (
            SELECT id, name, limit_key FROM queueworker.job WHERE ctid = tid OFFSET 0
        ) AS j
    ), judged AS (
        SELECT n, id, limit_key, coalesce(of_key > min(room[1]) OVER alike, false) AS refused,
               n >= p_ahead AND min(room[2]) OVER alike = 1 AS too_early
        FROM (
            SELECT *, CASE WHEN of_name = 1 AND limit_key IS NOT NULL THEN (
                SELECT ARRAY[least(places, starts), CASE WHEN r.rate_window BETWEEN r.rate_count / 1000.0 AND 25 THEN (
                    SELECT 1 FROM queueworker.job j WHERE j.limit_key = numbered.limit_key AND waits_for = 'limit' LIMIT 1
                ) END]
                FROM queueworker.job_rule r, routine.room_of(limit_key, r) WHERE r.name = numbered.name
            ) END AS room
            FROM numbered OFFSET 0
        ) AS looked_up
        WINDOW alike AS (PARTITION BY limit_key, name)
    )
    SELECT array_agg(id ORDER BY n) FILTER (WHERE NOT refused AND cut IS NOT true),
           array_agg(id) FILTER (WHERE refused), array_agg(DISTINCT limit_key) FILTER (WHERE refused)
    INTO v_admitted, v_refused, v_full_keys
    FROM (SELECT *, bool_or(too_early AND NOT refused) OVER (ORDER BY n) AS cut FROM judged) AS in_order;

    IF v_refused IS NOT NULL THEN
        PERFORM routine.park(v_refused || ARRAY(
            SELECT id FROM queueworker.job
            WHERE limit_key = ANY (v_full_keys) AND waits_for IS DISTINCT FROM 'limit' AND num_nonnulls(waits_for, claim_id) = 0
              AND ctid NOT IN (SELECT unnest(p_tids))
            LIMIT 2000 FOR NO KEY UPDATE SKIP LOCKED
        ));
    END IF;
    RETURN coalesce(v_admitted, '{}');
END $$;

-- Count these jobs, which have just been claimed, against their rates. Starts that lie within a hundredth of the window
-- share a row, and count until the last of them expires.
CREATE FUNCTION routine.count_starts(p_ids bigint[], p_prefetched boolean) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    -- A worker gives back what it has not started within rules.pace.MAX_WAIT.
    v_started timestamptz := clock_timestamp() + CASE WHEN p_prefetched THEN interval '250 ms' ELSE '0' END;
BEGIN
    WITH started AS MATERIALIZED (
        SELECT limit_key AS k, jobs AS added, v_started + span AS expiry, (
            SELECT ctid FROM queueworker.limit_start
            WHERE limit_key = j.limit_key AND expires_at BETWEEN v_started + span - span / 100 AND v_started + span LIMIT 1
        ) AS shared
        FROM (
            SELECT limit_key, count(*) AS jobs, max(name) AS name FROM queueworker.job WHERE id = ANY (p_ids) GROUP BY limit_key OFFSET 0
        ) AS j, LATERAL (
            SELECT make_interval(secs => rate_window) AS span FROM queueworker.job_rule WHERE name = j.name OFFSET 0
        ) AS rate
        WHERE limit_key IS NOT NULL AND span IS NOT NULL
    ), joined AS (
        UPDATE queueworker.limit_start s SET jobs = jobs + added, spread = greatest(spread, expiry - expires_at)
        FROM started WHERE s.ctid = shared RETURNING k
    )
    INSERT INTO queueworker.limit_start (limit_key, expires_at, jobs)
    SELECT k, expiry, added FROM started WHERE k NOT IN (SELECT k FROM joined);
END $$;

-- Take back the count of a job that was claimed and never started. Its own row is not known, and any earlier one errs
-- on the safe side. One that is locked is left, since waiting for a claim could deadlock.
CREATE FUNCTION routine.uncount_start(p_name text, p_key text, p_claim bigint) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    UPDATE queueworker.limit_start SET jobs = jobs - 1 WHERE ctid = (
        SELECT ctid FROM queueworker.limit_start
        WHERE ctid = (
            SELECT ctid FROM queueworker.limit_start WHERE limit_key = p_key AND expires_at > now() AND jobs > 0
            ORDER BY expires_at LIMIT 1
        ) AND now() < (
            SELECT claimed_at + make_interval(secs => rate_window * 0.99) FROM queueworker.claim c, queueworker.job_rule r
            WHERE c.id = p_claim AND r.name = p_name
        )
        FOR NO KEY UPDATE SKIP LOCKED
    );
END $$;
