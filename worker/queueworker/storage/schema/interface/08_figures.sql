-- What the operator reads, whatever its release. The answers are JSON, so a later release can add fields to them.
-- They are called inside connections.snapshot.one_snapshot, which pins the plans. Python's side is in figures/.

-- By queue. A count is exact up to p_exact, and beyond that an estimate from a sample of p_pages.
CREATE OR REPLACE FUNCTION queueworker.queue_stats(p_queues text[], p_exact integer, p_pages integer) RETURNS json
LANGUAGE sql AS $$
    WITH counted AS MATERIALIZED (
        SELECT * FROM routine.count_jobs(p_queues, p_exact + 1)
    ), running AS (
        SELECT queue, sum(remaining) AS jobs FROM queueworker.claim GROUP BY queue
    )
    SELECT coalesce(json_object_agg(c.queue, json_build_object(
        'waiting', greatest(0, greatest(c.due, CASE WHEN c.due > p_exact THEN e.due END) - coalesce(running.jobs, 0))
                   + greatest(c.overdue, CASE WHEN c.overdue > p_exact THEN e.overdue END),
        'scheduled', greatest(c.later, CASE WHEN c.later > p_exact THEN e.later END),
        'running', coalesce(running.jobs, 0),
        'failed', greatest(c.failed, CASE WHEN c.failed > p_exact THEN e.failed END),
        'oldest_wait', routine.oldest_wait(c.queue),
        'paused', c.queue IN (SELECT queue FROM queueworker.paused_queue)
    )), '{}')
    FROM counted c LEFT JOIN running ON running.queue = c.queue LEFT JOIN routine.estimate_jobs(
        p_pages,
        (SELECT bool_or(greatest(due, overdue, later) > p_exact) FROM counted),
        (SELECT bool_or(failed > p_exact) FROM counted)
    ) AS e ON e.queue = c.queue
$$;

-- Those of the queues where a worker would find something to do. It is cheap enough to ask every second.
CREATE OR REPLACE FUNCTION queueworker.queues_with_work(p_queues text[]) RETURNS json LANGUAGE sql AS $$
    -- ORDER BY makes each subquery use its index. The first one steps over no rows but those of running jobs.
    SELECT coalesce(json_agg(q), '[]') FROM unnest(p_queues) AS q
    WHERE q NOT IN (SELECT queue FROM queueworker.paused_queue) AND (
        (SELECT true FROM queueworker.job WHERE queue = q AND routine.is_claimable(waits_for, claim_id)
         ORDER BY lane, -priority LIMIT 1)
        OR (SELECT true FROM queueworker.job WHERE queue = q AND routine.is_overdue(waits_for, run_at) ORDER BY run_at LIMIT 1)
        OR (SELECT min(due_at) FROM queueworker.limit_check WHERE queue = q) <= now()
        OR (SELECT min(next_run_at) FROM queueworker.schedule WHERE queue = q) <= now()
        OR q IN (SELECT queue FROM queueworker.claim
                 WHERE worker_id NOT IN (SELECT id FROM queueworker.worker WHERE expires_at > now()))
    )
$$;

-- By queue: work that no count of waiting jobs shows, the recent run time and memory of its jobs, and its last OOM. The
-- two p_…_periods count only periods in which a run ended, so the figures outlast a night without jobs.
CREATE OR REPLACE FUNCTION queueworker.queue_demand(p_queues text[], p_run_time_periods integer, p_memory_periods integer)
RETURNS json LANGUAGE sql AS $$
    WITH abandoned AS (
        SELECT queue, sum(remaining) AS jobs FROM queueworker.claim
        WHERE worker_id NOT IN (SELECT id FROM queueworker.worker WHERE expires_at > now()) GROUP BY queue
    )
    SELECT coalesce(json_object_agg(q, json_build_object(
        'due_schedules', (SELECT count(*) FROM (  -- one worker ticks them all, so a large number need not be exact
            SELECT FROM queueworker.schedule WHERE queue = q AND next_run_at <= now() ORDER BY next_run_at LIMIT 1000
        ) AS due) + (
            coalesce((SELECT min(due_at) FROM queueworker.limit_check WHERE queue = q) <= now(), false)
            AND NOT EXISTS (SELECT FROM queueworker.worker WHERE q = ANY (queues) AND expires_at > now())
        )::integer,
        'abandoned', coalesce(abandoned.jobs, 0),
        'run_time', (SELECT sum(run_seconds) / nullif(sum(succeeded + unsuccessful), 0) FROM (
            SELECT * FROM queueworker.activity WHERE queue = q ORDER BY period DESC LIMIT p_run_time_periods
        ) AS lately),
        'peak_memory', (SELECT nullif(max(peak_memory), 0) FROM (
            SELECT peak_memory FROM queueworker.activity WHERE queue = q ORDER BY period DESC LIMIT p_memory_periods
        ) AS lately),
        -- No index knows the reason, so only the latest failures are looked at.
        'last_oom', (SELECT json_build_object('at', finished_at, 'job_id', id, 'job_name', name, 'worker', worker) FROM (
            SELECT finished_at, id, name, worker, failure_reason FROM queueworker.finished_job
            WHERE queue = q AND state = 'failed' ORDER BY finished_at DESC LIMIT 100
        ) AS latest WHERE failure_reason = 'oom_killed' ORDER BY finished_at DESC LIMIT 1)
    )), '{}')
    FROM unnest(p_queues) AS q LEFT JOIN abandoned ON abandoned.queue = q
