CREATE INDEX CONCURRENTLY finished_job_cancelled_id ON queueworker.finished_job (id) WHERE state = 'cancelled';
