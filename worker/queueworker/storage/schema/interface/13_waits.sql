-- Why jobs wait, for people. As with the figures, the answers are JSON, and callers pin the plans with one_snapshot.

-- What stands between each of these jobs and its start. It leaves out those that are running or have ended.
-- The fields are those of people.waits.Wait.
CREATE OR REPLACE FUNCTION queueworker.waits(p_ids bigint[]) RETURNS json LANGUAGE sql AS $$
    WITH asked AS MATERIALIZED (
        SELECT j.id, j.name, j.queue, j.priority, j.turn, j.run_at, j.created_at, j.expires, j.waits_for, j.next_key,
               j.after_id, j.batch_id, j.occasion, j.isolate, j.has_runs, r AS rule,
               j.unique_key IS NOT NULL AND j.row_locker <> '0' AS was_locked,
               -- A job that no claim or promotion has reached yet has no key.
               CASE WHEN num_nonnulls(r.concurrency, r.rate_count) = 0 THEN NULL
                    WHEN j.limit_key IS NOT NULL THEN j.limit_key
                    WHEN size.is_small THEN (SELECT limit_key FROM routine.keys_of(r, ARRAY[j.id])) END AS limit_key,
               CASE WHEN r.key_args <> '{}' AND size.is_small THEN queueworker.as_jsonb(j.args) END AS given
        FROM unnest(p_ids) AS wanted, LATERAL (SELECT *, xmax AS row_locker FROM queueworker.job WHERE id = wanted OFFSET 0) AS j
        LEFT JOIN queueworker.job_rule r ON r.name = j.name,
        -- One answer parses about 2 MB of arguments at most.
        LATERAL (SELECT octet_length(j.args) <= greatest(2000, 2000000 / cardinality(p_ids)) AS is_small) AS size
        WHERE j.claim_id IS NULL AND NOT queueworker.is_expired(j.run_at, j.expires, j.waits_for, j.claim_id)
    ), rooms AS MATERIALIZED (
        SELECT limit_key, name, room.*, ARRAY(
            SELECT id FROM queueworker.job
            WHERE limit_key = keys.limit_key AND waits_for IS DISTINCT FROM 'limit' AND claim_id IS NOT NULL AND room.places <= 0
            LIMIT 5
        ) AS holders
        FROM (SELECT DISTINCT limit_key, name, rule FROM asked WHERE limit_key IS NOT NULL) AS keys,
             routine.room_of(limit_key, rule) AS room
    ), workers AS MATERIALIZED (
        SELECT queue, name, (
            SELECT json_build_object(
                'taking', count(*) FILTER (WHERE NOT leaves),
                'able', count(*) FILTER (WHERE knows AND NOT leaves AND NOT halted),
                'halted', count(*) FILTER (WHERE knows AND NOT leaves AND halted),
                'stopping', count(*) FILTER (WHERE knows AND leaves)
            ) FROM (
                SELECT stopping OR restart_requested AS leaves, policies ? kinds.name AS knows, EXISTS (
                    SELECT FROM queueworker.streak s WHERE (s.pool, s.revision, s.name) = (w.pool, w.revision, kinds.name) AND s.halted
                ) AS halted
                FROM queueworker.worker w WHERE kinds.queue = ANY (queues) AND expires_at > now()
            ) AS of_queue
        ) AS counts
        FROM (SELECT DISTINCT queue, name FROM asked) AS kinds
    )
    SELECT coalesce(json_agg(json_build_object(
        'id', a.id, 'name', a.name, 'queue', a.queue, 'waits_for', a.waits_for, 'isolate', a.isolate, 'was_locked', a.was_locked,
        -- SQL can enqueue for a time that has no end.
        'due_in', date_part('epoch', greatest(least(a.run_at, '9999-01-01'), '0001-01-03') - statement_timestamp()),
        'expires', CASE WHEN a.expires < interval '100 years' THEN date_part('epoch', a.expires) END,
        'paused', a.queue IN (SELECT queue FROM queueworker.paused_queue),
        'workers', workers.counts,
        'last_outcome', (SELECT outcome FROM queueworker.run WHERE job_id = a.id AND a.has_runs ORDER BY finished_at DESC LIMIT 1),
        'debounce', (a.rule).debounce,
        'debounce_ends_in', date_part('epoch', a.created_at - statement_timestamp()) + (a.rule).debounce_max,
        'twin_id', (SELECT id FROM queueworker.job WHERE name = a.name AND unique_key = a.next_key),
        'awaited', CASE WHEN routine.is_dependent(a.waits_for, a.after_id) THEN routine.describe_awaited(a.after_id, a.batch_id, a.occasion) END,
        'room', CASE WHEN num_nonnulls((a.rule).concurrency, (a.rule).rate_count) > 0 THEN json_build_object(
            'concurrency', (a.rule).concurrency, 'rate_count', (a.rule).rate_count, 'rate_window', (a.rule).rate_window,
            'group', (a.rule).limit_group,
            'key', (SELECT coalesce(json_object_agg(key, CASE WHEN a.given IS NOT NULL THEN left(coalesce(a.given -> key, value)::text, 101) END), '{}')
                    FROM jsonb_each((a.rule).key_args)),
            'places', rooms.places, 'starts', rooms.starts, 'holders', coalesce(rooms.holders, '{}'),
            'next_start_in', date_part('epoch', rooms.next_start - statement_timestamp()),
            'ahead', CASE WHEN cardinality(p_ids) = 1 AND a.waits_for = 'limit' THEN (SELECT count(*) FROM (
                SELECT FROM routine.offered(a.limit_key, a.queue, a.name)
                UNION ALL
                SELECT FROM routine.parked(a.limit_key, a.queue, a.name)
                WHERE (-priority, routine.place(turn, run_at), id) < (-a.priority, routine.place(a.turn, a.run_at), a.id)
                LIMIT 10000
            ) AS earlier) END
        ) END
    )), '[]')
    FROM asked a JOIN workers USING (queue, name) LEFT JOIN rooms USING (limit_key, name)