$$;

-- For each {queue, names} in p_asked, in order: how many of the queue's waiting jobs have those names, or null if all
-- have. With p_limits of {1000,25000}, it reads 1,000 jobs at each end of the queue, and 25,000 if it met other names.
-- If the queue is longer still, it estimates from a sample of p_pages.
CREATE OR REPLACE FUNCTION queueworker.known_jobs(p_asked json, p_limits integer[], p_pages integer) RETURNS json
LANGUAGE plpgsql AS $$
DECLARE
    asked record;
    v_limit integer;
    v_ends record;
    v_sample routine.name_count[];  -- taken once for all who ask
    v_answers json[] := '{}';
BEGIN
    FOR asked IN SELECT * FROM json_to_recordset(p_asked) AS (queue text, names text[]) LOOP
        FOREACH v_limit IN ARRAY p_limits LOOP
            v_ends := routine.known_at_the_ends(asked.queue, asked.names, v_limit);
            EXIT WHEN v_ends.known = v_ends.seen OR v_ends.seen < 2 * v_limit;
        END LOOP;
        IF v_ends.known < v_ends.seen AND v_ends.seen >= 2 * v_limit THEN
            v_sample := coalesce(v_sample, routine.estimate_names(p_pages));
            SELECT greatest(v_ends.known, sum(jobs)::bigint), least(v_ends.since, min(since)) INTO v_ends.known, v_ends.since
            FROM unnest(v_sample) WHERE queue = asked.queue AND name = ANY (asked.names);
        ELSIF v_ends.known = v_ends.seen THEN
            v_answers := array_append(v_answers, NULL);
            CONTINUE;
        END IF;
        v_answers := v_answers || json_build_object(
            'jobs', v_ends.known, 'oldest_wait', coalesce(date_part('epoch', now() - v_ends.since), 0)
        );
    END LOOP;
    RETURN to_json(v_answers);
END $$;

-- How many jobs of each queue each live worker has claimed, and how many seconds ago.
-- Here and below, a pool's name of over 317 bytes is dropped: Kubernetes allows no longer "namespace/name".
CREATE OR REPLACE FUNCTION queueworker.workloads() RETURNS json LANGUAGE sql AS $$
    SELECT coalesce(json_agg(workload), '[]') FROM (
        SELECT w.id AS worker_id, CASE WHEN octet_length(w.pool) <= 317 THEN w.pool END AS pool, w.pod_uid, queue, sum(remaining) AS jobs,
               array_agg(date_part('epoch', now() - claimed_at)) AS ages
        FROM queueworker.claim JOIN queueworker.worker w ON w.id = worker_id
        WHERE remaining > 0 AND w.expires_at > now() GROUP BY w.id, queue
    ) AS workload
$$;

-- By pool: the queues and job names of its newest live worker, and the memory that its fullest one uses.
CREATE OR REPLACE FUNCTION queueworker.pools() RETURNS json LANGUAGE sql AS $$
    SELECT coalesce(json_object_agg(pool, json_build_object(
        'queues', queues, 'names', ARRAY(SELECT jsonb_object_keys(policies)), 'memory_used', memory_used
    )), '{}')
    FROM (
        SELECT DISTINCT ON (pool) pool, queues, policies, max(memory_used) OVER (PARTITION BY pool) AS memory_used
        FROM queueworker.worker WHERE octet_length(pool) <= 317 AND expires_at > now() ORDER BY pool, started_at DESC
    ) AS newest
$$;

-- The number of live workers by queue, and the queues with due jobs that have none and are not paused or in p_named.
-- No table lists the queues, so this hops from one to the next along each index, p_examined times at most.
CREATE OR REPLACE FUNCTION queueworker.coverage(p_named text[], p_examined integer) RETURNS json LANGUAGE sql AS $$
    WITH RECURSIVE due (q) AS (
        SELECT min(queue) FROM queueworker.job WHERE waits_for IS NULL
        UNION ALL
        SELECT (SELECT min(queue) FROM queueworker.job WHERE waits_for IS NULL AND queue > q) FROM due WHERE q IS NOT NULL
    ), timed (q) AS (
        SELECT min(queue) FROM queueworker.job WHERE waits_for = 'time'
        UNION ALL
        SELECT (SELECT min(queue) FROM queueworker.job WHERE waits_for = 'time' AND queue > q) FROM timed WHERE q IS NOT NULL
    ), served AS (
        SELECT queue, count(*) AS workers FROM queueworker.worker, unnest(queues) AS queue
        WHERE expires_at > now() GROUP BY queue
    )
    SELECT json_build_object(
        'workers', (SELECT coalesce(json_object_agg(queue, workers), '{}') FROM served),
        'unserved', ARRAY(
            (SELECT q FROM due WHERE q IS NOT NULL LIMIT p_examined)
            UNION
            SELECT q FROM (SELECT q FROM timed LIMIT p_examined) AS examined
            WHERE (SELECT true FROM queueworker.job WHERE queue = q AND routine.is_overdue(waits_for, run_at) ORDER BY run_at LIMIT 1)
            EXCEPT SELECT queue FROM queueworker.paused_queue
            EXCEPT SELECT queue FROM served
            EXCEPT SELECT unnest(p_named)
        )
    )
$$;
