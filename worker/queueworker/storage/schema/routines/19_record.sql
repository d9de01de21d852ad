-- Recording how runs ended. Every transition names the job's claim, and does nothing if the job no longer bears it.

-- Workers send readings of their monotonic clock, in nanoseconds, with the reading at the time of sending.
-- So every stored time is on the database's clock, however wrong the worker's is.
CREATE FUNCTION routine.moment(p_reading bigint, p_clock bigint) RETURNS timestamptz LANGUAGE sql STABLE AS $$
    SELECT statement_timestamp() - (p_clock - p_reading) / 1000 * interval '1 microsecond'
$$;

CREATE FUNCTION routine.memory_limit_of(p_claim bigint) RETURNS bigint LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN (SELECT memory_limit FROM queueworker.worker WHERE id = (SELECT worker_id FROM queueworker.claim WHERE id = p_claim));
END $$;

-- Count jobs off their claim, and close it with the last of them. The worker does not say when to close a claim:
-- after a failover, jobs that it has reported can be running again.
CREATE FUNCTION routine.leave_claim(p_claim bigint, p_jobs bigint) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    DELETE FROM queueworker.claim WHERE id = p_claim AND remaining <= p_jobs;
    IF NOT FOUND THEN
        UPDATE queueworker.claim SET remaining = greatest(0, remaining - p_jobs) WHERE id = p_claim;
    END IF;
END $$;

-- The same where it is not known how many have left. It reads the claim's jobs.
CREATE FUNCTION routine.recount_claims(p_claims bigint[]) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    UPDATE queueworker.claim c
    SET remaining = (SELECT count(*) FROM queueworker.job j WHERE j.id = ANY (c.job_ids) AND j.claim_id = c.id)
    WHERE id = ANY (p_claims);
    DELETE FROM queueworker.claim WHERE id = ANY (p_claims) AND remaining = 0;
END $$;

-- running -> succeeded. Returns how many of the jobs were still under their claim.
--
-- p_runs has three rows: the starts, ends and peaks of the runs. p_returns is null if no job returned anything.
-- Else it is an array in the same order, of each result's JSON as a string, "" for none, or {"error": why}.
-- The jobs come as spans of consecutive ids under one claim, since a span is one descent of the index and needs no
-- join. p_spans has four rows: claims, first ids, last ids and first positions.
CREATE FUNCTION routine.succeed(
    p_spans bigint[], p_runs bigint[], p_returns jsonb, p_clock bigint, p_worker text, p_keep interval
) RETURNS integer LANGUAGE plpgsql
SET enable_seqscan = off SET enable_bitmapscan = off SET jit = off SET plan_cache_mode = force_generic_plan AS $$
DECLARE
    v_keep boolean := p_keep > interval '0';
    v_count integer;
    v_kept bigint[];
    v_with_runs bigint[];
    v_endings routine.ending[];
    v_keys routine.key[];
