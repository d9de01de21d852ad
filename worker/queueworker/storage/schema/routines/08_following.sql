-- Applying the rule of 02_parts.sql: a part follows what it waits for.
--
-- Code that ends or retries a job does not work out the consequences. It passes the job's neighbours to `follow`, which
-- updates each of them from what the tables say now, and then the neighbours of those that changed. So it does no harm
-- to look at a part twice, or late.

-- dependent -> due, or timed if the job has a delay.
CREATE FUNCTION routine.unblock(p_ids bigint[]) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    UPDATE queueworker.job
    SET waits_for = CASE WHEN delay IS NOT NULL THEN 'time' END,
        run_at = statement_timestamp() + make_interval(secs => coalesce(date_part('epoch', delay), 0))
    WHERE id = ANY (p_ids);
    PERFORM routine.announce(p_ids);
END $$;

-- For locked jobs that may have become due: wake their queues, and put those with a rule in line.
CREATE FUNCTION routine.announce(p_ids bigint[]) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    v record;
BEGIN
    FOR v IN
        SELECT queue, array_agg(id) FILTER (WHERE waits_for IS NULL AND name IN (SELECT name FROM queueworker.job_rule)) AS with_rules
        FROM queueworker.job WHERE id = ANY (p_ids) AND NOT routine.is_dependent(waits_for, after_id) GROUP BY queue
    LOOP
        IF v.with_rules IS NOT NULL THEN
            PERFORM routine.line_up_as_declared(v.with_rules);
        END IF;
        PERFORM queueworker.wake(v.queue);
    END LOOP;
END $$;

-- due, timed or parked -> dependent, for jobs whose earlier part has been retried since it let them start. A job that
-- is claimed already goes on.
CREATE FUNCTION routine.hold_back(p_ids bigint[]) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    j queueworker.job;
BEGIN
    FOR j IN
        SELECT * FROM queueworker.job
        WHERE id = ANY (p_ids) AND after_id IS NOT NULL AND claim_id IS NULL AND NOT routine.is_dependent(waits_for, after_id)
          AND routine.awaited(after_id, batch_id, occasion) = 'pending'
        FOR NO KEY UPDATE SKIP LOCKED
    LOOP
        PERFORM routine.leave_line(j);
        UPDATE queueworker.job SET waits_for = routine.dependency(after_id, batch_id, occasion) WHERE id = j.id;
    END LOOP;
END $$;

-- dependent -> cancelled, for these jobs and the dependent steps after them. Returns the parts to look at next.
CREATE FUNCTION routine.cancel_dependents(p_ids bigint[], p_awaited text, p_after_a_batch boolean) RETURNS bigint[]
LANGUAGE plpgsql AS $$
DECLARE
    v record;
BEGIN
    v := routine.move_to_cancelled(
        ARRAY(
            SELECT id FROM queueworker.job WHERE routine.is_dependent(waits_for, after_id) AND id = ANY (ARRAY(
                WITH RECURSIVE later (id, next_id) AS (
                    SELECT NULL::bigint, unnest(p_ids)
                    UNION
                    SELECT step.* FROM later, LATERAL (
                        SELECT id, next_id FROM queueworker.job
                        WHERE id = later.next_id AND routine.is_dependent(waits_for, after_id) OFFSET 0
                    ) AS step
                )
                SELECT id FROM later
            )) ORDER BY id FOR UPDATE
        ),
        CASE WHEN p_after_a_batch THEN 'It was waiting for another outcome of the batch before it.'
             ELSE 'An earlier job of its chain did not succeed.' END,
        p_awaited || '_step'
    );
    -- Steps that follow a job are pruned with it.
    PERFORM routine.prune_later(v.ids, statement_timestamp()) WHERE p_after_a_batch;
    RETURN ARRAY(SELECT unnest(routine.report(v.endings, p_awaited, 1)) EXCEPT SELECT unnest(v.ids));
END $$;

-- Those of these jobs that were cancelled because an earlier part did not succeed, and the later steps that were
-- cancelled with them.
CREATE FUNCTION routine.with_followers(p_ids bigint[]) RETURNS bigint[] LANGUAGE sql STABLE AS $$
    WITH RECURSIVE later (id, next_id) AS (
        SELECT NULL::bigint, unnest(p_ids)
        UNION
        SELECT step.* FROM later, LATERAL (
            SELECT id, next_id FROM queueworker.finished_job WHERE id = later.next_id AND routine.has_followed(cancelled_by) OFFSET 0
        ) AS step
    )
    SELECT ARRAY(SELECT id FROM later WHERE id IS NOT NULL)
$$;

-- Start, cancel or restore each of these jobs, by how the part that it waits for stands. `parts` are to be looked at
-- next.
CREATE FUNCTION routine.review_jobs(p_ids bigint[], OUT parts bigint[], OUT restored bigint[]) LANGUAGE plpgsql AS $$
DECLARE
    v record;
    v_dependent integer := 0;
    v_back bigint[];
