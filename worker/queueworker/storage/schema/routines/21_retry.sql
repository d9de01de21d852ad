-- Bringing finished jobs back.

-- A job that has succeeded has an error if its result could not be stored. Only another run can give its readers one.
CREATE FUNCTION routine.can_be_retried(p_state text, p_error text) RETURNS boolean LANGUAGE sql IMMUTABLE AS $$
    SELECT p_state <> 'succeeded' OR p_error IS NOT NULL
$$;

-- Copy locked jobs among the unfinished ones again. Returns those whose unique key was free.
-- A job that was cancelled before its turn waits for it again.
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
           -- What someone has asked for runs, however late. The rest have their time anew.
           CASE WHEN has_runs OR (p_by_hand AND NOT was_dependent) THEN routine.never()
                ELSE routine.expires_of(meta, (SELECT expires FROM queueworker.job_rule r WHERE r.name = f.name)) END
    FROM queueworker.finished_job f WHERE id = ANY (p_ids) ORDER BY id
    ON CONFLICT (name, unique_key) WHERE unique_key IS NOT NULL DO NOTHING
    RETURNING id
$$;

-- The insert would wait for a twin that is not yet committed, and all other jobs of the retry with it.
CREATE FUNCTION routine.reinsert_unique(p_id bigint, p_name text, p_key text, p_by_hand boolean) RETURNS boolean
LANGUAGE plpgsql SET lock_timeout = '100ms' AS $$
BEGIN
    PERFORM routine.expire_twin(p_name, p_key);
    PERFORM routine.reinsert(ARRAY[p_id], p_by_hand);
    RETURN FOUND;
EXCEPTION WHEN lock_not_available THEN
    RETURN false;
END $$;

-- For a cancelled member that cannot come back because a twin has its key. Its batch must not succeed without it,
-- so it stays, like a job that a person has cancelled. people/parts.py finds it by this error.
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

-- A chain without a batch has no lock of its own. So a step that is to wait again locks the step before it, wherever
-- that is, or the end of that step could pass it by. A job moves between the tables, hence the second look.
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
    -- The batches around them stop no more members, or they would stop these too.
    WITH outwards AS (
        SELECT DISTINCT around.* FROM (SELECT DISTINCT batch_id, occasion FROM queueworker.job WHERE id = ANY (v.ids)) AS j,
                                      routine.around(j.batch_id, j.occasion) AS around
    ), lifted AS (
        UPDATE queueworker.batch SET cancelled_at = NULL
        WHERE cancelled_at IS NOT NULL AND id = ANY (ARRAY(SELECT id FROM outwards WHERE occasion IS NULL))
    )
    SELECT v.parts || array_agg(-id) INTO v_parts FROM outwards;
    v_followers := routine.follow(p_pipeline, v_parts);
    -- They do not follow a failure, which would undo the retry at once. They wait until that is retried too.
    PERFORM routine.hold_back(v.ids);
    PERFORM routine.unblock(ARRAY(
        SELECT id FROM queueworker.job
        WHERE id = ANY (v.ids) AND routine.is_dependent(waits_for, after_id) AND routine.awaited(after_id, batch_id, occasion) = 'succeeded'
    ));
    -- A batch that has reopened may have finished again at once, and cancelled its completion jobs anew.
    RETURN v.ids || ARRAY(SELECT id FROM queueworker.job WHERE id = ANY (v_followers));
END $$;
