-- Limited jobs that are running or on offer.
-- With `waits_for IS NULL` in a query, the planner could read all of job_due instead, which it may believe to be empty.
CREATE INDEX CONCURRENTLY job_admitted ON queueworker.job (limit_key, queue, name)
WHERE limit_key IS NOT NULL AND waits_for IS DISTINCT FROM 'limit';