BEGIN
    FOR v IN
        SELECT awaited, after_id < 0 AS after_a_batch, array_agg(id) AS ids FROM (
            SELECT after_id, array_agg(id) AS ids, routine.awaited(after_id, batch_id, occasion) AS awaited FROM (
                SELECT id, after_id, batch_id, occasion FROM queueworker.job
                WHERE id = ANY (p_ids) AND routine.is_dependent(waits_for, after_id) ORDER BY id FOR NO KEY UPDATE
            ) AS dependent GROUP BY after_id, batch_id, occasion OFFSET 0
        ) AS alike, unnest(ids) AS id GROUP BY 1, 2
    LOOP
        v_dependent := v_dependent + cardinality(v.ids);
        IF v.awaited = 'succeeded' THEN
            PERFORM routine.unblock(v.ids);
        ELSIF v.awaited <> 'pending' THEN
            parts := parts || routine.cancel_dependents(v.ids, v.awaited, v.after_a_batch);
        END IF;
    END LOOP;
    IF v_dependent = cardinality(p_ids) THEN
        RETURN;
    END IF;

    -- What the system has cancelled comes back when the reason is gone.
    v_back := ARRAY(
        SELECT id FROM queueworker.finished_job f WHERE id = ANY (p_ids) AND CASE
            WHEN routine.has_followed(cancelled_by) THEN routine.awaited(after_id, batch_id, occasion) IN ('pending', 'succeeded')
            WHEN cancelled_by = 'allowed_failures' THEN (SELECT b.cancelled_by IS NULL FROM queueworker.batch b WHERE b.id = f.batch_id)
        END
    );
    IF v_back <> '{}' THEN
        v := routine.restore(v_back || routine.with_followers(v_back), p_by_hand => false);
        restored := v.ids;
        parts := parts || v.parts || ARRAY(
            SELECT id FROM queueworker.job WHERE id = ANY (v.ids) AND after_id NOT IN (SELECT unnest(v.ids))
        );
    END IF;
END $$;

-- Look at these parts of one pipeline, and at whatever that changes. Returns the jobs that it has brought back.
--
-- One change can reach a million jobs, and no statement may take long. So it stops after about p_budget jobs, and
-- stores the remaining parts as the pipeline's `loose_ends`. The next call for that pipeline goes on with them, and
-- `sweep_batches` makes sure that there is one.
CREATE FUNCTION routine.follow(p_pipeline bigint, p_parts bigint[], p_budget integer DEFAULT 10000) RETURNS bigint[]
LANGUAGE plpgsql SET enable_seqscan = off SET jit = off SET plan_cache_mode = force_generic_plan AS $$
DECLARE
    v_left_before bigint[];
    v_jobs bigint[];
    v_batches bigint[];
    v_batch bigint;
    v_restored bigint[] := '{}';
    v record;
BEGIN
    IF p_pipeline IS NOT NULL THEN
        SELECT loose_ends INTO v_left_before FROM queueworker.batch WHERE id = p_pipeline FOR NO KEY UPDATE;
        p_parts := p_parts || v_left_before;
    END IF;
    WHILE cardinality(p_parts) > 0 AND (p_budget > 0 OR p_pipeline IS NULL) LOOP
        SELECT array_agg(part) FILTER (WHERE part > 0), array_agg(DISTINCT part) FILTER (WHERE part < 0)
        INTO v_jobs, v_batches FROM unnest(p_parts) AS part;
        -- Jobs go first, and inner batches before outer ones, so that no batch finishes while work is on its way back.
        IF v_jobs IS NOT NULL THEN
            v := routine.review_jobs(v_jobs[:5000]);
            p_parts := v_jobs[5001:] || v.parts || v_batches;
            v_restored := v_restored || v.restored;
            p_budget := p_budget - least(cardinality(v_jobs), 5000) - 10;
        ELSE
            p_parts := v_batches[101:];
            FOREACH v_batch IN ARRAY v_batches[:100] LOOP
                p_parts := p_parts || routine.review_batch(-v_batch);
                p_budget := p_budget - 10;
            END LOOP;
        END IF;
    END LOOP;
    IF v_left_before IS NOT NULL OR cardinality(p_parts) > 0 THEN
        UPDATE queueworker.batch SET loose_ends = nullif(p_parts, '{}') WHERE id = p_pipeline;
    END IF;
    RETURN v_restored;
END $$;

-- Count jobs in their batches, as having ended (p_sign is 1) or come back (-1). Returns the parts next to them.
CREATE FUNCTION routine.report(p_endings routine.ending[], p_outcome text, p_sign integer) RETURNS bigint[]
LANGUAGE plpgsql AS $$
DECLARE
    v_parts bigint[] := '{}';
    v record;
BEGIN
    FOR v IN
        SELECT batch_id, count(*) FILTER (WHERE next_id IS NULL AND occasion IS NULL) AS members,
               array_agg(next_id) FILTER (WHERE next_id IS NOT NULL) AS next_ids
        FROM unnest(p_endings) GROUP BY batch_id
    LOOP
        v_parts := v_parts || v.next_ids;
        IF v.batch_id IS NOT NULL THEN
            v_parts := v_parts || routine.count_members(v.batch_id, p_outcome, p_sign * v.members);
        END IF;
    END LOOP;
    RETURN v_parts;
END $$;

-- Update the pipelines of jobs that this transaction has ended.
CREATE FUNCTION routine.pass_on(p_endings routine.ending[], p_state text) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    v record;
    v_parts bigint[];
BEGIN
    FOR v IN
        SELECT pipeline_id, array_agg(e) AS endings FROM unnest(p_endings) AS e
        WHERE num_nonnulls(pipeline_id, next_id) > 0 GROUP BY pipeline_id ORDER BY pipeline_id NULLS FIRST
    LOOP
        IF v.pipeline_id IS NOT NULL THEN
            PERFORM FROM queueworker.batch WHERE id = v.pipeline_id FOR NO KEY UPDATE;
        END IF;
        v_parts := routine.report(v.endings, p_state, 1);
        IF v_parts <> '{}' THEN
            PERFORM routine.follow(v.pipeline_id, v_parts);
        END IF;
    END LOOP;
END $$;
