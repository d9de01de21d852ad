-- The parts of the interface's figures. None costs more as the backlog grows.

-- The share of a table, from 0 to 1, that a sample of so many pages covers.
CREATE FUNCTION routine.sample_share(p_table regclass, p_pages integer) RETURNS double precision LANGUAGE sql AS $$
    SELECT 1 / greatest(1, pg_relation_size(p_table) / current_setting('block_size')::float / p_pages)
$$;

-- `due` is waiting or running, as far as job_due has them. Telling those apart would mean reading the table.
CREATE TYPE routine.counts AS (queue text, due bigint, overdue bigint, later bigint, failed bigint);

-- Each count has an index of its own, and stops at p_limit.
CREATE FUNCTION routine.count_jobs(p_queues text[], p_limit integer) RETURNS SETOF routine.counts LANGUAGE sql STABLE AS $$
    SELECT q,
        (SELECT count(*) FROM (SELECT FROM queueworker.job
         WHERE queue = q AND waits_for IS NULL LIMIT p_limit) AS due),
        (SELECT count(*) FROM (SELECT FROM queueworker.job
         WHERE queue = q AND routine.is_overdue(waits_for, run_at) LIMIT p_limit) AS overdue),
        (SELECT count(*) FROM (SELECT FROM queueworker.job
         WHERE queue = q AND waits_for = 'time' AND run_at > now() LIMIT p_limit) AS later),
        (SELECT count(*) FROM (SELECT FROM queueworker.finished_job
         WHERE queue = q AND state = 'failed' LIMIT p_limit) AS failed)
    FROM unnest(p_queues) AS q
$$;

-- The same from a sample of pages; the planner's estimates are as old as the last ANALYZE. A fixed seed keeps the
-- answer still while the tables are. The flags say which of the two tables to read.
CREATE FUNCTION routine.estimate_jobs(p_pages integer, p_unfinished boolean, p_failed boolean)
RETURNS SETOF routine.counts LANGUAGE plpgsql AS $$
DECLARE
    v_share double precision := routine.sample_share('queueworker.job', p_pages);
    v_finished_share double precision := routine.sample_share('queueworker.finished_job', p_pages);
BEGIN
    RETURN QUERY
    SELECT queue COLLATE "default", (due / v_share)::bigint, (overdue / v_share)::bigint, (later / v_share)::bigint,
           (failed / v_finished_share)::bigint
    FROM (
        SELECT queue, count(*) FILTER (WHERE waits_for IS NULL) AS due,
               count(*) FILTER (WHERE routine.is_overdue(waits_for, run_at)) AS overdue,
               count(*) FILTER (WHERE waits_for = 'time' AND run_at > now()) AS later
        FROM queueworker.job TABLESAMPLE SYSTEM (100 * v_share) REPEATABLE (0)
        WHERE p_unfinished GROUP BY queue
    ) AS unfinished FULL JOIN (
        SELECT queue, count(*) AS failed
        FROM queueworker.finished_job TABLESAMPLE SYSTEM (100 * v_finished_share) REPEATABLE (0)
        WHERE p_failed AND state = 'failed' GROUP BY queue
    ) AS finished USING (queue);
END $$;

-- job_due is in order of time only within a lane and a priority. So this hops from one of those to the next and looks
-- at the first few waiting jobs of each, which may be taking turns. In a lane it begins with the lowest priority, which waits longest.
CREATE FUNCTION routine.oldest_wait(p_queue text) RETURNS double precision LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN date_part('epoch', now() - least(
        (WITH RECURSIVE levels (l, rank) AS (
            SELECT * FROM (SELECT l, 2147483647 FROM routine.lanes(p_queue) AS l LIMIT 100) AS first_lanes
            UNION ALL
            SELECT l, (SELECT max(-priority) FROM queueworker.job
                       WHERE queue = p_queue AND lane = l AND waits_for IS NULL AND -priority < rank)
            FROM levels WHERE rank IS NOT NULL
         )
         SELECT min((
            SELECT min(since) FROM (SELECT since FROM (
                SELECT routine.waiting_since(run_at, created_at, limit_key) AS since FROM queueworker.job
                WHERE queue = p_queue AND lane = l AND -priority = rank AND routine.is_claimable(waits_for, claim_id)
                ORDER BY routine.place(turn, run_at) LIMIT 1000
            ) AS head WHERE since IS NOT NULL LIMIT 10) AS first_few
         ))
         FROM (SELECT * FROM levels WHERE rank < 2147483647 LIMIT 100) AS lowest),
        (SELECT min(run_at) FROM queueworker.job WHERE queue = p_queue AND routine.is_overdue(waits_for, run_at)),
        now()
    ));
