-- A batch as a part of its pipeline. Callers hold the pipeline's lock, so exactly one of them sees the last member end.
--
-- A batch has three stages, each with a column: it gets its turn (`awaited`), its members end (`finished_at`), and its
-- completion jobs end (`outcome`). Retrying a member undoes the last two. The first is undone only for a batch that is
-- itself a completion job, and that no worker has begun.

-- Stop a batch and the batches among its members. `sweep_batches` then cancels their jobs.
CREATE FUNCTION routine.stop_batch(p_batch bigint, p_by text) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    UPDATE queueworker.batch SET cancelled_at = statement_timestamp(), cancelled_by = p_by
    WHERE id = ANY (ARRAY(SELECT routine.within(p_batch, false))) AND num_nonnulls(cancelled_at, finished_at) = 0;
END $$;

-- Add p_count members to the batch's count for p_outcome, or take retried ones off if it is negative. Returns the batch
-- as a part to look at next, unless the only news is that some members have ended while others remain.
CREATE FUNCTION routine.count_members(p_batch bigint, p_outcome text, p_count bigint) RETURNS bigint[] LANGUAGE plpgsql AS $$
DECLARE
    v_open bigint;
    v_too_many boolean;
BEGIN
    IF p_count = 0 OR p_outcome = 'pending' THEN
        RETURN ARRAY[-p_batch];
    END IF;
    UPDATE queueworker.batch
    SET succeeded = succeeded + CASE p_outcome WHEN 'succeeded' THEN p_count ELSE 0 END,
        failed = failed + CASE p_outcome WHEN 'failed' THEN p_count ELSE 0 END,
        cancelled = cancelled + CASE p_outcome WHEN 'cancelled' THEN p_count ELSE 0 END
    WHERE id = p_batch
    RETURNING total - succeeded - failed - cancelled, failed > allowed_failures AND cancelled_at IS NULL INTO v_open, v_too_many;
    IF p_outcome = 'failed' AND p_count > 0 AND v_too_many THEN
        PERFORM routine.stop_batch(p_batch, 'allowed_failures');
    END IF;
    RETURN CASE WHEN p_count < 0 OR v_open = 0 THEN ARRAY[-p_batch] ELSE '{}' END;
END $$;

-- The first part of each member that waits for the batch's turn, or that was cancelled because the turn never came.
CREATE FUNCTION routine.first_parts(p_batch bigint) RETURNS bigint[] LANGUAGE sql STABLE AS $$
    SELECT ARRAY(
        SELECT id FROM queueworker.job WHERE batch_id = p_batch AND after_id = -p_batch AND occasion IS NULL
        UNION ALL
        SELECT id FROM queueworker.finished_job
        WHERE batch_id = p_batch AND state <> 'succeeded' AND after_id = -p_batch AND occasion IS NULL
        UNION ALL
        SELECT -id FROM queueworker.batch WHERE parent_id = p_batch AND after_id = -p_batch AND occasion IS NULL
        ORDER BY 1
    )
$$;

-- For a batch that is back within its `allowed_failures`. Returns the parts that were stopped when it went over.
CREATE FUNCTION routine.resume_members(p_batch bigint) RETURNS bigint[] LANGUAGE sql AS $$
    WITH nested AS (
        UPDATE queueworker.batch SET cancelled_at = NULL
        WHERE parent_id = p_batch AND occasion IS NULL AND cancelled_by = 'allowed_failures' AND (failed > allowed_failures) IS NOT TRUE
        RETURNING id
    )
    SELECT ARRAY(
        SELECT id FROM queueworker.finished_job WHERE batch_id = p_batch AND state <> 'succeeded' AND cancelled_by = 'allowed_failures'
        UNION ALL
        SELECT -id FROM nested
        ORDER BY 1
    )
$$;

-- The counts alone do not tell: a chain is counted by its last step, which can be cancelled while an earlier one runs.
CREATE FUNCTION routine.has_unfinished_members(b queueworker.batch) RETURNS boolean LANGUAGE plpgsql STABLE AS $$
BEGIN
    IF b.succeeded + b.failed + b.cancelled < b.total THEN
        RETURN true;
    END IF;
    RETURN EXISTS (SELECT FROM queueworker.job WHERE batch_id = b.id AND occasion IS NULL)
        OR EXISTS (SELECT FROM queueworker.batch WHERE parent_id = b.id AND outcome = 'pending' AND occasion IS NULL);
END $$;