$$;

-- Those of these jobs that a duplicate in an open transaction holds. Finding out takes a brief lock on each, so this
-- cannot be part of `waits`, which runs read-only. A caller that cannot lock, as on a standby, is told of none.
CREATE OR REPLACE FUNCTION queueworker.held_by_duplicates(p_ids bigint[]) RETURNS json LANGUAGE plpgsql
SET lock_timeout = '100ms' AS $$
BEGIN
    RETURN to_json(ARRAY(SELECT id FROM unnest(p_ids) AS id WHERE routine.is_held(id)));
EXCEPTION WHEN lock_not_available OR insufficient_privilege OR read_only_sql_transaction THEN
    RETURN '[]';
END $$;

-- By queue, the jobs that `queue_stats` leaves out, or counts under another state than any_job gives them.
-- Dependent jobs are exact up to p_each in each of p_queues. The other kinds have no index by queue, and are exact up
-- to p_in_all in all queues together. Beyond that a count is an estimate from a sample of p_pages.
CREATE OR REPLACE FUNCTION queueworker.held_jobs(p_queues text[], p_each integer, p_in_all integer, p_pages integer)
RETURNS json LANGUAGE sql AS $$
    WITH counted (kind, queue, jobs) AS MATERIALIZED (
        SELECT 'parked', queue, count(*) FROM (
            SELECT queue FROM queueworker.job WHERE waits_for = 'limit' ORDER BY limit_key LIMIT p_in_all + 1
        ) AS parked GROUP BY queue
        UNION ALL
        SELECT 'expired', queue, count(*) FROM (
            SELECT queue FROM queueworker.job WHERE queueworker.is_expired(run_at, expires, waits_for, claim_id)
            ORDER BY timezone('UTC', run_at) + expires LIMIT p_in_all + 1
        ) AS expired GROUP BY queue
        UNION ALL
        SELECT 'successors', queue, count(*) FILTER (WHERE is_due) FROM (
            SELECT queue, routine.is_overdue(waits_for, run_at) AND NOT queueworker.is_expired(run_at, expires, waits_for, claim_id) AS is_due
            FROM queueworker.job WHERE next_key IS NOT NULL ORDER BY name LIMIT p_in_all
        ) AS successors GROUP BY queue
        UNION ALL
        SELECT 'dependent', q, (SELECT count(*) FROM (
            SELECT FROM queueworker.job WHERE queue = q AND nullif(waits_for, 'time') <> 'limit' LIMIT p_each + 1
        ) AS dependent) FROM unnest(p_queues) AS q
    ), cut_short AS MATERIALIZED (
        SELECT kind, CASE WHEN kind = 'dependent' THEN queue END AS queue FROM counted
        GROUP BY 1, 2 HAVING sum(jobs) > CASE WHEN kind = 'dependent' THEN p_each ELSE p_in_all END
    ), sampled (kind, queue, jobs) AS (
        SELECT kind, queue, (count(*) / routine.sample_share('queueworker.job', p_pages))::bigint FROM (
            SELECT queue, CASE WHEN queueworker.is_expired(run_at, expires, waits_for, claim_id) THEN 'expired'
                               WHEN waits_for = 'limit' THEN 'parked' WHEN waits_for <> 'time' THEN 'dependent' END AS kind
            FROM queueworker.job TABLESAMPLE SYSTEM (100 * routine.sample_share('queueworker.job', p_pages)) REPEATABLE (0)
            WHERE EXISTS (SELECT FROM cut_short)
        ) AS sample WHERE kind IS NOT NULL GROUP BY kind, queue
    )
    SELECT coalesce(json_agg(json_build_object('queue', queue, 'kind', kind, 'jobs', jobs, 'estimated', estimated)), '[]') FROM (
        SELECT queue, kind, greatest(counted.jobs, CASE WHEN estimated THEN sampled.jobs END) AS jobs, estimated
        FROM counted FULL JOIN sampled USING (kind, queue), LATERAL (
            SELECT count(*) > 0 AS estimated FROM cut_short c
            WHERE c.kind = coalesce(counted.kind, sampled.kind) AND (c.queue IS NULL OR c.queue = counted.queue)
        ) AS cut
        UNION ALL
        -- Only the worker knows which of its claimed jobs have started. This assumes one in each of its processes.
        SELECT queue, 'prefetched', sum(beyond)::bigint, false FROM (
            SELECT queue, greatest(0, sum(remaining) - w.concurrency) AS beyond
            FROM queueworker.claim JOIN queueworker.worker w ON w.id = worker_id WHERE prefetches GROUP BY w.id, queue
        ) AS of_worker GROUP BY queue
    ) AS held WHERE jobs > 0
$$;
