-- Concurrency and rate limits.
--
-- Only the claim decides whether a job has room, so a job uses no room until a worker takes it. The rest is for speed:
-- jobs without room are parked outside job_due, where no claim steps over them and no autoscaler counts them.
--
-- The jobs of one key, queue and name form a line. When a key has room for 3, each of its lines offers 3 jobs by
-- unparking them, since nobody knows which queue or name a worker will take next. A transaction that parks a job, or
-- may make room, adds a row to limit_check. Later claims read those rows and offer the next jobs.

-- A key's room: how many more jobs may run (`places`) and start (`starts`), each null without such a limit, and when
-- the oldest start leaves the window. It reads about 100 rows of limit_start at most, however many jobs have started.
CREATE FUNCTION routine.room_of(p_key text, r queueworker.job_rule)
RETURNS TABLE (places bigint, starts bigint, next_start timestamptz) LANGUAGE sql STABLE AS $$
    SELECT r.concurrency - running.jobs, r.rate_count - coalesce(started.jobs, 0), started.first_expiry
    FROM (
        SELECT count(claim_id) AS jobs FROM queueworker.job
        WHERE limit_key = p_key AND waits_for IS DISTINCT FROM 'limit' AND r.concurrency IS NOT NULL
    ) AS running, (
        SELECT sum(jobs) AS jobs, min(started_at) + make_interval(secs => r.rate_window) AS first_expiry FROM queueworker.limit_start
        WHERE limit_key = p_key AND expires_at > now() AND started_at > now() - make_interval(secs => r.rate_window)
          AND r.rate_count IS NOT NULL
    ) AS started
$$;

-- The jobs that a line has on offer. With `waits_for IS NULL`, the planner could read all of job_due instead.
CREATE FUNCTION routine.offered(p_key text, p_queue text, p_name text) RETURNS SETOF queueworker.job
LANGUAGE sql STABLE AS $$
    SELECT * FROM queueworker.job
    WHERE limit_key = p_key AND waits_for IS DISTINCT FROM 'limit' AND num_nonnulls(waits_for, claim_id) = 0
      AND queue = p_queue AND name = p_name
$$;

CREATE FUNCTION routine.parked(p_key text, p_queue text, p_name text) RETURNS SETOF queueworker.job
LANGUAGE sql STABLE AS $$
    SELECT * FROM queueworker.job WHERE limit_key = p_key AND waits_for = 'limit' AND queue = p_queue AND name = p_name
$$;

-- due -> parked.
CREATE FUNCTION routine.park(p_ids bigint[]) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    WITH parked AS (UPDATE queueworker.job SET waits_for = 'limit' WHERE id = ANY (p_ids) RETURNING limit_key, queue)
    INSERT INTO queueworker.limit_check (due_at, limit_key, queue)
    SELECT DISTINCT statement_timestamp(), limit_key, queue FROM parked;
END $$;

-- parked -> due, for as many of a line's first jobs as the key has room for, less p_reserved that is kept for other
-- lines. `next_look` is when to check the line again, or null if only the end of a job can make room.
CREATE FUNCTION routine.offer_line(
    p_key text, p_queue text, p_name text, p_reserved bigint, OUT unparked bigint, OUT next_look timestamptz
) LANGUAGE plpgsql AS $$
DECLARE
    r queueworker.job_rule := routine.rule_for(p_name, NULL);
    v record;
    v_room bigint;
    v_first record;
    v_offered bigint;
    v_unparked tid[];
BEGIN
    unparked := 0;
    SELECT -priority AS rank, routine.place(turn, run_at) AS place, id, lined_up_by INTO v_first
    FROM routine.parked(p_key, p_queue, p_name) ORDER BY rank, place, id LIMIT 1;
    -- The rule has changed since these jobs were parked, so first give them their new keys.
    IF v_first.lined_up_by IS DISTINCT FROM routine.mark_of(r) THEN
        PERFORM routine.line_up(r, ARRAY(
            SELECT id FROM queueworker.job
            WHERE limit_key = p_key AND waits_for = 'limit' AND queue = p_queue AND name = p_name
              AND lined_up_by IS DISTINCT FROM routine.mark_of(r)
            LIMIT 1000 FOR NO KEY UPDATE SKIP LOCKED
        ));
        PERFORM queueworker.wake(p_queue);
        next_look := now();
        RETURN;
    END IF;

    SELECT * INTO v FROM routine.room_of(p_key, r);
    v_room := greatest(0, least(least(v.places, v.starts) - p_reserved, 1000));
    -- Locking a row writes to it. So lock nothing if the jobs on offer fill the room and come before all parked ones.
    SELECT count(*) INTO v_offered FROM (SELECT * FROM routine.offered(p_key, p_queue, p_name) LIMIT v_room) AS on_offer
    WHERE (-priority, routine.place(turn, run_at), id) < (v_first.rank, v_first.place, v_first.id);
    IF v_offered < v_room THEN
        SELECT count(*), array_agg(tid) INTO v_offered, v_unparked FROM (
            SELECT * FROM (
                -- The same lock as a claim takes, so that a job which a duplicate holds is not offered.
                SELECT ctid AS tid, -priority AS rank, routine.place(turn, run_at) AS place, id FROM queueworker.job
                WHERE limit_key = p_key AND waits_for = 'limit' AND queue = p_queue AND name = p_name
                ORDER BY rank, place, id LIMIT v_room FOR UPDATE SKIP LOCKED
            ) AS parked
            UNION ALL
            (SELECT NULL, -priority, routine.place(turn, run_at), id FROM routine.offered(p_key, p_queue, p_name) LIMIT v_room)
            ORDER BY rank, place, id LIMIT v_room
        ) AS first;
        UPDATE queueworker.job SET waits_for = NULL WHERE ctid = ANY (v_unparked);
        GET DIAGNOSTICS unparked = ROW_COUNT;
    END IF;
    IF unparked > 0 THEN
        PERFORM queueworker.wake(p_queue);
    END IF;

    next_look := CASE
        -- 1.1 s lets a worker that only polls, once a second, find the jobs that the room is reserved for.
        WHEN p_reserved > 0 THEN least(v.next_start, now() + interval '1.1 s')
        WHEN v.starts <= v_offered THEN coalesce(v.next_start, now() + make_interval(secs => r.rate_window))
        WHEN v.places <= v_offered THEN NULL
        -- There is room, so any jobs that are still parked were locked, or beyond the first 1,000.
        WHEN unparked > 0 THEN now() + interval '20 ms'
        ELSE now() + interval '100 ms'
    END;
