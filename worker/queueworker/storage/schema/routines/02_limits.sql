-- Concurrency and rate limits.
--
-- A limited job is parked outside job_due, where it blocks nothing and no claim reads it. It is admitted only when
-- its key has room, and counts against both limits from then on, so a claim has nothing left to check. Whatever
-- may make room leaves a row in limit_check, in the same transaction, and workers work those off.

-- The key starts with a hash of the `limit_by` names, so that old keys can be recognised after a deploy changes them.
-- Arguments that cannot be read give the key of the defaults, since an error here would stop every other job too.
CREATE FUNCTION routine.limit_key(p_args text, p_key_args jsonb) RETURNS text LANGUAGE plpgsql IMMUTABLE AS $$
BEGIN
    IF p_key_args = '{}' THEN
        RETURN '';
    END IF;
    RETURN (
        SELECT left(encode(sha256(convert_to(jsonb_agg(key)::text, 'UTF8')), 'hex'), 8)
            || left(encode(sha256(convert_to(jsonb_agg(coalesce(args -> key, value))::text, 'UTF8')), 'hex'), 32)
        FROM jsonb_each(p_key_args), (SELECT queueworker.as_jsonb(p_args) AS args OFFSET 0) AS given
    );
END $$;

-- due -> parked, for those of these jobs that have a limit and have not been admitted.
CREATE FUNCTION routine.park(p_ids bigint[]) RETURNS void LANGUAGE sql
SET enable_seqscan = off SET jit = off AS $$
    WITH parked AS (
        UPDATE queueworker.job j
        SET waits_for = 'limit', lane = '',
            limit_key = routine.limit_key(args, (SELECT key_args FROM queueworker.job_rule l WHERE l.name = j.name))
        WHERE id = ANY (p_ids) AND EXISTS (SELECT FROM queueworker.job_rule l WHERE l.name = j.name OFFSET 0)
        RETURNING name, limit_key, queue
    )
    INSERT INTO queueworker.limit_check (due_at, name, limit_key, queue)
    SELECT DISTINCT statement_timestamp(), name, limit_key, queue FROM parked
$$;

-- For a claim that has locked these rows and found limited jobs among them. There are usually more behind.
CREATE FUNCTION routine.park_at_head(p_queue text, p_lane text, p_locked tid[], p_limited text[]) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    PERFORM routine.park(ARRAY(
        SELECT id FROM queueworker.job WHERE ctid = ANY (p_locked) AND limit_key IS NULL
        UNION
        SELECT * FROM (
            SELECT id FROM queueworker.job
            WHERE ctid = ANY (ARRAY(
                SELECT ctid FROM queueworker.job WHERE queue = p_queue AND lane = p_lane AND waits_for IS NULL
                ORDER BY -priority, run_at, id LIMIT 1000
            )) AND name = ANY (p_limited) AND limit_key IS NULL AND claim_id IS NULL
            FOR UPDATE SKIP LOCKED
        ) AS those_behind
    ));
END $$;

-- Count these jobs, which have just been claimed, against their rate limits.
CREATE FUNCTION routine.count_starts(p_ids bigint[]) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO queueworker.limit_start (expires_at, name, limit_key)
    SELECT clock_timestamp() + make_interval(secs => l.rate_window), j.name, j.limit_key
    -- The test of limit_key stays outside, or the planner may read a whole index of limited jobs.
    FROM (SELECT name, limit_key FROM queueworker.job WHERE id = ANY (p_ids) OFFSET 0) AS j
    JOIN queueworker.job_rule l USING (name) WHERE l.rate_window IS NOT NULL AND j.limit_key IS NOT NULL;
END $$;

-- parked -> due, for as many jobs of one key as its limits allow. Returns when to look again, or null if only the
-- end of a job can make room.
CREATE FUNCTION routine.admit_key(p_name text, p_key text) RETURNS timestamptz LANGUAGE plpgsql AS $$
DECLARE
    v_now timestamptz := clock_timestamp();
    l queueworker.job_rule;  -- all null once the limit has been dropped, or has other keys
    v_places integer;
    v_starts integer;
    v_next_start timestamptz;
    v_queues text[];
