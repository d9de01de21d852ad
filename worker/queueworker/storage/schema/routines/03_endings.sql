-- What the end of a job means for others: the next job of its chain, its batch, and jobs under its limit.

CREATE TYPE routine.ending AS (name text, queue text, limit_key text, batch_id bigint, next_id bigint);

-- Null for a job that concerns nobody else, which so costs nothing more.
CREATE FUNCTION routine.ending_of(p_name text, p_queue text, p_limit_key text, p_batch bigint, p_next bigint)
RETURNS routine.ending LANGUAGE sql IMMUTABLE AS $$
    SELECT CASE WHEN p_limit_key IS NOT NULL OR p_batch IS NOT NULL OR p_next IS NOT NULL
                THEN (p_name, p_queue, p_limit_key, p_batch, p_next)::routine.ending END
$$;

-- The unique key of a job that has ended.
CREATE TYPE routine.key AS (n text, k text);

-- dependent -> due, or timed if the job has a delay.
CREATE FUNCTION routine.unblock(p_ids bigint[]) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    v_queue text;
BEGIN
    FOR v_queue IN
        WITH unblocked AS (
            UPDATE queueworker.job
            SET waits_for = CASE WHEN delay IS NOT NULL THEN 'time' END,
                run_at = statement_timestamp() + make_interval(secs => coalesce(date_part('epoch', delay), 0))
            WHERE id = ANY (p_ids) AND waits_for IN ('predecessor', 'batch')
            RETURNING queue
        )
        SELECT DISTINCT queue FROM unblocked
    LOOP
        PERFORM queueworker.wake(v_queue);
    END LOOP;
END $$;

-- unclaimed -> cancelled. Returns the jobs that it has changed.
CREATE FUNCTION routine.cancel_unclaimed(p_ids bigint[], p_why text) RETURNS bigint[] LANGUAGE plpgsql
SET enable_seqscan = off SET jit = off AS $$
DECLARE
    v_ids bigint[];
    v_endings routine.ending[];
    v_keys routine.key[];
BEGIN
    WITH gone AS (
        DELETE FROM queueworker.job WHERE id = ANY (p_ids) AND claim_id IS NULL
        RETURNING *, routine.ending_of(name, queue, limit_key, batch_id, next_id) AS ending
    ), kept AS (
        INSERT INTO queueworker.finished_job (
            id, name, queue, args, priority, unique_key, run_at, created_at, has_runs, attempts, batch_id, next_id,
            meta, delay, state, finished_at, error
        )
        SELECT id, name, queue, args, priority, coalesce(unique_key, next_key), run_at, created_at, has_runs, attempts,
               batch_id, next_id, meta, delay, 'cancelled', statement_timestamp(), p_why
        FROM gone
    )
    SELECT coalesce(array_agg(id), '{}'), array_agg(ending) FILTER (WHERE (ending).name IS NOT NULL),
           array_agg((name, unique_key)::routine.key) FILTER (WHERE unique_key IS NOT NULL)
    INTO v_ids, v_endings, v_keys FROM gone;
    IF v_keys IS NOT NULL THEN
        PERFORM routine.pass_on_keys(v_keys);
    END IF;
    IF v_endings IS NOT NULL THEN
        PERFORM routine.after_end(v_endings, 'cancelled');
    END IF;
    RETURN v_ids;
END $$;

-- Count ended members. The row's lock makes exactly one caller see the last of them, and start the completion jobs.
CREATE FUNCTION routine.count_in_batch(p_batch bigint, p_state text, p_count bigint) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    b queueworker.batch;
    v_unwanted text;
BEGIN
    UPDATE queueworker.batch
    SET succeeded = succeeded + CASE p_state WHEN 'succeeded' THEN p_count ELSE 0 END,
        failed = failed + CASE p_state WHEN 'failed' THEN p_count ELSE 0 END,
        cancelled = cancelled + CASE p_state WHEN 'cancelled' THEN p_count ELSE 0 END,
        cancelled_at = coalesce(cancelled_at, CASE
            WHEN p_state = 'failed' AND failed + p_count > allowed_failures THEN statement_timestamp()
        END)
    WHERE id = p_batch AND finished_at IS NULL
    RETURNING * INTO b;
    IF NOT FOUND OR b.succeeded + b.failed + b.cancelled < b.total THEN
        RETURN;
    END IF;

    UPDATE queueworker.batch SET finished_at = statement_timestamp() WHERE id = p_batch;
    v_unwanted := CASE WHEN b.cancelled_at IS NULL AND b.cancelled = 0 THEN 'on_failure' ELSE 'on_success' END;
    DELETE FROM queueworker.job WHERE id = (b.completions ->> v_unwanted)::bigint AND waits_for = 'batch';
    PERFORM routine.unblock(ARRAY(SELECT value::bigint FROM jsonb_each_text(b.completions)));
END $$;

-- For a transaction that ends jobs in several steps, each of which would lock batches in an order of its own.
-- Everyone locks jobs before batches, and batches by id.
CREATE FUNCTION routine.lock_with_batches(p_ids bigint[]) RETURNS void LANGUAGE plpgsql STRICT
SET enable_seqscan = off SET jit = off AS $$
DECLARE
    v_batches bigint[] := ARRAY(SELECT batch_id FROM queueworker.job WHERE id = ANY (p_ids) ORDER BY id FOR NO KEY UPDATE);
BEGIN
    PERFORM FROM queueworker.batch WHERE id = ANY (v_batches) ORDER BY id FOR NO KEY UPDATE;
END $$;

-- Called by every statement that ends jobs, in its transaction.
CREATE FUNCTION routine.after_end(p_endings routine.ending[], p_state text) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    v_next bigint[] := ARRAY(SELECT next_id FROM unnest(p_endings) WHERE next_id IS NOT NULL);
    v_row record;
BEGIN
    FOR v_row IN
        WITH checks AS (
            INSERT INTO queueworker.limit_check (due_at, limit_key, queue)
            SELECT DISTINCT statement_timestamp(), limit_key, queue FROM unnest(p_endings)
            -- Under a rate alone, a job that has run makes no room by ending.
            WHERE limit_key IS NOT NULL AND (
                p_state NOT IN ('succeeded', 'failed') OR name NOT IN (SELECT name FROM queueworker.job_rule WHERE concurrency IS NULL)
            )
            RETURNING queue
        )
        SELECT DISTINCT queue FROM checks
    LOOP
        PERFORM queueworker.wake(v_row.queue);
    END LOOP;

    IF cardinality(v_next) > 0 AND p_state = 'succeeded' THEN
        PERFORM routine.unblock(v_next);
    ELSIF cardinality(v_next) > 0 THEN
        -- Up to the first that no longer waits, because someone has made it run by itself.
        PERFORM routine.cancel_unclaimed(ARRAY(
            WITH RECURSIVE later (id, next_id) AS (
                SELECT NULL::bigint, unnest(v_next)
                UNION
                SELECT step.* FROM later, LATERAL (
                    SELECT id, next_id FROM queueworker.job WHERE id = later.next_id AND waits_for = 'predecessor' OFFSET 0
                ) AS step
            )
            SELECT id FROM later WHERE id IS NOT NULL
        ), 'An earlier job of its chain did not succeed.');
    END IF;

    -- In id order, so that two workers cannot deadlock.
    FOR v_row IN SELECT batch_id, count(*) FROM unnest(p_endings) WHERE batch_id IS NOT NULL GROUP BY 1 ORDER BY 1 LOOP
        PERFORM routine.count_in_batch(v_row.batch_id, p_state, v_row.count);
    END LOOP;
END $$;
