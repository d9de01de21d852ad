-- Jobs that have not started in time.
--
-- A job stores how long after its run_at it may start, so whatever moves run_at moves the deadline too. Three things
-- keep it from starting later: `expire`, which workers call every second, the claim, and the job's own process.
--
-- A claim cancels the few expired jobs that it meets. It jumps over a pile and leaves that to `expire`, since cancelling
-- a million would keep the job behind them waiting for 20 s.

-- In UTC and without a zone, because an index needs an expression that no setting changes.
CREATE FUNCTION routine.expires_at(p_run_at timestamptz, p_expires interval) RETURNS timestamp LANGUAGE sql IMMUTABLE AS $$
    SELECT timezone('UTC', p_run_at) + p_expires
$$;

-- The seconds that a due job has left to start, or null. p_declared is the `expires` of its name's rule, for a job that
-- was enqueued before a worker declared that rule.
CREATE FUNCTION routine.time_left(p_run_at timestamptz, p_expires interval, p_has_runs boolean, p_declared jsonb)
RETURNS double precision LANGUAGE sql STABLE AS $$
    SELECT CASE WHEN p_expires IS NOT NULL OR (p_declared IS NOT NULL AND NOT p_has_runs) THEN
        coalesce(date_part('epoch', p_expires), p_declared::double precision) - date_part('epoch', statement_timestamp() - p_run_at)
    END
$$;

-- The `expires` of a job that must run however late. Null would not do: a claim would apply the rule of the job's name.
CREATE FUNCTION routine.never() RETURNS interval LANGUAGE sql IMMUTABLE AS $$
    SELECT interval '1000 years'
$$;

-- One of the options that rules.call_options keeps in a job's meta. Most meta has none, and is not parsed.
CREATE FUNCTION routine.call_option(p_meta text, p_option text) RETURNS text LANGUAGE sql IMMUTABLE AS $$
    SELECT CASE WHEN strpos(p_meta, '"queueworker.') > 0 THEN p_meta::json ->> ('queueworker.' || p_option) END
$$;

-- The `expires` of a new job: that of its call, or else that of its name's rule, which is in seconds.
CREATE FUNCTION routine.expires_of(p_meta text, p_declared double precision) RETURNS interval LANGUAGE sql IMMUTABLE AS $$
    SELECT make_interval(secs => coalesce(routine.call_option(p_meta, 'expires')::double precision, p_declared))
$$;

-- unclaimed -> cancelled, for expired jobs that this transaction has locked. Returns how many.
CREATE FUNCTION routine.cancel_expired(p_ids bigint[]) RETURNS integer LANGUAGE plpgsql AS $$
BEGIN
    IF cardinality(p_ids) > 0 THEN
        PERFORM routine.prune_later(routine.cancel_unclaimed(p_ids, 'It expired before it could start.'), statement_timestamp());
    END IF;
    RETURN cardinality(p_ids);
END $$;

-- Cancel up to p_limit expired jobs, in any queue. It uses `bookmark` as `promote` does in upkeep.sql.
CREATE FUNCTION routine.expire(p_limit integer, INOUT bookmark timestamp, OUT seconds double precision, OUT expired integer)
LANGUAGE plpgsql
SET enable_seqscan = off SET enable_bitmapscan = off SET enable_sort = off SET jit = off SET lock_timeout = '2s' AS $$
DECLARE
    v_began timestamptz;
    v_ids bigint[];
    v_last timestamp;
BEGIN
    LOCK queueworker.job IN ROW SHARE MODE;  -- first, so that a wait for it is not taken for a slow scan
    v_began := clock_timestamp();
    SELECT coalesce(array_agg(id), '{}'), max(deadline) INTO v_ids, v_last FROM (
        SELECT id, routine.expires_at(run_at, expires) AS deadline FROM queueworker.job
        WHERE queueworker.is_expired(run_at, expires, waits_for, claim_id) AND routine.expires_at(run_at, expires) >= bookmark
        ORDER BY deadline LIMIT p_limit FOR UPDATE SKIP LOCKED
    ) AS overdue;
    seconds := date_part('epoch', clock_timestamp() - v_began);
    expired := routine.cancel_expired(v_ids);
    bookmark := CASE WHEN expired = p_limit THEN v_last ELSE timezone('UTC', statement_timestamp()) END;
END $$;

-- The same for those of these jobs that have expired, without waiting for the next `expire`.
CREATE FUNCTION routine.expire_these(p_ids bigint[]) RETURNS integer LANGUAGE plpgsql
SET enable_seqscan = off SET jit = off AS $$
BEGIN
    RETURN routine.cancel_expired(ARRAY(
        SELECT id FROM queueworker.job
        -- IS TRUE keeps the planner off job_expiring, which may hold a million such jobs.
        WHERE id = ANY (p_ids) AND queueworker.is_expired(run_at, expires, waits_for, claim_id) IS TRUE
        FOR UPDATE SKIP LOCKED  -- a duplicate may hold one for long
    ));
END $$;
