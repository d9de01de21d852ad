-- What people do to jobs, through the control layer of any release. The first three return the ids that they changed.

-- A running job is only marked. It keeps its unique key and its place under a limit until its worker has stopped it.
-- A job that a duplicate holds is left out, here and in `delete`.
CREATE OR REPLACE FUNCTION queueworker.cancel(p_ids bigint[]) RETURNS bigint[] LANGUAGE plpgsql
SET enable_seqscan = off SET jit = off SET lock_timeout = '5s' AS $$
DECLARE
    v_ids bigint[];
BEGIN
    PERFORM routine.lock_with_pipelines(p_ids);
    v_ids := routine.lock_unheld(p_ids);
    UPDATE queueworker.job SET cancel_requested = true WHERE id = ANY (v_ids);
    PERFORM routine.cancel_unclaimed(v_ids, 'It was cancelled.');
    RETURN v_ids;
END $$;

-- A job starts over with all its tries and keeps its id, its history and its batch. What its end had cancelled comes back.
CREATE OR REPLACE FUNCTION queueworker.retry(p_ids bigint[]) RETURNS bigint[] LANGUAGE plpgsql
SET enable_seqscan = off SET jit = off SET lock_timeout = '5s' AS $$
DECLARE
    v record;
    v_retried bigint[] := '{}';
BEGIN
    PERFORM routine.lock_earlier_steps(p_ids);
    PERFORM routine.lock_with_pipelines(p_ids);
    PERFORM routine.expire_these(p_ids);
    FOR v IN
        SELECT coalesce(pipeline_id, batch_id) AS pipeline, array_agg(id) AS ids FROM queueworker.finished_job
        WHERE id = ANY (p_ids) AND routine.can_be_retried(state, error) GROUP BY 1 ORDER BY min(id)
    LOOP
        v_retried := v_retried || routine.retry(v.pipeline, v.ids);
    END LOOP;
    RETURN v_retried;
END $$;

-- Running jobs are left alone.
CREATE OR REPLACE FUNCTION queueworker.delete(p_ids bigint[]) RETURNS bigint[] LANGUAGE plpgsql
SET enable_seqscan = off SET jit = off SET lock_timeout = '5s' AS $$
DECLARE
    v_ids bigint[] := '{}';
    v record;
BEGIN
    PERFORM routine.lock_with_pipelines(p_ids);
    PERFORM routine.cancel_unclaimed(routine.lock_unheld(p_ids), 'It was deleted.');
    FOR v IN
        WITH gone AS (DELETE FROM queueworker.finished_job WHERE id = ANY (p_ids) RETURNING id, state, next_id, pipeline_id, batch_id)
        SELECT coalesce(pipeline_id, batch_id) AS pipeline, array_agg(id) AS ids,
               array_agg(next_id) FILTER (WHERE next_id IS NOT NULL AND state <> 'succeeded') AS next_ids
        FROM gone GROUP BY 1 ORDER BY 1
    LOOP
        v_ids := v_ids || v.ids;
        CONTINUE WHEN v.next_ids IS NULL;
        PERFORM routine.follow(v.pipeline, v.next_ids);  -- a step may have been waiting for the retry of this one
        PERFORM routine.prune_later_steps(v.next_ids);
    END LOOP;
    DELETE FROM queueworker.run WHERE job_id = ANY (v_ids);
    DELETE FROM queueworker.checkpoint WHERE job_id = ANY (v_ids);
    RETURN v_ids;
END $$;

-- Stop a batch: claims skip its members from now on, and `sweep_batches` cancels them. If too many failures had stopped
-- it already, retrying those failures no longer brings the other members back.
CREATE OR REPLACE FUNCTION queueworker.cancel_batch(p_batch bigint) RETURNS void LANGUAGE plpgsql
SET enable_seqscan = off SET jit = off SET lock_timeout = '5s' AS $$
DECLARE
    v_batches bigint[];
