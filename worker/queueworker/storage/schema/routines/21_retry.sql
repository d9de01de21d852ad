-- Bringing finished jobs back.

-- A job that has succeeded can be retried only if its result could not be stored, which its error then says.
CREATE FUNCTION routine.can_be_retried(p_state text, p_error text) RETURNS boolean LANGUAGE sql IMMUTABLE AS $$
    SELECT p_state <> 'succeeded' OR p_error IS NOT NULL
$$;

-- Copy locked jobs from finished_job back to job. Returns their ids, without those whose unique key another job has. A
-- job that was cancelled before its turn waits for it again.
CREATE FUNCTION routine.reinsert(p_ids bigint[], p_by_hand boolean) RETURNS SETOF bigint LANGUAGE sql AS $$
    INSERT INTO queueworker.job (
        id, name, queue, args, priority, unique_key, has_runs, meta, delay, run_at, created_at,
        batch_id, next_id, after_id, occasion, pipeline_id, waits_for, expires
    ) OVERRIDING SYSTEM VALUE
    SELECT id, name, queue, args, priority, unique_key, has_runs, meta, delay,
           -- A member that its batch has stopped keeps its time, if that has yet to come.
           greatest(statement_timestamp(), CASE WHEN NOT p_by_hand THEN run_at END), created_at,
           batch_id, next_id, after_id, occasion, pipeline_id,
           CASE WHEN was_dependent THEN routine.dependency(after_id, batch_id, occasion)
                WHEN NOT p_by_hand AND run_at > statement_timestamp() THEN 'time' END,
           -- A job that a person retries runs however late. For one that comes back with it, `expires` starts again.
           CASE WHEN has_runs OR (p_by_hand AND NOT was_dependent) THEN routine.never()
                ELSE routine.expires_of(meta, (SELECT expires FROM queueworker.job_rule r WHERE r.name = f.name)) END
    FROM queueworker.finished_job f WHERE id = ANY (p_ids) ORDER BY id
    ON CONFLICT (name, unique_key) WHERE unique_key IS NOT NULL DO NOTHING
    RETURNING id
$$;

-- `reinsert` for one unique job. It gives up after 100 ms if an open transaction has the key, so that the other jobs of
-- the retry need not wait.
CREATE FUNCTION routine.reinsert_unique(p_id bigint, p_name text, p_key text, p_by_hand boolean) RETURNS boolean
LANGUAGE plpgsql SET lock_timeout = '100ms' AS $$
BEGIN
    -- A twin that has expired must not keep the key from this job.
    PERFORM routine.expire_these(ARRAY(SELECT id FROM queueworker.job WHERE name = p_name AND unique_key = p_key));
    PERFORM routine.reinsert(ARRAY[p_id], p_by_hand);
    RETURN FOUND;
EXCEPTION WHEN lock_not_available THEN
    RETURN false;
END $$;

-- For a cancelled member that cannot come back because a twin has its key. Its batch must not succeed without it, so it
-- stays cancelled, as if by a person. people/parts.py finds it by this error.
CREATE FUNCTION routine.leave_cancelled(p_id bigint) RETURNS void LANGUAGE sql AS $$
    UPDATE queueworker.finished_job
    SET cancelled_by = NULL, finished_at = statement_timestamp(), error = 'Another job had its unique key when its batch was retried.'
    WHERE id = p_id
$$;

-- finished -> waiting or dependent, for jobs of one pipeline. `parts` are to be looked at next.
CREATE FUNCTION routine.restore(p_ids bigint[], p_by_hand boolean, OUT ids bigint[], OUT parts bigint[])
LANGUAGE plpgsql AS $$
DECLARE
    v_keyless bigint[];
    v_unique bigint[];
    v record;