-- Whether no worker has begun any member or completion job of this batch. If so, the locks taken here keep it that way.
-- It counts the first parts that have not run, and compares that with how many there are. A batch of over 10,000
-- members is too large to count in one statement, and is taken to have begun.
CREATE FUNCTION routine.is_untouched(b queueworker.batch) RETURNS boolean LANGUAGE plpgsql AS $$
BEGIN
    IF b.awaited <> 'succeeded' OR b.total NOT BETWEEN 1 AND 10000 THEN
        RETURN b.awaited <> 'succeeded';
    END IF;
    RETURN b.total + (SELECT count(*) FROM jsonb_object_keys(b.completions)) = (
        SELECT count(*) FROM (
            SELECT FROM queueworker.job WHERE batch_id = b.id AND after_id = -b.id AND claim_id IS NULL AND NOT has_runs
            FOR NO KEY UPDATE SKIP LOCKED
        ) AS unclaimed
    ) + (
        SELECT count(*) FROM queueworker.finished_job WHERE batch_id = b.id AND state <> 'succeeded' AND after_id = -b.id AND NOT has_runs
    ) + (
        SELECT count(*) FROM queueworker.batch nested WHERE parent_id = b.id AND after_id = -b.id AND routine.is_untouched(nested)
    );
END $$;

-- `hold_back` for both jobs and batches. A batch that no worker has begun waits for its turn again. Returns those
-- batches.
CREATE FUNCTION routine.hold_back_parts(p_parts bigint[]) RETURNS bigint[] LANGUAGE plpgsql AS $$
DECLARE
    b queueworker.batch;
    v_held bigint[] := '{}';
BEGIN
    PERFORM routine.hold_back(p_parts);
    FOR b IN SELECT * FROM queueworker.batch WHERE id = ANY (ARRAY(SELECT -unnest(p_parts))) AND awaited = 'succeeded' LOOP
        CONTINUE WHEN routine.awaited(b.after_id, b.parent_id, b.occasion) <> 'pending';
        CONTINUE WHEN NOT routine.is_untouched(b);
        UPDATE queueworker.batch SET awaited = 'pending' WHERE id = b.id;
        v_held := v_held || -b.id || routine.hold_back_parts(routine.first_parts(b.id));
    END LOOP;
    RETURN v_held;
END $$;

-- Delete the on_failure of a batch that has succeeded, with all that is nested in it, unless it has begun.
CREATE FUNCTION routine.discard_on_failure(b queueworker.batch) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    v_first bigint := b.completions ->> 'on_failure';
    v_nested bigint[];
BEGIN
    IF (coalesce(
        (SELECT waits_for = 'batch' AND NOT has_runs FROM queueworker.job WHERE id = v_first),
        (SELECT state = 'cancelled' AND NOT has_runs FROM queueworker.finished_job WHERE id = v_first),
        (SELECT awaited <> 'succeeded' FROM queueworker.batch WHERE id = -v_first)
    )) IS NOT TRUE THEN
        RETURN;
    END IF;
    v_nested := ARRAY(SELECT routine.within(id, true) FROM queueworker.batch WHERE parent_id = b.id AND occasion = 'on_failure');
    DELETE FROM queueworker.job
    WHERE batch_id = ANY (v_nested || b.id) AND (batch_id <> b.id OR occasion = 'on_failure')
      AND routine.is_dependent(waits_for, after_id) AND NOT has_runs;
    DELETE FROM queueworker.finished_job
    WHERE batch_id = ANY (v_nested || b.id) AND (batch_id <> b.id OR occasion = 'on_failure')
      AND state <> 'succeeded' AND NOT has_runs;
    DELETE FROM queueworker.batch WHERE id = ANY (v_nested);
    DELETE FROM queueworker.member_list WHERE batch_id = ANY (v_nested);
END $$;

-- The `outcome` of a batch whose parts are up to date. It is 'succeeded' once its members have succeeded, and then its
-- on_success and on_finish too.
CREATE FUNCTION routine.outcome_of_batch(b queueworker.batch) RETURNS text LANGUAGE plpgsql STABLE AS $$
DECLARE
    v_verdict text := routine.verdict(b);
BEGIN
    IF v_verdict = 'pending' OR b.completions = '{}' THEN
        RETURN v_verdict;
    ELSIF v_verdict <> 'succeeded' AND b.outcome <> 'pending' THEN
        RETURN b.outcome;  -- the retry of a completion job cannot change it
    ELSIF EXISTS (SELECT FROM queueworker.job WHERE batch_id = b.id AND (occasion <> 'on_failure' OR v_verdict <> 'succeeded'))
       OR EXISTS (SELECT FROM queueworker.batch WHERE parent_id = b.id AND outcome = 'pending'
                                                  AND (occasion <> 'on_failure' OR v_verdict <> 'succeeded')) THEN
        RETURN 'pending';
    ELSIF v_verdict <> 'succeeded' THEN
        RETURN v_verdict;
    ELSIF b.outcome <> 'pending' THEN
        RETURN b.outcome;  -- the completion job that decided it may have been deleted since
    END IF;
    RETURN coalesce((
        SELECT outcome FROM (
            SELECT state, occasion FROM queueworker.finished_job WHERE batch_id = b.id AND state <> 'succeeded'
            UNION ALL
            SELECT outcome, occasion FROM queueworker.batch WHERE parent_id = b.id AND outcome IN ('failed', 'cancelled')
        ) AS unsuccessful (outcome, occasion)
        WHERE occasion <> 'on_failure' ORDER BY outcome = 'failed' DESC LIMIT 1
    ), 'succeeded');