BEGIN
    PERFORM FROM queueworker.batch WHERE id = (SELECT coalesce(pipeline_id, id) FROM queueworker.batch WHERE id = p_batch)
    FOR NO KEY UPDATE;
    PERFORM routine.stop_batch(p_batch, 'cancel_batch');
    v_batches := ARRAY(SELECT routine.within(p_batch, false));
    UPDATE queueworker.batch SET cancelled_by = 'cancel_batch' WHERE id = ANY (v_batches) AND cancelled_by = 'allowed_failures';
    UPDATE queueworker.finished_job SET cancelled_by = 'cancel_batch'
    WHERE batch_id = ANY (v_batches) AND state <> 'succeeded' AND cancelled_by = 'allowed_failures';
END $$;

-- Go on with the loose ends of one pipeline, or else cancel up to p_limit unclaimed members of stopped batches. Returns
-- 0 if there was nothing to do.
CREATE OR REPLACE FUNCTION queueworker.sweep_batches(p_limit integer) RETURNS integer LANGUAGE plpgsql
SET enable_seqscan = off SET enable_bitmapscan = off SET jit = off SET lock_timeout = '2s' AS $$
DECLARE
    v record;
    v_by text;
    v_ids bigint[];
    v_swept integer := 0;
    v_batches integer := 0;
BEGIN
    FOR v IN SELECT id FROM queueworker.batch WHERE loose_ends IS NOT NULL ORDER BY id LIMIT 1 LOOP
        PERFORM routine.follow(v.id, '{}');
        RETURN p_limit;
    END LOOP;
    FOR v IN
        SELECT id, coalesce(pipeline_id, id) AS pipeline FROM queueworker.batch
        WHERE cancelled_at IS NOT NULL AND finished_at IS NULL ORDER BY pipeline, id
    LOOP
        PERFORM FROM queueworker.batch WHERE id = v.pipeline FOR NO KEY UPDATE;
        SELECT coalesce(cancelled_by, 'cancel_batch') INTO v_by FROM queueworker.batch WHERE id = v.id AND cancelled_at IS NOT NULL;
        CONTINUE WHEN NOT FOUND;  -- a retry has come in between
        -- If failures stopped the batch, leave dependent steps to `follow`. A chain is counted by its last step, so
        -- cancelling that here would hide the failure of a step that is still running.
        v_ids := routine.cancel_unclaimed(ARRAY(
            SELECT id FROM queueworker.job
            WHERE batch_id = v.id AND occasion IS NULL AND claim_id IS NULL
              AND (v_by = 'cancel_batch' OR NOT routine.is_dependent(waits_for, after_id))
            LIMIT p_limit - v_swept FOR UPDATE SKIP LOCKED
        ), 'Its batch was cancelled.', v_by);
        PERFORM routine.prune_later(v_ids, statement_timestamp());
        v_swept := v_swept + cardinality(v_ids);
        -- At most 100 batches a call, since each takes as long as dozens of jobs. A call that timed out would be
        -- repeated for ever.
        v_batches := v_batches + least(cardinality(v_ids), 1);
        EXIT WHEN v_swept >= p_limit OR v_batches >= 100;
    END LOOP;
    RETURN v_swept;
END $$;

-- Waiting jobs whose names are not in p_known, counted by queue and name. Such jobs collect at the head of the common
-- lane and in lanes of their own. So this reads the first p_limit jobs of up to 100 lanes in each queue.
CREATE OR REPLACE FUNCTION queueworker.unknown_jobs(p_queues text[], p_known text[], p_limit integer) RETURNS json
LANGUAGE sql SET enable_seqscan = off SET enable_bitmapscan = off SET enable_sort = off SET jit = off AS $$
    SELECT coalesce(json_agg(counted), '[]') FROM (
        SELECT q AS queue, name, count(*), count(*) FILTER (WHERE l = '') AS in_the_way
        FROM unnest(p_queues) AS q, LATERAL (
            SELECT l FROM routine.lanes(q) AS l WHERE l <> ALL (p_known) LIMIT 100
        ) AS lanes, LATERAL (
            SELECT name FROM queueworker.job WHERE queue = q AND lane = l AND routine.is_claimable(waits_for, claim_id)
            ORDER BY -priority, routine.place(turn, run_at), id LIMIT p_limit
        ) AS head
        WHERE name <> ALL (p_known)
        GROUP BY q, name
    ) AS counted
$$;
