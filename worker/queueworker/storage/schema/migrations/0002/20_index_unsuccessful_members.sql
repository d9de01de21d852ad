CREATE INDEX CONCURRENTLY finished_job_batch ON queueworker.finished_job (batch_id, cancelled_by)
WHERE batch_id IS NOT NULL AND state <> 'succeeded';