END $$;

CREATE TYPE routine.line AS (queue text, name text, unparked bigint);

-- Whether offering p_later could starve p_earlier. The worker whose job has just ended always asks first, so one that
-- runs only p_later would take every free place. A worker that runs both lines is no danger.
CREATE FUNCTION routine.would_snatch(p_later routine.line, p_earlier routine.line) RETURNS boolean LANGUAGE sql STABLE AS $$
    SELECT bool_or(runs_earlier) AND bool_or(runs_later AND NOT runs_earlier)
       AND NOT EXISTS (SELECT FROM queueworker.paused_queue WHERE queue = p_earlier.queue)
    FROM (
        SELECT p_earlier.queue = ANY (queues) AND policies ? p_earlier.name AS runs_earlier,
               p_later.queue = ANY (queues) AND policies ? p_later.name AS runs_later
        FROM queueworker.worker WHERE expires_at > now() AND NOT stopping
    ) AS workers
$$;

-- Offer the room of a key in each of its lines, beginning with the one whose first job is the most urgent or the oldest.
CREATE FUNCTION routine.offer_key(p_key text) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    v_line routine.line;
    v_earlier routine.line[] := '{}';
    v_reserved bigint := 0;
    v_offer record;
BEGIN
    FOR v_line IN
        WITH RECURSIVE lines (q, n, rank, since) AS (
            SELECT '' COLLATE "C", '' COLLATE "C", NULL::integer, NULL::timestamptz
            UNION ALL
            SELECT first_job.* FROM lines, LATERAL (
                SELECT queue, name, -priority, run_at FROM queueworker.job
                WHERE limit_key = p_key AND waits_for = 'limit' AND (queue, name) > (q, n)
                ORDER BY queue, name, -priority, routine.place(turn, run_at) LIMIT 1
            ) AS first_job
        )
        SELECT q, n, 0 FROM lines WHERE rank IS NOT NULL ORDER BY rank, since
    LOOP
        IF v_earlier <> '{}' THEN
            v_reserved := (SELECT coalesce(sum(unparked), 0) FROM unnest(v_earlier) AS e WHERE routine.would_snatch(v_line, e));
        END IF;
        v_offer := routine.offer_line(p_key, v_line.queue, v_line.name, v_reserved);
        v_line.unparked := v_offer.unparked;
        IF v_line.unparked > 0 THEN
            v_earlier := v_earlier || v_line;
        END IF;
        CONTINUE WHEN v_offer.next_look IS NULL;
        INSERT INTO queueworker.limit_check (due_at, limit_key, queue)
        SELECT v_offer.next_look, limit_key, queue FROM routine.parked(p_key, v_line.queue, v_line.name) LIMIT 1;
    END LOOP;
END $$;

-- Offer jobs for each key whose check is due. Returns whether there are any checks, due or not.
CREATE FUNCTION routine.offer_parked() RETURNS boolean LANGUAGE plpgsql AS $$
DECLARE
    v_next timestamptz := (SELECT min(due_at) FROM queueworker.limit_check);
    v_key text;
BEGIN
    IF v_next IS NULL OR v_next > now() THEN
        RETURN v_next IS NOT NULL;
    END IF;
    FOR v_key IN
        WITH due AS (
            DELETE FROM queueworker.limit_check WHERE ctid = ANY (ARRAY(
                SELECT ctid FROM queueworker.limit_check WHERE due_at <= now() ORDER BY due_at LIMIT 2000
                FOR UPDATE SKIP LOCKED
            ))
            RETURNING limit_key AS k
        )
        SELECT k FROM (SELECT DISTINCT k FROM due OFFSET 0) AS keys
        WHERE (SELECT true FROM queueworker.job WHERE limit_key = k AND waits_for = 'limit' LIMIT 1)
    LOOP
        -- One look at the key is enough, so drop its other checks. Jobs that were enqueued one by one have left one
        -- each.
        DELETE FROM queueworker.limit_check WHERE ctid = ANY (ARRAY(
            SELECT ctid FROM queueworker.limit_check WHERE limit_key = v_key LIMIT 10000 FOR UPDATE SKIP LOCKED
        ));
        PERFORM routine.offer_key(v_key);
    END LOOP;
    RETURN true;
END $$;

-- After the rule of a name has changed, look again at the jobs that the old one has parked.
CREATE FUNCTION routine.recheck(p_name text) RETURNS void LANGUAGE sql SET enable_seqscan = off SET jit = off AS $$
    INSERT INTO queueworker.limit_check (due_at, limit_key, queue)
    SELECT DISTINCT now(), limit_key, queue FROM queueworker.job WHERE name = p_name AND waits_for = 'limit'
$$;
