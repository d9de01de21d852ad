CREATE INDEX CONCURRENTLY job_parked
ON queueworker.job (limit_key, queue, name, (-priority), coalesce(to_timestamp(turn), run_at), id) WHERE waits_for = 'limit';
