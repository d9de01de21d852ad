-- What people do to jobs, through the control layer of any release. The first three return the ids that they changed.

-- A running job is only marked. It keeps its unique key and its place under a limit until its worker has stopped it.
-- A job that a duplicate holds is left out, here and in `delete`.
CREATE OR REPLACE FUNCTION queueworker.cancel(p_ids bigint[]) RETURNS bigint[] LANGUAGE plpgsql
SET enable_seqscan = off SET jit = off SET lock_timeout = '5s' AS $$
DECLARE
    v_ids bigint[] := routine.lock_unheld(p_ids);
BEGIN
    UPDATE queueworker.job SET cancel_requested = true WHERE id = ANY (v_ids);
    PERFORM routine.cancel_unclaimed(v_ids, 'It was cancelled.');
    RETURN v_ids;
END $$;

-- A job starts over with all its tries and keeps its id and history. The rest of its chain waits for it again.
CREATE OR REPLACE FUNCTION queueworker.retry(p_ids bigint[]) RETURNS bigint[] LANGUAGE plpgsql
SET enable_seqscan = off SET jit = off SET lock_timeout = '5s' AS $$
DECLARE
    v_id bigint;
    v_waits_for text;
    v_retried bigint[] := '{}';
BEGIN
    PERFORM routine.expire_these(p_ids);
    FOR v_id IN SELECT unnest(p_ids) ORDER BY 1 LOOP
        v_waits_for := NULL;
        WHILE v_id IS NOT NULL AND routine.restore(v_id, v_waits_for) LOOP
            v_retried := v_retried || v_id;
            SELECT next_id, 'predecessor' INTO v_id, v_waits_for FROM queueworker.job WHERE id = v_id;
        END LOOP;
    END LOOP;
    RETURN v_retried;
END $$;

-- Running jobs are left alone.
CREATE OR REPLACE FUNCTION queueworker.delete(p_ids bigint[]) RETURNS bigint[] LANGUAGE plpgsql
SET enable_seqscan = off SET jit = off SET lock_timeout = '5s' AS $$
DECLARE
    v_ids bigint[];
    v_next bigint[];
BEGIN
    PERFORM routine.cancel_unclaimed(routine.lock_unheld(p_ids), 'It was deleted.');
    WITH gone AS (DELETE FROM queueworker.finished_job WHERE id = ANY (p_ids) RETURNING id, next_id)
    SELECT coalesce(array_agg(id), '{}'), array_agg(next_id) FILTER (WHERE next_id IS NOT NULL) INTO v_ids, v_next FROM gone;
    PERFORM routine.prune_later_steps(v_next);
    DELETE FROM queueworker.run WHERE job_id = ANY (v_ids);
    DELETE FROM queueworker.checkpoint WHERE job_id = ANY (v_ids);
    RETURN v_ids;
END $$;

-- Cancel up to p_limit unclaimed members of cancelled batches. Claims pass over them in the meantime.
CREATE OR REPLACE FUNCTION queueworker.sweep_batches(p_limit integer) RETURNS integer LANGUAGE plpgsql
SET enable_seqscan = off SET enable_bitmapscan = off SET jit = off SET lock_timeout = '2s' AS $$
DECLARE
    v_batch bigint;
    v_ids bigint[];
    v_swept integer := 0;
BEGIN
    FOR v_batch IN SELECT id FROM queueworker.batch WHERE cancelled_at IS NOT NULL AND finished_at IS NULL ORDER BY id LOOP
        v_ids := routine.cancel_unclaimed(ARRAY(
            SELECT id FROM queueworker.job WHERE batch_id = v_batch AND claim_id IS NULL
            LIMIT p_limit - v_swept FOR UPDATE SKIP LOCKED
        ), 'Its batch was cancelled.');
        PERFORM routine.prune_later(v_ids, statement_timestamp());
        v_swept := v_swept + cardinality(v_ids);
        EXIT WHEN v_swept >= p_limit;
    END LOOP;
    RETURN v_swept;
END $$;

-- Waiting jobs whose names are not in p_known, counted by queue and name. They collect at the head of the common lane
-- and in lanes of their own, so it hops through 100 lanes at most, and reads the first p_limit jobs of each.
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