END $$;

-- Of some of a queue's waiting jobs: how many were seen, how many of those have these names, and since when.
--
-- Workers pass over the jobs that they do not know, so those collect at the head of their priority or in lanes of
-- their own. The lanes and the two ends of the common lane therefore show whether the queue has unknown jobs, and
-- hold its known ones as long as these are few. If it has seen fewer than twice p_limit, it has seen all.
CREATE FUNCTION routine.known_at_the_ends(
    p_queue text, p_names text[], p_limit integer, OUT seen bigint, OUT known bigint, OUT since timestamptz
) LANGUAGE sql STABLE AS $$
    SELECT count(*), count(*) FILTER (WHERE name = ANY (p_names)),
           min(routine.waiting_since(run_at, created_at, limit_key)) FILTER (WHERE name = ANY (p_names))
    FROM (
        (SELECT id, name, run_at, created_at, limit_key FROM queueworker.job
         WHERE queue = p_queue AND lane = '' AND routine.is_claimable(waits_for, claim_id)
         ORDER BY -priority, routine.place(turn, run_at), id LIMIT p_limit)
        UNION
        (SELECT id, name, run_at, created_at, limit_key FROM queueworker.job
         WHERE queue = p_queue AND lane = '' AND routine.is_claimable(waits_for, claim_id)
         ORDER BY -priority DESC, routine.place(turn, run_at) DESC, id DESC LIMIT p_limit)
        UNION
        (SELECT id, name, run_at, created_at, limit_key FROM queueworker.job
         WHERE queue = p_queue AND lane > '' AND routine.is_claimable(waits_for, claim_id) LIMIT 2 * p_limit)
        UNION
        -- Lane by lane, since with `= ANY` PostgreSQL 14 may read the whole queue.
        (SELECT in_lane.* FROM unnest(p_names) AS known_name, LATERAL (
            SELECT id, name, run_at, created_at, limit_key FROM queueworker.job
            WHERE queue = p_queue AND lane = known_name AND routine.is_claimable(waits_for, claim_id) LIMIT 2 * p_limit
         ) AS in_lane LIMIT 2 * p_limit)
        UNION
        (SELECT id, name, run_at, created_at, limit_key FROM queueworker.job
         WHERE queue = p_queue AND routine.is_overdue(waits_for, run_at) ORDER BY run_at LIMIT 2 * p_limit)
    ) AS ends
$$;

CREATE TYPE routine.name_count AS (queue text, name text, jobs double precision, since timestamptz);

-- About how many jobs of each name are waiting, from a sample of pages.
CREATE FUNCTION routine.estimate_names(p_pages integer) RETURNS routine.name_count[] LANGUAGE plpgsql AS $$
DECLARE
    v_share double precision := routine.sample_share('queueworker.job', p_pages);
BEGIN
    RETURN ARRAY(
        SELECT (queue, name, count(*) / v_share, min(routine.waiting_since(run_at, created_at, limit_key)))::routine.name_count
        FROM queueworker.job TABLESAMPLE SYSTEM (100 * v_share) REPEATABLE (0)
        WHERE routine.is_waiting(waits_for, claim_id, run_at) GROUP BY queue, name
    );
END $$;