BEGIN
    SELECT array_agg(id) FILTER (WHERE unique_key IS NULL), array_agg(id) FILTER (WHERE unique_key IS NOT NULL)
    INTO v_keyless, v_unique FROM (
        SELECT id, unique_key FROM queueworker.finished_job
        WHERE id = ANY (p_ids) AND routine.can_be_retried(state, error) ORDER BY id FOR UPDATE
    ) AS locked;
    ids := ARRAY(SELECT routine.reinsert(v_keyless, p_by_hand));
    FOR v IN SELECT id, name, unique_key FROM queueworker.finished_job WHERE id = ANY (v_unique) ORDER BY id LOOP
        IF routine.reinsert_unique(v.id, v.name, v.unique_key, p_by_hand) THEN
            ids := ids || v.id;
        ELSIF NOT p_by_hand THEN
            PERFORM routine.leave_cancelled(v.id);
        END IF;
    END LOOP;

    FOR v IN
        WITH gone AS (
            DELETE FROM queueworker.finished_job WHERE id = ANY (ids)
            RETURNING routine.outcome(state, cancelled_by) AS outcome,
                      routine.ending_of(name, queue, NULL, batch_id, next_id, occasion) AS ending
        )
        SELECT outcome, array_agg(ending) AS endings FROM gone WHERE (ending).name IS NOT NULL GROUP BY outcome
    LOOP
        parts := parts || routine.report(v.endings, v.outcome, -1);
    END LOOP;
    parts := ARRAY(SELECT unnest(parts) EXCEPT SELECT unnest(ids));
    PERFORM routine.announce(ids);
END $$;

-- Lock the step before each of these jobs, in a chain that has no batch to lock. Otherwise that step could end during
-- the retry, and not see that this one waits for it again. The table `job` is read twice, since another retry may move
-- the step there in between.
CREATE FUNCTION routine.lock_earlier_steps(p_ids bigint[]) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    v_earlier bigint[] := ARRAY(
        SELECT after_id FROM queueworker.finished_job WHERE id = ANY (p_ids) AND was_dependent AND num_nonnulls(pipeline_id, batch_id) = 0
    );
BEGIN
    PERFORM FROM queueworker.job WHERE id = ANY (v_earlier) ORDER BY id FOR NO KEY UPDATE;
    PERFORM FROM queueworker.finished_job WHERE id = ANY (v_earlier) ORDER BY id FOR NO KEY UPDATE;
    PERFORM FROM queueworker.job WHERE id = ANY (v_earlier) ORDER BY id FOR NO KEY UPDATE;
END $$;

-- A person's retry of jobs of one pipeline. Returns them, and the jobs that have come back with them.
CREATE FUNCTION routine.retry(p_pipeline bigint, p_ids bigint[]) RETURNS bigint[] LANGUAGE plpgsql AS $$
DECLARE
    v record;
    v_parts bigint[];
    v_followers bigint[];
BEGIN
    v := routine.restore(p_ids, p_by_hand => true);
    -- Lift the stop on the batches around these jobs, or `sweep_batches` would cancel the jobs again.
    WITH outwards AS (
        SELECT DISTINCT around.* FROM (SELECT DISTINCT batch_id, occasion FROM queueworker.job WHERE id = ANY (v.ids)) AS j,
                                      routine.around(j.batch_id, j.occasion) AS around
    ), lifted AS (
        UPDATE queueworker.batch SET cancelled_at = NULL
        WHERE cancelled_at IS NOT NULL AND id = ANY (ARRAY(SELECT id FROM outwards WHERE occasion IS NULL))
    )
    SELECT v.parts || array_agg(-id) INTO v_parts FROM outwards;
    v_followers := routine.follow(p_pipeline, v_parts);
    -- A retried job whose earlier part has failed is not cancelled again. It waits until that part is retried too.
    PERFORM routine.hold_back(v.ids);
    PERFORM routine.unblock(ARRAY(
        SELECT id FROM queueworker.job
        WHERE id = ANY (v.ids) AND routine.is_dependent(waits_for, after_id) AND routine.awaited(after_id, batch_id, occasion) = 'succeeded'
    ));
    -- A batch that has reopened may have finished again at once, and cancelled its completion jobs anew.
    RETURN v.ids || ARRAY(SELECT id FROM queueworker.job WHERE id = ANY (v_followers));
END $$;
