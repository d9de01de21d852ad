-- How producers enqueue a pipeline, in one transaction. They reserve its ids first, so that each row is written once
-- with all its links. Jobs without any link but their batch go through add_jobs. The model is in routines/02_parts.sql.

-- For jobs and batches alike. They share a sequence, so that a batch's id, given by mistake for a job's, hits no job.
CREATE OR REPLACE FUNCTION queueworker.reserve_ids(p_count integer) RETURNS json LANGUAGE sql AS $$
    SELECT json_build_object('ids', ARRAY(SELECT nextval('queueworker.job_id_seq') FROM generate_series(1, p_count)))
$$;

-- p_jobs is an array of routine.linked_job.
CREATE OR REPLACE FUNCTION queueworker.add_linked_jobs(p_jobs json) RETURNS void LANGUAGE plpgsql
SET enable_seqscan = off SET jit = off AS $$
DECLARE
    v record;
BEGIN
    FOR v IN
        WITH given AS MATERIALIZED (
            SELECT *, coalesce(run_at, statement_timestamp() + make_interval(secs => coalesce(delay, 0))) AS due
            FROM json_populate_recordset(NULL::routine.linked_job, p_jobs)
        ), ruled AS MATERIALIZED (
            SELECT name, routine.rule_for(name, min(rule)::jsonb) AS r FROM given GROUP BY name
        ), inserted AS (
            INSERT INTO queueworker.job (
                id, name, queue, priority, run_at, created_at, meta, args, batch_id, occasion, after_id, next_id, pipeline_id,
                waits_for, delay, expires, wakes
            ) OVERRIDING SYSTEM VALUE
            SELECT id, name, queue, priority, due, statement_timestamp(), meta, args, batch_id, occasion, after_id, next_id, pipeline_id,
                   coalesce(routine.dependency(after_id, batch_id, occasion), CASE WHEN due > statement_timestamp() THEN 'time' END),
                   CASE WHEN after_id IS NOT NULL THEN nullif(make_interval(secs => delay), '0') END,
                   routine.expires_of(meta, (r).expires), after_id IS NULL AND due <= statement_timestamp()
            FROM given JOIN ruled USING (name) ORDER BY id
            RETURNING id, name, waits_for
        )
        SELECT r, ARRAY(SELECT id FROM inserted WHERE name = ruled.name AND waits_for IS NULL) AS due
        FROM ruled WHERE (r).name IS NOT NULL
    LOOP
        PERFORM routine.line_up_new(v.r, v.due) WHERE v.due <> '{}';
    END LOOP;
END $$;

-- p_batches is an array of routine.new_batch, and p_lists one of routine.member_list.
CREATE OR REPLACE FUNCTION queueworker.add_batches(p_batches json, p_lists json) RETURNS void LANGUAGE plpgsql
SET enable_seqscan = off SET jit = off AS $$
BEGIN
    INSERT INTO queueworker.batch
        (id, name, allowed_failures, total, completions, pipeline_id, parent_id, occasion, after_id, next_id, awaited)
    OVERRIDING SYSTEM VALUE
    SELECT id, name, allowed_failures, total, completions, nullif(pipeline_id, id), parent_id, occasion, after_id, next_id,
           CASE WHEN after_id IS NULL THEN 'succeeded' ELSE 'pending' END
    FROM json_populate_recordset(NULL::routine.new_batch, p_batches);
    INSERT INTO queueworker.member_list (batch_id, parts, added_by, fingerprints)
    SELECT batch_id, parts, added_by, fingerprints FROM json_populate_recordset(NULL::routine.member_list, p_lists);
END $$;

-- The last call, needed in two cases. p_empty_batches have no members, and so may be complete at once. p_jobs went
-- through add_jobs into a nested batch, and still lack their pipeline's id.
CREATE OR REPLACE FUNCTION queueworker.seal_pipeline(p_pipeline bigint, p_empty_batches bigint[], p_jobs bigint[]) RETURNS void
LANGUAGE plpgsql SET enable_seqscan = off SET jit = off AS $$
BEGIN
    UPDATE queueworker.job SET pipeline_id = p_pipeline WHERE id = ANY (p_jobs);
    PERFORM routine.follow(p_pipeline, ARRAY(SELECT -unnest(p_empty_batches)), p_budget => 2147483647);
END $$;

-- What a running job needs in order to add members: its batch, its pipeline, and how deeply the batch is nested. With
-- p_earlier, also the fingerprints of the members that its earlier runs added. Null unless the job is under this claim.
CREATE OR REPLACE FUNCTION queueworker.batch_of_member(p_job bigint, p_claim bigint, p_earlier boolean) RETURNS json
LANGUAGE sql SET enable_seqscan = off SET jit = off AS $$
    SELECT json_build_object(
        'batch_id', (SELECT id FROM queueworker.batch WHERE id = j.batch_id AND j.occasion IS NULL),
        'pipeline_id', coalesce(pipeline_id, batch_id),
        'depth', (SELECT count(*) FROM routine.around(batch_id, NULL)),
        'earlier', ARRAY(SELECT unnest(fingerprints) FROM queueworker.member_list WHERE added_by = p_job AND p_earlier)
    ) FROM queueworker.job j WHERE id = p_job AND claim_id = p_claim
$$;

-- Count the members that this transaction has added for a running job. The lock keeps the job from ending or from
-- being claimed again before the commit. So the batch has not finished, and the next run sees what this one has added.
CREATE OR REPLACE FUNCTION queueworker.grow_batch(p_job bigint, p_claim bigint, p_members bigint) RETURNS void
LANGUAGE plpgsql SET enable_seqscan = off SET jit = off AS $$
DECLARE
    v_batch bigint;
    v_pipeline bigint;
    v_stopped_by text;
BEGIN
    SELECT batch_id, coalesce(pipeline_id, batch_id) INTO v_batch, v_pipeline FROM queueworker.job
    WHERE id = p_job AND claim_id = p_claim FOR KEY SHARE;
    IF NOT FOUND THEN
        RAISE SQLSTATE 'QW021' USING MESSAGE = format('job %s is no longer under this claim', p_job);
    END IF;
    PERFORM FROM queueworker.batch WHERE id = v_pipeline FOR NO KEY UPDATE;
    UPDATE queueworker.batch SET total = total + p_members WHERE id = v_batch
    RETURNING CASE WHEN cancelled_at IS NOT NULL THEN cancelled_by END INTO v_stopped_by;
    PERFORM routine.stop_batch(v_batch, v_stopped_by) WHERE v_stopped_by IS NOT NULL;
END $$;
