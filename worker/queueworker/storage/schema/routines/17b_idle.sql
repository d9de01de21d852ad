-- What idle workers ask, so that they need not claim. rules/asking.py says when.

-- Whether a claim might find a job. It costs a fraction of one. `seconds` is how long it looked.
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
    IF any_job THEN  -- unless its queue is paused, or its name unknown
        p_queues := ARRAY(SELECT q FROM unnest(p_queues) AS q WHERE q NOT IN (SELECT queue FROM queueworker.paused_queue));
        v_choice.modes := jsonb_object(p_names, p_names);
        v_choice.reserved := '{}';
        v_choice.cancelled_batches := '{}';
        any_job := (routine.find_queue(p_queues, 1, '{}', v_choice)).number IS NOT NULL
                OR EXISTS (SELECT FROM queueworker.limit_check WHERE queue = ANY (p_queues) AND due_at <= now());
    END IF;
    seconds := date_part('epoch', clock_timestamp() - v_began);
END $$;

-- For a worker that has answered the hint p_token: tell those that are waiting to answer it too. With no job left, they
-- get the all-clear. With three or more, they all get a hint to answer at once. Otherwise they go on one after another.
-- Returns the seconds that it looked.
CREATE FUNCTION routine.tell_peers(p_queue text, p_token text) RETURNS double precision LANGUAGE plpgsql
SET enable_seqscan = off SET enable_bitmapscan = off SET jit = off
SET plan_cache_mode = force_generic_plan SET lock_timeout = '2s' AS $$
DECLARE
    v_began timestamptz := clock_timestamp();
    -- Producers that have left the hint to another hold this lock until their jobs can be seen; see queueworker.wake.
    v_all_committed boolean := pg_try_advisory_xact_lock(hashtextextended(p_queue, 7180));
    v_jobs integer := cardinality(ARRAY(
        SELECT id FROM queueworker.job WHERE queue = p_queue AND routine.is_claimable(waits_for, claim_id) LIMIT 3
    ));
BEGIN
    IF v_jobs = 3 THEN
        PERFORM pg_notify('queueworker', p_queue);
    ELSIF v_jobs = 0 AND v_all_committed THEN
        PERFORM pg_notify('queueworker', concat_ws(chr(10), p_queue, p_token, 'clear'))
        WHERE NOT EXISTS (SELECT FROM queueworker.limit_check WHERE queue = p_queue AND due_at < now() + interval '1 s');
    END IF;
    RETURN date_part('epoch', clock_timestamp() - v_began);
END $$;
