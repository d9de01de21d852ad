-- What idle workers ask, so that they need not claim. rules/asking.py says when.

-- Whether a claim might find a job. A peek only reads, and costs half as much as a claim that finds nothing.
-- `seconds` is how long it looked.
CREATE FUNCTION routine.peek(p_queues text[], p_names text[], OUT any_job boolean, OUT seconds double precision)
LANGUAGE plpgsql
SET enable_seqscan = off SET enable_bitmapscan = off SET enable_sort = off SET jit = off
SET plan_cache_mode = force_generic_plan SET lock_timeout = '2s' AS $$
DECLARE
    v_began timestamptz := clock_timestamp();
    v_choice routine.choice;
BEGIN
    any_job := EXISTS (SELECT FROM queueworker.job WHERE queue = ANY (p_queues) AND routine.is_claimable(waits_for, claim_id))
            OR EXISTS (SELECT FROM queueworker.limit_check WHERE queue = ANY (p_queues) AND due_at <= now());
    IF any_job THEN  -- look again, leaving out paused queues and names that the worker does not know
        p_queues := ARRAY(SELECT q FROM unnest(p_queues) AS q WHERE q NOT IN (SELECT queue FROM queueworker.paused_queue));
        v_choice.modes := jsonb_object(p_names, p_names);
        v_choice.reserved := '{}';
        v_choice.cancelled_batches := '{}';
        any_job := (routine.find_queue(p_queues, 1, '{}', v_choice)).number IS NOT NULL
                OR EXISTS (SELECT FROM queueworker.limit_check WHERE queue = ANY (p_queues) AND due_at <= now());
    END IF;
    seconds := date_part('epoch', clock_timestamp() - v_began);
END $$;

-- A worker has answered the hint p_token with a claim, and its peers are waiting for their turns to do the same.
-- If no job is left, send them the all-clear. If three or more are, send a hint without a token, which all answer at
-- once. For one or two, send nothing, so that the next peers take their turns. Returns how many seconds this took.
CREATE FUNCTION routine.tell_peers(p_queue text, p_token text) RETURNS double precision LANGUAGE plpgsql
SET enable_seqscan = off SET enable_bitmapscan = off SET jit = off
SET plan_cache_mode = force_generic_plan SET lock_timeout = '2s' AS $$
DECLARE
    v_began timestamptz := clock_timestamp();
    -- A producer that sent no hint of its own holds this lock until its jobs are committed; see queueworker.wake.
    v_all_committed boolean := pg_try_advisory_xact_lock(hashtextextended(p_queue, 7180));
    v_jobs integer := cardinality(ARRAY(
        SELECT id FROM queueworker.job WHERE queue = p_queue AND routine.is_claimable(waits_for, claim_id) LIMIT 3
    ));
BEGIN
    IF v_jobs = 3 THEN
        PERFORM pg_notify('queueworker', p_queue);
    ELSIF v_jobs = 0 AND v_all_committed THEN
        -- Not if a limit may soon admit a parked job: only a claim tells a worker when to ask for that.
        PERFORM pg_notify('queueworker', concat_ws(chr(10), p_queue, p_token, 'clear'))
        WHERE NOT EXISTS (SELECT FROM queueworker.limit_check WHERE queue = p_queue AND due_at < now() + interval '1 s');
    END IF;
    RETURN date_part('epoch', clock_timestamp() - v_began);
END $$;
