-- Concurrency and rate limits.
--
-- The claim alone decides whether a job has room, so only a job that a worker takes uses any. The rest is about speed:
-- jobs without room are parked outside job_due, where no claim steps over them and no autoscaler counts them.
--
-- The jobs of one key, queue and name form a line. When a key has room, each of its lines offers that many jobs to the
-- claims, since nobody knows which queue or name a worker will take next. Whatever parks a job or may make room leaves
-- a row in limit_check, in the same transaction, and workers work those off.

-- How many more jobs of a key may run and may start, each null without such a limit, and when a start next expires.
-- A window has about 100 rows of limit_start at most, however many jobs have started in it.
CREATE FUNCTION routine.room_of(p_key text, r queueworker.job_rule)
RETURNS TABLE (places bigint, starts bigint, next_start timestamptz) LANGUAGE sql STABLE AS $$
    SELECT r.concurrency - running.jobs, r.rate_count - coalesce(started.jobs, 0), started.first_expiry
    FROM (
        SELECT count(claim_id) AS jobs FROM queueworker.job
        WHERE limit_key = p_key AND waits_for IS DISTINCT FROM 'limit' AND r.concurrency IS NOT NULL
    ) AS running, (
        SELECT sum(jobs) AS jobs, min(expires_at + spread) AS first_expiry FROM queueworker.limit_start
        WHERE limit_key = p_key AND expires_at > now() - make_interval(secs => r.rate_window / 100)
          AND expires_at + spread > now() AND r.rate_count IS NOT NULL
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

-- parked -> due, for the jobs of a line that are among its first, as far as the key has room. Returns when to look
-- again, or null if only the end of a job can change anything.
CREATE FUNCTION routine.offer_line(p_key text, p_queue text, p_name text) RETURNS timestamptz LANGUAGE plpgsql AS $$
DECLARE
    r queueworker.job_rule := routine.rule_for(p_name, NULL);
    v record;
    v_room bigint;
    v_last record;
    v_offered bigint;
    v_unparked tid[];
    v_moving boolean;
BEGIN
    -- Jobs that were parked under another rule get their keys anew first.
    IF (SELECT lined_up_by FROM routine.parked(p_key, p_queue, p_name) LIMIT 1) IS DISTINCT FROM routine.mark_of(r) THEN
        PERFORM routine.line_up(r, ARRAY(
            SELECT id FROM queueworker.job
            WHERE limit_key = p_key AND waits_for = 'limit' AND queue = p_queue AND name = p_name
              AND lined_up_by IS DISTINCT FROM routine.mark_of(r)
            LIMIT 1000 FOR NO KEY UPDATE SKIP LOCKED
        ));
        PERFORM queueworker.wake(p_queue);
        RETURN now();
    END IF;

    SELECT * INTO v FROM routine.room_of(p_key, r);
    v_room := greatest(0, least(v.places, v.starts, 1000));
    -- If enough are on offer already, only jobs that come before the last of them are locked. Every lock is a write.
    SELECT -priority AS rank, routine.place(turn, run_at) AS place, id INTO v_last
    FROM (SELECT priority, turn, run_at, id FROM routine.offered(p_key, p_queue, p_name) LIMIT v_room) AS on_offer
    ORDER BY rank, place, id OFFSET greatest(0, v_room - 1);
    SELECT count(*), array_agg(tid) INTO v_offered, v_unparked FROM (
        SELECT * FROM (
            -- The lock is a claim's, so that a job which no claim could take is not offered.
            SELECT ctid AS tid, -priority AS rank, routine.place(turn, run_at) AS place, id FROM queueworker.job
            WHERE limit_key = p_key AND waits_for = 'limit' AND queue = p_queue AND name = p_name
              AND (-priority, routine.place(turn, run_at), id) < (
                  coalesce(v_last.rank, 2147483647), coalesce(v_last.place, 'infinity'), coalesce(v_last.id, 0)
              )
            ORDER BY rank, place, id LIMIT v_room FOR UPDATE SKIP LOCKED
        ) AS parked
        UNION ALL
        (SELECT NULL, -priority, routine.place(turn, run_at), id FROM routine.offered(p_key, p_queue, p_name) LIMIT v_room)
        ORDER BY rank, place, id LIMIT v_room
    ) AS first;
    UPDATE queueworker.job SET waits_for = NULL WHERE ctid = ANY (v_unparked);
    v_moving := FOUND;
    IF v_moving THEN
        PERFORM queueworker.wake(p_queue);
    END IF;

    RETURN CASE
        WHEN v.starts <= v_offered THEN coalesce(v.next_start, now() + make_interval(secs => r.rate_window))
        WHEN v.places <= v_offered THEN NULL
        -- Any that are left are locked, or beyond the first 1,000.
        WHEN v_moving THEN now() + interval '20 ms'
        ELSE now() + interval '100 ms'
    END;
END $$;

-- Work off the checks that are due. Returns whether there are any checks, due or not.
CREATE FUNCTION routine.offer_parked() RETURNS boolean LANGUAGE plpgsql AS $$
DECLARE
    v_next timestamptz := (SELECT min(due_at) FROM queueworker.limit_check);
    v_key text;
    v_line record;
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
        -- This look answers all checks that were committed before it. Jobs that came one by one have left one each.
        DELETE FROM queueworker.limit_check WHERE ctid = ANY (ARRAY(
            SELECT ctid FROM queueworker.limit_check WHERE limit_key = v_key LIMIT 10000 FOR UPDATE SKIP LOCKED
        ));
        SELECT '' AS queue, '' AS name INTO v_line;
        LOOP
            SELECT queue::text, name::text INTO v_line FROM queueworker.job
            WHERE limit_key = v_key AND waits_for = 'limit' AND (queue, name) > (v_line.queue, v_line.name)
            ORDER BY queue, name LIMIT 1;
            EXIT WHEN NOT FOUND;
            v_next := routine.offer_line(v_key, v_line.queue, v_line.name);
            CONTINUE WHEN v_next IS NULL;
            INSERT INTO queueworker.limit_check (due_at, limit_key, queue)
            SELECT v_next, limit_key, queue FROM routine.parked(v_key, v_line.queue, v_line.name) LIMIT 1;
        END LOOP;
    END LOOP;
    RETURN true;
END $$;

-- After the rule of a name has changed, look again at the jobs that the old one has parked.
CREATE FUNCTION routine.recheck(p_name text) RETURNS void LANGUAGE sql AS $$
    INSERT INTO queueworker.limit_check (due_at, limit_key, queue)
    SELECT DISTINCT now(), limit_key, queue FROM queueworker.job WHERE name = p_name AND waits_for = 'limit'
$$;
