-- By pool: the job that has halted its rollout, or else the last to have had a burst of failures within p_seconds.
CREATE OR REPLACE FUNCTION queueworker.failing_jobs(p_pools text[], p_seconds integer) RETURNS json LANGUAGE sql AS $$
    SELECT coalesce(json_object_agg(pool, json_build_object(
        'name', name, 'revision', revision, 'cause', cause, 'job_id', job_id, 'halted', halts
    )), '{}')
    FROM (
        SELECT DISTINCT ON (pool) * FROM queueworker.streak s, LATERAL (
            SELECT halted AND EXISTS (
                SELECT FROM queueworker.worker
                WHERE (pool, revision) = (s.pool, s.revision) AND expires_at > now() AND NOT stopping
            ) AS halts
        ) AS live
        WHERE pool = ANY (p_pools) AND (halts OR burst_at > now() - make_interval(secs => p_seconds))
        ORDER BY pool, halts DESC, burst_at DESC NULLS LAST, name
    ) AS worst
$$;