END $$;

-- Update a batch from what it waits for and from its members. Returns the parts to look at next. If a stage affects the
-- parts inside the batch, it stops there. It returns those parts and then the batch, so that the next stage sees them
-- updated.
CREATE FUNCTION routine.review_batch(p_batch bigint) RETURNS bigint[] LANGUAGE plpgsql AS $$
DECLARE
    was queueworker.batch;
    b queueworker.batch;
    v_within bigint[] := '{}';
    v_completions bigint[];
    v_finished boolean;
BEGIN
    SELECT * INTO was FROM queueworker.batch WHERE id = p_batch;
    IF NOT FOUND THEN
        RETURN '{}';
    END IF;
    b := was;

    IF b.awaited <> 'succeeded' THEN
        b.awaited := routine.awaited(b.after_id, b.parent_id, b.occasion);
        IF ARRAY[was.awaited, b.awaited] <@ '{failed,cancelled}' THEN
            b.awaited := was.awaited;  -- the failed job may have been deleted since
        ELSIF b.awaited <> was.awaited THEN
            v_within := routine.first_parts(b.id);
        END IF;
    END IF;
    IF b.cancelled_by = 'allowed_failures' AND b.cancelled_at IS NULL AND (b.failed > b.allowed_failures) IS NOT TRUE THEN
        b.cancelled_by := NULL;
        v_within := v_within || routine.resume_members(b.id) || -b.id;
    END IF;

    v_finished := v_within = '{}' AND b.awaited <> 'pending' AND NOT routine.has_unfinished_members(b);
    b.finished_at := CASE WHEN v_finished THEN coalesce(b.finished_at, statement_timestamp()) END;
    IF v_finished AND b.cancelled_at IS NULL AND b.cancelled_by IS NOT NULL THEN  -- a retry has mended it, or not
        b.cancelled_at := CASE WHEN b.failed > b.allowed_failures OR b.cancelled > 0 THEN statement_timestamp() END;
        b.cancelled_by := CASE WHEN b.cancelled_at IS NOT NULL THEN b.cancelled_by END;
    END IF;
    IF (v_finished, routine.verdict(b)) <> (was.finished_at IS NOT NULL, routine.verdict(was)) THEN
        v_completions := ARRAY(SELECT value::bigint FROM jsonb_each_text(b.completions));
        v_within := v_within || v_completions;
    END IF;

    b.outcome := CASE WHEN v_within = '{}' THEN routine.outcome_of_batch(b) ELSE 'pending' END;
    IF b IS NOT DISTINCT FROM was AND v_within = '{}' THEN
        RETURN '{}';
    END IF;
    UPDATE queueworker.batch
    SET (awaited, cancelled_at, cancelled_by, finished_at, outcome) = (b.awaited, b.cancelled_at, b.cancelled_by, b.finished_at, b.outcome)
    WHERE id = b.id;

    IF v_completions <> '{}' AND was.finished_at IS NOT NULL THEN
        v_within := v_within || routine.hold_back_parts(v_completions);
    END IF;
    IF v_completions <> '{}' AND routine.verdict(b) = 'succeeded' AND b.completions ? 'on_failure' THEN
        PERFORM routine.discard_on_failure(b);
    END IF;
    RETURN CASE WHEN v_within <> '{}' THEN v_within || -b.id END || CASE WHEN b.outcome <> was.outcome THEN
        routine.report_batch(b, was.outcome)
    END;
END $$;

-- Tell the batch's parent and next step that its outcome has changed from p_before. Returns the parts to look at next.
CREATE FUNCTION routine.report_batch(b queueworker.batch, p_before text) RETURNS bigint[] LANGUAGE plpgsql AS $$
DECLARE
    v_ending routine.ending[] := ARRAY[(NULL, NULL, NULL, b.parent_id, b.next_id, b.occasion, b.pipeline_id)::routine.ending];
    v_parts bigint[];
BEGIN
    IF num_nonnulls(b.parent_id, b.next_id) > 0 THEN
        v_parts := routine.report(v_ending, p_before, -1);
        v_parts := ARRAY(SELECT DISTINCT unnest(v_parts || routine.report(v_ending, b.outcome, 1)));
    END IF;
    RETURN v_parts;
END $$;
