-- What the end of a job means for others: the parts next to it in its pipeline, and jobs under its limit or its key.

CREATE TYPE routine.ending AS (
    name text, queue text, limit_key text, batch_id bigint, next_id bigint, occasion text, pipeline_id bigint
);

-- Null for a job without a limit or a pipeline, so that its end costs nothing more.
CREATE FUNCTION routine.ending_of(
    p_name text, p_queue text, p_limit_key text, p_batch bigint DEFAULT NULL, p_next bigint DEFAULT NULL,
    p_occasion text DEFAULT NULL, p_pipeline bigint DEFAULT NULL
) RETURNS routine.ending LANGUAGE sql IMMUTABLE AS $$
    SELECT CASE WHEN p_limit_key IS NOT NULL OR p_batch IS NOT NULL OR p_next IS NOT NULL
                THEN (p_name, p_queue, p_limit_key, p_batch, p_next, p_occasion, coalesce(p_pipeline, p_batch))::routine.ending END
$$;

-- The unique key of a job that has ended.
CREATE TYPE routine.key AS (n text, k text);

-- unclaimed -> cancelled. p_by is the job's `cancelled_by`. The caller tells others of the `endings`.
CREATE FUNCTION routine.move_to_cancelled(p_ids bigint[], p_why text, p_by text, OUT ids bigint[], OUT endings routine.ending[])
LANGUAGE plpgsql AS $$
DECLARE
    v_keys routine.key[];
BEGIN
    WITH gone AS (
        DELETE FROM queueworker.job WHERE id = ANY (p_ids) AND claim_id IS NULL
        RETURNING *, routine.ending_of(name, queue, limit_key, batch_id, next_id, occasion, pipeline_id) AS ending
    ), kept AS (
        INSERT INTO queueworker.finished_job (
            id, name, queue, args, priority, unique_key, run_at, created_at, has_runs, attempts, meta, delay, state, finished_at,
            error, batch_id, next_id, after_id, occasion, pipeline_id, was_dependent, cancelled_by
        )
        SELECT id, name, queue, args, priority, coalesce(unique_key, next_key), run_at, created_at, has_runs, attempts, meta,
               delay, 'cancelled', statement_timestamp(), p_why, batch_id, next_id, after_id, occasion, pipeline_id,
               routine.is_dependent(waits_for, after_id), p_by
        FROM gone
    )
    SELECT coalesce(array_agg(id), '{}'), array_agg(ending) FILTER (WHERE (ending).name IS NOT NULL),
           array_agg((name, unique_key)::routine.key) FILTER (WHERE unique_key IS NOT NULL)
    INTO ids, endings, v_keys FROM gone;
    IF v_keys IS NOT NULL THEN
        PERFORM routine.pass_on_keys(v_keys);
    END IF;
END $$;

-- Cancel the jobs, and update their limits and pipelines. Returns the jobs that it has cancelled.
CREATE FUNCTION routine.cancel_unclaimed(p_ids bigint[], p_why text, p_by text DEFAULT NULL) RETURNS bigint[]
LANGUAGE plpgsql SET enable_seqscan = off SET jit = off AS $$
DECLARE
    v record;
BEGIN
    v := routine.move_to_cancelled(p_ids, p_why, p_by);
    IF v.endings IS NOT NULL THEN
        PERFORM routine.after_end(v.endings, 'cancelled');
    END IF;
    RETURN v.ids;
END $$;

-- Called by every statement that ends jobs, in its transaction.
CREATE FUNCTION routine.after_end(p_endings routine.ending[], p_state text) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    v_row record;
BEGIN
    FOR v_row IN
        WITH checks AS (
            INSERT INTO queueworker.limit_check (due_at, limit_key, queue)
            SELECT DISTINCT statement_timestamp(), limit_key, queue FROM unnest(p_endings)
            -- A job that has run frees a place under a concurrency limit, but no start under a rate.
            WHERE limit_key IS NOT NULL AND (
                p_state NOT IN ('succeeded', 'failed') OR name NOT IN (SELECT name FROM queueworker.job_rule WHERE concurrency IS NULL)
            )
            RETURNING queue
        )
        SELECT DISTINCT queue FROM checks
    LOOP
        PERFORM queueworker.wake(v_row.queue);
    END LOOP;
    PERFORM routine.pass_on(p_endings, p_state);
END $$;
