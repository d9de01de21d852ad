-- What a pipeline needs of its finished jobs, and so what pruning leaves alone.
--
-- Nothing is counted or marked while the pipeline runs. Pruning asks when a job's time is up, and asks again later.

-- Whether a job of this batch's own is unfinished, or could be retried.
CREATE FUNCTION routine.has_work(p_batch bigint) RETURNS boolean LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN EXISTS (SELECT FROM queueworker.batch WHERE id = p_batch AND finished_at IS NULL)
        OR EXISTS (SELECT FROM queueworker.finished_job WHERE batch_id = p_batch AND state <> 'succeeded')
        OR EXISTS (SELECT FROM queueworker.job WHERE batch_id = p_batch);
END $$;

-- The same for any job of a part.
CREATE FUNCTION routine.may_run(p_part bigint) RETURNS boolean LANGUAGE plpgsql STABLE AS $$
BEGIN
    IF p_part IS NULL THEN
        RETURN false;
    ELSIF p_part < 0 THEN
        RETURN EXISTS (SELECT FROM routine.within(-p_part, true) AS id WHERE routine.has_work(id));
    END IF;
    RETURN EXISTS (SELECT FROM queueworker.job WHERE id = p_part)
        OR EXISTS (SELECT FROM queueworker.finished_job WHERE id = p_part AND state <> 'succeeded');
END $$;

-- Whether a completion job of this batch, or the step after it, may yet read its members.
CREATE FUNCTION routine.has_readers(p_batch bigint) RETURNS boolean LANGUAGE plpgsql STABLE AS $$
DECLARE
    b queueworker.batch;
BEGIN
    SELECT * INTO b FROM queueworker.batch WHERE id = p_batch;
    RETURN CASE
        WHEN b.id IS NULL THEN false
        WHEN routine.may_run(b.next_id) THEN true
        WHEN b.completions = '{}' THEN false
        WHEN b.finished_at IS NULL THEN true
        ELSE EXISTS (SELECT FROM queueworker.job WHERE batch_id = b.id)
          OR EXISTS (SELECT FROM queueworker.finished_job WHERE batch_id = b.id AND state <> 'succeeded' AND occasion IS NOT NULL)
          OR EXISTS (SELECT FROM queueworker.batch WHERE parent_id = b.id AND occasion IS NOT NULL AND routine.may_run(-id))
    END;
END $$;

-- Those of these batches that have readers, or are members of one that has. It asks once about each batch, because
-- the answer can take a look at all that is nested in it.
CREATE FUNCTION routine.with_readers(p_batches bigint[]) RETURNS SETOF bigint LANGUAGE sql STABLE AS $$
    WITH RECURSIVE outwards (given, id) AS (
        SELECT DISTINCT id, id FROM unnest(p_batches) AS id WHERE id IS NOT NULL
        UNION ALL
        SELECT given, parent_id FROM outwards, LATERAL (
            SELECT parent_id FROM queueworker.batch WHERE id = outwards.id AND parent_id IS NOT NULL AND occasion IS NULL OFFSET 0
        ) AS parent
    )
    SELECT unnest(given) FROM (SELECT id, array_agg(given) AS given FROM outwards GROUP BY id OFFSET 0) AS around
    WHERE routine.has_readers(id)
$$;

CREATE FUNCTION routine.batches_of(p_pipeline bigint) RETURNS SETOF queueworker.batch LANGUAGE sql STABLE AS $$
    SELECT * FROM queueworker.batch WHERE id = p_pipeline
    UNION ALL
    SELECT * FROM queueworker.batch WHERE pipeline_id = p_pipeline AND id <> p_pipeline
$$;

-- Whether something could bring back what a batch of this pipeline has cancelled: unfinished work, or a job that has
-- ended badly by itself. The recursion finds the steps that lead up to a batch and belong to none.
CREATE FUNCTION routine.may_resume(p_pipeline bigint) RETURNS boolean LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN EXISTS (
        SELECT FROM routine.batches_of(p_pipeline) AS b WHERE b.finished_at IS NULL OR (
            SELECT true FROM queueworker.finished_job WHERE batch_id = b.id AND state <> 'succeeded' AND cancelled_by IS NULL LIMIT 1
        )
    ) OR EXISTS (
        WITH RECURSIVE earlier (after_id, cancelled_by) AS (
            SELECT after_id, 'cancelled_step' COLLATE "C" FROM routine.batches_of(p_pipeline) WHERE parent_id IS NULL
            UNION ALL
            SELECT step.* FROM earlier, LATERAL (
                SELECT after_id, cancelled_by FROM queueworker.finished_job WHERE id = earlier.after_id AND state <> 'succeeded' OFFSET 0
            ) AS step
        )
        SELECT FROM earlier WHERE cancelled_by IS NULL
    );
