-- Whose declarations hold, and which schedules are due. Python's side is in workers/editions.py and schedules/.

-- Whether the worker's rollout is halted, while pods that are not halted do its pool's work.
CREATE FUNCTION routine.is_halted(p_pool text, p_revision text) RETURNS boolean LANGUAGE sql STABLE AS $$
    SELECT EXISTS (SELECT FROM queueworker.streak WHERE pool = p_pool AND revision = p_revision AND halted)
    AND EXISTS (
        SELECT FROM queueworker.worker w WHERE pool = p_pool AND expires_at > now()
        AND NOT EXISTS (SELECT FROM queueworker.streak WHERE pool = p_pool AND revision = w.revision AND halted)
    )
$$;

-- Whose declarations hold: among the workers that know a job name, the one with the lowest rank decides. A stopping
-- worker is left out, or the last old worker to leave would put its old declarations back.
CREATE FUNCTION routine.ranked_workers() RETURNS TABLE (id text, edition text, halted boolean, rank bigint)
LANGUAGE sql STABLE AS $$
    SELECT w.id, w.edition, h.halted, rank() OVER (ORDER BY h.halted, e.first_seen_at DESC, e.id)
    FROM queueworker.worker w JOIN queueworker.edition e ON e.id = w.edition,
         LATERAL (SELECT w.pool IS NOT NULL AND routine.is_halted(w.pool, w.revision) AS halted) AS h
    WHERE w.expires_at > now() AND NOT w.stopping
$$;

-- enable_seqscan is off, because with old statistics the planner would read 100,000 schedules that were set at run time
-- to find these few.
CREATE FUNCTION routine.schedules_in_code() RETURNS SETOF queueworker.schedule LANGUAGE sql STABLE
SET enable_seqscan = off AS $$
    SELECT * FROM queueworker.schedule WHERE NOT at_run_time
$$;

-- No table lists the queues that have schedules, so this hops from one to the next along the index.
CREATE FUNCTION routine.scheduled_queues() RETURNS SETOF text LANGUAGE sql STABLE AS $$
    WITH RECURSIVE hops (q) AS (
        SELECT min(queue) FROM queueworker.schedule
        UNION ALL
        SELECT (SELECT min(queue) FROM queueworker.schedule WHERE queue > q) FROM hops WHERE q IS NOT NULL
    )
    SELECT q FROM hops WHERE q IS NOT NULL
$$;

-- One text for the two columns of the primary key.
CREATE FUNCTION routine.schedule_key(p_at_run_time boolean, p_name text) RETURNS text LANGUAGE sql IMMUTABLE AS $$
    SELECT CASE WHEN p_at_run_time THEN 'r' ELSE 'c' END || p_name
$$;

-- Any worker ticks a schedule that was set at run time. One in code needs a worker that knows its job, because the
-- code may have dropped it. p_in_code names those, and p_aside has the keys of schedules to pass over.
CREATE FUNCTION routine.may_tick(p_at_run_time boolean, p_name text, p_in_code text[], p_aside jsonb) RETURNS boolean
LANGUAGE sql IMMUTABLE AS $$
    SELECT (p_at_run_time OR p_name = ANY (p_in_code))
    AND (p_aside = '{}' OR NOT p_aside ? routine.schedule_key(p_at_run_time, p_name))
$$;

-- For each queue, the seconds until its next tick, which are negative if that is overdue.
CREATE FUNCTION routine.next_ticks(p_in_code text[], p_aside jsonb) RETURNS TABLE (q text, seconds double precision)
LANGUAGE plpgsql STABLE
SET enable_seqscan = off SET enable_bitmapscan = off SET enable_sort = off SET jit = off
SET plan_cache_mode = force_generic_plan AS $$
BEGIN
    RETURN QUERY
    SELECT each_queue, date_part('epoch', first.next_run_at) - date_part('epoch', now())
    FROM routine.scheduled_queues() AS each_queue, LATERAL (
        SELECT next_run_at FROM queueworker.schedule
        WHERE queue = each_queue COLLATE "C" AND routine.may_tick(at_run_time, name, p_in_code, p_aside)
        ORDER BY next_run_at LIMIT 1
    ) AS first;
END $$;

-- Lock the longest due schedules of a queue, and return them in groups that differ only in their arguments.
--
-- While no live worker knows a job, one waiting job is enough for all of its ticks. The later ticks are `covered`, and
-- enqueue nothing.
CREATE FUNCTION routine.lock_due_schedules(p_queue text, p_in_code text[], p_aside jsonb, p_limit integer, p_bytes integer)
RETURNS TABLE (
    tids text, first_key text, line text, zone text, covered boolean, job text, rest text, each_args text, at double precision
) LANGUAGE plpgsql
SET enable_seqscan = off SET enable_bitmapscan = off SET enable_sort = off SET jit = off
SET plan_cache_mode = force_generic_plan AS $$
BEGIN
    RETURN QUERY
    SELECT string_agg(ctid::text, ' '), min(routine.schedule_key(at_run_time, name)), cron, timezone, is_covered,
           job_name, placement, string_agg(args, chr(30)), date_part('epoch', now())
    FROM (
        SELECT *, sum(octet_length(args)) OVER (ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING) AS bytes_before,
               CASE WHEN job_name IN (SELECT jsonb_object_keys(policies) FROM queueworker.worker WHERE expires_at > now())
                    THEN false ELSE (SELECT true FROM queueworker.job WHERE id = last_job_id) IS NOT NULL END AS is_covered
        FROM (
            SELECT ctid, at_run_time, name, cron, timezone, job_name, placement, args, last_job_id FROM queueworker.schedule
            WHERE queue = p_queue AND next_run_at <= now() AND routine.may_tick(at_run_time, name, p_in_code, p_aside)
            ORDER BY next_run_at LIMIT p_limit FOR NO KEY UPDATE SKIP LOCKED
        ) AS locked
    ) AS due
    WHERE coalesce(bytes_before, 0) < p_bytes GROUP BY job_name, placement, cron, timezone, is_covered;
END $$;

-- Move locked schedules on to their next tick. p_jobs has the job that each enqueued, or 0 if it was covered, and
-- p_next the next tick of each cron line. An interval counts from the tick that was due, so it never drifts. Missed
-- ticks are skipped.
CREATE FUNCTION routine.advance_schedules(p_tids text, p_jobs bigint[], p_next double precision[]) RETURNS void
LANGUAGE plpgsql SET enable_seqscan = off SET enable_hashjoin = off SET enable_mergejoin = off SET jit = off AS $$
BEGIN
    UPDATE queueworker.schedule s
    SET next_run_at = coalesce(date_bin(every, now(), next_run_at) + every, to_timestamp(t.next)),
        last_run_at = CASE WHEN t.job = 0 THEN last_run_at ELSE now() END,
        last_job_id = CASE WHEN t.job = 0 THEN last_job_id ELSE t.job END,
        earlier_job_id = coalesce(  -- it stays if the last job has not started, and so has no outcome to show
            (SELECT earlier_job_id FROM queueworker.job WHERE id = last_job_id AND claim_id IS NULL AND NOT has_runs), last_job_id
        )
    FROM unnest(string_to_array(p_tids, ' ')::tid[], p_jobs, p_next) AS t (tid, job, next) WHERE s.ctid = t.tid;
END $$;
