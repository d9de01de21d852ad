CREATE INDEX CONCURRENTLY job_timed ON queueworker.job (queue, run_at) WHERE waits_for = 'time';