BEGIN
    IF NOT pg_try_advisory_xact_lock(hashtextextended(p_name || p_key, 7178)) THEN
        RETURN v_now + interval '10 ms';
    END IF;
    -- This look answers all checks that were committed before it. Jobs that came one by one have left one each.
    DELETE FROM queueworker.limit_check WHERE ctid = ANY (ARRAY(
        SELECT ctid FROM queueworker.limit_check WHERE name = p_name AND limit_key = p_key LIMIT 10000
        FOR UPDATE SKIP LOCKED
    ));
    SELECT * INTO l FROM queueworker.job_rule
    WHERE name = p_name AND left(routine.limit_key('{}', key_args), 8) = left(p_key, 8);
    -- One statement, so that a job which is being claimed counts either as unclaimed or as started.
    SELECT l.concurrency - admitted.total, l.rate_count - admitted.unclaimed - started.total, started.first_expiry
    INTO v_places, v_starts, v_next_start
    FROM (
        SELECT count(*) AS total, count(*) FILTER (WHERE claim_id IS NULL) AS unclaimed FROM queueworker.job
        WHERE name = p_name AND limit_key = p_key AND waits_for IS DISTINCT FROM 'limit' AND l.name IS NOT NULL
    ) AS admitted, (
        SELECT count(*) AS total, min(expires_at) AS first_expiry FROM queueworker.limit_start
        WHERE name = p_name AND limit_key = p_key AND expires_at > v_now
    ) AS started;

    WITH admitted AS (
        -- Without a key, a job that still has a limit is parked again, under its present one.
        UPDATE queueworker.job SET waits_for = NULL, limit_key = CASE WHEN l.name IS NOT NULL THEN p_key END
        WHERE ctid = ANY (ARRAY(
            SELECT ctid FROM queueworker.job WHERE name = p_name AND limit_key = p_key AND waits_for = 'limit'
            ORDER BY -priority, run_at, id LIMIT greatest(0, least(v_places, v_starts, 1000))
            FOR NO KEY UPDATE SKIP LOCKED
        ))
        RETURNING queue
    )
    SELECT coalesce(array_agg(queue), '{}') INTO v_queues FROM admitted;
    PERFORM queueworker.wake(queue) FROM (SELECT DISTINCT unnest(v_queues) AS queue) AS distinct_queues;

    RETURN CASE
        WHEN v_places <= cardinality(v_queues) THEN NULL
        WHEN v_starts <= cardinality(v_queues) THEN coalesce(v_next_start, v_now + make_interval(secs => l.rate_window))
        ELSE v_now + interval '50 ms'
    END;
END $$;

-- Work off the checks that are due. Returns whether there are any checks, due or not.
CREATE FUNCTION routine.admit() RETURNS boolean LANGUAGE plpgsql AS $$
DECLARE
    v_now timestamptz := clock_timestamp();
    v_next timestamptz := (SELECT min(due_at) FROM queueworker.limit_check);
    v_check record;
BEGIN
    IF v_next IS NULL OR v_next > v_now THEN
        RETURN v_next IS NOT NULL;
    END IF;
    FOR v_check IN
        WITH due AS (
            DELETE FROM queueworker.limit_check WHERE ctid = ANY (ARRAY(
                SELECT ctid FROM queueworker.limit_check WHERE due_at <= v_now ORDER BY due_at LIMIT 100
                FOR UPDATE SKIP LOCKED
            ))
            RETURNING name, limit_key
        )
        SELECT DISTINCT name, limit_key FROM due
    LOOP
        v_next := routine.admit_key(v_check.name, v_check.limit_key);
        CONTINUE WHEN v_next IS NULL;
        -- In the queue of the job that is next, if there is one, since it is that queue's pool that has to be awake.
        INSERT INTO queueworker.limit_check (due_at, name, limit_key, queue)
        SELECT v_next, name, limit_key, queue FROM queueworker.job
        WHERE name = v_check.name AND limit_key = v_check.limit_key AND waits_for = 'limit'
        ORDER BY -priority, run_at, id LIMIT 1;
    END LOOP;
    RETURN true;
END $$;

-- After the rule of a name has changed, look again at the jobs that the old one has parked.
CREATE FUNCTION routine.recheck(p_name text) RETURNS void LANGUAGE sql AS $$
    INSERT INTO queueworker.limit_check (due_at, name, limit_key, queue)
    SELECT DISTINCT now(), name, limit_key, queue FROM queueworker.job WHERE name = p_name AND waits_for = 'limit'
$$;