END $$;

-- Of these finished jobs, whose time is up, keep those that are still needed, and return the rest.
-- The next look comes after a quarter of a job's age, and within the hour.
CREATE FUNCTION routine.keep_needed(p_ids bigint[]) RETURNS bigint[] LANGUAGE plpgsql AS $$
DECLARE
    v_kept bigint[];
BEGIN
    WITH alike AS (
        SELECT next_id, CASE WHEN occasion IS NULL THEN batch_id END AS member_of, state = 'succeeded' AS has_result,
               CASE WHEN cancelled_by <> 'cancel_batch' THEN coalesce(pipeline_id, batch_id) END AS resumes_with,
               CASE WHEN state = 'cancelled' THEN finished_at END AS cancelled_at, max(finished_at) AS ended, array_agg(id) AS ids
        FROM queueworker.finished_job WHERE id = ANY (p_ids) GROUP BY 1, 2, 3, 4, 5
    ), resumable AS MATERIALIZED (
        SELECT id FROM (SELECT DISTINCT resumes_with AS id FROM alike WHERE resumes_with IS NOT NULL OFFSET 0) AS pipelines
        WHERE routine.may_resume(id)
    ), read AS MATERIALIZED (
        SELECT id FROM routine.with_readers(ARRAY(SELECT member_of FROM alike WHERE has_result)) AS id
    ), needed AS (
        SELECT * FROM alike
        WHERE CASE WHEN has_result THEN member_of IN (SELECT id FROM read) OR routine.may_run(next_id)
                   ELSE resumes_with IN (SELECT id FROM resumable) END
    ), again AS (
        INSERT INTO queueworker.expiry (expires_at, job_ids, cancelled_at)
        SELECT now() + least(greatest((now() - max(ended)) / 4, '1 s'), '1 h'), array_agg(id), cancelled_at
        FROM needed, unnest(ids) AS id GROUP BY cancelled_at
    )
    SELECT array_agg(id) INTO v_kept FROM needed, unnest(ids) AS id;
    RETURN ARRAY(SELECT unnest(p_ids) EXCEPT SELECT unnest(v_kept));
END $$;

-- Prune these jobs a week after p_cancelled_at, unless they are retried before, or still needed then.
CREATE FUNCTION routine.prune_later(p_ids bigint[], p_cancelled_at timestamptz) RETURNS void LANGUAGE sql AS $$
    INSERT INTO queueworker.expiry (expires_at, job_ids, cancelled_at)
    SELECT greatest(p_cancelled_at + interval '7 days', now()), p_ids, p_cancelled_at WHERE cardinality(p_ids) > 0
$$;

-- For the next steps of jobs that were deleted or pruned. Until now, a retry of those jobs would have needed them.
CREATE FUNCTION routine.prune_later_steps(p_next bigint[]) RETURNS void LANGUAGE plpgsql STRICT AS $$
BEGIN
    PERFORM routine.prune_later(array_agg(id), finished_at) FROM queueworker.finished_job
    WHERE id = ANY ((SELECT routine.with_followers(p_next))::bigint[]) GROUP BY finished_at;
END $$;

-- A batch goes a week after it has finished, unless a job of its pipeline may yet run. Then it gets another week.
CREATE FUNCTION routine.prune_batches(p_limit integer) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    v record;
BEGIN
    FOR v IN
        SELECT pipeline, array_agg(id) AS ids FROM (
            SELECT id, coalesce(pipeline_id, id) AS pipeline FROM queueworker.batch
            WHERE finished_at IS NOT NULL AND greatest(finished_at, needed_at) < now() - interval '7 days'
            ORDER BY greatest(finished_at, needed_at) LIMIT p_limit FOR UPDATE SKIP LOCKED
        ) AS old GROUP BY pipeline
    LOOP
        IF EXISTS (
            SELECT FROM routine.batches_of(v.pipeline)
            WHERE routine.has_work(id) OR (parent_id IS NULL AND (routine.may_run(next_id) OR routine.may_run(after_id)))
        ) THEN
            UPDATE queueworker.batch SET needed_at = now() WHERE id = ANY (v.ids);
        ELSE
            DELETE FROM queueworker.batch WHERE id = ANY (v.ids);
            DELETE FROM queueworker.member_list WHERE batch_id = ANY (v.ids);
        END IF;
    END LOOP;
END $$;