BEGIN
    IF p_spans IS NULL THEN
        RETURN 0;
    END IF;
    WITH done AS (
        DELETE FROM queueworker.job
        USING unnest(p_spans[1:1], p_spans[2:2], p_spans[3:3], p_spans[4:4]) AS span (claim, first, last, position)
        WHERE id BETWEEN span.first AND span.last AND claim_id = span.claim
        RETURNING id, name, queue, args, priority, unique_key, run_at, created_at, has_runs, attempts, batch_id, next_id,
                  after_id, occasion, pipeline_id, meta, claim_id,
                  routine.ending_of(name, queue, limit_key, batch_id, next_id, occasion, pipeline_id) AS ending,
                  -- Without a history, a job is kept only if another may read its result.
                  v_keep OR next_id IS NOT NULL OR (batch_id IS NOT NULL AND routine.is_awaited(batch_id)) AS is_kept,
                  (span.position + id - span.first)::integer AS n,
                  p_returns -> (span.position + id - span.first - 1)::integer AS returned
    ), kept AS (
        INSERT INTO queueworker.finished_job (
            id, name, queue, args, priority, unique_key, run_at, created_at, has_runs, attempts, state, worker,
            started_at, finished_at, peak_memory, memory_limit, batch_id, next_id, after_id, occasion, pipeline_id, meta,
            result, error
        )
        SELECT id, name, queue, args, priority, unique_key, run_at, created_at, has_runs, attempts + 1, 'succeeded',
               p_worker, routine.moment(p_runs[1][n], p_clock), routine.moment(p_runs[2][n], p_clock),
               nullif(p_runs[3][n], 0), CASE WHEN p_runs[3][n] > 0 THEN routine.memory_limit_of(claim_id) END,
               batch_id, next_id, after_id, occasion, pipeline_id, meta,
               CASE WHEN jsonb_typeof(returned) = 'string' THEN nullif(returned #>> '{}', '') END, returned ->> 'error'
        FROM done WHERE is_kept
    )
    SELECT count(*), array_agg(id) FILTER (WHERE is_kept), array_agg(id) FILTER (WHERE has_runs AND NOT is_kept),
           array_agg(ending) FILTER (WHERE (ending).name IS NOT NULL),
           array_agg((name, unique_key)::routine.key) FILTER (WHERE unique_key IS NOT NULL)
    INTO v_count, v_kept, v_with_runs, v_endings, v_keys FROM done;
    IF v_keys IS NOT NULL THEN
        PERFORM routine.pass_on_keys(v_keys);
    END IF;
    IF v_count = array_length(p_runs, 2) THEN
        PERFORM routine.leave_claim(claim, sum(last - first + 1)::bigint)
        FROM unnest(p_spans[1:1], p_spans[2:2], p_spans[3:3]) AS span (claim, first, last) GROUP BY claim;
    ELSE
        PERFORM routine.recount_claims(p_spans[1:1]);
    END IF;
    IF v_endings IS NOT NULL THEN
        PERFORM routine.after_end(v_endings, 'succeeded');
    END IF;

    IF v_kept IS NOT NULL THEN
        INSERT INTO queueworker.expiry (expires_at, job_ids) VALUES (statement_timestamp() + p_keep, v_kept);
    END IF;
    IF v_with_runs IS NOT NULL THEN
        DELETE FROM queueworker.run WHERE job_id = ANY (v_with_runs);
        DELETE FROM queueworker.checkpoint WHERE job_id = ANY (v_with_runs);
    END IF;
    RETURN v_count;
END $$;

-- What rules.transitions decided about a job whose run did not succeed.
CREATE TYPE routine.transition AS (
    id bigint, claim bigint, outcome text, error text, started bigint, ended bigint, peak_memory bigint,
    attempts integer, exceptions integer, losses integer, isolate boolean, queue text, delay double precision,
    failure_reason text, hook text, if_saved json
);

-- running -> waiting or timed, or cancelled if that was asked for. Without a delay the job keeps its place in line.
CREATE FUNCTION routine.requeue(t routine.transition, p_started timestamptz) RETURNS boolean LANGUAGE plpgsql AS $$
DECLARE
    v_before record;
BEGIN
    SELECT name, queue, limit_key, lined_up_by, cancel_requested INTO v_before FROM queueworker.job
    WHERE id = t.id AND claim_id = t.claim FOR NO KEY UPDATE;
    IF NOT FOUND THEN
        RETURN false;
    END IF;
    UPDATE queueworker.job
    SET claim_id = NULL, queue = t.queue, attempts = t.attempts, exceptions = t.exceptions, losses = t.losses,
        progress = NULL, progress_note = NULL,
        isolate = t.isolate, has_runs = has_runs OR t.outcome <> 'not_started',
        expires = CASE WHEN t.outcome = 'not_started' THEN expires END,
        first_started_at = coalesce(first_started_at, CASE WHEN t.attempts > 0 THEN p_started END),
        run_at = coalesce(statement_timestamp() + make_interval(secs => t.delay), run_at),
        waits_for = CASE WHEN t.delay > 0 THEN 'time' END, lane = CASE WHEN t.delay IS NULL THEN lane ELSE '' END
    WHERE id = t.id;
    IF num_nonnulls(v_before.lined_up_by, v_before.limit_key) > 0 AND (t.delay IS NOT NULL OR t.queue <> v_before.queue) THEN
        UPDATE queueworker.job SET lined_up_by = NULL, limit_key = NULL, fair_key = NULL, turn = NULL, lane = '' WHERE id = t.id;
    END IF;
    IF v_before.limit_key IS NOT NULL THEN
        PERFORM routine.uncount_start(v_before.name, v_before.limit_key, t.claim) WHERE t.outcome = 'not_started';
        PERFORM routine.after_end(
            ARRAY[routine.ending_of(v_before.name, v_before.queue, v_before.limit_key)], 'ready'
        );
    END IF;
    IF v_before.cancel_requested THEN
        PERFORM routine.cancel_unclaimed(ARRAY[t.id], 'It was cancelled while it was running.');
    ELSIF coalesce(t.delay, 0) = 0 THEN
        PERFORM queueworker.wake(t.queue);
    END IF;
    RETURN true;
END $$;

-- running -> waiting, for the jobs that never started and concern nobody else. Those come by the thousand, and need
-- nothing of `requeue` but the end of their claim.
CREATE FUNCTION routine.unclaim(p_transitions routine.transition[]) RETURNS TABLE (job bigint, claim bigint)
LANGUAGE plpgsql AS $$
DECLARE
    c record;
BEGIN
    FOR c IN
        SELECT t.claim, queue, array_agg(id) AS ids FROM unnest(p_transitions) AS t
        WHERE outcome = 'not_started' AND failure_reason IS NULL GROUP BY t.claim, queue
    LOOP
        RETURN QUERY
        UPDATE queueworker.job SET claim_id = NULL, progress = NULL, progress_note = NULL
        WHERE id = ANY (c.ids) AND claim_id = c.claim AND limit_key IS NULL AND NOT cancel_requested
        RETURNING id, c.claim;
        PERFORM queueworker.wake(c.queue);
    END LOOP;
END $$;

-- running -> failed. The failure hook is enqueued here, so that it runs whoever records the failure.
CREATE FUNCTION routine.fail(t routine.transition, p_started timestamptz, p_ended timestamptz, p_worker text)
RETURNS boolean LANGUAGE plpgsql AS $$
DECLARE
    j queueworker.job;
BEGIN
    DELETE FROM queueworker.job WHERE id = t.id AND claim_id = t.claim RETURNING * INTO j;
    IF NOT FOUND THEN
        RETURN false;
    END IF;
    INSERT INTO queueworker.finished_job (
        id, name, queue, args, priority, unique_key, run_at, created_at, has_runs, attempts, state, worker,
        started_at, finished_at, peak_memory, failure_reason, error, batch_id, next_id, meta, delay, memory_limit,
        after_id, occasion, pipeline_id
    ) VALUES (
        j.id, j.name, j.queue, j.args, j.priority, j.unique_key, j.run_at, j.created_at, true, t.attempts, 'failed',
        p_worker, p_started, p_ended, t.peak_memory, t.failure_reason, t.error, j.batch_id, j.next_id, j.meta, j.delay,
        routine.memory_limit_of(t.claim), j.after_id, j.occasion, j.pipeline_id
    );
    IF j.unique_key IS NOT NULL THEN
        PERFORM routine.pass_on_keys(ARRAY[(j.name, j.unique_key)::routine.key]);
    END IF;
    IF num_nonnulls(j.limit_key, j.batch_id, j.next_id) > 0 THEN
        PERFORM routine.after_end(
            ARRAY[routine.ending_of(j.name, j.queue, j.limit_key, j.batch_id, j.next_id, j.occasion, j.pipeline_id)], 'failed'
        );
    END IF;
    IF t.hook IS NOT NULL THEN
        -- The arguments go in as a string: parsing them here could fail, and take the failure with it.
        -- The hook gets the job's meta, but not the options of its call.
        PERFORM queueworker.add_jobs(t.hook, j.queue, j.priority, NULL, json_build_object(
            'id', j.id, 'name', j.name, 'queue', j.queue, 'args', j.args, 'attempts', t.attempts,
            'failure_reason', t.failure_reason, 'error', t.error
        )::text, j.meta::jsonb - '{queueworker.timeout,queueworker.tries,queueworker.expires}'::text[] #>> '{}');
    END IF;
    RETURN true;
END $$;

-- Apply one transition and keep its run. Returns whether the job was still under its claim.
CREATE FUNCTION routine.end_run(t routine.transition, p_clock bigint) RETURNS boolean LANGUAGE plpgsql AS $$
DECLARE
    v_claim record;
    v_started timestamptz;
    v_ended timestamptz := coalesce(routine.moment(t.ended, p_clock), statement_timestamp());
    v_applied boolean;
BEGIN
    IF t.if_saved IS NOT NULL AND routine.has_saved(t.id, t.claim) THEN
        t := json_populate_record(NULL::routine.transition, t.if_saved);
    END IF;
    SELECT c.claimed_at, c.worker_id, (SELECT name FROM queueworker.worker WHERE id = c.worker_id) AS worker
    INTO v_claim FROM queueworker.claim c WHERE c.id = t.claim;
    v_started := coalesce(routine.moment(t.started, p_clock), v_claim.claimed_at, v_ended);
    IF t.failure_reason IS NULL THEN
        v_applied := routine.requeue(t, v_started);
    ELSE
        v_applied := routine.fail(t, v_started, v_ended, v_claim.worker);
    END IF;
    IF v_applied AND t.outcome <> 'not_started' THEN
        INSERT INTO queueworker.run
            (job_id, claim_id, started_at, finished_at, peak_memory, memory_limit, outcome, worker_id, worker, error)
        VALUES (t.id, t.claim, v_started, v_ended, t.peak_memory, routine.memory_limit_of(t.claim), t.outcome,
                coalesce(v_claim.worker_id, ''), v_claim.worker, t.error)
        ON CONFLICT DO NOTHING;  -- a claim id of version 1 may have been used twice
    END IF;
    RETURN v_applied;
END $$;

-- Apply transitions, given as a JSON array. Returns the jobs that were still under their claim.
CREATE FUNCTION routine.settle(p_transitions json, p_clock bigint) RETURNS bigint[] LANGUAGE plpgsql
SET enable_seqscan = off SET enable_bitmapscan = off SET jit = off SET plan_cache_mode = force_generic_plan AS $$
DECLARE
    v_transitions routine.transition[];
    t routine.transition;
    v_settled bigint[] := '{}';
    v_claims bigint[];
BEGIN
    v_transitions := ARRAY(SELECT json_populate_recordset(NULL::routine.transition, p_transitions));
    IF cardinality(v_transitions) > 1 THEN
        PERFORM routine.lock_with_pipelines(ARRAY(SELECT id FROM unnest(v_transitions)));
        SELECT coalesce(array_agg(job), '{}'), array_agg(claim) INTO v_settled, v_claims FROM routine.unclaim(v_transitions);
    END IF;
    -- In id order, so that two rescuers cannot deadlock.
    FOR t IN SELECT * FROM unnest(v_transitions) WHERE id NOT IN (SELECT unnest(v_settled)) ORDER BY id LOOP
        IF routine.end_run(t, p_clock) THEN
            v_settled := v_settled || t.id;
            v_claims := v_claims || t.claim;
        END IF;
    END LOOP;
    PERFORM routine.leave_claim(id, count(*)) FROM unnest(v_claims) AS id GROUP BY id;
    RETURN v_settled;
END $$;

-- Store the progress of running jobs. Returns [id, claim] for those that someone has cancelled.
CREATE FUNCTION routine.check_in(p_reports json) RETURNS json LANGUAGE plpgsql
SET enable_seqscan = off SET jit = off SET plan_cache_mode = force_generic_plan AS $$
DECLARE
    r record;
    v_ids bigint[] := '{}';
BEGIN
    FOR r IN SELECT * FROM json_to_recordset(p_reports) AS (id bigint, claim bigint, progress real, note text) LOOP
        v_ids := v_ids || r.id;
        CONTINUE WHEN r.progress IS NULL;
        -- A locked row is about to end, and waiting for it could deadlock with this worker's own results.
        UPDATE queueworker.job SET progress = r.progress, progress_note = r.note
        WHERE ctid = (
            SELECT ctid FROM queueworker.job
            WHERE id = r.id AND claim_id = r.claim AND (progress, progress_note) IS DISTINCT FROM (r.progress, r.note)
            FOR NO KEY UPDATE SKIP LOCKED
        );
    END LOOP;
    RETURN (SELECT coalesce(json_agg(ARRAY[id, claim_id]), '[]') FROM queueworker.job WHERE id = ANY (v_ids) AND cancel_requested);
END $$;
